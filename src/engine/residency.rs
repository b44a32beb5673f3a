//! Decides when to release the mapped pages that flushes, compactions and scans have touched.
//!
//! The kernel does not say who touched a page, and a read that finds its page released pays for a fault. So pages go
//! only while the store's recent reads are too few to have brought in as much as the bulk work did.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What the kernel maps on one fault.
const FAULT_BYTES: u64 = 64 << 10;

/// Its counts are estimates, so an update that is lost in a race does no harm.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Residency {
    /// Reads that missed the row cache. It halves with each tick.
    reads: AtomicU64,
    /// What bulk work has gone through since the last release, counted up to the caller's batch.
    swept_bytes: AtomicU64,
    /// All reads, and those that missed the row cache. Only the writer adds to them.
    pub(super) lookups: AtomicU64,
    pub(super) misses: AtomicU64,
}

impl Residency {
    #[inline(always)]
    pub(super) fn note_lookup(&self) {
        self.lookups.store(self.lookups.load(Relaxed) + 1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn note_miss(&self) {
        self.misses.store(self.misses.load(Relaxed) + 1, Relaxed);
        self.note_read();
    }

    #[inline(always)]
    pub(super) fn note_read(&self) {
        self.reads.store(self.reads.load(Relaxed) + 1, Relaxed);
    }

    /// Whether the row cache has ever failed to answer.
    pub(super) fn reads_files(&self) -> bool {
        self.misses.load(Relaxed) > 0
    }

    pub(super) fn tick(&self) {
        self.reads.store(self.reads.load(Relaxed) / 2, Relaxed);
    }

    pub(super) fn note_sweep(&self, bytes: u64, batch_bytes: u64) {
        self.swept_bytes.store((self.swept_bytes.load(Relaxed) + bytes).min(batch_bytes), Relaxed);
    }

    /// Whether to release the pages now, given that less than `bytes_min` is not worth it.
    pub(super) fn take_due(&self, bytes_min: u64) -> bool {
        let swept_bytes = self.swept_bytes.load(Relaxed);
        let due = swept_bytes >= bytes_min && swept_bytes > self.reads.load(Relaxed).saturating_mul(FAULT_BYTES);
        if due {
            self.swept_bytes.store(0, Relaxed);
        }
        due
    }
}
