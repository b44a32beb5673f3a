//! The byte-level engine, for hosts that serialize, assign key groups and move files themselves.
//!
//! A row is named by a state, a key group, a key and a namespace, and holds a value, a list or an ordered map. The
//! engine makes nothing durable. It hands out [`Snapshot`]s, which are immutable files and a [`Manifest`], and starts
//! from any number of manifests through [`Restore`]. [`Store`](crate::Store) is built on these calls.
//!
//! ```
//! use siltstone::engine::{Config, Engine, KeyGroup, KeyGroups, Restore, RowKey, RowKind, StateSpec};
//! # let dir = tempfile::tempdir()?;
//! # let (first, second) = (dir.path().join("a"), dir.path().join("b"));
//!
//! let mut engine = Engine::new(Config::new(first, KeyGroups::new(0, 127)?))?;
//! let scores = engine.register(&StateSpec::new("scores", RowKind::Map))?;
//! let key = RowKey::new(KeyGroup(70), b"ada", b"")?;
//! engine.writer().map_put(scores, &key, b"chess", b"1850")?;
//! let snapshot = engine.snapshot()?.wait()?;
//!
//! // Another engine takes over the upper half of the key groups.
//! let mut restore = Restore::begin(Config::new(second, KeyGroups::new(64, 127)?))?;
//! for file in restore.adopt(&[snapshot.manifest().clone()])? {
//!     let mut bytes = Vec::new();
//!     snapshot.read_file(file, |chunk| Ok(bytes.extend_from_slice(chunk)))?;
//!     restore.supply(file, "the snapshot".as_ref(), &bytes[..])?;
//! }
//! let mut half = restore.finish()?;
//! let scores = half.register(&StateSpec::new("scores", RowKind::Map))?;
//! assert_eq!(half.writer().map_get(scores, &key, b"chess")?.map(|item| item.bytes), Some(&b"1850"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod background;
mod backlog;
mod batch;
mod body;
mod catalog;
mod compaction;
mod config;
mod files;
mod key;
mod layer;
mod list;
mod memory;
mod migrate;
mod names;
mod prefetch;
mod published;
mod read;
mod residency;
mod restore;
mod scan;
mod slot;
mod snapshot;
mod sources;
mod stats;
mod time;
mod timers;
mod writer;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use catalog::{StateId, StateSpec};
pub use config::Config;
// For this repository's tests. Its fields change with the engine.
#[doc(hidden)]
pub use config::Tuning;
pub(crate) use key::check_len;
pub use key::{Item, KEY_BYTES_MAX, MAP_KEY_BYTES_MAX, RowKey, VALUE_BYTES_MAX};
pub use list::ListCursor;
pub use names::RowNames;
pub(crate) use published::Published;
pub use restore::Restore;
pub use scan::Scanned;
pub use snapshot::{PendingSnapshot, Snapshot};
pub(crate) use stats::Observer;
pub use stats::{StateSize, Stats, Totals};
pub(crate) use time::Time;
pub use timers::{TIMER_KEY_BYTES_MAX, TimerRef};
pub use writer::{Writer, WriterGuard};

use self::background::Shared;
use self::catalog::Catalog;
use self::compaction::Demand;
use self::files::{Version, WorkDir};
use self::slot::Slot;
use crate::budget::Promise;
use crate::error::Result;
pub use crate::sst::{FileId, FileInfo, KeyGroup, KeyGroups, Manifest, Packed, RowKind};

/// Rows of bytes with one writer. Dropping it stops its background work and unlocks its working directory.
pub struct Engine {
    slot: Arc<Slot>,
    shared: Arc<Shared>,
    _lock: Box<dyn Any + Send + Sync>,
}

impl Engine {
    /// An empty engine. Files that an earlier one left in the working directory are removed.
    pub fn new(config: Config) -> Result<Self> {
        let mut restore = Restore::begin(config)?;
        restore.adopt(&[])?;
        restore.finish()
    }

    fn start(
        config: Config,
        dir: Arc<WorkDir>,
        lock: Box<dyn Any + Send + Sync>,
        version: Version,
        catalog: Catalog,
    ) -> Self {
        let catalog = Arc::new(catalog);
        let shared = Shared::start(
            dir,
            config.key_groups,
            Time::new(config.clock, config.follows_clock, catalog.first_time_ms.clone()),
            version,
            catalog.clone(),
        );
        Self { slot: Slot::new(&shared, catalog), shared, _lock: lock }
    }

    /// The key groups that it owns.
    pub fn key_groups(&self) -> KeyGroups {
        self.shared.groups
    }

    /// Starts reading and writing rows.
    #[inline]
    pub fn writer(&mut self) -> WriterGuard<'_> {
        let mut writer = self.slot.writer.lock();
        writer.catch_up();
        WriterGuard(writer)
    }

    /// Declares a state, or finds it again by name and applies the TTL settings of `spec`.
    ///
    /// A change of TTL revives nothing that had expired. Entries from before the state first had a TTL count as
    /// written at that moment. A restored state loses nothing more to expiry until it is registered.
    pub fn register(&mut self, spec: &StateSpec) -> Result<StateId> {
        let index = self.change_catalog(|catalog, now_ms| catalog.register(spec, now_ms))?;
        Ok(StateId { engine: self.slot.writer.lock().engine, index })
    }

    /// Drops a state with all its rows, and returns whether it existed. Its name can then be used for a new one.
    pub fn drop_state(&mut self, name: &str) -> bool {
        let dropped = self.change_catalog(|catalog, _| catalog.remove(name));
        dropped.inspect(|state| self.slot.writer.lock().timers.remove(*state)).is_some()
    }

    fn change_catalog<R>(&mut self, change: impl FnOnce(&mut Catalog, i64) -> R) -> R {
        let mut writer = self.slot.writer.lock();
        // The status stays locked, so that no compaction begins with the old TTL and a later time.
        let mut status = self.shared.status.lock();
        let now_ms = self.shared.time.now_ms();
        // With one reference fewer the catalog is changed in place, unless a job is using it.
        status.catalog = Arc::default();
        let result = change(Arc::make_mut(&mut writer.catalog), now_ms);
        status.catalog = writer.catalog.clone();
        result
    }

    /// The state with this name, as it was last registered here or before the snapshot that was restored.
    pub fn state(&self, name: &str) -> Option<StateSpec> {
        self.shared.status.lock().catalog.find(name).map(catalog::State::spec)
    }

    /// All states, in the order in which they were first registered.
    pub fn states(&self) -> Vec<StateSpec> {
        self.shared.status.lock().catalog.iter().map(catalog::State::spec).collect()
    }

    /// Lists the rows of a state. It first waits for a flush.
    pub fn rows(&mut self, state: StateId) -> Result<RowNames> {
        self.rows_of_any(&[state])
    }

    /// Like [`Self::rows`], for the names that have a row in any of `states`. Each comes once.
    pub fn rows_of_any(&mut self, states: &[StateId]) -> Result<RowNames> {
        let mut writer = self.slot.writer.lock();
        let states = states.iter().map(|state| Ok(writer.own_state(*state, None)?.id)).collect::<Result<_>>()?;
        writer.flush()?;
        let (version, catalog) = (writer.sources.version.clone(), writer.catalog.clone());
        let Shared { dir, time, groups, .. } = &*self.shared;
        Ok(RowNames::new(dir.clone(), version, catalog, states, time.now_ms(), groups.span()))
    }

    /// Captures the state as it is now, in constant time. Its flush runs in the background.
    pub fn snapshot(&mut self) -> Result<PendingSnapshot> {
        self.shared.check_sound()?;
        let promise = Promise::new(self.shared.budget());
        self.slot.writer.lock().freeze(Some(promise.clone()));
        Ok(PendingSnapshot(promise))
    }

    /// Writes all changes to working files and waits for that. It makes nothing durable.
    pub fn flush(&mut self) -> Result<()> {
        self.slot.writer.lock().flush()
    }

    /// Flushes, then waits for the compactions that are due, without their usual pacing.
    pub fn settle(&mut self) -> Result<()> {
        self.flush()?;
        self.shared.compact(Demand::Settle)
    }

    /// Flushes, then rewrites all files once. What has expired or been deleted is then gone from them, and the next
    /// checkpoint is not incremental.
    pub fn compact(&mut self) -> Result<()> {
        self.flush()?;
        self.shared.compact(Demand::Full)
    }

    /// What it holds, and what it has done.
    pub fn stats(&self) -> Stats {
        let writer = self.slot.writer.lock();
        let (sources, cache_bytes) = (&writer.sources, writer.cache.bytes());
        let (memtable_bytes, spare_bytes) = (sources.memtable_bytes(), sources.active.spare_bytes());
        let vacant_bytes = writer.cache.vacant_bytes()
            + sources.active.vacant_bytes()
            + sources.frozen.iter().map(|memtable| memtable.vacant_bytes()).sum::<usize>();
        drop(writer);
        let reserved_bytes = memtable_bytes + cache_bytes + spare_bytes;
        let occupied_bytes = (memtable_bytes + cache_bytes).saturating_sub(vacant_bytes);
        Stats { memtable_bytes, cache_bytes, reserved_bytes, occupied_bytes, ..self.shared.stats() }
    }

    /// For a thread that reports the engine's figures.
    pub(crate) fn observer(&self) -> Observer {
        Observer(Arc::downgrade(&self.shared))
    }

    /// Whether no row has been written since it was opened.
    pub(crate) fn is_untouched(&mut self) -> bool {
        let mut writer = self.slot.writer.lock();
        let Writer { pending, cache, sources, .. } = &mut *writer;
        pending.apply(cache, &mut sources.active);
        sources.active.is_empty() && sources.active.generation() == 1 && self.shared.stats().totals.flushed_bytes == 0
    }

    pub(crate) fn time(&self) -> Arc<Time> {
        self.shared.time.clone()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.slot.writer.lock().refresh();
        self.shared.stop();
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("key_groups", &self.shared.groups).finish_non_exhaustive()
    }
}
