//! The cache's hash table, from a hash to the address of a record.
//!
//! It is extendible hashing over segments of at most a page, so growth never rehashes more than one segment at a
//! time. A segment is an array of tag words and an array of slot lines. The tags are a ninth of the whole and tend to
//! stay in the processor's cache, so a miss rarely reaches memory and a hit reaches it once.

use memmap2::MmapMut;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::arena::Address;
use super::page;
use crate::budget::{Budget, Lease};
use crate::cpu::prefetch;

/// A tag word has a byte for each slot, zero where it is free. Its last byte counts the entries that found the
/// group full and moved on, which is what lets removal do without tombstones.
const SLOTS: usize = 7;
const LOW_BITS: u64 = 0x0001_0101_0101_0101;
const OVERFLOW_ONE: u64 = 1 << 56;
const LINE_BYTES: usize = 64;
const GROUP_BYTES: usize = LINE_BYTES + 8;
const SEGMENT_BYTES_MIN: usize = 4 << 10;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
struct Slot {
    hash: u32,
    address: Address,
}

/// Where an entry is. Any insertion invalidates it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    segment: u32,
    group: u32,
    slot: u32,
}

struct Segment {
    /// The slot lines, then the tag words.
    bytes: MmapMut,
    groups: usize,
    len: usize,
    /// How many leading bits all its hashes share.
    depth: u32,
}

#[inline(always)]
fn split_hash(hash: u64) -> (u32, u8) {
    ((hash >> 32) as u32, (hash as u8).max(1))
}

/// The high bit of each slot's byte that equals `tag`.
#[inline(always)]
fn matching(tags: u64, tag: u8) -> u64 {
    let differences = tags ^ (LOW_BITS * u64::from(tag));
    !(((differences & (LOW_BITS * 0x7f)) + LOW_BITS * 0x7f) | differences) & (LOW_BITS * 0x80)
}

impl Segment {
    fn new(bytes: usize, depth: u32) -> Self {
        Self { bytes: page::allocate_hot(bytes), groups: bytes / GROUP_BYTES, len: 0, depth }
    }

    fn is_full(&self) -> bool {
        self.len * 4 >= self.groups * SLOTS * 3
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash << self.depth) * self.groups as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, group: usize) -> usize {
        if group + 1 == self.groups { 0 } else { group + 1 }
    }

    #[inline(always)]
    fn tags_offset(&self, group: usize) -> usize {
        self.groups * LINE_BYTES + group * 8
    }

    #[inline(always)]
    fn tags(&self, group: usize) -> u64 {
        u64::from_le_bytes(*self.bytes[self.tags_offset(group)..].first_chunk().expect("the group exists"))
    }

    #[inline(always)]
    fn set_tags(&mut self, group: usize, tags: u64) {
        let offset = self.tags_offset(group);
        self.bytes[offset..offset + 8].copy_from_slice(&tags.to_le_bytes());
    }

    #[inline(always)]
    fn slot(&self, group: usize, slot: usize) -> Slot {
        Slot::read_from_prefix(&self.bytes[group * LINE_BYTES + slot * 8..]).expect("the group exists").0
    }

    #[inline(always)]
    fn slot_mut(&mut self, group: usize, slot: usize) -> &mut Slot {
        Slot::mut_from_prefix(&mut self.bytes[group * LINE_BYTES + slot * 8..]).expect("the group exists").0
    }

    #[inline(always)]
    fn insert(&mut self, tag: u8, entry: Slot) -> (usize, usize) {
        let mut group = self.home(entry.hash);
        loop {
            let tags = self.tags(group);
            let free = matching(tags, 0);
            if free != 0 {
                let slot = free.trailing_zeros() as usize / 8;
                self.set_tags(group, tags | u64::from(tag) << (8 * slot));
                *self.slot_mut(group, slot) = entry;
                self.len += 1;
                return (group, slot);
            }
            // A count that has reached its maximum stays there.
            self.set_tags(group, tags.checked_add(OVERFLOW_ONE).unwrap_or(tags));
            group = self.after(group);
        }
    }

    fn for_each(&self, mut visit: impl FnMut(u8, Slot)) {
        for group in 0..self.groups {
            let tags = self.tags(group);
            let mut used = !matching(tags, 0) & (LOW_BITS * 0x80);
            while used != 0 {
                let slot = used.trailing_zeros() as usize / 8;
                visit((tags >> (8 * slot)) as u8, self.slot(group, slot));
                used &= used - 1;
            }
        }
    }
}

pub(super) struct Index {
    /// Segment numbers by the leading `depth` bits of a hash. Both are empty until the first insertion.
    directory: Vec<u32>,
    segments: Vec<Segment>,
    depth: u32,
    segment_bytes_max: usize,
    lease: Lease,
}

impl Index {
    pub(super) fn new(budget: &Budget) -> Self {
        let segment_bytes_max = page::page_bytes_max(budget);
        Self { directory: Vec::new(), segments: Vec::new(), depth: 0, segment_bytes_max, lease: budget.lease(0) }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.lease.bytes()
    }

    /// The part of its segments that holds no entry.
    pub(super) fn vacant_bytes(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes.len() - segment.len * GROUP_BYTES / SLOTS).sum()
    }

    #[inline(always)]
    fn segment_of(&self, hash: u32) -> Option<usize> {
        self.directory.get((u64::from(hash) << self.depth >> 32) as usize).map(|number| *number as usize)
    }

    /// Starts loading what a lookup of `hash` needs.
    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        let (hash, _) = split_hash(hash);
        if let Some(number) = self.segment_of(hash) {
            let segment = &self.segments[number];
            prefetch(&segment.bytes, segment.tags_offset(segment.home(hash)));
            prefetch(&segment.bytes, segment.home(hash) * LINE_BYTES);
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u64, mut is_wanted: impl FnMut(Address) -> bool) -> Option<(Place, Address)> {
        let (hash, tag) = split_hash(hash);
        let number = self.segment_of(hash)?;
        let segment = &self.segments[number];
        let mut group = segment.home(hash);
        for _ in 0..segment.groups {
            let tags = segment.tags(group);
            let mut matches = matching(tags, tag);
            if matches != 0 {
                // This does not depend on the tags. While hits are predicted, it runs before they have arrived.
                prefetch(&segment.bytes, group * LINE_BYTES);
                while matches != 0 {
                    let slot = matches.trailing_zeros() as usize / 8;
                    let entry = segment.slot(group, slot);
                    if entry.hash == hash && is_wanted(entry.address) {
                        let place = Place { segment: number as u32, group: group as u32, slot: slot as u32 };
                        return Some((place, entry.address));
                    }
                    matches &= matches - 1;
                }
            }
            if tags < OVERFLOW_ONE {
                break;
            }
            group = segment.after(group);
        }
        None
    }

    #[inline]
    pub(super) fn set(&mut self, place: Place, address: Address) {
        self.segments[place.segment as usize].slot_mut(place.group as usize, place.slot as usize).address = address;
    }

    #[inline]
    pub(super) fn remove(&mut self, place: Place) {
        let (segment, end) = (&mut self.segments[place.segment as usize], place.group as usize);
        let mut group = segment.home(segment.slot(end, place.slot as usize).hash);
        while group != end {
            let tags = segment.tags(group);
            segment.set_tags(group, if tags >> 56 == 0xff { tags } else { tags - OVERFLOW_ONE });
            group = segment.after(group);
        }
        segment.set_tags(end, segment.tags(end) & !(0xff << (8 * place.slot)));
        segment.len -= 1;
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, hash: u64, address: Address) -> Place {
        let (hash, tag) = split_hash(hash);
        self.insert_slot(tag, Slot { hash, address })
    }

    #[inline(always)]
    fn insert_slot(&mut self, tag: u8, entry: Slot) -> Place {
        loop {
            match self.segment_of(entry.hash) {
                Some(number) if !self.segments[number].is_full() => {
                    let (group, slot) = self.segments[number].insert(tag, entry);
                    return Place { segment: number as u32, group: group as u32, slot: slot as u32 };
                }
                full => self.grow(full),
            }
        }
    }

    #[cold]
    fn grow(&mut self, full: Option<usize>) {
        match full {
            None => (self.directory, self.segments) = (vec![0], vec![Segment::new(SEGMENT_BYTES_MIN, 0)]),
            Some(number) if self.segments[number].bytes.len() < self.segment_bytes_max => {
                let mut larger = Segment::new(2 * self.segments[number].bytes.len(), 0);
                self.segments[number].for_each(|tag, entry| _ = larger.insert(tag, entry));
                self.segments[number] = larger;
            }
            Some(number) => self.split(number),
        }
        self.lease.resize_pages(self.segments.iter().map(|segment| segment.bytes.len()).sum(), self.segments.len());
    }

    fn split(&mut self, number: usize) {
        let depth = self.segments[number].depth + 1;
        if depth > self.depth {
            self.directory = self.directory.iter().flat_map(|number| [*number; 2]).collect();
            self.depth = depth;
        }
        let mut halves = [(); 2].map(|()| Segment::new(self.segment_bytes_max, depth));
        self.segments[number].for_each(|tag, it| _ = halves[(it.hash >> (32 - depth) & 1) as usize].insert(tag, it));
        for (prefix, owner) in self.directory.iter_mut().enumerate() {
            if *owner as usize == number && prefix >> (self.depth - depth) & 1 == 1 {
                *owner = self.segments.len() as u32;
            }
        }
        let [lower, upper] = halves;
        self.segments[number] = lower;
        self.segments.push(upper);
    }

    /// Gives memory back if the table has become far too large.
    pub(super) fn shrink(&mut self, budget: &Budget) {
        let len: usize = self.segments.iter().map(|segment| segment.len).sum();
        if len == 0 {
            *self = Self::new(budget);
        } else if len * GROUP_BYTES < self.bytes() && self.bytes() > 4 * SEGMENT_BYTES_MIN {
            // Entries come out in hash order, which would pile up in a table that grows to meet them.
            let mut smaller = Self::new(budget);
            while smaller.bytes() < len * GROUP_BYTES / 4 {
                let shallowest = (0..smaller.segments.len()).min_by_key(|number| smaller.segments[*number].depth);
                smaller.grow(shallowest);
            }
            self.segments.iter().for_each(|segment| segment.for_each(|tag, it| _ = smaller.insert_slot(tag, it)));
            *self = smaller;
        }
    }
}
