//! Time to live.

use std::time::Duration;

/// How long a value, a list element or a map entry lives. It has expired when its stamp plus the duration is at or
/// before the store's time.
///
/// By default expired items are invisible at once, and leave the disk in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl {
    pub(super) duration: Duration,
    pub(super) rules: ReadRules,
    pub(super) clean_up: bool,
}

/// What a read has to do beyond reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ReadRules {
    pub(super) refreshes: bool,
    pub(super) returns_expired: bool,
}

impl ReadRules {
    #[inline(always)]
    pub(super) fn may_write(self) -> bool {
        self.refreshes || self.returns_expired
    }
}

impl Ttl {
    /// Each write stamps the item afresh. The duration counts in whole milliseconds, and must be at least one.
    pub const fn after_write(duration: Duration) -> Self {
        Self { duration, rules: ReadRules { refreshes: false, returns_expired: false }, clean_up: true }
    }

    /// Each write, and each read that finds the item alive, stamps it afresh. Reads then cost as much as writes.
    pub const fn after_access(duration: Duration) -> Self {
        let mut ttl = Self::after_write(duration);
        ttl.rules.refreshes = true;
        ttl
    }

    /// Lets a read return an expired item that has not been cleaned up yet, and remove it. Answers then depend on
    /// when cleanup runs.
    #[must_use]
    pub const fn return_expired(mut self) -> Self {
        self.rules.returns_expired = true;
        self
    }

    /// Leaves expired items on disk until they are overwritten or removed.
    #[must_use]
    pub const fn without_cleanup(mut self) -> Self {
        self.clean_up = false;
        self
    }
}
