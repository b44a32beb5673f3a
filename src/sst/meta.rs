//! The record at the end of an SST file: its states and its sections.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compression::{self, Dictionary};
use super::entry::Entry;
use super::filter::Parts;
use super::manifest::FileId;
use super::row::{RowKind, Span};
use super::seal::Magic;

pub(super) const MAGIC: Magic = *b"SILT.SST";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Meta {
    pub(super) id: FileId,
    pub(super) filter: Parts,
    pub(super) states: Vec<StateMeta>,
    /// In the order of their blocks.
    pub(super) sections: Vec<Section>,
}

/// What one file holds of one state. Compaction plans expiry from this alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StateMeta {
    pub(crate) name: String,
    pub(crate) kind: RowKind,
    /// The length of its blocks.
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    /// Map tombstones, and rows without entries.
    pub(crate) tombstones: u64,
    pub(crate) unstamped: u64,
    pub(crate) stamped: u64,
    pub(crate) stamp_min_ms: i64,
    pub(crate) stamp_max_ms: i64,
    /// Ascending stamps that cut the stamped entries into parts of about equal number. While the file is being
    /// written, it is an evenly spaced sample of all stamps.
    pub(crate) stamp_quantiles_ms: Vec<i64>,
    /// What its compressed values need, if it has any.
    #[serde(with = "compression")]
    pub(crate) dictionary: Option<Arc<Dictionary>>,
}

const QUANTILES: usize = 15;
const SAMPLES_MAX: u64 = 256;

impl StateMeta {
    pub(super) fn new(name: &str, kind: RowKind) -> Self {
        let (stamp_min_ms, stamp_max_ms) = (i64::MAX, i64::MIN);
        let name = name.to_owned();
        let (bytes, rows, tombstones, unstamped, stamped, stamp_quantiles_ms, dictionary) = Default::default();
        Self {
            name,
            kind,
            bytes,
            rows,
            tombstones,
            unstamped,
            stamped,
            stamp_min_ms,
            stamp_max_ms,
            stamp_quantiles_ms,
            dictionary,
        }
    }

    #[inline]
    pub(super) fn count(&mut self, entry: &Entry<'_>) {
        match (entry.value, entry.stamp_ms) {
            (None, _) => self.tombstones += 1,
            (_, None) => self.unstamped += 1,
            (_, Some(stamp)) => {
                // The sample is halved whenever it is full, and then fills half as fast.
                let stride = (self.stamped / SAMPLES_MAX + 1).next_power_of_two();
                if self.stamped & (stride - 1) == 0 {
                    self.sample(stamp);
                }
                self.stamped += 1;
                self.stamp_min_ms = self.stamp_min_ms.min(stamp);
                self.stamp_max_ms = self.stamp_max_ms.max(stamp);
            }
        }
    }

    fn sample(&mut self, stamp_ms: i64) {
        if self.stamp_quantiles_ms.len() as u64 == SAMPLES_MAX {
            self.stamp_quantiles_ms = self.stamp_quantiles_ms.iter().copied().step_by(2).collect();
        }
        self.stamp_quantiles_ms.push(stamp_ms);
    }

    pub(super) fn finish(&mut self) {
        let sample = &mut self.stamp_quantiles_ms;
        sample.sort_unstable();
        let parts = sample.len().min(QUANTILES + 1);
        *sample = (1..parts).map(|part| sample[part * sample.len() / parts]).collect();
    }
}

/// The blocks of one state in one key group.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Section {
    pub(crate) group: u16,
    /// An index into the file's states.
    pub(crate) state: u32,
    pub(super) blocks: u32,
    pub(crate) bytes: u64,
    #[serde(with = "postcard::fixint::le")]
    pub(super) first_hash: u32,
    #[serde(with = "postcard::fixint::le")]
    pub(super) last_hash: u32,
    /// The reader adds this up.
    #[serde(skip)]
    pub(super) first_block: u32,
}

impl Section {
    pub(super) fn end_block(&self) -> u32 {
        self.first_block + self.blocks
    }

    /// From its first row to its last.
    pub(crate) fn span(&self) -> Span {
        let base = u64::from(self.group) << 32;
        Span { first: base | u64::from(self.first_hash), last: base | u64::from(self.last_hash) }
    }

    /// Estimates the bytes in `span`, as if rows were evenly spread.
    pub(crate) fn bytes_in(&self, span: Span) -> u64 {
        let own = self.span();
        let share = |part: Span| u128::from(self.bytes) * u128::from(part.width()) / u128::from(own.width());
        own.intersect(span).map_or(0, |part| (share(part) as u64).max(1))
    }
}
