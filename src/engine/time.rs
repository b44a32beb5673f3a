//! The store's time: the highest reading of its clock so far, unless the host wants the clock followed.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::fs::Clock;

pub(crate) struct Time {
    clock: Arc<dyn Clock>,
    follows_clock: bool,
    highest_ms: AtomicI64,
    /// The first reading above `i64::MIN`. A watermark stands there until its first event.
    first_ms: Arc<OnceLock<i64>>,
}

impl Time {
    pub(super) fn new(clock: Arc<dyn Clock>, follows_clock: bool, first_ms: Arc<OnceLock<i64>>) -> Self {
        Self { clock, follows_clock, highest_ms: AtomicI64::new(i64::MIN), first_ms }
    }

    #[inline]
    pub(crate) fn now_ms(&self) -> i64 {
        let (reading, highest) = (self.clock.now_ms(), self.highest_ms.load(Ordering::Acquire));
        if self.follows_clock {
            return reading;
        }
        // The watermark that ends a stream would expire everything, and for good.
        if reading <= highest || reading == i64::MAX {
            return highest;
        }
        self.first_ms.get_or_init(|| reading);
        self.highest_ms.fetch_max(reading, Ordering::AcqRel).max(reading)
    }
}
