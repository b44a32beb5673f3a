//! What an ordered store of plain bytes has to provide.

use std::ops::ControlFlow;

use anyhow::Result;

use super::expiry::Expiry;
use crate::durable::Durable;
use crate::engine::Setup;

/// How a column is read, which is what a store tunes it for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// By whole keys.
    Points,
    /// By whole keys and by prefix.
    PointsAndScans { prefix_bytes: usize },
    /// By prefix.
    Scans { prefix_bytes: usize },
    /// By a few prefixes that all exist, and so seldom that the writes in between are worth batching.
    Queues { prefix_bytes: usize },
}

impl Access {
    pub fn has_point_reads(self) -> bool {
        matches!(self, Self::Points | Self::PointsAndScans { .. })
    }

    /// Zero for a column that is never scanned.
    pub fn prefix_bytes(self) -> usize {
        match self {
            Self::Points => 0,
            Self::PointsAndScans { prefix_bytes } | Self::Scans { prefix_bytes } | Self::Queues { prefix_bytes } => {
                prefix_bytes
            }
        }
    }
}

/// Sorted rows in columns, one column for each state. A column is named by its position in what `open` was given.
pub trait Rows: Durable + Sized {
    /// See [`Cells::RANDOM_LOAD_MAX`](crate::scenarios::Cells::RANDOM_LOAD_MAX).
    const RANDOM_LOAD_MAX: u32 = u32::MAX;

    /// With `expiry`, every row is stamped, and the store may drop those that have expired.
    fn open(setup: &Setup, columns: &[Access], expiry: Option<&Expiry>) -> Result<Self>;

    /// Closes a store without expiry right after a checkpoint, and opens it again.
    fn reopen(self, setup: &Setup, columns: &[Access]) -> Result<Self> {
        drop(self);
        Self::open(setup, columns, None)
    }

    /// Says that these keys are about to be read.
    fn prefetch(&mut self, _column: usize, _keys: &[impl AsRef<[u8]>]) -> Result<()> {
        Ok(())
    }

    fn get(&self, column: usize, key: &[u8]) -> Result<Option<impl AsRef<[u8]>>>;

    fn put(&mut self, column: usize, key: &[u8], row: &[u8]) -> Result<()>;

    /// Adds `bytes` to the end of a row, which need not exist.
    fn append(&mut self, column: usize, key: &[u8], bytes: &[u8]) -> Result<()>;

    fn delete(&mut self, column: usize, key: &[u8]) -> Result<()>;

    /// Visits in order the keys and rows from `from` on that have its prefix.
    fn scan(
        &mut self,
        column: usize,
        from: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()>;
}
