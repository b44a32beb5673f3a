//! The operating system's file system.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::any::Any;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use bytes::Bytes;

use super::{FileWriter, Fs, Mapped};

/// The machine's own file system. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskFs;

impl Fs for DiskFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let name = |entry: fs::DirEntry| entry.file_name().into_string().ok();
        fs::read_dir(dir)?.filter_map(|entry| entry.map(name).transpose()).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        Ok(Box::new(File::create_new(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(File::open(path)?))
    }

    fn open_at(&self, path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Mapped::open(path)?.bytes())
    }

    fn map_pages(&self, path: &Path) -> io::Result<Mapped> {
        Mapped::open(path)
    }

    #[cfg(unix)]
    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        // Some network and user-space file systems report a size of zero.
        let space = rustix::fs::statvfs(dir).ok().filter(|space| space.f_blocks > 0)?;
        Some(space.f_bavail.saturating_mul(space.f_frsize))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let file = File::options().append(true).create(true).open(path)?;
        file.try_lock()?;
        Ok(Box::new(Lock(file)))
    }
}

impl FileWriter for File {
    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        self.seek_relative(bytes.try_into().map_err(io::Error::other)?)
    }
}

struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process that is between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}
