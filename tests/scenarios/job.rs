//! A job of one operator on a real disk, and the journey that every shape of data makes through it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use siltstone::engine::Tuning;
use siltstone::{Budget, Builder, CheckpointId, Coordinator, Key, ManualClock, Store, key_group};
use tempfile::TempDir;

pub const GROUPS: u16 = 128;
/// Scales out, restarts in place, scales in, and returns to a stale working directory.
pub const ROUTE: &[u16] = &[1, 3, 3, 2, 1];

pub struct Machine {
    pub dir: TempDir,
    pub clock: ManualClock,
    pub budget: Budget,
    pub tuning: Tuning,
    pub uid: &'static str,
}

impl Machine {
    /// With the default sizes.
    pub fn new(budget: Budget) -> Result<Self> {
        Ok(Self {
            dir: tempfile::tempdir()?,
            clock: ManualClock::new(0),
            budget,
            tuning: Tuning::default(),
            uid: "job",
        })
    }

    /// Without threads, and with sizes at which a megabyte makes many flushes, files and compaction steps.
    pub fn small() -> Result<Self> {
        let mut tuning = Tuning::default();
        (tuning.memtable_bytes_max, tuning.file_bytes_max) = (128 << 10, 64 << 10);
        (tuning.step_bytes, tuning.fanout) = (32 << 10, 4);
        Ok(Self { tuning, ..Self::new(Budget::simulated(16 << 20))? })
    }

    pub fn work(&self, index: u16, parallelism: u16) -> PathBuf {
        self.dir.path().join(format!("work-{index}-of-{parallelism}"))
    }

    fn location(&self) -> PathBuf {
        self.dir.path().join("checkpoints")
    }

    fn builder<K: Key + ?Sized>(&self, index: u16, parallelism: u16) -> Builder<K> {
        let builder = Store::builder(self.work(index, parallelism)).checkpoints(self.location()).uid(self.uid);
        builder.subtask(index, parallelism).clock(self.clock.clone()).budget(&self.budget).tuning(self.tuning)
    }

    /// A store that is the whole job.
    pub fn open<K: Key + ?Sized>(&self) -> Result<Store<K>> {
        Ok(self.builder(0, 1).open()?)
    }

    /// Checkpoints a store from [`Self::open`], and restores it without its working files.
    pub fn restore<K: Key + ?Sized>(&self, mut store: Store<K>) -> Result<Store<K>> {
        store.checkpoint(&())?.wait()?;
        store.close()?;
        fs::remove_dir_all(self.work(0, 1))?;
        self.open()
    }

    /// Restores the job, calls `visit` for each subtask, and takes a checkpoint.
    pub fn run<K: Key + ?Sized>(
        &self,
        parallelism: u16,
        mut visit: impl FnMut(&mut Store<K>) -> Result<()>,
    ) -> Result<()> {
        let mut coordinator = Coordinator::builder(self.location()).operator(self.uid, GROUPS).open()?;
        let (id, mut parts) = (CheckpointId(coordinator.ticket().last_id().0 + 1), Vec::new());
        for index in 0..parallelism {
            let mut store = self.builder(index, parallelism).join(coordinator.ticket()).open()?;
            visit(&mut store).with_context(|| format!("in subtask {index} of {parallelism}"))?;
            parts.push(store.prepare(id, &())?.wait()?);
        }
        coordinator.commit(parts)?;
        Ok(())
    }

    /// Runs a round at each parallelism of `route`. `check` is told how many rounds have been written. It sees them
    /// as restored, in memory, and then flushed or, in every other round, compacted.
    pub fn journey<K: Key + ?Sized>(
        &self,
        route: &[u16],
        write: impl Fn(&mut Store<K>, u32) -> Result<()>,
        check: impl Fn(&mut Store<K>, u32) -> Result<()>,
    ) -> Result<()> {
        route.iter().zip(0_u32..).try_for_each(|(parallelism, round)| {
            self.run(*parallelism, |store| {
                check(store, round).context("as restored")?;
                write(store, round)?;
                check(store, round + 1).context("as written")?;
                if round.is_multiple_of(2) { store.settle() } else { store.compact() }?;
                check(store, round + 1).context("in files")
            })
            .with_context(|| format!("in round {round}"))
        })
    }

    /// Lets this many seconds pass for the background work of a simulated budget.
    pub fn idle(&self, seconds: usize) {
        for _ in 0..seconds {
            self.budget.fire_timers();
            while self.budget.run_job(0) {}
        }
    }

    /// The working files of the store from [`Self::open`].
    pub fn working_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = files_below(&self.work(0, 1))?;
        files.retain(|path| path.extension().is_some_and(|it| it == "sst"));
        Ok(files)
    }

    pub fn working_bytes(&self) -> Result<u64> {
        self.working_files()?.iter().map(|path| Ok(fs::metadata(path)?.len())).sum()
    }

    #[track_caller]
    pub fn assert_within_budget(&self) {
        assert!(self.budget.used_bytes() <= self.budget.limit_bytes(), "{:?}", self.budget);
    }
}

pub fn files_below(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        files.extend(if entry.file_type()?.is_dir() { files_below(&entry.path())? } else { vec![entry.path()] });
    }
    Ok(files)
}

pub fn owns<K: Key + ?Sized>(store: &Store<K>, key: &K) -> bool {
    store.key_groups().contains(key_group(key, GROUPS).expect("the key can be encoded"))
}

/// The keys below `end` that the store owns.
pub fn own_keys(store: &Store<u32>, end: u32) -> Vec<u32> {
    (0..end).filter(|key| owns(store, key)).collect()
}

pub fn written_bytes<K: Key + ?Sized>(store: &Store<K>) -> u64 {
    let totals = store.stats().totals;
    totals.flushed_bytes + totals.compacted_bytes
}
