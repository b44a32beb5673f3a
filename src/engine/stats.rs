//! Figures about a running engine.

use std::time::Duration;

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
