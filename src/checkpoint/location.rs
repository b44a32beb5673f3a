//! A checkpoint location in a directory.

use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::name::{Attempt, Name};
use crate::error::{IoContext, Result};
use crate::fs::{self, Fs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Folder {
    Epochs,
    Commits,
    Data,
}

impl Folder {
    fn of(name: Name) -> Self {
        match name {
            Name::Epoch(_) => Self::Epochs,
            Name::Record(_) | Name::Draft(_) | Name::Witness(_) => Self::Commits,
            Name::Data(..) => Self::Data,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Epochs => "epochs",
            Self::Commits => "commits",
            Self::Data => "data",
        }
    }
}

/// Receives a file's bytes, a buffer at a time.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

pub(crate) struct Location {
    fs: Arc<dyn Fs>,
    root: PathBuf,
}

impl Location {
    pub(crate) fn new(fs: Arc<dyn Fs>, root: PathBuf) -> Self {
        Self { fs, root }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    fn dir(&self, folder: Folder) -> PathBuf {
        self.root.join(folder.name())
    }

    pub(super) fn path(&self, name: Name) -> PathBuf {
        self.dir(Folder::of(name)).join(name.to_string())
    }

    pub(super) fn prepare(&self) -> Result<()> {
        let folders = [Folder::Epochs, Folder::Commits, Folder::Data].map(|folder| self.dir(folder));
        [&self.root].into_iter().chain(&folders).try_for_each(|dir| fs::create_dir_durably(&*self.fs, dir))
    }

    /// Our files in `folder`.
    pub(super) fn list(&self, folder: Folder) -> Result<Vec<Name>> {
        let dir = self.dir(folder);
        let names = self.fs.list(&dir).during("list", &dir)?;
        Ok(names.iter().filter_map(|name| Name::parse(name)).filter(|name| Folder::of(*name) == folder).collect())
    }

    pub(super) fn open(&self, name: Name) -> Result<Box<dyn Read + Send>> {
        let path = self.path(name);
        self.fs.open(&path).during("open", &path)
    }

    pub(super) fn read(&self, name: Name) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes).during("read", &self.path(name))?;
        Ok(bytes)
    }

    /// Writes a new file and syncs its bytes. Its name is durable only after [`Self::sync`].
    pub(super) fn write(&self, name: Name, produce: impl FnOnce(Sink<'_>) -> Result<()>) -> Result<()> {
        let path = self.path(name);
        let mut file = self.fs.create(&path).during("create", &path)?;
        produce(&mut |bytes| file.write_all(bytes).during("write", &path))?;
        file.sync().during("sync", &path)
    }

    /// Creates an empty file, and returns whether this call did.
    pub(super) fn mark(&self, name: Name) -> Result<bool> {
        let path = self.path(name);
        match self.fs.create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|_| true).during("create", &path),
        }
    }

    pub(super) fn sync(&self, folder: Folder) -> Result<()> {
        let dir = self.dir(folder);
        self.fs.sync_dir(&dir).during("sync", &dir)
    }

    /// Makes a commit record appear, whole and durable. After a failure it may be there or not.
    pub(super) fn commit(&self, attempt: Attempt, record: &[u8]) -> Result<()> {
        let (draft, path) = (Name::Draft(attempt), self.path(Name::Record(attempt)));
        // Synced before the rename, or a power cut could leave the final name on an empty file.
        self.write(draft, |sink| sink(record))?;
        self.fs.rename(&self.path(draft), &path).during("create", &path)?;
        // Synced before anyone is told, and before the checkpoint that this one replaces is deleted.
        self.sync(Folder::Commits)
    }

    /// Not synced: a file that comes back after a power cut is garbage, and the next cleanup finds it.
    pub(super) fn remove(&self, name: Name) -> Result<()> {
        fs::remove_if_present(&*self.fs, &self.path(name))
    }
}
