//! Time: the injectable clock that TTL follows, and the monotonic one that paces and measures work.
#![allow(clippy::disallowed_methods)]

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// The time that TTL follows. Background threads read it too.
///
/// A clock may jump back: the store's own time then stands still until the clock has caught up. A reading of
/// `i64::MAX`, the watermark that ends a stream, is ignored.
pub trait Clock: Debug + Send + Sync + 'static {
    /// The current time in milliseconds, from any fixed origin.
    fn now_ms(&self) -> i64;
}

/// The wall clock, in milliseconds since the Unix epoch. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_ms(&self) -> i64 {
        let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis())
    }
}

/// A clock that moves only when it is set: for event time and for tests. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicI64>);

impl ManualClock {
    /// A clock that reads `now_ms`.
    pub fn new(now_ms: i64) -> Self {
        Self(Arc::new(AtomicI64::new(now_ms)))
    }

    /// Sets the time.
    pub fn set(&self, now_ms: i64) {
        self.0.store(now_ms, Ordering::Relaxed);
    }

    /// Sets the time unless it is later already. Only one thread may do this.
    #[inline]
    pub(crate) fn advance_to(&self, now_ms: i64) {
        self.set(now_ms.max(self.now_ms()));
    }
}

impl Clock for ManualClock {
    #[inline]
    fn now_ms(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// For pacing and for reports. No stored byte and no answer depends on it.
pub(crate) fn monotonic_now() -> Instant {
    Instant::now()
}
