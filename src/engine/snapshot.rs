//! Snapshots: a store at one moment, as immutable files and a manifest.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::catalog::{Catalog, StateIndex};
use super::files::{LocalFile, Slice, Version, WorkDir};
use crate::budget::Promise;
use crate::error::{Error, IoContext, Result};
use crate::sst::{FRAME_BYTES_MAX, FileId, FileInfo, KeyGroups, Manifest, ManifestData, Packed, Packer, SliceRecord};

/// A snapshot whose flush may still be running.
pub struct PendingSnapshot(pub(super) Promise<Result<Snapshot>>);

impl PendingSnapshot {
    /// Waits for the flush. Any thread may do so. If it fails, the engine keeps the data and tries again.
    pub fn wait(self) -> Result<Snapshot> {
        self.0.wait()
    }

    /// Passes what [`Self::wait`] would return to `then`, which must be brief, on whichever thread gets there.
    pub(crate) fn then(self, then: impl FnOnce(Result<Snapshot>) + Send + 'static) {
        self.0.clone().then(move || then(self.wait()));
    }

    /// Calls `then`, which must be brief, once [`Self::wait`] would return at once.
    pub(crate) fn when_ready(&self, then: impl FnOnce() + Send + 'static) {
        self.0.then(then);
    }
}

impl fmt::Debug for PendingSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingSnapshot").field("ready", &self.0.is_fulfilled()).finish()
    }
}

/// The engine's state at one moment. Its files stay in the working directory until the last clone is dropped.
///
/// To make a checkpoint of it, [pack](Self::pack) and store each file that you do not have yet, then the manifest. A
/// file's id always stands for the same bytes.
#[derive(Clone)]
pub struct Snapshot {
    manifest: Arc<Manifest>,
    files: Vec<Arc<LocalFile>>,
    pub(super) dir: Arc<WorkDir>,
    pub(super) version: Arc<Version>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) now_ms: i64,
}

impl Snapshot {
    pub(super) fn new(
        dir: &Arc<WorkDir>,
        groups: KeyGroups,
        version: Arc<Version>,
        catalog: Arc<Catalog>,
        now_ms: i64,
    ) -> Self {
        let files = version.files();
        let file_indexes: HashMap<FileId, u32> = files.iter().map(|file| file.info.id).zip(0..).collect();
        let state_indexes: HashMap<StateIndex, u32> = catalog.iter().map(|state| state.id).zip(0..).collect();
        let record = |slice: &Slice| SliceRecord {
            file: file_indexes[&slice.file.info.id],
            span: slice.span,
            states: slice.state_ids().iter().map(|id| state_indexes.get(id.as_ref()?).copied()).collect(),
            supersedes_bytes: slice.supersedes_bytes,
        };
        let manifest = ManifestData {
            groups,
            time_ms: catalog.time_ms(now_ms),
            sweep_from: version.sweep_from,
            states: catalog.iter().map(|state| catalog.record(state, now_ms)).collect(),
            files: files.iter().map(|file| file.info).collect(),
            runs: version.runs.iter().map(|run| run.slices.iter().map(record).collect()).collect(),
        };
        Self { manifest: Arc::new(Manifest(manifest)), files, dir: dir.clone(), version, catalog, now_ms }
    }

    /// The manifest, which lists the files.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The same state, with each file [readable](Self::read_file) unless `is_stored` says that you have a copy.
    ///
    /// A file that a [rescale](super::Restore::unpack) fetched in part cannot be read. This writes the engine's rows
    /// in it to a new file, once, and later snapshots list that one too. Otherwise it costs nothing.
    pub fn readable(self, is_stored: impl Fn(FileInfo) -> bool) -> Result<Self> {
        let (groups, lacks) = (self.manifest.key_groups(), |file: &LocalFile| !file.is_whole && !is_stored(file.info));
        if !self.files.iter().any(|file| lacks(file)) {
            return Ok(self);
        }
        self.files.iter().filter(|file| lacks(file)).try_for_each(|file| file.write_clip(groups.span()))?;
        let mut version = Version::clone(&self.version);
        version.use_clips(lacks);
        Ok(Self::new(&self.dir, groups, Arc::new(version), self.catalog, self.now_ms))
    }

    /// Whether all its files are whole, so that copies of the working files would restore it.
    pub fn is_whole(&self) -> bool {
        self.files.iter().all(|file| file.is_whole)
    }

    /// Passes the bytes of one of the snapshot's files to `sink`, a buffer at a time.
    ///
    /// It fails at the end if the file is damaged, so do not commit what `sink` received until this has returned.
    pub fn read_file(&self, file: FileInfo, sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if !self.find(file)?.is_whole {
            return Err(Error::Invalid(format!("file {} was fetched in part; call `Snapshot::readable`", file.id)));
        }
        self.dir.read(file, sink)
    }

    /// Like [`Self::read_file`], but compressed, and so that [`Restore::unpack`](super::Restore::unpack) can fetch
    /// some key groups alone. With each buffer, `sink` is told how many bytes of the file it stands for.
    pub fn pack(&self, file: FileInfo, mut sink: impl FnMut(&[u8], u64) -> Result<()>) -> Result<Packed> {
        let (table, frame_bytes) = (&self.find(file)?.table, self.dir.buffer_bytes().min(FRAME_BYTES_MAX));
        let frame_bytes = frame_bytes.min(file.bytes as usize);
        // Two buffers, and the compressor's tables.
        let _buffers = self.dir.budget.lease(4 * frame_bytes);
        let mut packer = Packer::new(table.extents(), frame_bytes).during("compress", table.path())?;
        self.read_file(file, |bytes| packer.push(bytes, &mut sink))?;
        packer.finish(file.id, &mut sink)
    }

    fn find(&self, file: FileInfo) -> Result<&LocalFile> {
        let at = self.files.binary_search_by_key(&file.id, |file| file.info.id);
        at.map(|at| &*self.files[at])
            .map_err(|_| Error::Invalid(format!("file {} is not part of this snapshot", file.id)))
    }

    /// Says that this is now the newest completed checkpoint. The engine keeps its files in the working directory
    /// until the next one, so that a restart has nothing to download, unless it needs to clear out expired data.
    pub fn keep_for_restart(&self) {
        self.dir.keep_for_restart(self.files.clone());
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("files", &self.manifest.files()).finish_non_exhaustive()
    }
}
