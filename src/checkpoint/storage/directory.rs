//! Checkpoints in a directory.

use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Sink, Storage};
use crate::budget::Budget;
use crate::error::{IoContext, Result};
use crate::fs::{self, Fs};

pub(in crate::checkpoint) struct Directory {
    pub(in crate::checkpoint) fs: Arc<dyn Fs>,
    pub(in crate::checkpoint) root: PathBuf,
}

impl Directory {
    fn write_synced(&self, key: &str, produce: &mut dyn FnMut(Sink<'_>) -> Result<()>) -> Result<()> {
        let path = self.path(key);
        let mut file = self.fs.create(&path).during("create", &path)?;
        produce(&mut |bytes| file.write_all(bytes).during("write", &path))?;
        file.sync().during("sync", &path)
    }
}

impl Storage for Directory {
    fn path(&self, key: &str) -> PathBuf {
        if key.is_empty() { self.root.clone() } else { self.root.join(key) }
    }

    fn prepare(&self, folders: &[&str]) -> Result<()> {
        [""].iter().chain(folders).try_for_each(|folder| fs::create_dir_durably(&*self.fs, &self.path(folder)))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        match self.fs.list(&self.path(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => names.during("list", &self.path(folder)),
        }
    }

    fn open(&self, key: &str, range: Option<Range<u64>>) -> Result<Box<dyn Read + Send>> {
        let (path, range) = (self.path(key), range.unwrap_or(0..u64::MAX));
        Ok(Box::new(self.fs.open_at(&path, range.start).during("open", &path)?.take(range.end - range.start)))
    }

    fn write(&self, key: &str, _: &Budget, produce: &mut dyn FnMut(Sink<'_>) -> Result<()>) -> Result<()> {
        self.write_synced(key, produce)
    }

    fn mark(&self, key: &str) -> Result<()> {
        match self.fs.create(&self.path(key)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            created => created.map(drop).during("create", &self.path(key)),
        }
    }

    fn publish(&self, draft: &str, key: &str, bytes: &[u8]) -> Result<()> {
        // Synced before the rename, or a power cut could leave the final name on an empty file.
        self.write_synced(draft, &mut |sink| sink(bytes))?;
        self.fs.rename(&self.path(draft), &self.path(key)).during("create", &self.path(key))
    }

    fn sync(&self, folder: &str) -> Result<()> {
        self.fs.sync_dir(&self.path(folder)).during("sync", &self.path(folder))
    }

    /// Not synced: a file that comes back after a power cut is garbage, and the next cleanup finds it.
    fn remove(&self, keys: &[String]) -> Result<()> {
        keys.iter().try_for_each(|key| fs::remove_if_present(&*self.fs, &self.path(key)))
    }

    fn unique_id(&self) -> Result<u64> {
        self.fs.unique_id().during("draw a random id for", &self.root)
    }
}
