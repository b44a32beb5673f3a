//! Real, mapped files on a disk that runs out of space.

use std::any::Any;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use bytes::Bytes;
use siltstone::fs::{DiskFs, FileWriter, Fs, Mapped};
use siltstone::{Backend, Budget, Error, Store};

use crate::MIB;
use crate::process::file_lengths;
use crate::tenant::{Tenant, keys_for};

const FULL: &str = "the disk is full";

/// A working directory on [`DiskFs`], with a capacity.
#[derive(Clone, Debug)]
struct SmallDisk {
    work: PathBuf,
    capacity: Arc<AtomicUsize>,
    tells_free_bytes: bool,
}

impl SmallDisk {
    fn new(dir: &Path, capacity: usize, tells_free_bytes: bool) -> Self {
        Self { work: dir.join("work"), capacity: Arc::new(capacity.into()), tells_free_bytes }
    }

    fn room_bytes(&self) -> usize {
        self.capacity.load(Relaxed).saturating_sub(file_lengths(&self.work).iter().sum::<u64>() as usize)
    }

    fn tenant(&self) -> siltstone::Result<Tenant> {
        let builder = Store::builder(&self.work).backend(Backend::custom(self.clone(), DiskFs));
        Tenant::open(builder.checkpoints(self.work.with_file_name("remote")).budget(&Budget::simulated(4 * MIB)))
    }
}

struct SmallFile(Box<dyn FileWriter>, SmallDisk);

impl Write for SmallFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.1.room_bytes() {
            0 => Err(io::Error::new(ErrorKind::StorageFull, FULL)),
            room => self.0.write(&bytes[..bytes.len().min(room)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl FileWriter for SmallFile {
    fn sync(&mut self) -> io::Result<()> {
        self.0.sync()
    }
}

macro_rules! pass_on {
    ($($name:ident($($path:ident),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($path: &Path),*) -> io::Result<$result> {
            DiskFs.$name($($path),*)
        })*
    };
}

impl Fs for SmallDisk {
    pass_on! {
        create_dir(dir) -> ();
        sync_dir(dir) -> ();
        list(dir) -> Vec<String>;
        open(path) -> Box<dyn Read + Send>;
        map(path) -> Bytes;
        map_pages(path) -> Mapped;
        rename(from, to) -> ();
        remove(path) -> ();
        lock(path) -> Box<dyn Any + Send + Sync>;
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        Ok(Box::new(SmallFile(DiskFs.create(path)?, self.clone())))
    }

    fn free_bytes(&self, _: &Path) -> Option<u64> {
        self.tells_free_bytes.then(|| self.room_bytes() as u64)
    }
}

#[test]
fn a_full_disk_fails_flush_compaction_and_restore_and_loses_nothing() -> Result<()> {
    let (dir, keys) = (tempfile::tempdir()?, keys_for(MIB));
    let disk = SmallDisk::new(dir.path(), MIB + MIB / 2, true);
    let mut tenant = disk.tenant()?;
    tenant.load(0..keys)?;
    tenant.store.checkpoint(&())?.wait()?;
    assert_fails!(tenant.store.compact(), Error::Io { .. }, FULL);
    assert_fails!(tenant.load(keys..16 * keys), Error::Io { .. }, FULL);
    tenant.verify(0..keys)?;
    drop(tenant);

    std::fs::remove_dir_all(&disk.work)?;
    disk.capacity.store(MIB / 2, Relaxed);
    assert_fails!(disk.tenant(), Error::Io { .. }, FULL);
    disk.capacity.store(2 * MIB, Relaxed);
    disk.tenant()?.verify(0..keys)
}

#[test]
fn garbage_is_swept_while_there_is_still_room_for_that() -> Result<()> {
    let keys = keys_for(4 * MIB);
    let overwrite = |tells_free_bytes: bool| -> Result<()> {
        let (dir, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1));
        let mut tenant = SmallDisk::new(dir.path(), 10 * MIB, tells_free_bytes).tenant()?;
        tenant.load(0..keys)?;
        let mut rng_of_reads = rng.fork();
        (0..2 * keys).map(|_| rng.u64(..keys)).try_for_each(|key| {
            // The read comes to each new page first, and must not spare the write its look at the disk.
            tenant.verify([rng_of_reads.u64(..keys)]).and_then(|()| Ok(tenant.load(key..key + 1)?))
        })?;
        tenant.verify(0..keys)
    };
    assert!(
        overwrite(false).is_err_and(|error| error.to_string().contains(FULL)),
        "the disk is too large for the test"
    );
    overwrite(true)
}
