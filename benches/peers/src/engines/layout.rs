//! What the stores of plain bytes share: how state maps to rows, and how an LSM divides its memory.

use anyhow::{Context, Result, ensure};

use crate::engine::{Element, Key, Value, Window};

/// The key, then the window, which is Flink's order.
#[inline]
pub fn list_key(key: &Key, window: Window) -> [u8; size_of::<Key>() + size_of::<Window>()] {
    let mut bytes = [0; _];
    bytes[..key.len()].copy_from_slice(key);
    bytes[key.len()..].copy_from_slice(&window.to_be_bytes());
    bytes
}

#[inline]
pub fn decode_value(row: Option<impl AsRef<[u8]>>) -> Result<Option<Value>> {
    row.map(|row| Value::try_from(row.as_ref()).context("a value has the wrong length")).transpose()
}

/// A list is one row: its elements, end to end.
#[inline]
pub fn decode_list(row: &[u8]) -> Result<&[Element]> {
    let (elements, rest) = row.as_chunks();
    ensure!(rest.is_empty(), "a list ends within an element");
    Ok(elements)
}

/// Builds in `buffer` the row that results from an append, for stores that cannot merge.
#[inline]
pub fn extend_list<'a>(buffer: &'a mut Vec<u8>, row: Option<&[u8]>, element: &Element) -> &'a [u8] {
    buffer.clear();
    buffer.extend_from_slice(row.unwrap_or_default());
    buffer.extend_from_slice(element);
    buffer
}

/// A budget, divided into two memtables (one filling, one flushing) and a block cache.
pub struct Memory {
    pub memtable_bytes: usize,
    pub cache_bytes: usize,
}

impl Memory {
    /// The default of both RocksDB and fjall. It holds all the writes between two checkpoints.
    const MEMTABLE_BYTES_MAX: usize = 64 << 20;

    pub fn divide(budget_bytes: usize) -> Self {
        let memtable_bytes = Self::MEMTABLE_BYTES_MAX.min(budget_bytes / 4);
        Self { memtable_bytes, cache_bytes: budget_bytes - 2 * memtable_bytes }
    }
}
