//! What an engine provides to have its restores and rescales measured.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Result, anyhow};

use crate::engine::Key;

/// Flink's default maximum parallelism.
pub const KEY_GROUPS: u8 = 128;

/// The key groups that Flink gives subtask `index` of `parallelism`.
pub fn key_groups(index: usize, parallelism: usize) -> Range<u8> {
    let first = |index: usize| (index * usize::from(KEY_GROUPS)).div_ceil(parallelism) as u8;
    first(index)..first(index + 1)
}

/// A key with its group, which is the same for every engine. The order is that of Flink's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub group: u8,
    pub key: Key,
    /// What the key and its value are computed from.
    pub index: u32,
}

/// Where and as what a subtask runs.
pub struct Place {
    pub index: usize,
    pub parallelism: usize,
    /// An empty directory for the store itself.
    pub work: PathBuf,
    /// An empty directory beside it, which is deleted off the clock.
    pub staging: PathBuf,
    pub memory_bytes: usize,
}

/// One run of a job: from its start to its checkpoint, if it takes one.
pub trait Job: Sized + Sync {
    type Subtask: Send;

    /// Starts from the newest checkpoint in `checkpoints`, or empty.
    fn start(checkpoints: &Path) -> Result<Self>;

    /// Opens a subtask with its share of that checkpoint. Also returns the bytes that it fetched.
    fn open(&self, place: &Place) -> Result<(Self::Subtask, u64)>;

    /// Writes records that come in order.
    fn load(subtask: &mut Self::Subtask, records: impl Iterator<Item = (Record, Vec<u8>)>) -> Result<()>;

    fn get(subtask: &mut Self::Subtask, record: &Record) -> Result<Option<Vec<u8>>>;

    /// Lets all subtasks settle, checkpoints them and closes them. Returns the checkpoint's size in bytes.
    fn finish(self, subtasks: Vec<Self::Subtask>) -> Result<u64>;
}

/// Does `work` on all items at once, each on a thread of its own.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?).collect()
    })
}
