//! Overlapping, aborted, timed-out and failed checkpoints; retention and restore by id; progress.

use std::io;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use siltstone::{Budget, CheckpointId, Error, Progress, Start};

use crate::rig::{DATA, Job, REMOTE, Rig, WORK, file_name, interleave};
use crate::sim_fs::OpKind;

fn by_id(id: u64) -> Start {
    Start::Checkpoint(CheckpointId(id))
}

/// Three checkpoints, all retained, at 20, 40 and 60.
fn three_checkpoints() -> Result<Rig> {
    let rig = Rig::new();
    let mut job = Job::open(rig.builder().retain(3))?;
    [20, 40, 60].into_iter().try_for_each(|position| job.commit_at(position).map(drop))?;
    Ok(rig)
}

#[test]
fn overlapping_checkpoints_complete_in_order_each_with_its_own_state() -> Result<()> {
    let (rig, (sender, completed)) = (Rig::new(), mpsc::channel());
    let builder = rig.builder().tuning(Default::default()).retain(12);
    let mut job = Job::open(builder.on_checkpoint(move |report| _ = sender.send(report.id.0)))?;
    let mut running = Vec::new();
    for id in 1..=12 {
        job.run_to(id * 10)?;
        running.push(job.store.checkpoint(&job.position)?);
        assert!(running.iter().filter(|it| !it.is_finished()).count() <= 8);
        assert!(id != 2 || !running[0].is_finished());
    }
    job.store.close()?;
    assert!(completed.try_iter().eq(1..=12));
    for id in 1..=12 {
        assert_eq!(rig.elsewhere().restored_from(by_id(id))?, id * 10);
    }
    Ok(())
}

#[test]
fn an_abort_at_any_operation_either_stops_the_checkpoint_or_says_it_did_not() -> Result<()> {
    let mut outcomes = Vec::new();
    for offset in 0.. {
        let rig = Rig::new();
        let mut job = rig.job_after(&[10])?;
        job.run_to(30)?;
        let checkpoint = job.store.checkpoint(&job.position)?;
        let handle = checkpoint.clone();
        let Some(((), aborted)) = interleave(&rig.fs, offset, || rig.run_jobs(), move || handle.abort()) else { break };
        if aborted {
            assert_fails!(checkpoint.wait(), Error::Cancelled { id: 2, .. }, "aborted");
        }
        assert_eq!(rig.elsewhere().restored()?, if aborted { 10 } else { 30 });
        let report = job.commit_at(40)?;
        assert_eq!((rig.elsewhere().restored()?, rig.fs.files(DATA).len()), (40, report.total().files));
        outcomes.push(aborted);
    }
    outcomes.dedup();
    assert_eq!(outcomes, [true, false]);
    Ok(())
}

#[test]
fn a_time_out_is_reported_while_the_storage_still_hangs() -> Result<()> {
    let rig = Rig::new();
    let mut job = Job::open(rig.builder().checkpoint_timeout(Duration::from_secs(60)))?;
    job.commit_at(10)?;
    job.run_to(30)?;
    job.store.settle()?;
    let ((entered, hanging), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    rig.fs.before_each(move |_, op| {
        if op.kind == OpKind::Write && op.path.starts_with(DATA) && entered.send(()).is_ok() {
            let _ = released.recv();
        }
        Ok(())
    });
    job.store.checkpoint(&job.position)?;
    let background = rig.clone();
    let background = std::thread::spawn(move || background.run_jobs());
    hanging.recv()?;
    rig.budget.fire_timers();
    assert!(job.store.checkpoint_due(), "a job that does not wait must come to hear of it");
    assert_fails!(job.store.checkpoint(&job.position), Error::Cancelled { id: 2, .. }, "timed out");
    job.run_to(40)?;
    job.verify()?;
    assert_eq!(rig.elsewhere().restored()?, 10);

    drop(release);
    background.join().expect("it does not panic");
    assert_eq!(rig.listed()?, [1]);
    let report = job.commit_at(50)?;
    assert_eq!((rig.elsewhere().restored()?, rig.fs.files(DATA).len()), (50, report.total().files));
    Ok(())
}

#[test]
fn with_threads_a_hanging_upload_holds_up_neither_waiting_nor_closing() -> Result<()> {
    let rig = Rig { budget: Budget::new(64 << 20), ..Rig::new() };
    let (release, released) = mpsc::channel::<()>();
    let builder = rig.builder().backend(siltstone::Backend::custom(Rig::new().fs, rig.fs.clone()));
    let mut job = Job::open(builder.checkpoint_timeout(Duration::from_millis(20)))?;
    rig.fs.before_each(move |_, _| released.recv().map_err(io::Error::other));
    for position in [10, 20] {
        assert_fails!(job.commit_at(position), Error::Cancelled { .. }, "timed out");
    }
    job.store.close()?;
    assert!(rig.records().is_empty());
    drop(release);
    Ok(())
}

#[test]
fn after_a_failed_upload_the_next_checkpoint_sends_only_the_rest() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[10])?;
    job.run_to(100)?;
    job.store.compact()?;
    let (before, mut created) = (rig.fs.files(DATA), 0);
    rig.fs.before_each(move |_, op| {
        created += u32::from(op.kind == OpKind::Create && op.path.starts_with(DATA));
        if created == 3 && op.kind == OpKind::Write { Err(io::Error::other("reset")) } else { Ok(()) }
    });
    assert_fails!(job.commit_at(100), Error::Io { .. }, DATA, "reset");
    rig.fs.heal();
    assert_eq!(rig.elsewhere().restored()?, 10);
    let finished = Vec::from_iter(rig.fs.files(DATA).into_keys().filter(|path| !before.contains_key(path)));
    assert_eq!(finished.len(), 2);

    let report = job.commit_at(100)?;
    assert!(finished.iter().all(|path| rig.fs.get(path).is_some()));
    assert_eq!((rig.elsewhere().restored()?, rig.fs.files(DATA).len()), (100, report.total().files));
    Ok(())
}

#[test]
fn the_newest_are_listed_and_any_of_them_restores() -> Result<()> {
    let rig = three_checkpoints()?;
    let report = Job::open(rig.builder().retain(3))?.commit_at(80)?;
    let newest = &rig.location(REMOTE).list()?[0];
    assert_eq!((newest.total, newest.new, newest.is_savepoint), (report.total(), report.new, false));
    assert_eq!(rig.listed()?, [4, 3, 2]);
    for id in 2..=4 {
        assert_eq!(rig.elsewhere().restored_from(by_id(id))?, id * 20);
    }
    let before = rig.fs.files(REMOTE);
    assert_fails!(rig.builder().start(by_id(1)).open(), Error::Invalid(_), "checkpoint 1", "[4, 3, 2]");
    assert_eq!(rig.fs.files(REMOTE), before);

    let mut job = Job::open(rig.builder().retain(3).start(by_id(3)))?;
    assert_eq!(rig.listed()?, [4, 3, 2], "going back deletes nothing yet");
    job.commit_at(61)?;
    assert_eq!((rig.listed()?, rig.elsewhere().restored()?), (vec![5, 3, 2], 61));
    assert_eq!(rig.elsewhere().restored_from(by_id(2))?, 40);
    Ok(())
}

#[test]
fn an_older_checkpoint_restores_by_id_when_the_newest_record_is_lost() -> Result<()> {
    for damage in [Rig::flip_middle_byte, |rig: &Rig, path: &_| rig.fs.delete(path)] {
        let rig = three_checkpoints()?;
        let record = &rig.records()[2];
        damage(&rig, record);
        let before = rig.fs.files(REMOTE);
        for start in [Start::Newest, by_id(3)] {
            assert_fails!(
                rig.builder().start(start).open(),
                Error::Corrupt { .. } | Error::Io { .. },
                file_name(record)
            );
        }
        assert_eq!(rig.fs.files(REMOTE), before, "a job that cannot start fences nobody");
        Job::open(rig.builder().retain(3).start(by_id(2)))?.commit_at(41)?;
        assert_eq!((rig.listed()?, rig.elsewhere().restored()?), (vec![4, 2], 41));
    }
    Ok(())
}

#[test]
fn verify_and_restore_both_name_a_damaged_data_file() -> Result<()> {
    let rig = Rig::new();
    let id = rig.job()?.commit_at(60)?.id;
    rig.location(REMOTE).verify(id)?;
    assert!(rig.fs.files(DATA).len() > 1);
    for path in rig.fs.files(DATA).keys() {
        let rig = rig.elsewhere();
        rig.flip_middle_byte(path);
        assert_fails!(rig.location(REMOTE).verify(id), Error::Corrupt { .. }, file_name(path));
        assert_fails!(rig.job(), Error::Corrupt { .. }, file_name(path));
        assert_fails!(rig.location(REMOTE).savepoint(id, rig.location("s")), Error::Corrupt { .. }, file_name(path));
        assert!(rig.fs.files("s").is_empty());
    }
    Ok(())
}

#[test]
fn a_retry_while_the_first_try_is_finishing_restores_only_its_own_state() -> Result<()> {
    let write = |job: &mut Job, text: &str| -> siltstone::Result<_> {
        (100..110).try_for_each(|key| job.store.key(&key).state(job.log).set(&text.repeat(50)))?;
        job.store.checkpoint(&job.position)?.wait()
    };
    let mut same_id = 0;
    for offset in 0.. {
        let rig = Rig::new();
        let mut first = Job::open(rig.builder().retain(2))?;
        first.commit_at(10)?;
        let other = Rig::on(rig.fs.clone());
        let retry = move || write(&mut Job::open(other.builder_in("retry").start(by_id(1)))?, "B");
        let Some((_, retried)) = interleave(&rig.fs, offset, || write(&mut first, "A"), retry) else { break };
        same_id += u32::from(retried?.id == CheckpointId(2));
        let mut job = rig.elsewhere().job()?;
        for key in 100..110 {
            assert_eq!(job.store.key(&key).state(job.log).get()?, Some("B".repeat(50)), "offset {offset}");
        }
        assert!(rig.fs.names_reused(REMOTE).is_empty(), "offset {offset}");
    }
    assert!(same_id > 10);
    Ok(())
}

#[test]
fn progress_rises_to_the_total_in_both_directions() -> Result<()> {
    let (rig, (sender, seen)) = (Rig::new(), mpsc::channel::<Progress>());
    for restoring in [false, true] {
        let sender = sender.clone();
        let mut job = Job::open(rig.builder().on_progress(move |progress| _ = sender.send(progress)))?;
        if !restoring {
            job.run_to(100)?;
            job.store.compact()?;
            job.commit_at(100)?;
        }
        let (steps, total) = (Vec::from_iter(seen.try_iter()), job.store.stats().file_bytes);
        assert!(steps.len() > 1 && steps.is_sorted_by(|a, b| a.done_bytes < b.done_bytes));
        assert!(steps.iter().all(|it| (it.id.0, it.restoring, it.total_bytes) == (1, restoring, total)), "{steps:?}");
        assert_eq!(steps.last().map(|last| last.done_bytes), Some(total));
        drop(job);
        rig.fs.delete(WORK);
    }
    Ok(())
}
