//! Memory that stores have given back to the allocator, and the allocator may not have given back to the kernel.
//!
//! glibc keeps what a thread frees for that thread. Stores that take turns at filling the budget would therefore each
//! keep their peak. So what a store has freed and not taken again is counted, and trimmed once the budget has no room
//! for it. The counts are estimates, and an update that is lost in a race does no harm.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Budget, Lease};

/// Freed bytes of a whole budget, or of one series of leases.
#[derive(Default)]
pub(super) struct Slack {
    bytes: AtomicUsize,
    /// How many trims came before those bytes were freed.
    trims: AtomicUsize,
}

impl Slack {
    /// Takes up to `bytes`, and returns how many there were.
    fn take(&self, bytes: usize) -> usize {
        self.bytes.try_update(Relaxed, Relaxed, |it| Some(it.saturating_sub(bytes))).map_or(0, |it| it.min(bytes))
    }
}

/// A lease for rows that lie on the heap.
pub(crate) struct HeapLease {
    lease: Lease,
    slack: Arc<Slack>,
}

impl HeapLease {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { lease: budget.lease(0), slack: Arc::default() }
    }

    /// An empty lease that can use again what this one frees.
    pub(crate) fn successor(&self) -> Self {
        Self { lease: self.lease.budget.lease(0), slack: self.slack.clone() }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.lease.bytes()
    }

    #[inline]
    pub(crate) fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes() {
            self.settle(bytes);
        }
    }

    #[cold]
    fn settle(&mut self, bytes: usize) {
        let (own, all) = (&*self.slack, &self.lease.budget.0.slack);
        let trims = all.trims.load(Relaxed);
        if own.trims.swap(trims, Relaxed) != trims {
            own.bytes.store(0, Relaxed);
        }
        match self.bytes().checked_sub(bytes) {
            Some(freed) => [own, all].into_iter().for_each(|slack| _ = slack.bytes.fetch_add(freed, Relaxed)),
            None => _ = all.take(own.take(bytes - self.bytes())),
        }
        self.lease.resize(bytes);
    }
}

impl Drop for HeapLease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Budget {
    /// Counts freed bytes that no lease will take over.
    pub(super) fn add_slack(&self, bytes: usize) {
        self.0.slack.bytes.fetch_add(bytes, Relaxed);
    }

    /// Has the allocator return its free pages, if they no longer fit. That can take milliseconds.
    pub(crate) fn trim_heap(&self) {
        self.trim_heap_beyond(self.limit_bytes().saturating_sub(self.used_bytes()));
    }

    /// A store that opens can fill the budget by reading alone, before any background job looks at the heap.
    pub(crate) fn trim_heap_for_new_store(&self) {
        self.trim_heap_beyond(0);
    }

    fn trim_heap_beyond(&self, room_bytes: usize) {
        let slack = &self.0.slack;
        if slack.bytes.load(Relaxed) > room_bytes.max(self.limit_bytes() / 8).max(4 << 20) {
            slack.bytes.store(0, Relaxed);
            slack.trims.fetch_add(1, Relaxed);
            trim();
        }
    }
}

#[allow(unsafe_code)]
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: any thread may call it at any time, and it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
