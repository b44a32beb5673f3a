//! Figures about a running engine.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::background::Shared;
use super::catalog::Catalog;
use super::compaction::excess_garbage_bytes;
use super::files::Version;

/// What a store holds now, and what it has done since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// SST files in use.
    pub files: usize,
    /// Their length. They are mapped, and do not count against the budget.
    pub file_bytes: u64,
    /// Sorted runs. A read that misses the cache probes one filter in each.
    pub runs: usize,
    /// What compaction is behind by: the inputs of merges that have begun, and garbage beyond half the live data.
    pub compaction_debt_bytes: u64,
    /// Memory for changes that are not yet flushed.
    pub memtable_bytes: usize,
    /// Memory for cached rows and their index.
    pub cache_bytes: usize,
    /// All memory that it holds for rows: the two above, and pages that are kept for the next memtable.
    pub reserved_bytes: usize,
    /// The part of that which rows and index entries fill. The rest is fragmentation and room to grow.
    pub occupied_bytes: usize,
    /// Counters that only rise.
    pub totals: Totals,
}

/// The counters in [`Stats`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Reads that the row cache answered.
    pub cache_hits: u64,
    /// Reads that went to memtables and files.
    pub cache_misses: u64,
    /// Bytes that flushes wrote.
    pub flushed_bytes: u64,
    /// Bytes that compactions wrote.
    pub compacted_bytes: u64,
    /// Expired values, list elements and map entries that were dropped.
    pub expired_entries: u64,
    /// How long writes waited because flushes were behind.
    pub stalled_for_flush: Duration,
    /// How long writes waited because there were too many runs, or the disk was nearly full.
    pub stalled_for_compaction: Duration,
    /// How long writes waited because the budget was used up.
    pub stalled_for_memory: Duration,
    /// How long writes waited because the budget's memory mappings were used up.
    pub stalled_for_maps: Duration,
}

/// Why a write waits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stall {
    Flush,
    Compaction,
    Memory,
    Maps,
}

impl Totals {
    pub(super) fn stalled(&mut self, reason: Stall) -> &mut Duration {
        match reason {
            Stall::Flush => &mut self.stalled_for_flush,
            Stall::Compaction => &mut self.stalled_for_compaction,
            Stall::Memory => &mut self.stalled_for_memory,
            Stall::Maps => &mut self.stalled_for_maps,
        }
    }
}

/// What one state takes in the working files, with versions that await compaction and without unflushed changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateSize {
    /// The state's name.
    pub name: String,
    /// An estimate of its bytes.
    pub file_bytes: u64,
}

fn state_sizes(version: &Version, catalog: &Catalog) -> Vec<StateSize> {
    let ids = Vec::from_iter(catalog.iter().map(|state| state.id));
    let mut sizes = Vec::from_iter(catalog.iter().map(|it| StateSize { name: it.record.name.clone(), file_bytes: 0 }));
    for slice in version.slices() {
        for (at, index) in slice.states.iter().filter_map(|(id, index)| Some((ids.binary_search(id).ok()?, *index))) {
            sizes[at].file_bytes += (slice.table().states()[index as usize].bytes as f64 * slice.share()).ceil() as u64;
        }
    }
    sizes
}

/// Reads an engine's figures from any thread, and never waits for its writer or keeps it alive.
#[derive(Clone, Debug)]
pub(crate) struct Observer(pub(super) Weak<Shared>);

impl Observer {
    fn shared(&self) -> Option<Arc<Shared>> {
        self.0.upgrade().filter(|shared| shared.dir.is_running())
    }

    /// Like [`Engine::stats`](super::Engine::stats), but memory is as the writer last reported it, without
    /// `reserved_bytes` and `occupied_bytes`. It is `None` once the engine is closed.
    pub(crate) fn stats(&self) -> Option<Stats> {
        self.shared().map(|shared| shared.stats())
    }

    /// The size of each state, in the order of [`Engine::states`](super::Engine::states).
    pub(crate) fn state_sizes(&self) -> Vec<StateSize> {
        let Some(shared) = self.shared() else { return Vec::new() };
        let status = shared.status.lock();
        let (version, catalog) = (status.version.clone(), status.catalog.clone());
        drop(status);
        state_sizes(&version, &catalog)
    }
}

impl Shared {
    pub(super) fn stats(&self) -> Stats {
        let status = self.status.lock();
        let (version, mut totals, merging_bytes) = (status.version.clone(), status.totals, status.merging_bytes);
        drop(status);
        totals.cache_misses = self.dir.residency.misses.load(Relaxed);
        totals.cache_hits = self.dir.residency.lookups.load(Relaxed).saturating_sub(totals.cache_misses);
        let (files, activity) = (version.files(), self.slot().map(|slot| slot.activity.clone()).unwrap_or_default());
        Stats {
            files: files.len(),
            file_bytes: files.iter().map(|file| file.info.bytes).sum(),
            runs: version.runs.len(),
            compaction_debt_bytes: merging_bytes + excess_garbage_bytes(&version, self.groups.span()),
            memtable_bytes: activity.memtable_bytes.load(Relaxed),
            cache_bytes: activity.cache_bytes.load(Relaxed),
            totals,
            ..Stats::default()
        }
    }
}
