//! A Bloom filter that sets one bit in each word of one line, so that a probe costs one cache miss.
//!
//! It holds a probe for each row, for each map entry, and for each map that hides anything.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::line::{self, LINE_BYTES, LINE_WORDS, Words};
use super::row::Row;

/// About one false positive in 200. A read may probe twenty files.
const BITS_PER_PROBE: usize = 12;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Something that a filter can be asked about. It is the same in every file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe(u64);

impl Probe {
    /// Stands for a state in probes. It comes from the name, since stores number their states differently.
    pub(crate) fn salt(state_name: &str) -> u64 {
        xxh3_64(state_name.as_bytes())
    }

    #[inline]
    pub(crate) fn row(salt: u64, row: &Row<'_>) -> Self {
        Self(xxh3_64_with_seed(row.namespace, (row.key_hash ^ salt).wrapping_add(row.group.into())))
    }

    /// An entry or tombstone of this row's map.
    #[inline]
    pub(crate) fn entry(self, map_key: &[u8]) -> Self {
        Self(xxh3_64_with_seed(map_key, self.0))
    }

    /// The fact that this row's map hides something.
    #[inline]
    pub(crate) fn marker(self) -> Self {
        Self(xxh3_64_with_seed(&[], !self.0))
    }

    #[inline(always)]
    pub(super) fn line(self, lines: usize) -> usize {
        ((u128::from(self.0) * lines as u128) >> 64) as usize
    }

    #[inline(always)]
    fn bits(self) -> Words {
        let mixed = self.0.wrapping_mul(GOLDEN_RATIO);
        std::array::from_fn(|word| 1 << (mixed >> (58 - 6 * word) & 63))
    }

    #[inline(always)]
    pub(super) fn is_in(self, line: &[u8; LINE_BYTES]) -> bool {
        self.bits().iter().enumerate().fold(0, |missing, (at, bit)| missing | (bit & !line::word(line, at))) == 0
    }
}

pub(super) fn build(probes: &[Probe]) -> Vec<Words> {
    let mut lines = vec![Words::default(); (probes.len() * BITS_PER_PROBE).div_ceil(LINE_WORDS * 64).max(1)];
    for probe in probes {
        let at = probe.line(lines.len());
        lines[at].iter_mut().zip(probe.bits()).for_each(|(word, bit)| *word |= bit);
    }
    lines
}
