//! Where a store keeps its state and its checkpoints.

use std::sync::Arc;

use crate::budget::Budget;
use crate::fs::{DiskFs, Fs, MemoryFs};

/// Chooses the file systems under a store. The engine and the checkpoint format are the same on all of them, so a
/// checkpoint that one has written restores in any other that can reach it.
#[derive(Clone, Debug)]
pub struct Backend {
    /// `None` is memory that counts against the store's budget.
    work: Option<Arc<dyn Fs>>,
    pub(super) checkpoints: Arc<dyn Fs>,
}

impl Backend {
    /// State on local disk, so it can be far larger than memory. This is the default.
    pub fn disk() -> Self {
        Self::custom(DiskFs, DiskFs)
    }

    /// State in memory, and checkpoints in storage. No working file is written to disk.
    ///
    /// The state's files may take up to 60% of the budget, or less if they share it with large stores on disk. Beyond
    /// that, writes and checkpoints fail.
    pub fn memory() -> Self {
        Self { work: None, checkpoints: Arc::new(DiskFs) }
    }

    /// Like [`Self::memory`], with checkpoints in `checkpoints` and nothing on disk. It is for tests: open a store
    /// on a clone of the same [`MemoryFs`] to resume.
    pub fn memory_only(checkpoints: MemoryFs) -> Self {
        Self { work: None, checkpoints: Arc::new(checkpoints) }
    }

    /// The working directory and the checkpoints on file systems of your own.
    pub fn custom(work: impl Fs, checkpoints: impl Fs) -> Self {
        Self { work: Some(Arc::new(work)), checkpoints: Arc::new(checkpoints) }
    }

    pub(super) fn work(&self, budget: &Budget) -> Arc<dyn Fs> {
        self.work.clone().unwrap_or_else(|| Arc::new(budget.memory_fs()))
    }
}

impl Default for Backend {
    fn default() -> Self {
        Self::disk()
    }
}
