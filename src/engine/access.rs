//! Reading and writing rows.
//!
//! The largest paths are inlined only in release builds, since each copy of one adds to a program's build time.

use std::ops::ControlFlow;

use super::body::take_own;
use super::catalog::{Catalog, State, StateId, StateIndex};
use super::files::RunWriter;
use super::key::{Item, MAP_KEY_BYTES_MAX, RowKey, VALUE_BYTES_MAX, check_len};
use super::layer::{Layer, MapMerge};
use super::list::ListCursor;
use super::memory::{CACHED_BYTES_MAX, Cached, Change};
use super::sources::combine;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::sst::{Entry, Hides, Horizon, KeyGroup, RowKind, Stored};

/// A scan that steps over this many dead entries at the front of a map leaves a marker, so that the next need not.
const DEAD_PREFIX_MAX: usize = 8;

#[inline(always)]
fn registered(catalog: &Catalog, state: StateIndex) -> &State {
    catalog.get(state).expect("the call has checked its state")
}

impl Writer {
    /// The state, if it is one of this engine's and of this kind.
    #[inline(always)]
    pub(super) fn own_state(&self, id: StateId, kind: Option<RowKind>) -> Result<&State> {
        #[cold]
        fn refused(state: Option<&State>, kind: Option<RowKind>) -> Error {
            Error::Invalid(match (state, kind) {
                (Some(state), Some(kind)) => {
                    format!("state {:?} is a {}, not a {kind}", state.record.name, state.kind())
                }
                _ => "the state has been dropped, or was registered with another store".to_owned(),
            })
        }
        match self.catalog.get(id.index).filter(|_| id.engine == self.engine) {
            Some(state) if kind.is_none_or(|kind| kind == state.kind()) => Ok(state),
            state => Err(refused(state, kind)),
        }
    }

    /// Checks a call's state and key.
    #[inline(always)]
    pub(super) fn state(&self, state: StateId, kind: Option<RowKind>, key: &RowKey<'_>) -> Result<&State> {
        #[cold]
        fn foreign(writer: &Writer, group: u16) -> Error {
            Error::Invalid(format!("the key is in key group {group}, and this store owns {}", writer.shared.groups))
        }
        if !self.shared.groups.contains(key.group()) {
            return Err(foreign(self, key.group));
        }
        self.own_state(state, kind)
    }

    /// Checks a read, and returns the horizon behind which it sees nothing.
    #[inline(always)]
    fn visible(&self, state: StateId, kind: RowKind, key: &RowKey<'_>) -> Result<Horizon> {
        let state = self.state(state, Some(kind), key)?;
        let needs_time = state.stamps && (state.hide_expired || !self.catalog.follows_clock);
        Ok(if needs_time { self.read_horizon(state, key.group) } else { Horizon::NONE })
    }

    #[inline(never)]
    fn read_horizon(&self, state: &State, group: u16) -> Horizon {
        let horizon = self.catalog.horizon(state, group, self.shared.time.now_ms());
        if state.hide_expired { horizon } else { Horizon { live_from_ms: i64::MIN, ..horizon } }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn look_up(&mut self, state: StateIndex, key: &RowKey<'_>, kind: RowKind) -> Cached {
        self.pending.before_read(&mut self.cache, &mut self.sources.active, state, key);
        self.cache.look_up(state, key, kind)
    }

    /// Checks a write, and stamps its entry.
    #[inline(always)]
    fn entry<'a>(&self, state: StateId, kind: RowKind, key: &RowKey<'_>, item: Item<'a>) -> Result<Entry<'a>> {
        let state = self.state(state, Some(kind), key)?;
        check_len("the value", item.bytes.len(), VALUE_BYTES_MAX)?;
        Ok(item.entry(state.stamps, || self.time_ms(key)))
    }

    #[inline(always)]
    pub(super) fn time_ms(&self, key: &RowKey<'_>) -> i64 {
        self.catalog.group_time_ms(key.group, self.shared.time.now_ms())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn write(&mut self, state: StateId, key: &RowKey<'_>, change: Change<'_>) -> Result<()> {
        self.shared.check_sound()?;
        match change.entry() {
            Some(entry) if entry.payload_len() > self.memtable_bytes_max.max(CACHED_BYTES_MAX) => {
                self.write_direct(state.index, key, entry, change.replaces_row())
            }
            _ => {
                self.make_room()?;
                self.pending.write(&mut self.cache, &mut self.sources.active, state.index, key, change);
                Ok(())
            }
        }
    }

    /// Writes an entry that is larger than a memtable as a run of its own, straight from the caller's bytes.
    #[cold]
    fn write_direct(&mut self, id: StateIndex, key: &RowKey<'_>, entry: Entry<'_>, replaces_row: bool) -> Result<()> {
        self.make_room_for_a_run()?;
        let (shared, version) = (&self.shared, &self.sources.version);
        let mut run =
            RunWriter::new(&shared.dir, &self.catalog, shared.time.now_ms(), &version.runs, shared.groups.span());
        let layer = Layer::of_entry(if replaces_row { Hides::All } else { Hides::Nothing }, entry);
        run.write(registered(&self.catalog, id), &key.row(), &mut [layer], false)?;
        shared.add_direct(run.finish()?);
        self.refresh();
        self.cache.forget(id, key, true);
        Ok(())
    }

    #[inline(never)]
    fn load_value(&mut self, id: StateIndex, key: &RowKey<'_>, cached: Cached) -> Result<Option<Entry<'_>>> {
        let Cached::Unknown { link, seen, .. } = cached else { return Ok(None) };
        let has_room = self.has_room();
        let layer = self.sources.value(registered(&self.catalog, id), key, link)?;
        // A row that was never there is not remembered, or a stream of new keys would push out the useful ones.
        let keep = has_room && (seen || layer.is_some());
        let stored = layer.map_or(Ok(None), |mut layer| layer.next(false))?;
        let entry = stored.map(|stored| stored.open(&mut self.decompressed)).transpose()?;
        if keep && entry.is_none_or(|entry| entry.encoded_len() <= CACHED_BYTES_MAX) {
            self.scratch.clear();
            entry.inspect(|entry| entry.push(&mut self.scratch));
            self.cache.fill(id, RowKind::Value, key, &self.scratch);
        }
        Ok(entry)
    }

    /// Brings a list or a map into the cache, if it is small enough.
    #[inline(never)]
    fn load(&mut self, id: StateIndex, key: &RowKey<'_>, cached: Cached) -> Result<Cached> {
        let Cached::Unknown { link, seen, large: false } = cached else { return Ok(cached) };
        if !self.has_room() {
            return Ok(cached);
        }
        let state = registered(&self.catalog, id);
        let mut layers = self.sources.layers(state, key, link, &[])?;
        if layers.is_empty() && !seen {
            return Ok(Cached::Empty);
        }
        if combine(state.kind(), &mut layers, &mut self.scratch)? {
            return Ok(Cached::Known(self.cache.fill(id, state.kind(), key, &self.scratch)));
        }
        self.cache.forget(id, key, true);
        Ok(cached)
    }

    /// Looks up a list or a map that is about to be read in order.
    #[inline(always)]
    fn look_up_whole(&mut self, state: StateIndex, key: &RowKey<'_>, kind: RowKind) -> Result<Cached> {
        match self.look_up(state, key, kind) {
            unknown @ Cached::Unknown { .. } => self.load(state, key, unknown),
            cached => Ok(cached),
        }
    }
}

/// Visits the live entries of a map, and counts the dead ones before the first.
struct Scan<'a> {
    horizon: Horizon,
    end: Option<&'a [u8]>,
    dead: usize,
    first_live: Option<&'a [u8]>,
    buffer: &'a mut Vec<u8>,
}

impl<'a> Scan<'a> {
    #[inline(always)]
    fn run<B>(
        &mut self,
        mut next: impl FnMut() -> Result<Option<Stored<'a>>>,
        visit: &mut impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        while let Some(entry) = next()?.filter(|entry| self.end.is_none_or(|end| entry.map_key() < end)) {
            let Some(item) = Item::live(entry.open(self.buffer)?, self.horizon) else {
                self.dead += usize::from(self.first_live.is_none());
                continue;
            };
            self.first_live.get_or_insert(entry.map_key());
            if let ControlFlow::Break(value) = visit(entry.map_key(), item) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    #[inline(never)]
    fn merge<B>(
        &mut self,
        layers: &mut [Layer<'a>],
        from: &[u8],
        visit: &mut impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        let mut merge = MapMerge::new(layers, from)?;
        self.run(|| merge.next(), visit)
    }
}

impl Writer {
    /// Reads a value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn get(&mut self, state: StateId, key: &RowKey<'_>) -> Result<Option<Item<'_>>> {
        let horizon = self.visible(state, RowKind::Value, key)?;
        let entry = match self.look_up(state.index, key, RowKind::Value) {
            Cached::Empty => None,
            Cached::Known(address) => {
                let mut body = self.cache.body(address);
                (!body.is_empty()).then(|| take_own(&mut body, false))
            }
            // A copy, so that the key need not be in memory for the other arms.
            unknown => self.load_value(state.index, &key.with_bytes(key.key, key.namespace), unknown)?,
        };
        Ok(entry.and_then(|entry| Item::live(entry, horizon)))
    }

    /// Replaces a value.
    #[inline]
    pub fn put<'a>(&mut self, state: StateId, key: &RowKey<'_>, value: impl Into<Item<'a>>) -> Result<()> {
        let entry = self.entry(state, RowKind::Value, key, value.into())?;
        self.write(state, key, Change::Set(entry))
    }

    /// Empties a row of any kind, at a cost that does not depend on its size.
    #[inline]
    pub fn clear(&mut self, state: StateId, key: &RowKey<'_>) -> Result<()> {
        self.state(state, None, key)?;
        self.write(state, key, Change::Clear)
    }

    /// Adds an element to the end of a list, without reading it.
    #[inline]
    pub fn append<'a>(&mut self, state: StateId, key: &RowKey<'_>, element: impl Into<Item<'a>>) -> Result<()> {
        let entry = self.entry(state, RowKind::List, key, element.into())?;
        self.write(state, key, Change::Append(entry))
    }

    /// Points `cursor` at the list as it is now. Reusing a cursor saves an allocation.
    #[inline]
    pub fn read_list(&mut self, state: StateId, key: &RowKey<'_>, cursor: &mut ListCursor) -> Result<()> {
        cursor.reset(self.visible(state, RowKind::List, key)?);
        match self.look_up_whole(state.index, key, RowKind::List)? {
            Cached::Empty => {}
            Cached::Known(address) => cursor.start_with(self.cache.body(address)),
            Cached::Unknown { link, .. } => {
                let layers = self.sources.layers(registered(&self.catalog, state.index), key, link, &[])?;
                cursor.pin(&self.sources.version, &layers);
            }
        }
        Ok(())
    }

    /// Reads one entry of a map.
    #[inline]
    pub fn map_get(&mut self, state: StateId, key: &RowKey<'_>, map_key: &[u8]) -> Result<Option<Item<'_>>> {
        let horizon = self.visible(state, RowKind::Map, key)?;
        let mut cached = self.look_up(state.index, key, RowKind::Map);
        // Loading the whole map costs more than one lookup, so it waits for a second visit.
        if let Cached::Unknown { seen: true, .. } = cached {
            cached = self.load(state.index, key, cached)?;
        }
        let entry = match cached {
            Cached::Empty => None,
            Cached::Known(address) => self.cache.entry(address, map_key),
            Cached::Unknown { link, seen, .. } => {
                let remember = !seen && self.has_room();
                let (entry, exists) = self.sources.entry(registered(&self.catalog, state.index), key, link, map_key)?;
                if remember && exists {
                    self.cache.forget(state.index, key, false);
                }
                entry.map(|stored| stored.open(&mut self.decompressed)).transpose()?
            }
        };
        Ok(entry.and_then(|entry| Item::live(entry, horizon)))
    }

    /// Adds or replaces one entry of a map.
    #[inline]
    pub fn map_put<'a>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        map_key: &[u8],
        value: impl Into<Item<'a>>,
    ) -> Result<()> {
        check_len("the map key", map_key.len(), MAP_KEY_BYTES_MAX)?;
        let entry = self.entry(state, RowKind::Map, key, value.into())?;
        self.write(state, key, Change::Put(Entry { key: Some(map_key), ..entry }))
    }

    /// Removes one entry of a map, without reading it.
    #[inline]
    pub fn map_remove(&mut self, state: StateId, key: &RowKey<'_>, map_key: &[u8]) -> Result<()> {
        check_len("the map key", map_key.len(), MAP_KEY_BYTES_MAX)?;
        self.state(state, Some(RowKind::Map), key)?;
        self.write(state, key, Change::Put(Entry::tombstone(map_key)))
    }

    /// Removes all entries of a map whose keys are less than `end`, with one marker. Smaller keys can be put again.
    pub fn map_remove_below(&mut self, state: StateId, key: &RowKey<'_>, end: &[u8]) -> Result<()> {
        // One byte more than a map key, so that `end` can be the successor of any.
        check_len("the map key", end.len(), MAP_KEY_BYTES_MAX + 1)?;
        self.state(state, Some(RowKind::Map), key)?;
        self.write(state, key, Change::RemoveBelow(end))
    }

    /// Visits the entries of a map in key order, from the first key that is at least `from`, until `visit` breaks.
    ///
    /// To change the map while going through it, break, and resume from the last key with a zero byte appended.
    #[inline]
    pub fn map_scan<B>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        from: &[u8],
        visit: impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        self.map_range(state, key, from, None, visit)
    }

    /// Like [`Self::map_scan`], for the keys that are less than `end`. It does not look at the entries beyond.
    #[inline]
    pub fn map_range<B>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        from: &[u8],
        end: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], Item<'_>) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        let horizon = self.visible(state, RowKind::Map, key)?;
        let cached = self.look_up_whole(state.index, key, RowKind::Map)?;
        let mut scan = Scan { horizon, end, dead: 0, first_live: None, buffer: &mut self.decompressed };
        let result = match cached {
            Cached::Empty => None,
            Cached::Known(address)
                if let Some(mut body) = self.cache.small_map(address).filter(|_| from.is_empty()) =>
            {
                scan.run(|| Ok((!body.is_empty()).then(|| take_own(&mut body, true).into())), &mut visit)?
            }
            Cached::Known(address) => scan.merge(&mut [self.cache.layer(address, from)], from, &mut visit)?,
            Cached::Unknown { link, .. } => {
                let mut layers = self.sources.layers(registered(&self.catalog, state.index), key, link, from)?;
                scan.merge(&mut layers, from, &mut visit)?
            }
        };
        if scan.dead >= DEAD_PREFIX_MAX {
            let dead_until = scan.first_live.or(end).map(Vec::from);
            self.hide_dead_front(state, key, from.is_empty(), dead_until.as_deref())?;
        }
        Ok(result)
    }

    /// Marks the front of a map as dead, after a scan that found nothing live before `end`. No answer changes.
    #[cold]
    fn hide_dead_front(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        from_start: bool,
        end: Option<&[u8]>,
    ) -> Result<()> {
        if !self.has_room() {
            return Ok(());
        }
        if !from_start {
            // Only a scan from the start can tell what lies before. It leaves the marker itself.
            return self.map_range(state, key, &[], end, |_, _| ControlFlow::Break(())).map(drop);
        }
        self.cache.write(&mut self.sources.active, state.index, key, end.map_or(Change::Clear, Change::RemoveBelow));
        Ok(())
    }

    /// Whether an item of `state` with this stamp has expired by now. It is for states that do not hide such items.
    #[inline]
    pub fn is_expired(&self, state: StateId, group: KeyGroup, stamp_ms: Option<i64>) -> bool {
        let state = self.own_state(state, None).ok().filter(|state| state.stamps);
        state.is_some_and(|state| self.catalog.horizon(state, group.0, self.shared.time.now_ms()).expired(stamp_ms))
    }

    /// Does what a write does before it changes anything: checks the state and the key, and waits for memory. Call it
    /// before writes that belong together, so that the likely failures come before the first.
    #[inline]
    pub fn reserve(&mut self, state: StateId, key: &RowKey<'_>) -> Result<()> {
        self.state(state, None, key)?;
        self.shared.check_sound()?;
        self.make_room()
    }

    /// Refuses all further writes and snapshots. It is for writes that belong together and have stopped halfway:
    /// the last checkpoint is then the only consistent state.
    #[cold]
    pub fn abandon(&mut self, cause: Error) {
        self.shared.fail(Error::Abandoned(Box::new(cause)));
    }

    /// Brings the store's time up to its clock.
    pub(crate) fn read_clock(&self) {
        self.shared.time.now_ms();
    }

    /// The name that a state was registered under.
    pub(crate) fn state_name(&self, state: StateId) -> Option<&str> {
        self.own_state(state, None).ok().map(|state| &*state.record.name)
    }
}
