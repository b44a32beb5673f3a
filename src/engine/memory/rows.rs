//! Applies changes to row bodies. The memtable and the cache both keep their rows here.

use std::ops::Range;

use super::arena::{Address, Arena, Header, Record};
use super::spill::{self, Chunks, INLINE_BYTES_MAX, LEAF_BYTES_MAX, Spill, Tree, leaf_bytes_max};
use crate::budget::{Budget, HeapLease};
use crate::engine::body::take_own;
use crate::engine::layer::{Layer, More};
use crate::sst::{Entry, Hides};

/// The lease for spills moves in steps of this size, so that most writes do not touch the shared counter.
const LEASE_STEP_BYTES: usize = 16 << 10;

/// The body is the number of a spill.
pub(super) const SPILLED: u16 = 1;
/// The body is the row's whole content, so it needs no tombstones.
pub(super) const WHOLE: u16 = 2;

#[derive(Clone, Copy, Debug)]
pub(in crate::engine) enum Change<'a> {
    /// Replaces a value.
    Set(Entry<'a>),
    /// Adds a list element.
    Append(Entry<'a>),
    /// Puts a map entry or a tombstone.
    Put(Entry<'a>),
    /// The same, for a memtable alone and a key that is probably not read before the flush.
    Defer(Entry<'a>),
    /// Adds encoded list elements, of at most [`INLINE_BYTES_MAX`] together.
    Extend {
        body: &'a [u8],
        replaces: bool,
    },
    /// Puts encoded map entries, of as much, in any order.
    PutAll(&'a [u8]),
    /// Removes the map entries with smaller keys.
    RemoveBelow(&'a [u8]),
    Clear,
}

impl<'a> Change<'a> {
    #[inline(always)]
    pub(in crate::engine) fn entry(&self) -> Option<Entry<'a>> {
        match self {
            Self::Set(entry) | Self::Append(entry) | Self::Put(entry) | Self::Defer(entry) => Some(*entry),
            _ => None,
        }
    }

    /// Whether nothing of the row's former content remains.
    #[inline(always)]
    pub(in crate::engine) fn replaces_row(&self) -> bool {
        matches!(self, Self::Set(_) | Self::Clear | Self::Extend { replaces: true, .. })
    }

    /// The room that a new record should have for this change.
    #[inline(always)]
    pub(super) fn room(&self) -> usize {
        match (self, self.entry().map_or(0, |entry| entry.encoded_len())) {
            (Self::Extend { body, .. }, _) => body.len(),
            (Self::PutAll(body), _) => body.len().min(LEAF_BYTES_MAX),
            (Self::Append(_) | Self::Put(_) | Self::Defer(_), len @ ..=64) => 2 * len,
            (_, len @ ..=INLINE_BYTES_MAX) => len,
            _ => 0,
        }
    }
}

pub(super) struct Rows {
    pub(super) arena: Arena,
    pub(super) spills: Spills,
}

pub(super) struct Spills {
    slots: Vec<Option<Spill>>,
    free: Vec<u32>,
    bytes: usize,
    lease: HeapLease,
}

impl Spills {
    #[inline]
    fn number(record: Record<'_>) -> Option<usize> {
        let number = record.body().first_chunk().filter(|_| record.header.has(SPILLED))?;
        Some(u32::from_ne_bytes(*number) as usize)
    }

    #[inline]
    pub(super) fn of(&self, record: Record<'_>) -> Option<&Spill> {
        self.slots[Self::number(record)?].as_ref()
    }

    #[inline]
    fn resized(&mut self, before: usize, after: usize) {
        self.bytes = self.bytes + after - before;
        self.lease.resize(self.bytes.next_multiple_of(LEASE_STEP_BYTES));
    }

    fn add(&mut self, spill: Spill) -> u32 {
        self.resized(0, spill.bytes());
        let number = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.slots[number as usize] = Some(spill);
        number
    }

    /// Frees the record's spill, if it has one.
    #[inline]
    pub(super) fn release(&mut self, record: Record<'_>) {
        if let Some(number) = Self::number(record) {
            let spill = self.slots[number].take().expect("a spilled record has a spill");
            self.resized(spill.bytes(), 0);
            self.free.push(number as u32);
        }
    }
}

impl Rows {
    pub(super) fn new(budget: &Budget, expected_bytes: usize) -> Self {
        let spills = Spills { slots: Vec::new(), free: Vec::new(), bytes: 0, lease: HeapLease::new(budget) };
        Self { arena: Arena::new(budget, expected_bytes), spills }
    }

    /// No rows, in the memory that these will leave behind.
    pub(super) fn successor(&self, budget: &Budget) -> Self {
        let mut rows = Self::new(budget, self.arena.bytes() / 2);
        rows.arena.spare.clone_from(&self.arena.spare);
        rows.spills.lease = self.spills.lease.successor();
        rows
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.arena.bytes() + self.spills.lease.bytes()
    }

    #[inline(always)]
    pub(super) fn header(&mut self, address: Address) -> &mut Header {
        self.arena.get_mut(address).0
    }

    /// The record's body as a layer. For a map it starts at or before `from`.
    #[inline(always)]
    pub(super) fn layer<'a>(&'a self, record: Record<'a>, from: &[u8]) -> Layer<'a> {
        let whole = record.header.has(WHOLE);
        match self.spills.of(record) {
            Some(spill) => spill.layer(whole, from),
            None => Layer::new(if whole { Hides::All } else { Hides::Nothing }, record.body(), More::Nothing),
        }
    }

    /// Empties the body.
    #[inline]
    pub(super) fn truncate(&mut self, address: Address) {
        self.spills.release(self.arena.get(address));
        let header = self.header(address);
        (header.body_len, header.flags) = (0, header.flags & !SPILLED);
    }

    /// Returns where the record is afterwards.
    #[inline(always)]
    pub(super) fn apply(&mut self, address: Address, change: Change<'_>) -> Address {
        let (header, room) = self.arena.get_mut(address);
        let len = usize::from(header.body_len);
        // The two commonest writes, when they fit.
        match change {
            Change::Set(entry) if !header.has(SPILLED) && entry.encoded_len() <= room.len() => {
                entry.put(&mut room[..entry.encoded_len()]);
                (header.body_len, header.flags) = (entry.encoded_len() as u16, header.flags | WHOLE);
                address
            }
            Change::Append(entry) if !header.has(SPILLED) && len + entry.encoded_len() <= room.len() => {
                entry.put(&mut room[len..len + entry.encoded_len()]);
                header.body_len += entry.encoded_len() as u16;
                address
            }
            _ => self.apply_any(address, change),
        }
    }

    fn apply_each(&mut self, mut address: Address, mut body: &[u8], keyed: bool) -> Address {
        while !body.is_empty() {
            let entry = take_own(&mut body, keyed);
            address = self.apply(address, if keyed { Change::Put(entry) } else { Change::Append(entry) });
        }
        address
    }

    fn extend(&mut self, mut address: Address, body: &[u8]) -> Address {
        let (header, room) = self.arena.get_mut(address);
        let (old_len, len) = (usize::from(header.body_len), usize::from(header.body_len) + body.len());
        if header.has(SPILLED) || len > INLINE_BYTES_MAX {
            return self.apply_each(address, body, false);
        }
        if len > room.len() {
            address = self.arena.relocate(address, (len + old_len).min(INLINE_BYTES_MAX));
        }
        let (header, room) = self.arena.get_mut(address);
        room[old_len..len].copy_from_slice(body);
        header.body_len = len as u16;
        address
    }

    fn apply_any(&mut self, mut address: Address, change: Change<'_>) -> Address {
        if change.replaces_row() {
            self.truncate(address);
            self.header(address).flags |= WHOLE;
        }
        match change {
            Change::Extend { body, .. } => return self.extend(address, body),
            Change::PutAll(body) => return self.apply_each(address, body, true),
            _ => {}
        }
        let record = self.arena.get(address);
        let (body, whole) = (record.body(), record.header.has(WHOLE));
        let entry = change.entry().filter(|entry| entry.value.is_some() || !whole);
        if !record.header.has(SPILLED) {
            let (range, bytes_max) = match change {
                Change::Set(_) | Change::Append(_) => (body.len()..body.len(), INLINE_BYTES_MAX),
                Change::Put(put) | Change::Defer(put) => {
                    (spill::locate(body, put.map_key()), leaf_bytes_max(put.encoded_len()).max(body.len()))
                }
                Change::RemoveBelow(floor) => (0..spill::locate(body, floor).start, INLINE_BYTES_MAX),
                _ => return address,
            };
            // Only a tree can remember a floor.
            let needs_floor = matches!(change, Change::RemoveBelow(_)) && !whole;
            if !needs_floor && body.len() - range.len() + entry.map_or(0, |entry| entry.encoded_len()) <= bytes_max {
                return self.splice(address, range, entry);
            }
            let spill = match change {
                Change::Set(_) | Change::Append(_) => Spill::Chunks(Chunks::new(body)),
                _ => Spill::Tree(Tree::new(body)),
            };
            let number = self.spills.add(spill);
            address = self.set_body(address, &number.to_ne_bytes());
            self.header(address).flags |= SPILLED;
        }
        let number = Spills::number(self.arena.get(address)).expect("the record has spilled");
        let spill = self.spills.slots[number].as_mut().expect("a spilled record has a spill");
        let before = spill.bytes();
        match (&mut *spill, change) {
            (Spill::Chunks(chunks), Change::Set(entry) | Change::Append(entry)) => chunks.push(&entry),
            (Spill::Tree(tree), Change::Put(put)) if !tree.has_backlog() => tree.set(put.map_key(), entry.as_ref()),
            (Spill::Tree(tree), Change::Put(entry) | Change::Defer(entry)) => tree.defer(&entry),
            (Spill::Tree(tree), Change::RemoveBelow(floor)) => tree.remove_below(floor, !whole),
            _ => unreachable!("a change is of its state's kind"),
        }
        let (after, emptied) = (spill.bytes(), whole && spill.is_empty());
        self.spills.resized(before, after);
        if emptied {
            self.truncate(address);
        }
        address
    }

    /// Replaces the body of a record that has not spilled.
    pub(super) fn set_body(&mut self, mut address: Address, body: &[u8]) -> Address {
        let (header, room) = self.arena.get_mut(address);
        if body.len() > room.len() {
            header.body_len = 0;
            address = self.arena.relocate(address, body.len());
        }
        let (header, room) = self.arena.get_mut(address);
        room[..body.len()].copy_from_slice(body);
        header.body_len = body.len() as u16;
        address
    }

    #[inline]
    fn splice(&mut self, mut address: Address, range: Range<usize>, entry: Option<Entry<'_>>) -> Address {
        let (header, room) = self.arena.get_mut(address);
        let (old_len, len) = (usize::from(header.body_len), entry.map_or(0, |entry| entry.encoded_len()));
        let new_len = old_len - range.len() + len;
        if new_len > room.len() {
            // A value rarely keeps growing, but a collection does: doubling moves each byte once on average.
            let capacity = if old_len == 0 { new_len + new_len / 8 } else { 2 * new_len };
            address = self.arena.relocate(address, capacity.min(INLINE_BYTES_MAX));
        }
        let (header, room) = self.arena.get_mut(address);
        if range.end < old_len && len != range.len() {
            room.copy_within(range.end..old_len, range.start + len);
        }
        entry.inspect(|entry| entry.put(&mut room[range.start..range.start + len]));
        header.body_len = new_len as u16;
        address
    }
}
