//! The changes of one generation: a record for each row that was written. It has no index, since the cache links to
//! its records, and no order until it is flushed.

use std::sync::Arc;

use super::arena::{Address, Link, Record};
use super::page::SparePages;
use super::rows::{Change, Rows, WHOLE};
use crate::budget::Budget;
use crate::engine::catalog::StateIndex;
use crate::engine::key::RowKey;
use crate::engine::layer::Layer;
use crate::sst::Row;

/// The row was empty when this record began, so nothing older needs hiding.
const FRESH: u16 = 4;
/// How many rows ahead a flush loads, to overlap its cache misses.
const PREFETCH_ROWS: usize = 8;

pub(in crate::engine) struct Memtable {
    generation: u32,
    rows: Rows,
    records: usize,
}

/// A row as a flush sees it.
pub(in crate::engine) struct Changed<'a> {
    pub(in crate::engine) state: StateIndex,
    pub(in crate::engine) row: Row<'a>,
    pub(in crate::engine) layer: Layer<'a>,
    pub(in crate::engine) fresh: bool,
}

impl Memtable {
    pub(in crate::engine) fn first(budget: &Budget) -> Self {
        let mut rows = Rows::new(budget, 0);
        rows.arena.spare = Some(Arc::new(SparePages::new(budget)));
        Self { generation: 1, rows, records: 0 }
    }

    pub(in crate::engine) fn successor(&self, budget: &Budget) -> Self {
        let generation = self.generation.checked_add(1).expect("a store is reopened within 4 billion flushes");
        Self { generation, rows: self.rows.successor(budget), records: 0 }
    }

    /// Frees the pages that earlier memtables left for this one, and returns whether there were any.
    pub(in crate::engine) fn release_spare_pages(&self) -> bool {
        self.rows.arena.spare.as_ref().is_some_and(|spare| spare.replace(Vec::new()))
    }

    #[inline]
    pub(in crate::engine) fn generation(&self) -> u32 {
        self.generation
    }

    #[inline]
    pub(in crate::engine) fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    pub(in crate::engine) fn vacant_bytes(&self) -> usize {
        self.rows.arena.vacant_bytes()
    }

    pub(in crate::engine) fn spare_bytes(&self) -> usize {
        self.rows.arena.spare.as_ref().map_or(0, |spare| spare.bytes())
    }

    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// The memory that [`Self::sorted`] takes.
    pub(in crate::engine) fn sort_bytes(&self) -> usize {
        self.records * size_of::<u128>()
    }

    /// Records `change` for a row whose newest record is at `link`, and returns the new link.
    #[inline(always)]
    pub(super) fn apply(
        &mut self,
        state: StateIndex,
        key: &RowKey<'_>,
        link: Link,
        empty: bool,
        change: Change<'_>,
    ) -> Link {
        let mut address = link.address;
        if link.generation != self.generation {
            self.records += 1;
            address = self.rows.arena.add(state, key, change.room(), if empty { FRESH | WHOLE } else { 0 }, link);
        }
        Link { generation: self.generation, address: self.rows.apply(address, change) }
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, link: Link) {
        if link.generation == self.generation {
            self.rows.arena.prefetch(link.address);
        }
    }

    /// Whether the record at `link` left its row as empty as it found it, and leads to no other.
    #[inline]
    pub(super) fn is_void(&self, link: Link) -> bool {
        let record = self.rows.arena.get(link.address);
        is_void(record) && record.header.link.generation == 0
    }

    /// The layer at `link`, and the link to the row's previous record. For a map it starts at or before `from`.
    #[inline]
    pub(in crate::engine) fn layer(&self, link: Link, from: &[u8]) -> (Layer<'_>, Link) {
        let record = self.rows.arena.get(link.address);
        (self.rows.layer(record, from), record.header.link)
    }

    fn row(&self, address: Address) -> Row<'_> {
        let (group, key, namespace) = self.rows.arena.get(address).name();
        Row::new(group, key, namespace)
    }

    /// The rows that changed, in file order.
    pub(in crate::engine) fn sorted(&self) -> impl Iterator<Item = Changed<'_>> {
        // Key group, state and hash, with the address in the low bits: sorting these touches no record.
        let mut order: Vec<u128> = Vec::with_capacity(self.records);
        order.extend(self.rows.arena.records().filter(|(_, record)| !is_void(*record)).map(|(address, record)| {
            let (group, key, namespace) = record.name();
            let section = u128::from(group) << 32 | u128::from(record.header.state().0);
            let address: u32 = zerocopy::transmute!(address);
            (section << 32 | u128::from(Row::new(group, key, namespace).order_hash())) << 32 | u128::from(address)
        }));
        let address = |packed: u128| -> Address { zerocopy::transmute!(packed as u32) };
        order.sort_unstable();
        for tied in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|packed| self.rows.arena.get(address(*packed)).name());
        }
        (0..order.len()).map(move |at| {
            order.get(at + PREFETCH_ROWS).inspect(|ahead| self.rows.arena.prefetch(address(**ahead)));
            let record = self.rows.arena.get(address(order[at]));
            let (state, fresh) = (record.header.state(), record.header.has(FRESH));
            Changed { state, row: self.row(address(order[at])), layer: self.rows.layer(record, &[]), fresh }
        })
    }
}

#[inline]
fn is_void(record: Record<'_>) -> bool {
    record.header.has(FRESH) && record.header.body_len == 0
}
