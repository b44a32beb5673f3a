//! How an LSM divides its memory.

/// A budget, divided into two memtables for each column (one filling, one flushing) and one block cache.
pub struct Memory {
    pub memtable_bytes: usize,
    pub cache_bytes: usize,
}

impl Memory {
    /// The default of both RocksDB and fjall. It holds all the writes between two checkpoints.
    const MEMTABLE_BYTES_MAX: usize = 64 << 20;

    pub fn divide(budget_bytes: usize, column_count: usize) -> Self {
        let memtable_bytes = Self::MEMTABLE_BYTES_MAX.min(budget_bytes / 4 / column_count);
        Self { memtable_bytes, cache_bytes: budget_bytes - 2 * column_count * memtable_bytes }
    }
}
