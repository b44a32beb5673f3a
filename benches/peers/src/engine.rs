//! The state operations that every store under test provides.

use std::path::{Path, PathBuf};

use anyhow::Result;

pub type Key = [u8; 10];
pub type Value = [u8; 32];
/// An entry of a list.
pub type Element = [u8; 16];
/// The namespace of a list.
pub type Window = u64;

/// What an engine is opened with.
pub struct Setup {
    /// An empty directory for the store itself.
    pub work: PathBuf,
    /// An empty directory for its checkpoints.
    pub checkpoints: PathBuf,
    /// An empty directory on the file system of `work`, for checkpoints that wait to be copied.
    pub staging: PathBuf,
    /// For write buffers and caches together.
    pub memory_bytes: usize,
}

impl Setup {
    /// Creates the directories under `root`.
    pub fn create(root: &Path, memory_bytes: usize) -> Result<Self> {
        let create = |name| {
            let path = root.join(name);
            std::fs::create_dir(&path).map(|()| path)
        };
        Ok(Self {
            work: create("work")?,
            checkpoints: create("checkpoints")?,
            staging: create("staging")?,
            memory_bytes,
        })
    }
}

/// A store with one writer. One instance is given either values or lists, never both.
pub trait Engine: Sized {
    fn open(setup: &Setup) -> Result<Self>;

    fn put(&mut self, key: &Key, value: &Value) -> Result<()>;

    fn get(&mut self, key: &Key) -> Result<Option<Value>>;

    /// Replaces the value of `key` with what `change` makes of it.
    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        let value = change(self.get(key)?);
        self.put(key, &value)
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()>;

    /// Visits a list's elements, oldest first, then clears it.
    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()>;

    /// Starts a checkpoint of everything written so far. It may queue behind earlier ones.
    fn checkpoint(&mut self) -> Result<()>;

    /// Blocks until every checkpoint that was started is durable. This is timed, also after workloads that only read.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    /// Blocks until no background work is running or due. This is not timed.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }
}
