//! A file system in memory.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fmt, mem};

use bytes::{Buf, Bytes};

use super::{FileWriter, Fs};
use crate::sync::Mutex;

/// A file system that lives as long as its last clone. Clones share their files.
#[derive(Clone, Default)]
pub struct MemoryFs(Arc<Mutex<Tree>>, Option<Arc<dyn Quota>>);

/// Accounts for the bytes of files in memory.
pub(crate) trait Quota: Send + Sync {
    fn take(&self, bytes: usize) -> io::Result<()>;

    fn give_back(&self, bytes: usize);

    fn is_nearly_used_up(&self) -> bool;
}

/// A file's bytes, which count against the quota for as long as anyone reads them.
#[derive(Default)]
struct Charged(Vec<u8>, Option<Arc<dyn Quota>>);

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.1.as_ref().inspect(|quota| quota.give_back(self.0.len()));
    }
}

#[derive(Default)]
struct Tree {
    /// Each directory's entries. A subdirectory is an entry without content.
    dirs: BTreeMap<PathBuf, BTreeMap<OsString, Option<Content>>>,
    locked: BTreeSet<PathBuf>,
}

type Content = Arc<Mutex<Bytes>>;

impl MemoryFs {
    /// An empty file system.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn within(quota: Arc<dyn Quota>) -> Self {
        Self(Arc::default(), Some(quota))
    }

    fn add(&self, path: &Path, content: Option<Content>) -> io::Result<()> {
        let mut tree = self.0.lock();
        let (dir, name) = split(path).ok_or(ErrorKind::AlreadyExists)?;
        let entries = tree.entries(&dir)?;
        if entries.contains_key(&name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let is_dir = content.is_none();
        entries.insert(name, content);
        if is_dir {
            tree.dirs.insert(normal(path), BTreeMap::new());
        }
        Ok(())
    }
}

impl Tree {
    fn entries(&mut self, dir: &Path) -> io::Result<&mut BTreeMap<OsString, Option<Content>>> {
        if dir.as_os_str().is_empty() {
            return Ok(self.dirs.entry(PathBuf::new()).or_default());
        }
        self.dirs.get_mut(dir).ok_or(ErrorKind::NotFound.into())
    }

    fn file(&mut self, path: &Path) -> io::Result<Content> {
        let (dir, name) = split(path).ok_or(ErrorKind::IsADirectory)?;
        self.entries(&dir)?.get(&name).ok_or(ErrorKind::NotFound)?.clone().ok_or(ErrorKind::IsADirectory.into())
    }

    fn set(&mut self, path: &Path, content: Option<Content>) -> io::Result<()> {
        let (dir, name) = split(path).ok_or(ErrorKind::IsADirectory)?;
        let entries = self.entries(&dir)?;
        match content {
            Some(content) => entries.insert(name, Some(content)),
            None => entries.remove(&name),
        };
        Ok(())
    }
}

/// The root is also the current directory.
fn normal(path: &Path) -> PathBuf {
    path.components().filter(|part| !matches!(part, Component::CurDir | Component::RootDir)).collect()
}

fn split(path: &Path) -> Option<(PathBuf, OsString)> {
    let path = normal(path);
    Some((path.parent()?.to_owned(), path.iter().next_back()?.to_owned()))
}

impl Fs for MemoryFs {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.add(dir, None)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.lock().entries(&normal(dir)).map(drop)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(self.0.lock().entries(&normal(dir))?.keys().filter_map(|name| name.to_str().map(String::from)).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        let content = Content::default();
        self.add(path, Some(content.clone()))?;
        Ok(Box::new(Writer { content, written: Charged(Vec::new(), self.1.clone()) }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.map(path)?.reader()))
    }

    fn map(&self, path: &Path) -> io::Result<Bytes> {
        Ok(self.0.lock().file(path)?.lock().clone())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut tree = self.0.lock();
        let content = tree.file(from)?;
        tree.set(to, Some(content))?;
        tree.set(from, None)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut tree = self.0.lock();
        tree.file(path)?;
        tree.set(path, None)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        match self.add(path, Some(Content::default())) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        if !self.0.lock().locked.insert(normal(path)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(Lock { fs: self.clone(), path: normal(path) }))
    }

    fn is_nearly_full(&self) -> bool {
        self.1.as_ref().is_some_and(|quota| quota.is_nearly_used_up())
    }

    fn survives_restart(&self) -> bool {
        // One with a quota belongs to a single open store.
        self.1.is_none()
    }
}

impl fmt::Debug for MemoryFs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryFs")
    }
}

/// Its bytes become visible when it is dropped, which is before Siltstone reads any file.
struct Writer {
    content: Content,
    written: Charged,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.written.1.iter().try_for_each(|quota| quota.take(bytes.len()))?;
        self.written.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileWriter for Writer {
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.written.0.shrink_to_fit();
        *self.content.lock() = Bytes::from_owner(mem::take(&mut self.written));
    }
}

struct Lock {
    fs: MemoryFs,
    path: PathBuf,
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.fs.0.lock().locked.remove(&self.path);
    }
}
