//! The record at the end of an SST file: its states and its sections.

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::manifest::FileId;
use super::row::{RowKind, Span};
use super::seal::Magic;

pub(super) const MAGIC: Magic = *b"SILT.SST";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Meta {
    pub(super) id: FileId,
    pub(super) filter_lines: u32,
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
}

impl StateMeta {
    pub(super) fn new(name: &str, kind: RowKind) -> Self {
        let (stamp_min_ms, stamp_max_ms) = (i64::MAX, i64::MIN);
        let name = name.to_owned();
        Self { name, kind, bytes: 0, rows: 0, tombstones: 0, unstamped: 0, stamped: 0, stamp_min_ms, stamp_max_ms }
    }

    #[inline]
    pub(super) fn count(&mut self, entry: &Entry<'_>) {
        match (entry.value, entry.stamp_ms) {
            (None, _) => self.tombstones += 1,
            (_, None) => self.unstamped += 1,
            (_, Some(stamp)) => {
                self.stamped += 1;
                self.stamp_min_ms = self.stamp_min_ms.min(stamp);
                self.stamp_max_ms = self.stamp_max_ms.max(stamp);
            }
        }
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
