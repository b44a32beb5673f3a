//! A simulated machine, and a stream job whose right state is known at every position.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::ensure;
use siltstone::engine::Tuning;
use siltstone::{
    Budget, Builder, CheckpointReport, Key, Location, ManualClock, Result, Start, Store, ValueHandle, ValueState,
};

use crate::sim_fs::SimFs;

pub const WORK: &str = "work";
pub const REMOTE: &str = "remote";
pub const COMMITS: &str = "remote/commits";
pub const DATA: &str = "remote/data";

/// Asserts that a result is an error of this pattern, whose message has each of the given parts.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(, $part:expr)* $(,)?) => {
        match $result {
            Err(error) => {
                assert!(matches!(error, $pattern), "expected {}, got {error:?}", stringify!($pattern));
                $(assert!(error.to_string().contains($part), "{:?} is not in: {error}", $part);)*
            }
            Ok(_) => panic!("expected {}, but it succeeded", stringify!($pattern)),
        }
    };
}

/// Nothing happens on it except in a call, so every run is the same.
#[derive(Clone)]
pub struct Rig {
    pub fs: SimFs,
    pub clock: ManualClock,
    pub budget: Budget,
}

impl Rig {
    pub fn new() -> Self {
        Self::on(SimFs::default())
    }

    pub fn on(fs: SimFs) -> Self {
        Self { fs, clock: ManualClock::new(0), budget: Budget::simulated(64 << 20) }
    }

    /// Another machine, with a copy of the checkpoints and no working directory.
    pub fn elsewhere(&self) -> Self {
        let fs = self.fs.after_kill();
        fs.delete(WORK);
        Self::on(fs)
    }

    pub fn builder_in<K: Key + ?Sized>(&self, work: &str) -> Builder<K> {
        let builder = Store::builder(work)
            .checkpoints(REMOTE)
            .backend(siltstone::Backend::custom(self.fs.clone(), self.fs.clone()));
        builder.clock(self.clock.clone()).budget(&self.budget).tuning(Tuning::TINY)
    }

    pub fn builder(&self) -> Builder<u32> {
        self.builder_in(WORK)
    }

    pub fn location(&self, dir: &str) -> Location {
        Location::on(self.fs.clone(), dir)
    }

    /// The ids of the retained checkpoints, newest first.
    pub fn listed(&self) -> Result<Vec<u64>> {
        Ok(self.location(REMOTE).list()?.iter().map(|info| info.id.0).collect())
    }

    /// The bytes of each file below `dir`.
    pub fn bytes(&self, dir: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        self.fs.files(dir).into_keys().filter_map(|path| Some((path.clone(), self.fs.get(path)?))).collect()
    }

    pub fn job(&self) -> Result<Job> {
        Job::open(self.builder())
    }

    /// A job that has completed a checkpoint at each of `positions`.
    pub fn job_after(&self, positions: &[u64]) -> Result<Job> {
        let mut job = self.job()?;
        positions.iter().try_for_each(|position| job.commit_at(*position).map(drop))?;
        Ok(job)
    }

    /// Opens the job, checks its state, and returns its position.
    pub fn restored(&self) -> anyhow::Result<u64> {
        self.restored_from(Start::Newest)
    }

    pub fn restored_from(&self, start: Start) -> anyhow::Result<u64> {
        let mut job = Job::open(self.builder().start(start))?;
        job.verify()?;
        Ok(job.position)
    }

    pub fn run_jobs(&self) {
        while self.budget.run_job(0) {}
    }

    /// Lets every interval pass `times` times, with the background work that follows.
    pub fn tick(&self, times: usize) {
        for _ in 0..times {
            self.budget.fire_timers();
            self.run_jobs();
        }
    }

    /// Fails every operation at and below `dir`, until the file system is healed.
    pub fn cut_off(&self, dir: &'static str) {
        self.fs.before_each(move |_, op| match op.path.starts_with(dir) {
            true => Err(io::Error::other("cut off")),
            false => Ok(()),
        });
    }

    /// The files below `dir` with this extension, and their lengths.
    pub fn files(&self, dir: &str, extension: &str) -> BTreeMap<PathBuf, usize> {
        let mut files = self.fs.files(dir);
        files.retain(|path, _| path.extension().is_some_and(|it| it == extension));
        files
    }

    /// The commit records, oldest first.
    pub fn records(&self) -> Vec<PathBuf> {
        self.files(COMMITS, "checkpoint").into_keys().collect()
    }

    pub fn edit(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.fs.get(path).expect("the file exists");
        edit(&mut bytes);
        self.fs.put(path, bytes);
    }

    pub fn flip_middle_byte(&self, path: &Path) {
        self.edit(path, |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        });
    }
}

/// Runs `outer`, with `inner` before its operation `offset`. It returns `None` if `outer` has no such operation.
pub fn interleave<O, I: Send + 'static>(
    fs: &SimFs,
    offset: u64,
    outer: impl FnOnce() -> O,
    inner: impl FnOnce() -> I + Send + 'static,
) -> Option<(O, I)> {
    let (sender, receiver) = mpsc::channel();
    fs.before(fs.ops() + offset, move || _ = sender.send(inner()));
    let outer = outer();
    fs.heal();
    Some((outer, receiver.try_recv().ok()?))
}

pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).expect("the path names a file")
}

pub type Texts = ValueHandle<String>;

/// The live values of a state. It checks that listing its keys and reading each of `0..keys` agree.
pub fn contents(store: &mut Store<u32>, state: Texts, keys: u32) -> Result<BTreeMap<u32, String>> {
    let mut found = BTreeMap::new();
    for key in 0..keys {
        found.extend(store.key(&key).state(state).get()?.map(|value| (key, value)));
    }
    let mut listed = store.keys(state)?.collect::<Result<Vec<_>>>()?;
    listed.sort_unstable();
    assert_eq!(listed, Vec::from_iter(found.keys().copied()), "the listed keys are not those with a value");
    Ok(found)
}

/// Text that compression cannot shrink much.
pub fn noise(seed: u64, len: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.alphanumeric()).collect()
}

/// Appends each event to its key's value, so that one lost or counted twice shows. Some events clear their key.
pub struct Job {
    pub store: Store<u32>,
    pub log: Texts,
    pub position: u64,
}

impl Job {
    const KEYS: u32 = 23;

    pub fn open(builder: Builder<u32>) -> Result<Self> {
        let mut store = builder.open()?;
        let log = store.register(ValueState::new("log"))?;
        let position = store.position()?.unwrap_or(0);
        Ok(Self { store, log, position })
    }

    fn event(position: u64) -> (u32, Option<String>) {
        let key = fastrand::Rng::with_seed(position).u32(..Self::KEYS);
        (key, (position % 6 != 5).then(|| noise(position, 40)))
    }

    /// After a failure the position is that of the event which failed.
    pub fn run_to(&mut self, position: u64) -> Result<()> {
        while self.position < position {
            let (key, text) = Self::event(self.position);
            let mut key = self.store.key(&key);
            match text {
                Some(text) => _ = key.state(self.log).update(|log| log.unwrap_or_default() + &text)?,
                None => key.state(self.log).clear()?,
            }
            self.position += 1;
        }
        Ok(())
    }

    pub fn commit_at(&mut self, position: u64) -> Result<CheckpointReport> {
        self.run_to(position)?;
        self.store.checkpoint(&self.position)?.wait()
    }

    pub fn verify(&mut self) -> anyhow::Result<()> {
        let mut expected = BTreeMap::<u32, String>::new();
        for (key, text) in (0..self.position).map(Self::event) {
            match text {
                Some(text) => expected.entry(key).or_default().push_str(&text),
                None => _ = expected.remove(&key),
            }
        }
        let found = contents(&mut self.store, self.log, Self::KEYS)?;
        ensure!(found == expected, "wrong state at position {}: {found:?} is not {expected:?}", self.position);
        Ok(())
    }
}
