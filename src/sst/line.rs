//! Lines: cache-line units of the index and the filter, each with a checksum of its own.
//!
//! That lets both be read straight from the map where memory has no room for a copy, and still never be trusted.

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const LINE_BYTES: usize = 64;
pub(super) const LINE_WORDS: usize = 7;

/// A line without its checksum.
pub(super) type Words = [u64; LINE_WORDS];

/// The two parts of a file that consist of lines.
#[derive(Clone, Copy)]
pub(crate) enum Lines {
    Index,
    Filter,
}

#[repr(align(64))]
pub(super) struct Line(pub(super) [u8; LINE_BYTES]);

pub(super) fn encode(words: &Words, file_seed: u64, offset: usize) -> [u8; LINE_BYTES] {
    let mut line = [0; LINE_BYTES];
    for (out, word) in line.as_chunks_mut().0.iter_mut().zip(words) {
        *out = word.to_le_bytes();
    }
    let checksum = checksum(&line, file_seed, offset);
    line[LINE_WORDS * 8..].copy_from_slice(&checksum.to_le_bytes());
    line
}

#[inline(always)]
pub(super) fn word(line: &[u8; LINE_BYTES], at: usize) -> u64 {
    u64::from_le_bytes(line.as_chunks().0[at])
}

#[inline(always)]
pub(super) fn is_intact(line: &[u8; LINE_BYTES], file_seed: u64, offset: usize) -> bool {
    super::checksum_matches(checksum(line, file_seed, offset), word(line, LINE_WORDS))
}

#[inline(always)]
fn checksum(line: &[u8; LINE_BYTES], file_seed: u64, offset: usize) -> u64 {
    xxh3_64_with_seed(&line[..LINE_WORDS * 8], file_seed ^ offset as u64)
}
