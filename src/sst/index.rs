//! The block index: where each block lies, and the order hash of its first row.
//!
//! A line holds the offset of its first block, then the hash and length of six blocks. Hashes are uniform, so
//! interpolation finds a block in one or two lines, with no directory held in memory.

use super::line::{self, LINE_BYTES, LINE_WORDS, Words};
use super::meta::Section;
use crate::error::Result;

pub(super) const BLOCKS_PER_LINE: u32 = LINE_WORDS as u32 - 1;
/// After this many guesses the hashes are evidently not uniform, and bisection takes over.
const GUESSES_MAX: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct BlockAddress {
    pub(super) number: u32,
    pub(super) first_hash: u32,
    pub(super) offset: u64,
    pub(super) len: u32,
}

#[derive(Default)]
pub(super) struct IndexBuilder {
    pub(super) lines: Vec<Words>,
    blocks: u32,
}

impl IndexBuilder {
    pub(super) fn add(&mut self, first_hash: u32, offset: usize, len: usize) {
        let slot = (self.blocks % BLOCKS_PER_LINE) as usize;
        if slot == 0 {
            self.lines.push([offset as u64, 0, 0, 0, 0, 0, 0]);
        }
        let len = u32::try_from(len).expect("the limits on keys and values keep a block under 4 GiB");
        self.lines[(self.blocks / BLOCKS_PER_LINE) as usize][1 + slot] = u64::from(len) << 32 | u64::from(first_hash);
        self.blocks += 1;
    }
}

/// Reads block `number` from its line.
#[inline]
pub(super) fn address(line: &[u8; LINE_BYTES], number: u32) -> BlockAddress {
    let slot = (number % BLOCKS_PER_LINE) as usize;
    let before: u64 = (0..LINE_WORDS - 1).map(|at| if at < slot { line::word(line, 1 + at) >> 32 } else { 0 }).sum();
    let word = line::word(line, 1 + slot);
    let offset = line::word(line, 0).wrapping_add(before);
    BlockAddress { number, first_hash: word as u32, offset, len: (word >> 32) as u32 }
}

/// The block that would hold `hash` if the section's hashes were evenly spaced.
#[inline]
pub(super) fn guess(section: &Section, hash: u32) -> u32 {
    interpolate((section.first_block, section.first_hash), (section.end_block(), section.last_hash), hash)
}

#[inline]
fn interpolate((low, low_hash): (u32, u32), (high, high_hash): (u32, u32), hash: u32) -> u32 {
    let ahead = u64::from(hash.saturating_sub(low_hash)) * u64::from(high - low);
    low + (ahead / (u64::from(high_hash.saturating_sub(low_hash)) + 1)).min(u64::from(high - low - 1)) as u32
}

/// The last block of `section` whose first hash is at most `hash`. `read_line` gives the line of a block.
#[inline]
pub(super) fn last_at_most<'a>(
    section: &Section,
    hash: u32,
    read_line: impl Fn(u32) -> Result<&'a [u8; LINE_BYTES]>,
) -> Result<Option<BlockAddress>> {
    // Blocks before `low` begin at or below `hash`; those from `high` on begin above it.
    let (mut low, mut high) = ((section.first_block, section.first_hash), (section.end_block(), section.last_hash));
    let mut found = None;
    let mut guesses = 0;
    while low.0 < high.0 {
        let guess = if guesses < GUESSES_MAX { interpolate(low, high, hash) } else { low.0.midpoint(high.0 - 1) };
        guesses += 1;
        let line = read_line(guess)?;
        let line_start = guess - guess % BLOCKS_PER_LINE;
        let (start, end) = (line_start.max(low.0), line_start.saturating_add(BLOCKS_PER_LINE).min(high.0));
        let hash_of = |number: u32| line::word(line, 1 + (number - line_start) as usize) as u32;
        let split = start + (start..end).map(|number| u32::from(hash_of(number) <= hash)).sum::<u32>();
        if split > start {
            low = (split, hash_of(split - 1));
            found = Some(line);
        }
        if split < end {
            high = (split, hash_of(split));
        }
    }
    Ok(found.map(|line| address(line, low.0 - 1)))
}
