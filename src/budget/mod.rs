//! What stores share: one allowance of memory, and background threads.
//!
//! Memory is leased, and a lease is never refused: no allocation fails in the middle of an operation. Instead each
//! writer, before its next write, reclaims until the budget is below a mark that leaves room for such overdrafts.

mod heap;
mod maps;
mod monitor;
mod workers;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, io};

pub(crate) use heap::HeapLease;
pub(crate) use maps::{MapLease, Maps};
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
    peak_bytes: AtomicUsize,
    /// The part of it that is files in memory, which cannot be reclaimed.
    file_bytes: AtomicUsize,
    /// Further parts of it, by [`Pinned`].
    pinned_bytes: [AtomicUsize; 3],
    slack: heap::Slack,
    maps: Maps,
    members: Mutex<Vec<Weak<dyn Member>>>,
    workers: Workers,
}

/// A store, as other stores on its budget see it.
pub(crate) trait Member: Send + Sync {
    fn holding(&self) -> Holding;

    /// Gives some back, unless its writer is in the middle of a call.
    fn try_reclaim(&self) -> Reclaimed;

    /// Waits until it has merged the files that it can, or mappings are free again.
    fn shed_files(&self);
}

/// What a store could give back. The greatest gives first: any idle store, and then the one that holds the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holding {
    pub(crate) idle: bool,
    pub(crate) bytes: usize,
}

/// Memory that no store gives back on request. Each kind has a limit that holds for the whole budget.
#[derive(Clone, Copy)]
pub(crate) enum Pinned {
    FileMetadata,
    /// Copies of indexes and filters.
    Lines,
    TimerQueues,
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

    /// The cap on memory mappings when none is given. Linux allows a process 65,530 by default.
    pub const DEFAULT_MAPS: usize = 48_000;

    /// A budget of `limit_bytes`, whose threads start with its first store.
    pub fn new(limit_bytes: usize) -> Self {
        Self::with_workers(limit_bytes, Workers::threaded())
    }

    /// A budget without threads, for deterministic tests. Background work runs on the caller's thread: in
    /// [`Self::run_job`], and inside any call that would otherwise wait for it.
    #[doc(hidden)]
    pub fn simulated(limit_bytes: usize) -> Self {
        Self::with_workers(limit_bytes, Workers::simulated())
    }

    fn with_workers(limit_bytes: usize, workers: Workers) -> Self {
        let limit_bytes = limit_bytes.max(Self::BYTES_MIN);
        let (used_bytes, peak_bytes, file_bytes, pinned_bytes, slack, members) = Default::default();
        let maps = Maps::new(Self::DEFAULT_MAPS);
        Self(Arc::new(Shared {
            limit_bytes,
            used_bytes,
            peak_bytes,
            file_bytes,
            pinned_bytes,
            slack,
            maps,
            members,
            workers,
        }))
    }

    /// Caps the memory mappings of its stores at `maps`, which is at least 256, plus one for each 2 MiB of the budget.
    ///
    /// Each working file is one, and three quarters of the cap are for those. Near it, stores merge small files and
    /// writers wait. If that does not help, writes and restores fail.
    #[must_use]
    pub fn with_maps_max(self, maps: usize) -> Self {
        self.0.maps.max.store(maps.max(256), Ordering::Relaxed);
        self
    }

    /// The size of the budget.
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// The memory that its stores hold now.
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Ordering::Relaxed)
    }

    /// The most memory that its stores have held at once.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak_bytes.load(Ordering::Relaxed)
    }

    /// The memory mappings that its stores hold now, for files and for pages of memory. The kernel joins adjacent
    /// pages, so it may count fewer.
    pub fn maps_used(&self) -> usize {
        self.0.maps.files().0 + self.0.maps.pages.load(Ordering::Relaxed)
    }

    /// The length of the files that its stores have mapped. It is no part of [`Self::used_bytes`].
    pub fn mapped_bytes(&self) -> u64 {
        self.0.maps.files().1
    }

    /// How much of [`Self::mapped_bytes`] is in the process's resident memory; `None` except on Linux. The kernel
    /// walks all of the process's pages for this, so ask every few seconds at most.
    pub fn mapped_resident_bytes(&self) -> Option<u64> {
        self.0.maps.resident_bytes()
    }

    /// In a [simulated](Self::simulated) budget, runs one waiting job and returns whether there was one. `choice`
    /// picks among flushes, compactions and uploads.
    #[doc(hidden)]
    pub fn run_job(&self, choice: usize) -> bool {
        self.0.workers.run_job(choice)
    }

    /// In a [simulated](Self::simulated) budget, acts as if every pending interval had passed.
    #[doc(hidden)]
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

    pub(crate) fn maps(&self) -> &Maps {
        &self.0.maps
    }

    /// How much more can be used before memory is tight.
    pub(crate) fn spare_bytes(&self) -> usize {
        (self.0.limit_bytes - self.0.limit_bytes / 5).saturating_sub(self.used_bytes())
    }

    /// Whether writers should reclaim.
    pub(crate) fn is_tight(&self) -> bool {
        self.spare_bytes() == 0 || self.0.maps.has_too_many_pages(self.0.limit_bytes >> 21)
    }

    /// Whether half of the room for overdrafts is gone too.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.used_bytes() > self.0.limit_bytes - self.0.limit_bytes / 10
    }

    pub(crate) fn lease(&self, bytes: usize) -> Lease {
        let mut lease = Lease { budget: self.clone(), bytes: 0, pages: 0 };
        lease.resize(bytes);
        lease
    }

    pub(crate) fn pin(&self, kind: Pinned, bytes: usize) -> PinnedLease {
        self.0.pinned_bytes[kind as usize].fetch_add(bytes, Ordering::Relaxed);
        PinnedLease(self.lease(bytes), kind)
    }

    pub(crate) fn pinned_bytes(&self, kind: Pinned) -> usize {
        self.0.pinned_bytes[kind as usize].load(Ordering::Relaxed)
    }

    /// Whether `bytes` more of [`Pinned::Lines`] fit. Those get `share` of what can be reclaimed. Writers make room
    /// only afterwards, so they also take no more at once than there is for overdrafts.
    pub(crate) fn has_room_for_lines(&self, bytes: usize, share: f64) -> bool {
        let pinned = [Pinned::FileMetadata, Pinned::TimerQueues].map(|kind| self.pinned_bytes(kind));
        let others = pinned[0] + pinned[1] + self.0.file_bytes.load(Ordering::Relaxed);
        let share_bytes = (self.0.limit_bytes.saturating_sub(others) as f64 * share) as usize;
        self.pinned_bytes(Pinned::Lines) + bytes <= share_bytes.min(self.0.fixed_bytes_max().saturating_sub(others))
            && self.used_bytes() + bytes <= self.0.limit_bytes - self.0.limit_bytes / 8
    }

    /// What open files hold in memory, if that leaves too little for rows.
    pub(crate) fn excess_metadata_bytes(&self) -> Option<usize> {
        Some(self.pinned_bytes(Pinned::FileMetadata) + self.pinned_bytes(Pinned::Lines))
            .filter(|bytes| *bytes > self.0.fixed_bytes_max())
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

    pub(crate) fn member_count(&self) -> usize {
        self.0.members.lock().iter().filter(|member| member.strong_count() > 0).count()
    }

    /// The members, in the order in which they give memory back.
    pub(crate) fn members(&self) -> Vec<Arc<dyn Member>> {
        let mut members: Vec<_> = self.0.members.lock().iter().filter_map(Weak::upgrade).collect();
        members.sort_by_cached_key(|member| std::cmp::Reverse(member.holding()));
        members
    }
}

impl Shared {
    fn charge(&self, bytes: usize) {
        self.peak_bytes.fetch_max(self.used_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes, Ordering::Relaxed);
    }

    /// The most that may be in forms that a writer cannot reclaim.
    fn fixed_bytes_max(&self) -> usize {
        self.limit_bytes / 4 * 3
    }

    fn file_bytes_max(&self) -> usize {
        let line_bytes = self.pinned_bytes[Pinned::Lines as usize].load(Ordering::Relaxed);
        (self.limit_bytes / 5 * 3).min(self.fixed_bytes_max().saturating_sub(line_bytes))
    }
}

impl Quota for Shared {
    fn take(&self, bytes: usize) -> io::Result<()> {
        let max = self.file_bytes_max();
        let within = |used: usize| Some(used + bytes).filter(|used| *used <= max);
        self.file_bytes.try_update(Ordering::Relaxed, Ordering::Relaxed, within).map_err(|_| {
            io::Error::new(
                io::ErrorKind::StorageFull,
                format!(
                    "state in memory is limited to {max} bytes: 60% of the budget, or less beside large stores on disk"
                ),
            )
        })?;
        self.charge(bytes);
        Ok(())
    }

    fn is_nearly_used_up(&self) -> bool {
        self.file_bytes.load(Ordering::Relaxed) > self.file_bytes_max() / 4 * 3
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
    /// How many mappings the bytes lie in, unless they are on the heap.
    pages: usize,
}

impl Lease {
    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn resize(&mut self, bytes: usize) {
        if bytes != self.bytes {
            self.settle(bytes);
        }
    }

    #[cold]
    fn settle(&mut self, bytes: usize) {
        match bytes.checked_sub(self.bytes) {
            Some(more) => self.budget.0.charge(more),
            None => _ = self.budget.0.used_bytes.fetch_sub(self.bytes - bytes, Ordering::Relaxed),
        }
        self.bytes = bytes;
    }

    /// Like [`Self::resize`], for bytes that lie in `pages` mappings of their own.
    pub(crate) fn resize_pages(&mut self, bytes: usize, pages: usize) {
        if pages != self.pages {
            self.budget.0.maps.pages.fetch_add(pages.wrapping_sub(self.pages), Ordering::Relaxed);
            self.pages = pages;
        }
        self.resize(bytes);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize_pages(0, 0);
    }
}

/// A lease of a fixed size that also counts as [`Pinned`].
pub(crate) struct PinnedLease(Lease, Pinned);

impl Drop for PinnedLease {
    fn drop(&mut self) {
        self.0.budget.0.pinned_bytes[self.1 as usize].fetch_sub(self.0.bytes, Ordering::Relaxed);
        if matches!(self.1, Pinned::Lines) {
            self.0.budget.add_slack(self.0.bytes);
        }
    }
}
