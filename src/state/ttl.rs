//! Time to live.

use std::time::Duration;

/// How long state lives. An item has expired when its last write plus the duration is at or before the store's time.
///
/// Expired items are invisible at once, and leave the disk in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl {
    pub(super) duration: Duration,
}

impl Ttl {
    /// Each write starts the time afresh. The duration counts in whole milliseconds, and must be at least one.
    pub const fn after_write(duration: Duration) -> Self {
        Self { duration }
    }
}
