//! Time to live, as Flink does it: a row begins with the time of its write, which reads and compactions check.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use super::layout::extend_row;

/// Clones share one clock.
#[derive(Clone)]
pub struct Expiry {
    ttl_ms: i64,
    now_ms: Arc<AtomicI64>,
}

impl Expiry {
    pub fn new(ttl_ms: u32) -> Self {
        Self { ttl_ms: ttl_ms.into(), now_ms: Arc::default() }
    }

    #[inline]
    pub fn set_time(&self, now_ms: i64) {
        self.now_ms.store(now_ms, Ordering::Relaxed);
    }

    #[inline]
    pub fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn stamp(&self, value: &[u8], row: &mut Vec<u8>) {
        extend_row(row, Some(&self.now_ms().to_le_bytes()), value);
    }

    /// What follows the stamp, unless the row has expired.
    #[inline]
    pub fn live<'a>(&self, row: &'a [u8]) -> Option<&'a [u8]> {
        let (stamp, value) = row.split_first_chunk()?;
        (i64::from_le_bytes(*stamp) + self.ttl_ms > self.now_ms()).then_some(value)
    }
}
