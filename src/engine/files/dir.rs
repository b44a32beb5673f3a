//! The working directory.
//!
//! Nothing here is synced: after a crash, a file is used again only if its digest matches a manifest. Only names of
//! the form `silt-<file id>.sst` are ever removed, so other files in the directory are safe.

use std::any::Any;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::file::LocalFile;
use super::version::Version;
use crate::budget::{Budget, Pinned, PinnedLease};
use crate::engine::config::{Config, Tuning};
use crate::engine::residency::Residency;
use crate::error::{Error, IoContext, Result};
use crate::fs::{self, FileWriter, Fs};
use crate::sst::{Dictionary, FileId, FileInfo, Table};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::weak_map::WeakMap;

const LOCK_NAME: &str = "silt.lock";

pub(in crate::engine) struct WorkDir {
    pub(super) fs: Arc<dyn Fs>,
    path: PathBuf,
    pub(in crate::engine) budget: Budget,
    pub(in crate::engine) tuning: Tuning,
    pub(in crate::engine) residency: Arc<Residency>,
    /// The length of its open files.
    pub(super) open_bytes: std::sync::atomic::AtomicU64,
    writer_id: u64,
    keeps_restart_files: bool,
    files_created: AtomicU64,
    /// Whether the engine is running. Before and after, files are left for the next open to reuse or remove.
    running: AtomicBool,
    /// The files of the last completed checkpoint. They refer back to this, so stopping the engine empties it.
    restart_files: Mutex<Vec<Arc<LocalFile>>>,
    /// By address, since files share a dictionary.
    dictionary_leases: Mutex<WeakMap<usize, PinnedLease>>,
}

impl WorkDir {
    /// Returns the directory and the lock on it.
    pub(in crate::engine) fn lock(config: &Config) -> Result<(Arc<Self>, Box<dyn Any + Send + Sync>)> {
        let (fs, path) = (config.fs.clone(), config.dir.clone());
        config.budget.workers().start().during("start background threads for", &path)?;
        fs::create_dir_durably(&*fs, &path)?;
        let lock = match fs.lock(&path.join(LOCK_NAME)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(Error::Locked { path }),
            lock => lock.during("lock", &path)?,
        };
        let writer_id = fs.unique_id().during("draw a random id for", &path)?;
        let (budget, mut tuning) = (config.budget.clone(), config.tuning);
        if !fs.survives_restart() {
            // Files in memory come out of the budget, and compaction needs room for a few steps beside them.
            tuning.step_bytes = tuning.step_bytes.min(budget.limit_bytes() / 256);
        }
        let (residency, open_bytes, files_created, running, restart_files) = Default::default();
        let keeps_restart_files = config.keeps_restart_files && fs.survives_restart();
        let dir = Self {
            fs,
            path,
            budget,
            tuning,
            residency,
            open_bytes,
            writer_id,
            keeps_restart_files,
            files_created,
            running,
            restart_files,
            dictionary_leases: Mutex::new(WeakMap::new()),
        };
        Ok((Arc::new(dir), lock))
    }

    pub(in crate::engine) fn set_running(&self, running: bool) {
        self.running.store(running, Ordering::SeqCst);
    }

    pub(in crate::engine) fn is_running(&self) -> bool {
        self.running.load(Ordering::SeqCst)
    }

    /// Keeps `files` on disk, in place of those kept so far.
    pub(in crate::engine) fn keep_for_restart(&self, files: Vec<Arc<LocalFile>>) {
        let mut kept = self.restart_files.lock();
        let released = std::mem::replace(
            &mut *kept,
            if self.is_running() && self.keeps_restart_files { files } else { Vec::new() },
        );
        drop(kept);
        drop(released);
    }

    /// Removes the files that are on disk only for a restart, if `unwanted` says so.
    pub(in crate::engine) fn release_restart_files(&self, unwanted: impl Fn(&Table) -> bool) {
        let mut kept = self.restart_files.lock();
        let released = Vec::from_iter(kept.extract_if(.., |it| Arc::strong_count(it) == 1 && unwanted(&it.table)));
        drop(kept);
        drop(released);
    }

    /// Whether the sweep is about to lack the room that it needs. That depends on this store's size and not on the
    /// disk's, so a small store is left in peace on a large disk that others have mostly filled.
    pub(in crate::engine) fn is_nearly_full(&self) -> bool {
        // Small files go only once the sweep has passed all positions, and large flushes are cut into eighths.
        let open_bytes = self.open_bytes.load(Ordering::Relaxed);
        let sweep_bytes = open_bytes.min(open_bytes / 8 + (self.tuning.file_bytes_max as u64).saturating_mul(4));
        // The next flush may come first.
        let needed_bytes = sweep_bytes + open_bytes.min(self.memtable_bytes_max() as u64);
        self.fs.is_nearly_full() || self.fs.free_bytes(&self.path).is_some_and(|free| free < needed_bytes)
    }

    /// Whether reads go to files, or the first ones surely will. By then the kernel may have evicted filters and indexes.
    pub(in crate::engine) fn wants_lines(&self) -> bool {
        self.residency.reads_files() || self.open_bytes.load(Ordering::Relaxed) / 4 > self.budget.limit_bytes() as u64
    }

    /// Notes that a flush, a compaction or a scan has gone through `bytes` of `version`.
    pub(in crate::engine) fn swept(&self, version: &Version, bytes: u64) {
        let batch_bytes = self.budget.limit_bytes() as u64 / 4;
        self.residency.note_sweep(bytes, batch_bytes);
        self.release_pages(version, batch_bytes);
    }

    /// Releases mapped pages, if bulk work has touched `bytes_min` and reads will hardly miss them. Indexes and
    /// filters stay, since every flush needs them.
    pub(in crate::engine) fn release_pages(&self, version: &Version, bytes_min: u64) {
        if self.residency.take_due(bytes_min) {
            let restart_files = self.restart_files.lock().clone();
            for file in version.files().iter().chain(&restart_files) {
                file.map.mapped.release(0..file.table.data_bytes() as usize);
            }
        }
    }

    pub(super) fn lease(&self, dictionary: &Arc<Dictionary>) -> Arc<PinnedLease> {
        let (mut leases, address) = (self.dictionary_leases.lock(), Arc::as_ptr(dictionary).addr());
        leases
            .get(&address)
            .unwrap_or_else(|| leases.insert(address, self.budget.pin(Pinned::FileMetadata, dictionary.memory_bytes())))
    }

    /// The error for a write that would need more mappings than the budget has.
    pub(in crate::engine) fn out_of_maps(&self) -> Error {
        Error::io("add files to", &self.path, self.budget.maps().refusal())
    }

    /// Fails if the metadata of all open files leaves the budget no room for rows.
    pub(in crate::engine) fn check_metadata(&self) -> Result<()> {
        let Some(bytes) = self.budget.excess_metadata_bytes() else { return Ok(()) };
        let limit_bytes = self.budget.limit_bytes();
        let reason = format!(
            "the metadata of open files takes {bytes} of the budget's {limit_bytes} bytes; \
             raise the budget, or use fewer states or key groups"
        );
        Err(Error::io("add files to", &self.path, std::io::Error::new(ErrorKind::OutOfMemory, reason)))
    }

    pub(in crate::engine) fn path(&self) -> &Path {
        &self.path
    }

    pub(in crate::engine) fn path_of(&self, id: FileId) -> PathBuf {
        self.path.join(id.file_name())
    }

    /// The size at which a memtable is flushed.
    pub(in crate::engine) fn memtable_bytes_max(&self) -> usize {
        self.tuning.memtable_bytes_max.min(self.budget.limit_bytes() / 8)
    }

    /// The size of one read or write: large enough to be efficient, and a small part of the budget.
    pub(in crate::engine) fn buffer_bytes(&self) -> usize {
        (self.budget.limit_bytes() / 256).clamp(16 << 10, 512 << 10)
    }

    pub(in crate::engine) fn list(&self) -> Result<Vec<FileId>> {
        let names = self.fs.list(&self.path).during("list", &self.path)?;
        Ok(names.iter().filter_map(|name| FileId::of_file_name(name)).collect())
    }

    pub(in crate::engine) fn new_id(&self) -> FileId {
        FileId::new(self.writer_id, self.files_created.fetch_add(1, Ordering::Relaxed))
    }

    pub(in crate::engine) fn create(&self, id: FileId) -> Result<Box<dyn FileWriter>> {
        let path = self.path_of(id);
        self.fs.create(&path).during("create", &path)
    }

    pub(in crate::engine) fn remove(&self, id: FileId) -> Result<()> {
        fs::remove_if_present(&*self.fs, &self.path_of(id))
    }

    /// Passes the bytes of a working file to `sink`, and fails unless they have its length and digest.
    pub(in crate::engine) fn read(&self, file: FileInfo, sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (path, mut check, mut sink) = (self.path_of(file.id), FileCheck::new(file), sink);
        let source = self.fs.open(&path).during("open", &path)?;
        self.pump(file, &path, source, |bytes| check.update(bytes, &path).and_then(|()| sink(bytes)))?;
        check.finish(&path)
    }

    /// Passes all of `source`, which should be `file`, to `sink`.
    pub(in crate::engine) fn pump(
        &self,
        file: FileInfo,
        origin: &Path,
        mut source: impl Read,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let lease = self.budget.lease((self.buffer_bytes() as u64).min(file.bytes.saturating_add(1)) as usize);
        let mut buffer = vec![0; lease.bytes()];
        loop {
            match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                len => sink(&buffer[..len.during("read", origin)?])?,
            }
        }
    }
}

/// Compares bytes that pass by with the length and digest in a manifest.
pub(in crate::engine) struct FileCheck {
    pub(in crate::engine) file: FileInfo,
    pub(in crate::engine) seen_bytes: u64,
    /// `None` once some have been skipped.
    pub(in crate::engine) digest: Option<Xxh3Default>,
}

impl FileCheck {
    pub(in crate::engine) fn new(file: FileInfo) -> Self {
        Self { file, seen_bytes: 0, digest: Some(Xxh3Default::new()) }
    }

    pub(in crate::engine) fn update(&mut self, bytes: &[u8], origin: &Path) -> Result<()> {
        self.seen_bytes = self.seen_bytes.saturating_add(bytes.len() as u64);
        if self.seen_bytes > self.file.bytes {
            return Err(Error::corrupt(origin, self.file.bytes as usize, "the file is longer than its manifest says"));
        }
        self.digest.iter_mut().for_each(|digest| digest.update(bytes));
        Ok(())
    }

    pub(in crate::engine) fn finish(&self, origin: &Path) -> Result<()> {
        if self.seen_bytes < self.file.bytes {
            return Err(Error::corrupt(origin, self.seen_bytes as usize, "the file is shorter than its manifest says"));
        }
        if self.digest.as_ref().is_some_and(|digest| digest.digest128() != self.file.digest) {
            return Err(Error::corrupt(origin, 0, "the file's digest is not the one in its manifest"));
        }
        Ok(())
    }
}
