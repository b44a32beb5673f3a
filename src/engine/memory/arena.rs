//! Records of any length, packed into pages. A record is a header, a row's key and namespace, and room for a body.

use std::collections::VecDeque;
use std::sync::Arc;

use memmap2::MmapMut;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::page::{self, PAGE_BYTES_MAX, PAGE_BYTES_MIN, SparePages};
use crate::budget::{Budget, Lease};
use crate::cpu::prefetch;
use crate::engine::catalog::StateIndex;
use crate::engine::key::RowKey;

const ALIGN: usize = 8;
const OFFSET_BITS: u32 = (PAGE_BYTES_MAX / ALIGN).ilog2();
/// Addresses run out at 16,384 pages. This leaves room to move records while others are evicted.
const PAGES_MAX: usize = 16_000;
const HEADER_BYTES: usize = size_of::<Header>();

/// A page number and an offset in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub(in crate::engine) struct Address(u32);

impl Address {
    #[inline(always)]
    fn page(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    #[inline(always)]
    fn offset(self) -> usize {
        (self.0 & ((1 << OFFSET_BITS) - 1)) as usize * ALIGN
    }

    #[inline(always)]
    fn new(page: usize, offset: usize) -> Self {
        Self((page << OFFSET_BITS | (offset / ALIGN)) as u32)
    }
}

/// Leads to a record in a memtable. Generations count from 1, so the default leads nowhere.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(in crate::engine) struct Link {
    pub(in crate::engine) generation: u32,
    pub(super) address: Address,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub(super) struct Header {
    state: u32,
    group: u16,
    key_len: u16,
    namespace_len: u16,
    pub(super) body_len: u16,
    capacity: u16,
    pub(super) flags: u16,
    /// In the cache, to the row's newest memtable record. In a memtable, to its previous one.
    pub(super) link: Link,
}

/// The record has been moved or removed.
const DEAD: u16 = 1 << 15;

impl Header {
    #[inline(always)]
    pub(super) fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub(super) fn state(&self) -> StateIndex {
        StateIndex(self.state)
    }

    #[inline(always)]
    fn name_len(&self) -> usize {
        usize::from(self.key_len) + usize::from(self.namespace_len)
    }

    #[inline(always)]
    pub(super) fn record_bytes(&self) -> usize {
        HEADER_BYTES + self.name_len() + usize::from(self.capacity)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) header: &'a Header,
    /// From the key to the end of the page.
    rest: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline(always)]
    fn at(bytes: &'a [u8]) -> Self {
        let (header, rest) = Header::ref_from_prefix(bytes).expect("an address leads to a record");
        Self { header, rest }
    }

    /// The key group, the key and the namespace.
    #[inline(always)]
    pub(super) fn name(&self) -> (u16, &'a [u8], &'a [u8]) {
        let (key, namespace) = self.rest[..self.header.name_len()].split_at(self.header.key_len.into());
        (self.header.group, key, namespace)
    }

    #[inline(always)]
    pub(super) fn is(&self, state: StateIndex, key: &RowKey<'_>) -> bool {
        let (group, own_key, namespace) = self.name();
        self.header.state() == state && group == key.group && same(own_key, key.key) && same(namespace, key.namespace)
    }

    #[inline(always)]
    pub(super) fn body(&self) -> &'a [u8] {
        &self.rest[self.header.name_len()..][..self.header.body_len.into()]
    }
}

/// Equality, without a call to `memcmp` for the lengths that most keys have.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            0 => true,
            8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            _ => a == b,
        }
}

pub(super) struct Page {
    bytes: MmapMut,
    used: usize,
    pub(super) dead_bytes: usize,
    /// Records that were emptied, and the last generation in which one was. They are dead once it is flushed.
    pub(super) emptied: (usize, u32),
}

impl Page {
    pub(super) fn used_bytes(&self) -> usize {
        self.used
    }

    /// The live record at or after `offset`, which moves past it.
    #[inline]
    pub(super) fn next(&self, number: usize, offset: &mut usize) -> Option<(Address, Record<'_>)> {
        while *offset < self.used {
            let (address, record) = (Address::new(number, *offset), Record::at(&self.bytes[*offset..]));
            *offset += record.header.record_bytes();
            if !record.header.has(DEAD) {
                return Some((address, record));
            }
        }
        None
    }
}

pub(super) struct Arena {
    pages: Vec<Option<Page>>,
    /// Page numbers, oldest first. New records go to the last page.
    order: VecDeque<usize>,
    /// How large the arena is expected to get. Pages are a fraction of it, or of its size once that is larger.
    expected_bytes: usize,
    /// Where pages come from first, and where they go in the end.
    pub(super) spare: Option<Arc<SparePages>>,
    lease: Lease,
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Some(spare) = self.spare.as_ref().filter(|_| !self.order.is_empty()) {
            self.lease.resize_pages(0, 0);
            spare.replace(self.pages.drain(..).flatten().map(|page| page.bytes).collect());
        }
    }
}

impl Arena {
    pub(super) fn new(budget: &Budget, expected_bytes: usize) -> Self {
        Self { pages: Vec::new(), order: VecDeque::new(), expected_bytes, spare: None, lease: budget.lease(0) }
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.lease.bytes()
    }

    /// The part of its pages that holds no live record.
    pub(super) fn vacant_bytes(&self) -> usize {
        self.pages().map(|(_, page)| page.bytes.len() - page.used + page.dead_bytes).sum()
    }

    pub(super) fn is_full(&self) -> bool {
        self.order.len() >= PAGES_MAX
    }

    #[inline(always)]
    fn page(&self, number: usize) -> &Page {
        self.pages[number].as_ref().expect("an address leads to a page")
    }

    #[inline(always)]
    pub(super) fn page_of(&mut self, address: Address) -> &mut Page {
        self.pages[address.page()].as_mut().expect("an address leads to a page")
    }

    /// The pages with their numbers, oldest first.
    pub(super) fn pages(&self) -> impl ExactSizeIterator<Item = (usize, &Page)> {
        self.order.iter().map(|number| (*number, self.page(*number)))
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (Address, Record<'_>)> {
        self.pages().flat_map(|(number, page)| {
            let mut offset = 0;
            std::iter::from_fn(move || page.next(number, &mut offset))
        })
    }

    /// Loads the two lines that a small record lies in.
    #[inline(always)]
    pub(super) fn prefetch(&self, address: Address) {
        self.prefetch_at(address, 0);
    }

    /// Loads two lines from `offset` into a record.
    #[inline(always)]
    pub(super) fn prefetch_at(&self, address: Address, offset: usize) {
        let bytes = &self.page(address.page()).bytes;
        prefetch(bytes, address.offset() + offset);
        prefetch(bytes, address.offset() + offset + 64);
    }

    #[inline(always)]
    pub(super) fn get(&self, address: Address) -> Record<'_> {
        Record::at(&self.page(address.page()).bytes[address.offset()..])
    }

    /// The header, and all the room for the body.
    #[inline(always)]
    pub(super) fn get_mut(&mut self, address: Address) -> (&mut Header, &mut [u8]) {
        let bytes = &mut self.page_of(address).bytes[address.offset()..];
        let (header, rest) = Header::mut_from_prefix(bytes).expect("an address leads to a record");
        let room = &mut rest[header.name_len()..][..header.capacity.into()];
        (header, room)
    }

    /// Adds a record with an empty body.
    #[inline]
    pub(super) fn add(
        &mut self,
        state: StateIndex,
        key: &RowKey<'_>,
        capacity: usize,
        flags: u16,
        link: Link,
    ) -> Address {
        let (key_len, namespace_len) = (key.key.len() as u16, key.namespace.len() as u16);
        let group = key.group;
        let header = Header { state: state.0, group, key_len, namespace_len, body_len: 0, capacity: 0, flags, link };
        let (address, rest) = self.allocate(header, capacity);
        let (own_key, rest) = rest.split_at_mut(key.key.len());
        own_key.copy_from_slice(key.key);
        if !key.namespace.is_empty() {
            rest[..key.namespace.len()].copy_from_slice(key.namespace);
        }
        address
    }

    /// Adds a copy of a record from a page that has been taken out, with no spare room.
    pub(super) fn add_copy(&mut self, header: Header, record: Record<'_>) -> Address {
        let len = header.name_len() + usize::from(header.body_len);
        let (address, rest) = self.allocate(header, header.body_len.into());
        rest[..len].copy_from_slice(&record.rest[..len]);
        address
    }

    /// Moves a record to where it has room for `capacity` bytes.
    pub(super) fn relocate(&mut self, from: Address, capacity: usize) -> Address {
        let header = *self.get(from).header;
        let (to, _) = self.allocate(header, capacity);
        let len = header.name_len() + usize::from(header.body_len);
        let (source, target) = (from.offset() + HEADER_BYTES, to.offset() + HEADER_BYTES);
        if let Ok([Some(old), Some(new)]) = self.pages.get_disjoint_mut([from.page(), to.page()]) {
            new.bytes[target..target + len].copy_from_slice(&old.bytes[source..source + len]);
        } else {
            self.page_of(to).bytes.copy_within(source..source + len, target);
        }
        self.remove(from);
        to
    }

    #[inline]
    pub(super) fn remove(&mut self, address: Address) {
        let (header, _) = self.get_mut(address);
        header.flags |= DEAD;
        let bytes = header.record_bytes();
        self.page_of(address).dead_bytes += bytes;
    }

    #[inline(always)]
    fn allocate(&mut self, mut header: Header, capacity: usize) -> (Address, &mut [u8]) {
        let front = HEADER_BYTES + header.name_len();
        let bytes = (front + capacity).next_multiple_of(ALIGN);
        header.capacity = u16::try_from(bytes - front).expect("large bodies spill");
        let has_room = |number: &usize| self.page(*number).used + bytes <= self.page(*number).bytes.len();
        let number = self.order.back().copied().filter(has_room).unwrap_or_else(|| self.add_page(bytes));
        let page = self.pages[number].as_mut().expect("the order lists only live pages");
        let offset = page.used;
        page.used += bytes;
        // Releasing the writer's lock waits for its stores, so the lines that come next should be here by then.
        prefetch(&page.bytes, page.used + 256);
        prefetch(&page.bytes, page.used + 320);
        let (own_header, rest) = page.bytes[offset..offset + bytes].split_at_mut(HEADER_BYTES);
        own_header.copy_from_slice(header.as_bytes());
        (Address::new(number, offset), rest)
    }

    #[cold]
    fn add_page(&mut self, bytes_min: usize) -> usize {
        let share = (self.bytes().max(self.expected_bytes) / 4).next_power_of_two();
        let bytes_max = page::page_bytes_max(self.lease.budget());
        let bytes = share.clamp(PAGE_BYTES_MIN, bytes_max).max(bytes_min.next_multiple_of(PAGE_BYTES_MIN));
        let spare = self.spare.as_ref().and_then(|spare| spare.take(bytes_min));
        let bytes = spare.unwrap_or_else(|| page::allocate(bytes));
        self.lease.resize_pages(self.bytes() + bytes.len(), self.order.len() + 1);
        let number = self.pages.iter().position(Option::is_none).unwrap_or_else(|| {
            self.pages.push(None);
            self.pages.len() - 1
        });
        assert!(number < 1 << (32 - OFFSET_BITS), "pages are evicted before addresses run out");
        self.pages[number] = Some(Page { bytes, used: 0, dead_bytes: 0, emptied: (0, 0) });
        self.order.push_back(number);
        number
    }

    /// Takes a page out for `visit`, which may copy its records back in, and then frees it.
    pub(super) fn recycle(&mut self, number: usize, visit: impl FnOnce(&mut Self, &Page)) {
        self.order.retain(|other| *other != number);
        // An empty page holds the number meanwhile, so that no copy gets the address of a record not yet visited.
        let holder = Page { bytes: page::allocate(1), used: 0, dead_bytes: 0, emptied: (0, 0) };
        let page = self.pages[number].replace(holder).expect("the order lists only live pages");
        self.lease.resize_pages(self.bytes() - page.bytes.len(), self.order.len());
        visit(self, &page);
        self.pages[number] = None;
    }
}
