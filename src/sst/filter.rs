//! A Bloom filter that sets one bit in each word of one line, so that a probe costs one cache miss.
//!
//! It holds a probe for each row, for each map entry, and for each map that hides anything. It is cut into parts
//! by key group, so that a store which owns only some groups of a file needs only some of its filter.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::layout::Extent;
use super::line::{self, LINE_BYTES, LINE_WORDS, Words};
use super::row::Row;

/// About one false positive in 200. A read may probe twenty files.
const BITS_PER_PROBE: usize = 12;
/// A part ends in half a line of waste, and costs every reader a few bytes.
const PROBES_PER_PART: usize = 512;
const PARTS_MAX: usize = 256;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Something that a filter can be asked about. It is the same in every file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    pub(super) hash: u64,
    group: u16,
}

impl Probe {
    /// Stands for a state in probes. It comes from the name, since stores number their states differently.
    pub(crate) fn salt(state_name: &str) -> u64 {
        xxh3_64(state_name.as_bytes())
    }

    #[inline]
    pub(crate) fn row(salt: u64, row: &Row<'_>) -> Self {
        Self {
            hash: xxh3_64_with_seed(row.namespace, (row.key_hash ^ salt).wrapping_add(row.group.into())),
            group: row.group,
        }
    }

    /// An entry or tombstone of this row's map.
    #[inline]
    pub(crate) fn entry(self, map_key: &[u8]) -> Self {
        Self { hash: xxh3_64_with_seed(map_key, self.hash), ..self }
    }

    /// The fact that this row's map hides something.
    #[inline]
    pub(crate) fn marker(self) -> Self {
        Self { hash: xxh3_64_with_seed(&[], !self.hash), ..self }
    }

    #[inline(always)]
    pub(super) fn is_in(self, line: &[u8; LINE_BYTES]) -> bool {
        bits(self.hash).iter().enumerate().fold(0, |missing, (at, bit)| missing | (bit & !line::word(line, at))) == 0
    }
}

#[inline(always)]
fn line_of(hash: u64, lines: usize) -> usize {
    ((u128::from(hash) * lines as u128) >> 64) as usize
}

#[inline(always)]
fn bits(hash: u64) -> Words {
    let mixed = hash.wrapping_mul(GOLDEN_RATIO);
    std::array::from_fn(|word| 1 << (mixed >> (58 - 6 * word) & 63))
}

/// Which lines of a filter serve which key groups: part n has those that are `first + n` when shifted right.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Parts {
    pub(super) shift: u8,
    pub(super) first: u16,
    /// The line at which each part ends.
    pub(super) ends: Vec<u32>,
}

impl Parts {
    /// Whether they cover the key groups from `first` to `last`, each with a line.
    pub(super) fn cover(&self, first: u16, last: u16) -> bool {
        self.shift < 16
            && self.first == first >> self.shift
            && self.ends.len() == usize::from((last >> self.shift) - self.first) + 1
            && [&0].into_iter().chain(&self.ends).is_sorted_by(|a, b| a < b)
    }

    pub(super) fn lines(&self) -> usize {
        self.ends.last().map_or(0, |end| *end as usize)
    }

    #[inline(always)]
    fn start(&self, part: usize) -> usize {
        self.ends.get(part.wrapping_sub(1)).map_or(0, |end| *end as usize)
    }

    /// `None` if the file has no row in the probe's key group.
    #[inline(always)]
    pub(super) fn line(&self, probe: Probe) -> Option<usize> {
        let part = usize::from((probe.group >> self.shift).wrapping_sub(self.first));
        let (start, end) = (self.start(part), *self.ends.get(part)? as usize);
        Some(start + line_of(probe.hash, end - start))
    }

    pub(super) fn extents(&self) -> impl Iterator<Item = Extent> {
        self.ends.iter().enumerate().map(|(part, end)| {
            let first = (self.first + part as u16) << self.shift;
            let bytes = ((*end as usize - self.start(part)) * LINE_BYTES) as u64;
            Extent { first, last: first | ((1 << self.shift) - 1), bytes }
        })
    }
}

/// `sections` has the key group of each section, in order, and where its probes begin.
pub(super) fn build(probes: &[u64], sections: &[(u16, usize)]) -> (Parts, Vec<Words>) {
    let [first, last] = [sections.first(), sections.last()].map(|it| it.map_or(0, |(group, _)| *group));
    let parts_max = (probes.len() / PROBES_PER_PART).clamp(1, PARTS_MAX);
    let shift = (0..15).find(|shift| usize::from((last >> shift) - (first >> shift)) < parts_max).unwrap_or(15);
    let (mut parts, mut lines, mut start) = (Parts { shift, first: first >> shift, ends: Vec::new() }, Vec::new(), 0);
    for part in first >> shift..=last >> shift {
        let next = sections.get(sections.partition_point(|(group, _)| group >> shift <= part));
        let (end, first_line) = (next.map_or(probes.len(), |(_, start)| *start), lines.len());
        let count = ((end - start) * BITS_PER_PROBE).div_ceil(LINE_WORDS * 64).max(1);
        lines.resize(first_line + count, Words::default());
        for hash in &probes[start..end] {
            lines[first_line + line_of(*hash, count)].iter_mut().zip(bits(*hash)).for_each(|(word, bit)| *word |= bit);
        }
        parts.ends.push(lines.len() as u32);
        start = end;
    }
    (parts, lines)
}
