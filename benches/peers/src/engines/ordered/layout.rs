//! How state maps to rows.

use anyhow::{Context, Result, ensure};

use crate::engine::{Element, Key};
use crate::sessions::Session;

#[inline]
pub fn concat<const BYTES: usize>(head: &[u8], tail: &[u8]) -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    bytes[..head.len()].copy_from_slice(head);
    bytes[head.len()..].copy_from_slice(tail);
    bytes
}

/// The key, then a list's window or a map entry's key, which is Flink's order.
#[inline]
pub fn nested_key(key: &Key, inner: u64) -> [u8; size_of::<Key>() + size_of::<u64>()] {
    concat(key, &inner.to_be_bytes())
}

/// The `inner` of a [`nested_key`].
#[inline]
pub fn decode_inner(key: &[u8]) -> Result<u64> {
    decode(&key[size_of::<Key>()..]).map(u64::from_be_bytes)
}

#[inline]
pub fn decode<const BYTES: usize>(bytes: &[u8]) -> Result<[u8; BYTES]> {
    bytes.try_into().context("a key or a value has the wrong length")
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
pub fn extend_row(buffer: &mut Vec<u8>, row: Option<&[u8]>, bytes: &[u8]) {
    buffer.clear();
    buffer.extend_from_slice(row.unwrap_or_default());
    buffer.extend_from_slice(bytes);
}

/// A key's sessions are one row, with three words for each.
#[inline]
pub fn encode_sessions(sessions: &[Session], row: &mut Vec<u8>) {
    row.clear();
    for Session { start_ms, end_ms, window } in sessions {
        row.extend_from_slice([start_ms.to_le_bytes(), end_ms.to_le_bytes(), window.to_le_bytes()].as_flattened());
    }
}

#[inline]
pub fn decode_sessions(row: &[u8], sessions: &mut Vec<Session>) -> Result<()> {
    ensure!(row.len().is_multiple_of(3 * size_of::<u64>()), "a row ends within a session");
    sessions.extend(row.as_chunks().0.as_chunks().0.iter().map(|&[start, end, window]| Session {
        start_ms: i64::from_le_bytes(start),
        end_ms: i64::from_le_bytes(end),
        window: u64::from_le_bytes(window),
    }));
    Ok(())
}
