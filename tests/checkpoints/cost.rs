//! What is uploaded follows what has changed. Each scenario runs with its sizes divided by `scale`.

use anyhow::Result;
use siltstone::engine::Tuning;
use siltstone::{Backend, Budget, Builder, CheckpointId, Coordinator, Location, Store, ValueState, key_group};
use tempfile::TempDir;

use crate::rig::{REMOTE, Rig, Texts, noise};

const ROW_BYTES: usize = 256;
const MIB: usize = 1 << 20;

/// In memory when it is scaled down, and on disk at full size.
struct Site {
    scale: usize,
    rig: Rig,
    disk: Option<TempDir>,
}

impl Site {
    fn new(scale: usize) -> Result<Self> {
        let rig = Rig { budget: Budget::simulated(256 * MIB), ..Rig::new() };
        Ok(Self { scale, rig, disk: (scale == 1).then(tempfile::tempdir).transpose()? })
    }

    fn rows(&self, full_bytes: usize) -> u32 {
        (full_bytes / self.scale / ROW_BYTES) as u32
    }

    fn tuning(&self) -> Tuning {
        let mut tuning = Tuning::default();
        tuning.memtable_bytes_max /= self.scale;
        tuning.file_bytes_max /= self.scale;
        tuning.step_bytes /= self.scale;
        tuning
    }

    fn location(&self) -> Location {
        self.disk.as_ref().map_or(self.rig.location(REMOTE), |dir| dir.path().join(REMOTE).into())
    }

    fn open(&self, work: &str, options: impl FnOnce(Builder<u32>) -> Builder<u32>) -> Result<(Texts, Store<u32>)> {
        let builder = match &self.disk {
            Some(dir) => Store::builder(dir.path().join(work)).backend(Backend::disk()).budget(&self.rig.budget),
            None => self.rig.builder_in(work),
        };
        let mut store = options(builder.checkpoints(self.location()).tuning(self.tuning())).open()?;
        Ok((store.register(ValueState::new("text"))?, store))
    }

    fn loaded(&self, rows: u32) -> Result<(Texts, Store<u32>)> {
        let (state, mut store) = self.open("load", |it| it)?;
        (0..rows).try_for_each(|key| write(&mut store, state, key, 0))?;
        store.settle()?;
        store.checkpoint(&())?.wait()?;
        Ok((state, store))
    }
}

fn write(store: &mut Store<u32>, state: Texts, key: u32, round: u32) -> Result<()> {
    Ok(store.key(&key).state(state).set(&noise(u64::from(round) << 32 | u64::from(key), ROW_BYTES - 4))?)
}

/// Holds 2 GiB and changes 5 MiB per checkpoint. Uploads are as slow as can be: they wait for all compactions.
fn no_checkpoint_spikes(scale: usize) -> Result<()> {
    let site = Site::new(scale)?;
    let (rows, changed, mut rng) = (site.rows(2048 * MIB), site.rows(5 * MIB), fastrand::Rng::with_seed(1));
    let (state, mut store) = site.loaded(rows)?;
    let (change_bytes, compacted) = (changed as usize * ROW_BYTES, store.stats().totals.compacted_bytes);
    let mut uploads = Vec::new();
    for round in 1..=3 * rows / changed {
        (0..changed).try_for_each(|_| write(&mut store, state, rng.u32(..rows), round))?;
        let checkpoint = store.checkpoint(&())?;
        site.rig.run_jobs();
        let report = checkpoint.wait()?;
        uploads.push(report.new.bytes as usize);
    }
    assert!(store.stats().totals.compacted_bytes - compacted > store.stats().file_bytes);
    let (worst, mean) = (uploads.iter().copied().max().unwrap_or(0), uploads.iter().sum::<usize>() / uploads.len());
    let figures = format!("changing {change_bytes} bytes uploads {mean} on average and {worst} at worst");
    println!("{figures}");
    // Steps grow with the store, up to half a file: 32 MiB at full size.
    assert!(worst <= 8 * change_bytes + site.tuning().file_bytes_max / 2, "{figures}");
    Ok(())
}

/// Restores 1 GiB on other machines, first as it is and then rescaled, and changes one key.
fn a_restore_reuses_what_is_uploaded(scale: usize) -> Result<()> {
    let site = Site::new(scale)?;
    site.loaded(site.rows(1024 * MIB))?;
    for parallelism in [1, 3] {
        let mut coordinator = Coordinator::builder(site.location()).operator("main", 128).open()?;
        let (id, mut parts) = (CheckpointId(coordinator.ticket().last_id().0 + 1), Vec::new());
        for index in 0..parallelism {
            let work = format!("{index}-of-{parallelism}");
            let (state, mut store) =
                site.open(&work, |it| it.subtask(index, parallelism).join(coordinator.ticket()))?;
            if store.key_groups().contains(key_group(&7_u32, 128)?) {
                write(&mut store, state, 7, parallelism.into())?;
            }
            parts.push(store.prepare(id, &())?.wait()?);
        }
        let report = coordinator.commit(parts)?;
        assert!(report.new.files > 0 && (report.new.bytes as usize) < MIB / scale, "at {parallelism}: {report}");
    }
    Ok(())
}

#[test]
fn no_checkpoint_uploads_over_eight_times_its_change_and_one_step() -> Result<()> {
    no_checkpoint_spikes(256)
}

#[test]
#[ignore = "takes minutes, and 8 GiB of disk"]
fn no_checkpoint_uploads_over_eight_times_its_change_and_one_step_at_full_size() -> Result<()> {
    no_checkpoint_spikes(1)
}

#[test]
fn the_first_checkpoint_after_a_restore_is_small() -> Result<()> {
    a_restore_reuses_what_is_uploaded(256)
}

#[test]
#[ignore = "takes 5 GiB of disk"]
fn the_first_checkpoint_after_a_restore_is_small_at_full_size() -> Result<()> {
    a_restore_reuses_what_is_uploaded(1)
}

#[test]
fn uploads_are_compressed() -> Result<()> {
    let site = Site::new(256)?;
    let (state, mut store) = site.open("first", |it| it)?;
    let text = |key| format!(r#"{{"user":{key},"country":"Iceland","plan":"free"}}"#).repeat(4);
    (0..5000).try_for_each(|key| store.key(&key).state(state).set(&text(key)))?;
    store.settle()?;
    let report = store.checkpoint(&())?.wait()?;
    assert!(report.total().bytes < store.stats().file_bytes / 4, "{report}");
    let (state, mut store) = site.open("second", |it| it)?;
    for key in 0..5000 {
        assert_eq!(store.key(&key).state(state).get()?, Some(text(key)));
    }
    Ok(())
}
