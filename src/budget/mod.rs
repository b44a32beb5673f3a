//! What stores share: one allowance of memory, and background threads.
//!
//! Memory is leased, and a lease is never refused: no allocation fails in the middle of an operation. Instead each
//! writer, before its next write, reclaims until the budget is below a mark that leaves room for such overdrafts.

mod monitor;
mod workers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, io};

pub(crate) use monitor::{Monitor, Promise};
pub(crate) use workers::{Lane, Workers, catching_panics};

use crate::fs::{MemoryFs, Quota};
use crate::sync::Mutex;

/// Memory and background threads for any number of stores. Clones are the same budget.
///
/// It covers memtables, row caches, file metadata and the buffers of background work. Mapped file pages are the
/// kernel's to reclaim, and are not counted. Memory is taken as it is needed, not up front.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    /// The part of it that is files in memory, which cannot be reclaimed.
    file_bytes: AtomicUsize,
    members: Mutex<Vec<Weak<dyn Member>>>,
    workers: Workers,
}

/// A store, as other stores on its budget see it.
pub(crate) trait Member: Send + Sync {
    /// The memory that it could give back.
    fn reclaimable_bytes(&self) -> usize;

    /// Gives some back, unless its writer is in the middle of a call.
    fn try_reclaim(&self) -> Reclaimed;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reclaimed {
    Some,
    /// Memory will come free when a flush ends.
    Soon,
    Nothing,
}

impl Budget {
    /// The size of a store's budget when none is given: 1 GiB.
    pub const DEFAULT_BYTES: usize = 1 << 30;

    /// The smallest budget: 1 MiB. A smaller request is raised to this.
    pub const BYTES_MIN: usize = 1 << 20;

    /// A budget of `limit_bytes`, whose threads start with its first store.
    pub fn new(limit_bytes: usize) -> Self {
        Self::with_workers(limit_bytes, Workers::threaded())
    }

    /// A budget without threads, for deterministic tests. Background work runs on the caller's thread: in
    /// [`Self::run_job`], and inside any call that would otherwise wait for it.
    pub fn simulated(limit_bytes: usize) -> Self {
        Self::with_workers(limit_bytes, Workers::simulated())
    }

    fn with_workers(limit_bytes: usize, workers: Workers) -> Self {
        let limit_bytes = limit_bytes.max(Self::BYTES_MIN);
        let (used_bytes, file_bytes, members) = Default::default();
        Self(Arc::new(Shared { limit_bytes, used_bytes, file_bytes, members, workers }))
    }

    /// The size of the budget.
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// The memory that its stores hold now.
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Ordering::Relaxed)
    }

    /// In a [simulated](Self::simulated) budget, runs one waiting job and returns whether there was one. `choice`
    /// picks among flushes, compactions and uploads.
    pub fn run_job(&self, choice: usize) -> bool {
        self.0.workers.run_job(choice)
    }

    /// In a [simulated](Self::simulated) budget, acts as if every pending interval had passed.
    pub fn fire_timers(&self) {
        self.0.workers.fire_timers();
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.0.workers
    }

    /// How many files one store moves at a time. On an object store each takes some 16 MiB of buffers.
    pub(crate) fn transfers_max(&self) -> usize {
        if self.workers().is_simulated() { 1 } else { (self.limit_bytes() >> 27).clamp(1, 4) }
    }

    pub(crate) fn is_tight(&self) -> bool {
        self.used_bytes() > self.0.limit_bytes - self.0.limit_bytes / 5
    }

    pub(crate) fn lease(&self, bytes: usize) -> Lease {
        let mut lease = Lease { budget: self.clone(), bytes: 0 };
        lease.resize(bytes);
        lease
    }

    /// An empty file system whose files count against this budget.
    pub(crate) fn memory_fs(&self) -> MemoryFs {
        MemoryFs::within(self.0.clone())
    }

    pub(crate) fn join(&self, member: Weak<dyn Member>) {
        let mut members = self.0.members.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(member);
    }

    /// The members, with the one that holds the most first.
    pub(crate) fn members(&self) -> Vec<Arc<dyn Member>> {
        let mut members: Vec<_> = self.0.members.lock().iter().filter_map(Weak::upgrade).collect();
        members.sort_by_cached_key(|member| std::cmp::Reverse(member.reclaimable_bytes()));
        members
    }
}

impl Quota for Shared {
    fn take(&self, bytes: usize) -> io::Result<()> {
        let max = self.limit_bytes / 5 * 3;
        let within = |used: usize| Some(used + bytes).filter(|used| *used <= max);
        self.file_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).map_err(|_| {
            io::Error::new(
                io::ErrorKind::StorageFull,
                format!("state in memory is limited to {max} bytes, 60% of the budget"),
            )
        })?;
        self.used_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn is_nearly_used_up(&self) -> bool {
        self.file_bytes.load(Ordering::Relaxed) > self.limit_bytes / 20 * 9
    }

    fn give_back(&self, bytes: usize) {
        self.file_bytes.fetch_sub(bytes, Ordering::Relaxed);
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(Self::DEFAULT_BYTES)
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget").field("limit_bytes", &self.limit_bytes()).field("used", &self.used_bytes()).finish()
    }
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Lease {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.budget.0.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
