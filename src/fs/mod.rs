//! The seam between Siltstone and the machine: files, time and randomness.
//!
//! Nothing outside this module touches any of the three, and `clippy.toml` keeps it so. Implement [`Fs`] to put a
//! store on another medium, or to inject faults in tests.

mod clock;
mod disk;
mod mapped;
mod memory;

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::path::Path;

/// What [`Fs::map`] returns, from the `bytes` crate.
pub use bytes::Bytes;
pub(crate) use clock::monotonic_now;
pub use clock::{Clock, ManualClock, SystemClock};
pub use disk::DiskFs;
pub use mapped::Mapped;
pub(crate) use mapped::resident_bytes;
pub use memory::MemoryFs;
pub(crate) use memory::Quota;

use crate::error::{IoContext, Result};

/// A file system. Files are written once, front to back, and never changed afterwards.
///
/// Siltstone assumes no more than POSIX promises: a file's bytes survive a power cut only after
/// [`FileWriter::sync`], and its name only after [`Fs::sync_dir`].
pub trait Fs: Debug + Send + Sync + 'static {
    /// Creates one directory. Fails with `NotFound` without its parent, and with `AlreadyExists` if it is there.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;

    /// Makes every creation, rename and removal in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// The names in `dir`, in any order. Names that are not UTF-8 are not ours, and may be left out.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;

    /// Creates a file. Of several callers exactly one succeeds; the others get `AlreadyExists`.
    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>>;

    /// Opens a file to read it from the start.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>>;

    /// Opens a file to read it from `offset`.
    fn open_at(&self, path: &Path, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = self.open(path)?;
        io::copy(&mut (&mut file).take(offset), &mut io::sink())?;
        Ok(file)
    }

    /// A whole file for random access. The bytes stay readable after the file is removed.
    fn map(&self, path: &Path) -> io::Result<Bytes>;

    /// Like [`Self::map`], in a form whose pages can be counted and released. A wrapper around [`DiskFs`] should
    /// pass it on.
    fn map_pages(&self, path: &Path) -> io::Result<Mapped> {
        self.map(path).map(Mapped::from)
    }

    /// Renames a file atomically within its directory.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    /// Removes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Locks `path`, creating it if need be, until the result is dropped or the process ends. Fails with
    /// `WouldBlock` while anyone else holds it, in this process or another.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;

    /// Whether a store that is opened later can find these files. If not, none is kept just to speed up a restart.
    fn survives_restart(&self) -> bool {
        true
    }

    /// Whether space is about to run out. The store then keeps garbage low, at the cost of more compaction, since
    /// compaction itself needs room and may not get going once there is none.
    fn is_nearly_full(&self) -> bool {
        false
    }

    /// The room that is left for files in `dir`, if that is known. A store takes the file system for nearly full
    /// once this is too little to rewrite its own files.
    fn free_bytes(&self, _dir: &Path) -> Option<u64> {
        None
    }

    /// A number that no store has drawn before. File names are built on it. A simulation returns a counter.
    fn unique_id(&self) -> io::Result<u64> {
        getrandom::u64().map_err(|error| io::Error::other(error.to_string()))
    }
}

/// A file that is being written.
pub trait FileWriter: Write + Send {
    /// Makes the bytes written so far durable.
    fn sync(&mut self) -> io::Result<()>;

    /// Writes `bytes` zeros, as a hole if the file system has them. A write always follows.
    fn skip(&mut self, bytes: u64) -> io::Result<()> {
        io::copy(&mut io::repeat(0).take(bytes), self).map(drop)
    }
}

/// Creates `dir` and its missing ancestors so that they survive a power cut.
pub(crate) fn create_dir_durably(fs: &dyn Fs, dir: &Path) -> Result<()> {
    let parent = match dir.parent() {
        None => return Ok(()),
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
    };
    let mut created = fs.create_dir(dir);
    if created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) && parent != dir {
        create_dir_durably(fs, parent)?;
        created = fs.create_dir(dir);
    }
    match created {
        // Whoever created it may have died before the sync. A parent that we may not open is not of our making.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match fs.sync_dir(parent) {
            Err(error) if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput) => {
                Ok(())
            }
            synced => synced.during("sync", parent),
        },
        created => {
            created.during("create", dir)?;
            fs.sync_dir(parent).during("sync", parent)
        }
    }
}

/// Removes a file that may be gone already.
pub(crate) fn remove_if_present(fs: &dyn Fs, path: &Path) -> Result<()> {
    match fs.remove(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.during("remove", path),
    }
}
