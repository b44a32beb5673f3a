//! The store's time: the highest reading of its clock so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use crate::fs::Clock;

pub(super) struct Time {
    clock: Arc<dyn Clock>,
    highest_ms: AtomicI64,
}

impl Time {
    pub(super) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, highest_ms: AtomicI64::new(i64::MIN) }
    }

    #[inline]
    pub(super) fn now_ms(&self) -> i64 {
        let (reading, highest) = (self.clock.now_ms(), self.highest_ms.load(Ordering::Acquire));
        // The watermark that ends a stream would expire everything, and for good.
        if reading <= highest || reading == i64::MAX {
            return highest;
        }
        self.highest_ms.fetch_max(reading, Ordering::AcqRel).max(reading)
    }
}
