//! What an engine is opened with.

use std::path::PathBuf;
use std::sync::Arc;

use crate::budget::Budget;
use crate::fs::{Clock, DiskFs, Fs, SystemClock};
use crate::sst::KeyGroups;

/// Where an engine keeps its files, and what it runs on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The working directory. It is created if need be, and may hold other files.
    pub dir: PathBuf,
    /// The key groups that this engine owns.
    pub key_groups: KeyGroups,
    /// The file system of the working directory.
    pub fs: Arc<dyn Fs>,
    /// The clock that TTL follows.
    pub clock: Arc<dyn Clock>,
    /// Its memory and background threads.
    pub budget: Budget,
    /// Sizes that tests shrink.
    #[doc(hidden)]
    pub tuning: Tuning,
    /// For a host that stamps entries and checks their expiry itself. The store's time is then whatever the clock
    /// reads, even if it jumps back, and nothing counts as expired for having once been so.
    pub follows_clock: bool,
    /// Whether the files of a restored checkpoint stay on disk until [the next](super::Snapshot::keep_for_restart),
    /// as they do by default. A host that never opens the same directory twice clears this.
    pub keeps_restart_files: bool,
}

impl Config {
    /// On disk, with the wall clock and a default budget of its own.
    pub fn new(dir: impl Into<PathBuf>, key_groups: KeyGroups) -> Self {
        let (fs, clock) = (Arc::new(DiskFs), Arc::new(SystemClock));
        let (dir, budget, tuning) = (dir.into(), Budget::default(), Tuning::default());
        Self { dir, key_groups, fs, clock, budget, tuning, follows_clock: false, keeps_restart_files: true }
    }
}

/// Sizes that never change an answer. The defaults suit production; tests shrink them so that a few operations
/// reach flushes, compactions and rows that span blocks and files.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// A memtable is flushed at this size or at an eighth of the budget, and earlier as memory runs short.
    pub memtable_bytes_max: usize,
    /// A block ends at this size. Each read of a file checks one block.
    pub block_bytes: usize,
    /// A file ends at this size.
    pub file_bytes_max: usize,
    /// What one step of a compaction reads. It is more in a large store, and less while flushes are smaller than this.
    pub step_bytes: usize,
    /// Runs are merged when the result is this many times the largest of them.
    pub fanout: usize,
    /// Merges compress values once the store's files are larger than this or than the budget.
    pub uncompressed_bytes_max: usize,
}

impl Tuning {
    /// Sizes so small that nearly every write starts a flush.
    pub const TINY: Self = Self {
        memtable_bytes_max: 1,
        block_bytes: 48,
        file_bytes_max: 600,
        step_bytes: 400,
        fanout: 3,
        uncompressed_bytes_max: usize::MAX,
    };
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            memtable_bytes_max: 256 << 20,
            block_bytes: 448,
            file_bytes_max: 64 << 20,
            step_bytes: 3 << 20,
            fanout: 10,
            uncompressed_bytes_max: usize::MAX,
        }
    }
}
