//! A place for a store on any of the three backends.

use std::io;
use std::path::{Path, PathBuf};

use siltstone::fs::{DiskFs, Fs, MemoryFs};
use siltstone::{Backend, Builder, Key, Store};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Disk,
    Memory,
    MemoryOnly,
}

/// Makes three tests of each `fn(Medium)` that is named.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::site::Medium;

            #[test]
            fn disk() {
                super::$test(Medium::Disk)
            }

            #[test]
            fn memory() {
                super::$test(Medium::Memory)
            }

            #[test]
            fn memory_only() {
                super::$test(Medium::MemoryOnly)
            }
        }
    )*};
}

pub struct Site {
    medium: Medium,
    dir: TempDir,
    memory: MemoryFs,
}

impl Site {
    pub fn new(medium: Medium) -> Self {
        Self { medium, dir: tempfile::tempdir().unwrap(), memory: MemoryFs::new() }
    }

    pub fn builder<K: Key + ?Sized>(&self) -> Builder<K> {
        let backend = match self.medium {
            Medium::Disk => Backend::disk(),
            Medium::Memory => Backend::memory(),
            Medium::MemoryOnly => Backend::memory_only(self.memory.clone()),
        };
        Store::builder(self.dir.path().join("work")).checkpoints(self.location().1).backend(backend)
    }

    fn location(&self) -> (&dyn Fs, PathBuf) {
        (if self.medium == Medium::MemoryOnly { &self.memory } else { &DiskFs }, self.dir.path().join("checkpoints"))
    }

    /// A site with a copy of this one's checkpoint location and no working files. No checkpoint may be running.
    pub fn copy_to(&self, medium: Medium) -> Self {
        let copy = Self::new(medium);
        let ((from, source), (to, target)) = (self.location(), copy.location());
        for folder in from.list(&source).unwrap() {
            let (source, target) = (source.join(&folder), target.join(&folder));
            create_dirs(to, &target);
            for name in from.list(&source).unwrap() {
                io::copy(&mut from.open(&source.join(&name)).unwrap(), &mut to.create(&target.join(&name)).unwrap())
                    .unwrap();
            }
        }
        copy
    }
}

fn create_dirs(fs: &dyn Fs, dir: &Path) {
    if let (Err(_), Some(parent)) = (fs.list(dir), dir.parent()) {
        create_dirs(fs, parent);
        fs.create_dir(dir).unwrap();
    }
}
