//! The row cache: every row that was lately read or written, found by hash.
//!
//! Records are appended to pages, and space is reclaimed a page at a time: survivors are copied to the newest page
//! and the old one goes back to the kernel. There are no free lists, so there is nothing to fragment.

use std::sync::Arc;

use super::arena::{Address, Arena, Link, Page, Record};
use super::index::{Index, Place};
use super::memtable::Memtable;
use super::rows::{Change, Rows, SPILLED, Spills, WHOLE};
use super::spill::{INLINE_BYTES_MAX, LEAF_BYTES_MAX, Spill, leaf_bytes_max, locate};
use crate::budget::Budget;
use crate::engine::body::take_own;
use crate::engine::catalog::StateIndex;
use crate::engine::key::RowKey;
use crate::engine::layer::Layer;
use crate::engine::residency::Residency;
use crate::sst::{Entry, RowKind};

/// The largest row that a read brings into the cache.
pub(in crate::engine) const CACHED_BYTES_MAX: usize = INLINE_BYTES_MAX;

/// The record holds the row's content. Without this it only holds the link.
const KNOWN: u16 = WHOLE;
/// The row was used since it was last moved, and gets a second chance.
const REFERENCED: u16 = 4;
/// The row was too large to load, and is not worth trying again.
const LARGE: u16 = 8;
/// A longer addition to a list goes to the memtable alone. A second copy costs more than reading it from there.
const EXTENSION_BYTES_MAX: usize = 512;
/// How many records ahead eviction loads index entries.
const PREFETCH_RECORDS: usize = 8;

pub(in crate::engine) struct Cache {
    index: Index,
    rows: Rows,
    /// By state id: whether no row of the state was restored or evicted, so that a miss is final.
    complete: Vec<bool>,
    /// What the last lookup found, for the write that often follows. Whatever moves a record or an entry clears it.
    found: Option<(u64, Place, Address)>,
    budget: Budget,
    residency: Arc<Residency>,
}

/// What the cache says of a row.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Cached {
    Empty,
    Known(Address),
    /// The row has to be read from the memtables that `link` leads to, and from files.
    Unknown {
        link: Link,
        seen: bool,
        large: bool,
    },
}

#[inline(always)]
fn hash(state: StateIndex, key: &RowKey<'_>) -> u64 {
    let product = u128::from(key.hash ^ u64::from(state.0)) * 0xa076_1d64_78bd_642f;
    (product >> 64) as u64 ^ product as u64
}

fn hash_of(record: Record<'_>) -> u64 {
    let (group, key, namespace) = record.name();
    hash(record.header.state(), &RowKey::stored(group, key, namespace))
}

impl Cache {
    /// The first `restored_states` ids may have rows in files.
    pub(in crate::engine) fn new(budget: &Budget, restored_states: usize, residency: Arc<Residency>) -> Self {
        let complete = vec![false; restored_states];
        Self {
            index: Index::new(budget),
            rows: Rows::new(budget, 0),
            complete,
            found: None,
            budget: budget.clone(),
            residency,
        }
    }

    #[inline]
    pub(in crate::engine) fn bytes(&self) -> usize {
        self.index.bytes() + self.rows.bytes()
    }

    pub(in crate::engine) fn row_bytes(&self) -> usize {
        self.rows.bytes()
    }

    pub(in crate::engine) fn vacant_bytes(&self) -> usize {
        self.index.vacant_bytes() + self.rows.arena.vacant_bytes()
    }

    pub(in crate::engine) fn holds_everything(&self) -> bool {
        self.complete.is_empty()
    }

    pub(in crate::engine) fn is_full(&self) -> bool {
        self.rows.arena.is_full()
    }

    #[inline(always)]
    fn is_complete(&self, state: StateIndex) -> bool {
        self.complete.get(state.0 as usize).is_none_or(|complete| *complete)
    }

    #[inline(always)]
    fn find(&self, hash: u64, state: StateIndex, key: &RowKey<'_>, kind: RowKind) -> Option<(Place, Address)> {
        self.index.find(
            hash,
            #[inline(always)]
            |address| {
                self.rows.arena.prefetch(address);
                if kind != RowKind::Value {
                    // The record's length is in the record, and waiting for it would be one more miss in turn.
                    [128, 256].into_iter().for_each(|offset| self.rows.arena.prefetch_at(address, offset));
                }
                self.rows.arena.get(address).is(state, key)
            },
        )
    }

    #[inline(always)]
    fn find_or_add(&mut self, state: StateIndex, key: &RowKey<'_>, room: usize) -> (Place, Address) {
        let hash = hash(state, key);
        if let Some((found_hash, place, address)) = self.found.take()
            && found_hash == hash
            && self.rows.arena.get(address).is(state, key)
        {
            return (place, address);
        }
        if let Some(found) = self.find(hash, state, key, RowKind::Value) {
            self.rows.header(found.1).flags |= REFERENCED;
            return found;
        }
        let flags = if self.is_complete(state) { KNOWN } else { 0 };
        let address = self.rows.arena.add(state, key, room, flags, Link::default());
        (self.index.insert(hash, address), address)
    }

    #[inline(always)]
    pub(in crate::engine) fn prefetch_index(&self, state: StateIndex, key: &RowKey<'_>) {
        self.index.prefetch(hash(state, key));
    }

    /// Returns the record that is probably the row's.
    #[inline(always)]
    pub(in crate::engine) fn prefetch_record(&self, state: StateIndex, key: &RowKey<'_>) -> Option<Address> {
        let (_, address) = self.index.find(hash(state, key), |_| true)?;
        self.rows.arena.prefetch(address);
        Some(address)
    }

    #[inline(always)]
    pub(super) fn prefetch_link(&self, address: Address, memtable: &Memtable) {
        let header = self.rows.arena.get(address).header;
        // A list is written at its end, and a map anywhere.
        let end = usize::from(header.body_len);
        [end / 2, end].into_iter().filter(|at| *at > 64).for_each(|at| self.rows.arena.prefetch_at(address, at + 32));
        memtable.prefetch(header.link);
    }

    #[inline(always)]
    pub(in crate::engine) fn look_up(&mut self, state: StateIndex, key: &RowKey<'_>, kind: RowKind) -> Cached {
        self.residency.note_lookup();
        let hash = hash(state, key);
        let Some((place, address)) = self.find(hash, state, key, kind) else {
            if self.is_complete(state) {
                return Cached::Empty;
            }
            self.residency.note_miss();
            return Cached::Unknown { link: Link::default(), seen: false, large: false };
        };
        self.found = Some((hash, place, address));
        let header = self.rows.header(address);
        header.flags |= REFERENCED;
        if header.has(KNOWN) {
            return Cached::Known(address);
        }
        self.residency.note_miss();
        Cached::Unknown { link: header.link, seen: true, large: header.has(LARGE) }
    }

    /// Whether a lookup would be answered here. This does not count as a use of the row.
    pub(in crate::engine) fn knows(&self, state: StateIndex, key: &RowKey<'_>) -> bool {
        let found = || self.find(hash(state, key), state, key, RowKind::Value);
        self.is_complete(state) || found().is_some_and(|(_, address)| self.rows.arena.get(address).header.has(KNOWN))
    }

    /// The content of a known value or list, neither of which spills here.
    #[inline(always)]
    pub(in crate::engine) fn body(&self, address: Address) -> &[u8] {
        self.rows.arena.get(address).body()
    }

    /// The content of a known row. For a map it starts at or before `from`.
    #[inline(always)]
    pub(in crate::engine) fn layer(&self, address: Address, from: &[u8]) -> Layer<'_> {
        self.rows.layer(self.rows.arena.get(address), from)
    }

    /// The content of a known map, unless it has spilled.
    #[inline(always)]
    pub(in crate::engine) fn small_map(&self, address: Address) -> Option<&[u8]> {
        let record = self.rows.arena.get(address);
        (!record.header.has(SPILLED)).then(|| record.body())
    }

    /// One entry of a known map.
    #[inline(always)]
    pub(in crate::engine) fn entry(&self, address: Address, map_key: &[u8]) -> Option<Entry<'_>> {
        let record = self.rows.arena.get(address);
        let body = match self.rows.spills.of(record) {
            Some(Spill::Tree(tree)) => tree.leaf(map_key),
            _ => record.body(),
        };
        let mut found = &body[locate(body, map_key)];
        (!found.is_empty()).then(|| take_own(&mut found, true))
    }

    /// Applies `change` to `memtable`, and here too where the row is known or becomes so.
    #[inline(always)]
    pub(in crate::engine) fn write(
        &mut self,
        memtable: &mut Memtable,
        state: StateIndex,
        key: &RowKey<'_>,
        change: Change<'_>,
    ) {
        let complete = self.is_complete(state);
        let bypasses = matches!(change, Change::Extend { body, replaces: false } if body.len() > EXTENSION_BYTES_MAX);
        let room = if (complete && !bypasses) || change.replaces_row() { change.room() } else { 0 };
        let (place, address) = self.find_or_add(state, key, room);
        let header = self.rows.header(address);
        let (known, len) = (header.has(KNOWN), usize::from(header.body_len));
        header.link = memtable.apply(state, key, header.link, known && len == 0, change);
        let fits = match change {
            Change::Set(entry) => entry.encoded_len() <= INLINE_BYTES_MAX,
            Change::Append(entry) => len + entry.encoded_len() <= INLINE_BYTES_MAX,
            Change::Put(entry) | Change::Defer(entry) => entry.encoded_len() <= INLINE_BYTES_MAX,
            Change::Extend { body, replaces } => replaces || len + body.len() <= INLINE_BYTES_MAX,
            Change::PutAll(_) | Change::RemoveBelow(_) | Change::Clear => true,
        };
        if !fits {
            return self.forget_at(address, LARGE);
        }
        if bypasses {
            return self.forget_at(address, 0);
        }
        if known || change.replaces_row() {
            let (link, moved) = (header.link, self.rows.apply(address, change));
            if moved != address {
                self.index.set(place, moved);
            }
            if !matches!(change, Change::Set(_) | Change::Append(_)) {
                self.after_removal(place, moved, complete && memtable.is_void(link));
            }
        }
    }

    /// Applies `change` to `memtable` alone, and leaves the row unknown here.
    #[inline]
    pub(in crate::engine) fn write_around(
        &mut self,
        memtable: &mut Memtable,
        state: StateIndex,
        key: &RowKey<'_>,
        change: Change<'_>,
    ) {
        let (_, address) = self.find_or_add(state, key, 0);
        let header = self.rows.header(address);
        header.link = memtable.apply(state, key, header.link, header.has(KNOWN) && header.body_len == 0, change);
        if header.flags & (KNOWN | LARGE) != LARGE {
            self.forget_at(address, LARGE);
        }
    }

    /// Gives up the record of a row that has become empty: now if it is `needless`, else once the change is flushed.
    fn after_removal(&mut self, place: Place, address: Address, needless: bool) {
        let header = self.rows.header(address);
        header.flags &= !LARGE;
        let header = *header;
        if header.body_len == 0 && needless {
            self.index.remove(place);
            self.rows.arena.remove(address);
        } else if header.body_len == 0 {
            let page = self.rows.arena.page_of(address);
            page.emptied = (page.emptied.0 + header.record_bytes(), header.link.generation);
        }
    }

    fn forget_at(&mut self, address: Address, flags: u16) {
        self.rows.truncate(address);
        let header = self.rows.header(address);
        header.flags = header.flags & !KNOWN | flags;
    }

    /// Notes that the row exists and that its content is not held here.
    pub(in crate::engine) fn forget(&mut self, state: StateIndex, key: &RowKey<'_>, large: bool) {
        let (_, address) = self.find_or_add(state, key, 0);
        self.forget_at(address, if large { LARGE } else { 0 });
    }

    /// Keeps `body`, the whole content of a row that was unknown, and at most [`CACHED_BYTES_MAX`] long.
    pub(in crate::engine) fn fill(
        &mut self,
        state: StateIndex,
        kind: RowKind,
        key: &RowKey<'_>,
        body: &[u8],
    ) -> Address {
        let inline = kind != RowKind::Map
            || body.len() <= LEAF_BYTES_MAX
            || body.len() <= leaf_bytes_max(take_own(&mut &body[..], true).encoded_len());
        let (place, mut address) = self.find_or_add(state, key, if inline { body.len() } else { 0 });
        let header = self.rows.header(address);
        header.flags = header.flags & !LARGE | KNOWN;
        address =
            if inline { self.rows.set_body(address, body) } else { self.rows.apply(address, Change::PutAll(body)) };
        self.index.set(place, address);
        address
    }

    /// Frees the page with the most dead space, if that is at least half of it. No row is lost.
    pub(in crate::engine) fn tidy(&mut self, flushed: u32) -> bool {
        let dead_share = |page: &Page| {
            let emptied = if page.emptied.1 <= flushed { page.emptied.0 } else { 0 };
            (page.dead_bytes + emptied) * 100 / page.used_bytes().max(1)
        };
        let pages = self.rows.arena.pages();
        let older = pages.len().saturating_sub(1);
        let deadest = pages.take(older).map(|(number, page)| (dead_share(page), number)).max();
        deadest.filter(|(share, _)| *share >= 50).map(|(_, number)| self.recycle(number, flushed, false)).is_some()
    }

    /// Evicts until some memory is free. It fails only where rows that await a flush are all that is left.
    pub(in crate::engine) fn evict(&mut self, flushed: u32) -> bool {
        let before = self.bytes();
        let pages = self.rows.arena.pages().len();
        for _ in 0..2 * pages {
            let Some((oldest, _)) = self.rows.arena.pages().next() else { break };
            self.recycle(oldest, flushed, true);
            if self.bytes() < before {
                break;
            }
        }
        self.found = None;
        self.index.shrink(&self.budget);
        self.bytes() < before
    }

    fn recycle(&mut self, number: usize, flushed: u32, evict: bool) {
        self.found = None;
        let Self { index, rows: Rows { arena, spills }, complete, .. } = self;
        arena.recycle(number, |arena, page| {
            // Second chances are limited, so that a page always frees something even when every row is in use.
            let mut chances_bytes = page.used_bytes() / 4 * 3;
            let (mut offset, mut ahead) = (0, 0);
            let mut prefetch = |index: &Index| page.next(number, &mut ahead).map(|it| index.prefetch(hash_of(it.1)));
            (0..PREFETCH_RECORDS).for_each(|_| _ = prefetch(index));
            while let Some((address, record)) = page.next(number, &mut offset) {
                prefetch(index);
                let header = record.header;
                let (place, _) = index.find(hash_of(record), |it| it == address).expect("live records are indexed");
                let empty = header.has(KNOWN) && header.body_len == 0;
                let spared = header.has(REFERENCED) && header.record_bytes() <= chances_bytes;
                let keep = !empty && (!evict || spared);
                if keep || header.link.generation > flushed {
                    chances_bytes = chances_bytes.saturating_sub(header.record_bytes());
                    index.set(place, Self::carry_over(arena, spills, record, keep || empty, evict));
                    continue;
                }
                index.remove(place);
                spills.release(record);
                if !empty {
                    let state = header.state().0 as usize;
                    complete.resize(complete.len().max(state + 1), true);
                    complete[state] = false;
                }
            }
        });
    }

    fn carry_over(arena: &mut Arena, spills: &mut Spills, record: Record<'_>, with_body: bool, age: bool) -> Address {
        let mut header = *record.header;
        if age {
            header.flags &= !REFERENCED;
        }
        if !with_body {
            spills.release(record);
            (header.body_len, header.flags) = (0, header.flags & !(KNOWN | SPILLED));
        }
        let address = arena.add_copy(header, record);
        if header.has(KNOWN) && header.body_len == 0 {
            let page = arena.page_of(address);
            page.emptied = (page.emptied.0 + header.record_bytes(), page.emptied.1.max(header.link.generation));
        }
        address
    }
}
