//! Opens an engine from manifests. No row is read or rewritten: files are adopted, clipped to the engine's key groups.

use std::any::Any;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::{Read, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::Engine;
use super::catalog::{Catalog, StateIndex};
use super::config::Config;
use super::files::{FileCheck, LocalFile, Run, Slice, Version, WorkDir};
use super::snapshot::Snapshot;
use crate::error::{Error, IoContext, Result};
use crate::fs::FileWriter;
use crate::sst::{
    FileId, FileInfo, Horizon, KeyGroups, Manifest, ManifestData, Packed, PerGroup, StateMeta, StateRecord, Table,
    Unpacker,
};
use crate::sync::Mutex;

/// An engine that is being opened: its working directory is locked, and its files are being gathered.
///
/// Call [`Self::adopt`] with the manifests, give it each file that it then lacks, and [`Self::finish`].
pub struct Restore {
    config: Config,
    dir: Arc<WorkDir>,
    lock: Box<dyn Any + Send + Sync>,
    /// Each manifest with the key groups taken from it, in ascending order.
    parts: Vec<(KeyGroups, ManifestData)>,
    missing: Mutex<BTreeMap<FileId, FileInfo>>,
    partial: Mutex<HashSet<FileId>>,
}

impl Restore {
    /// Locks the working directory, and changes nothing else.
    pub fn begin(config: Config) -> Result<Self> {
        let (dir, lock) = WorkDir::lock(&config)?;
        Ok(Self { config, dir, lock, parts: Vec::new(), missing: Mutex::default(), partial: Mutex::default() })
    }

    /// Chooses the snapshots to start from, and returns the files that must be supplied. Working files that are
    /// intact are kept, and those that are damaged or no longer needed are removed.
    ///
    /// Only the engine's own key groups are taken from each manifest. No two may have one of those in common.
    pub fn adopt(&mut self, manifests: &[Manifest]) -> Result<Vec<FileInfo>> {
        let clipped = |it: &Manifest| Some((it.key_groups().intersect(self.config.key_groups)?, it.0.clone()));
        let mut parts: Vec<_> = manifests.iter().filter_map(clipped).collect();
        parts.sort_by_key(|(groups, _)| groups.first());
        if let Some(shared) = parts.windows(2).find_map(|pair| pair[0].0.intersect(pair[1].0)) {
            return Err(Error::Invalid(format!("key groups {shared} are in more than one of the manifests")));
        }
        let mut missing = BTreeMap::new();
        for (groups, manifest) in &parts {
            let slices = manifest.runs.iter().flatten().filter(|slice| slice.span.intersect(groups.span()).is_some());
            missing.extend(slices.map(|slice| manifest.files[slice.file as usize]).map(|file| (file.id, file)));
        }
        for id in self.dir.list()? {
            if missing.get(&id).is_some_and(|file| self.dir.read(*file, |_| Ok(())).is_ok()) {
                missing.remove(&id);
            } else {
                self.dir.remove(id)?;
            }
        }
        let files = missing.values().copied().collect();
        (self.parts, self.missing) = (parts, Mutex::new(missing));
        Ok(files)
    }

    /// Copies a missing file from `source`, and checks it against its manifest. Errors name `origin` as the file.
    /// Several threads may do this at once, each for another file.
    pub fn supply(&self, file: FileInfo, origin: &Path, source: impl Read) -> Result<()> {
        let mut receiver = self.receive(file.id, origin)?;
        self.dir.pump(file, origin, source, |bytes| receiver.write(bytes))?;
        receiver.finish()
    }

    /// Like [`Self::supply`], from what [`Snapshot::pack`](super::Snapshot::pack) wrote. `open` reads a range of that.
    /// `progress` is told how many more bytes of the file have been dealt with. Returns how many bytes were read.
    ///
    /// If a quarter or more of the file belongs to other key groups, only the engine's own are fetched.
    pub fn unpack<R: Read>(
        &self,
        packed: &Packed,
        origin: &Path,
        open: impl Fn(Range<u64>) -> Result<R>,
        progress: impl Fn(u64),
    ) -> Result<u64> {
        let unpacker = Unpacker::open(packed, origin, open)?;
        let _buffers = self.dir.budget.lease(unpacker.buffer_bytes());
        let (mut receiver, mut read_bytes) = (self.receive(packed.file, origin)?, unpacker.table().len() as u64);
        unpacker.unpack(self.config.key_groups, |offset, part, stored_bytes| {
            let before = receiver.check.seen_bytes;
            receiver.skip_to(offset)?;
            receiver.write(part)?;
            read_bytes += stored_bytes;
            progress(receiver.check.seen_bytes - before);
            Ok(())
        })?;
        receiver.finish().map(|()| read_bytes)
    }

    fn receive<'r>(&'r self, id: FileId, origin: &'r Path) -> Result<Receiver<'r>> {
        let needless = || Error::Invalid(format!("file {id} is not one that the restore lacks"));
        let file = *self.missing.lock().get(&id).ok_or_else(needless)?;
        Ok(Receiver { restore: self, origin, target: self.dir.create(file.id)?, check: FileCheck::new(file) })
    }

    /// Starts the engine. The restored states are kept whether or not they are registered again.
    pub fn finish(self) -> Result<Engine> {
        let (version, catalog) = self.open_files()?;
        Ok(Engine::start(self.config, self.dir, self.lock, version, catalog))
    }

    /// Gives the restored state to read, with no engine and no background work. Its files stay in the directory.
    pub(crate) fn into_snapshot(self) -> Result<Snapshot> {
        let (version, catalog) = self.open_files()?;
        Ok(Snapshot::new(&self.dir, self.config.key_groups, Arc::new(version), Arc::new(catalog), i64::MIN))
    }

    /// Like [`Self::into_snapshot`], for what one SST file holds, whether it is a working file or packed.
    pub(crate) fn of_file(mut config: Config, path: &Path) -> Result<Snapshot> {
        let (dir, _lock) = WorkDir::lock(&config)?;
        let bytes = config.fs.map(path).during("open", path)?;
        let table = match Packed::of_file(&bytes, path)? {
            None => Table::open(bytes, path.to_owned())?,
            Some(packed) => {
                let (id, source) = (dir.new_id(), |range: Range<u64>| Ok(&bytes[range.start as usize..]));
                let (mut target, unpacked) = (dir.create(id)?, dir.path_of(id));
                let write = |_, part: &[u8], _| target.write_all(part).during("write", &unpacked);
                Unpacker::open(&packed, path, source)?.unpack(KeyGroups::ALL, write)?;
                drop(target);
                Table::open(config.fs.map(&unpacked).during("map", &unpacked)?, path.to_owned())?
            }
        };
        let span = table.span().unwrap_or(KeyGroups::ALL.span());
        config.key_groups = KeyGroups::new(span.first_group(), span.last_group())?;
        let record = |it: &StateMeta| StateRecord {
            name: it.name.clone(),
            kind: it.kind,
            schema: Vec::new(),
            ttl_ms: None,
            horizon: PerGroup::uniform(Horizon::NONE),
        };
        let catalog = Catalog::new(None, table.states().iter().map(record).collect());
        let ids = (0..table.states().len() as u32).map(|index| Some(StateIndex(index)));
        let slices = Vec::from_iter(Slice::new(LocalFile::foreign(&dir, table)?, span, ids, 0));
        let mut version = Version { runs: Vec::new(), flushed: 0, sweep_from: 0 };
        version.add_newest(Run { id: 0, slices });
        Ok(Snapshot::new(&dir, config.key_groups, Arc::new(version), Arc::new(catalog), i64::MIN))
    }

    fn open_files(&self) -> Result<(Version, Catalog)> {
        if let Some(id) = self.missing.lock().keys().next() {
            return Err(Error::Invalid(format!("file {id} was not supplied")));
        }
        let unset = PerGroup::uniform(i64::MIN);
        let time_ms = self.parts.iter().fold(unset, |all, (groups, part)| all.overlaid(*groups, &part.time_ms));
        let time_ms = (!self.config.follows_clock).then(|| time_ms.within(self.config.key_groups));
        let catalog = Catalog::new(time_ms, self.states()?);
        Ok((self.version(&catalog)?, catalog))
    }

    /// The states of all manifests, matched by name.
    fn states(&self) -> Result<Vec<StateRecord>> {
        let mut states: Vec<StateRecord> = Vec::new();
        let mut indexes: HashMap<&str, usize> = HashMap::new();
        for (groups, manifest) in &self.parts {
            for state in &manifest.states {
                let at = *indexes.entry(&state.name).or_insert_with(|| {
                    states.push(StateRecord { horizon: PerGroup::uniform(Horizon::NONE), ..state.clone() });
                    states.len() - 1
                });
                let merged = &mut states[at];
                if (merged.kind, &merged.schema) != (state.kind, &state.schema) {
                    let name = &state.name;
                    return Err(Error::Incompatible(format!(
                        "the manifests store state {name:?} with different types"
                    )));
                }
                merged.horizon = merged.horizon.overlaid(*groups, &state.horizon);
            }
        }
        states.iter_mut().for_each(|state| state.horizon = state.horizon.within(self.config.key_groups));
        Ok(states)
    }

    fn version(&self, catalog: &Catalog) -> Result<Version> {
        let mut files: HashMap<FileId, Arc<LocalFile>> = HashMap::new();
        // Oldest first: parts have no key group in common, so runs of the same depth can simply be joined.
        let mut runs: Vec<Run> = Vec::new();
        for (groups, manifest) in &self.parts {
            let ids: Vec<Option<StateIndex>> =
                manifest.states.iter().map(|it| Some(catalog.find(&it.name)?.id)).collect();
            for (depth, records) in manifest.runs.iter().rev().enumerate() {
                if depth == runs.len() {
                    runs.push(Run { id: depth as u64, slices: Vec::new() });
                }
                for record in records {
                    let Some(span) = record.span.intersect(groups.span()) else { continue };
                    let info = manifest.files[record.file as usize];
                    let file = files.get(&info.id).cloned().map_or_else(
                        || LocalFile::open(&self.dir, info, !self.partial.lock().contains(&info.id)),
                        Ok,
                    )?;
                    files.insert(info.id, file.clone());
                    let stored = file.table.states();
                    let agrees = |(stored, index): (&StateMeta, &Option<u32>)| {
                        index.is_none_or(|index| manifest.states[index as usize].kind == stored.kind)
                    };
                    if stored.len() != record.states.len() || !stored.iter().zip(&record.states).all(agrees) {
                        return Err(Error::corrupt(file.table.path(), 0, "its states are not those in its manifest"));
                    }
                    let states = record.states.iter().map(|index| ids[(*index)? as usize]);
                    runs[depth].slices.extend(Slice::new(file, span, states, record.supersedes_bytes));
                }
            }
        }
        let runs = runs.into_iter().rev().filter(|run| !run.slices.is_empty()).zip(0..);
        let sweep_from = self.parts.first().map_or(0, |(_, manifest)| manifest.sweep_from);
        Ok(Version { runs: runs.map(|(run, id)| Arc::new(Run { id, ..run })).collect(), flushed: 0, sweep_from })
    }
}

impl fmt::Debug for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restore").field("config", &self.config).finish_non_exhaustive()
    }
}

/// Writes one missing file front to back. Unless it is finished, the file is removed again.
struct Receiver<'r> {
    restore: &'r Restore,
    origin: &'r Path,
    target: Box<dyn FileWriter>,
    check: FileCheck,
}

impl Receiver<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.check.update(bytes, self.origin)?;
        self.target.write_all(bytes).map_err(|error| self.failed(error))
    }

    /// Leaves a hole. The file's digest then cannot be checked, only its blocks as they are read.
    fn skip_to(&mut self, offset: u64) -> Result<()> {
        let skipped = offset.min(self.check.file.bytes).saturating_sub(self.check.seen_bytes);
        if skipped > 0 {
            (self.check.seen_bytes, self.check.digest) = (self.check.seen_bytes + skipped, None);
            self.target.skip(skipped).map_err(|error| self.failed(error))?;
        }
        Ok(())
    }

    fn failed(&self, error: std::io::Error) -> Error {
        Error::io("write", self.restore.dir.path_of(self.check.file.id), error)
    }

    /// Checks the file against its manifest.
    fn finish(self) -> Result<()> {
        self.check.finish(self.origin)?;
        self.restore.partial.lock().extend(self.check.digest.is_none().then_some(self.check.file.id));
        self.restore.missing.lock().remove(&self.check.file.id);
        Ok(())
    }
}

impl Drop for Receiver<'_> {
    fn drop(&mut self) {
        if self.restore.missing.lock().contains_key(&self.check.file.id) {
            // If this fails too, the next open removes the file.
            let _ = self.restore.dir.remove(self.check.file.id);
        }
    }
}
