//! The writer's side of an engine: the cache, the memtables and the version that it reads, and keeping them in budget.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fmt, mem};

use super::background::Shared;
use super::catalog::Catalog;
use super::compaction::{Demand, RUNS_MAX};
use super::files::Version;
use super::memory::{Cache, Memtable, Pending};
use super::slot::Activity;
use super::snapshot::Snapshot;
use super::sources::Sources;
use super::stats::Stall;
use super::timers::TimerQueues;
use crate::budget::{Holding, Promise, Reclaimed};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sync::MutexGuard;

/// Writes wait when this many memtables await a flush, however small. It bounds the chain that a read follows.
const FROZEN_MAX: usize = 16;
/// An engine may always use this much, so that it never depends on another one to make progress.
const GUARANTEED_BYTES: usize = 128 << 10;
const STALL_LOGGED_MIN: Duration = Duration::from_millis(100);
/// A memtable has been frozen since the last look.
const UNCHECKED: usize = usize::MAX;

/// Reads and writes the rows of an [`Engine`](super::Engine).
pub struct Writer {
    /// Tells this engine's state ids from those of all others in the process.
    pub(super) engine: u32,
    pub(super) shared: Arc<Shared>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) cache: Cache,
    pub(super) pending: Pending,
    pub(super) sources: Sources,
    pub(super) timers: TimerQueues,
    /// Holds a row on its way into the cache, or a timer's map key.
    pub(super) scratch: Vec<u8>,
    /// Holds the value that was last read, if it was compressed.
    pub(super) decompressed: Vec<u8>,
    /// Holds entries on their way into one row.
    pub(super) batch: Vec<u8>,
    pub(super) memtable_bytes_max: usize,
    publications_seen: u64,
    /// While this is the count of publications, a call begins with nothing to do.
    publications_expected: u64,
    /// The memory in use when a write last found room, or [`UNCHECKED`].
    checked_bytes: usize,
    /// The same for a read. It waits for nothing, so it cannot vouch for a write.
    read_checked_bytes: usize,
    /// The size of the memtable when [`Self::pace`] last saw it.
    paced_bytes: usize,
    /// The size of the cache when eviction last freed nothing, with flushes failing.
    squeezed_bytes: usize,
    activity: Arc<Activity>,
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
}

/// Holds an engine's [`Writer`]. Take one for each event or batch of events.
///
/// While it exists, other stores on the budget cannot take this one's memory and replaced files stay on disk, so do
/// not keep it through an idle period.
#[derive(Debug)]
pub struct WriterGuard<'e>(pub(super) MutexGuard<'e, Writer>);

impl Deref for WriterGuard<'_> {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        &self.0
    }
}

impl DerefMut for WriterGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Writer {
        &mut self.0
    }
}

impl Writer {
    pub(super) fn new(shared: &Arc<Shared>, catalog: Arc<Catalog>, activity: Arc<Activity>) -> Self {
        static ENGINES: AtomicU32 = AtomicU32::new(0);
        let (budget, publications) = (shared.budget(), shared.published.count());
        Self {
            engine: ENGINES.fetch_add(1, Ordering::Relaxed),
            shared: shared.clone(),
            cache: Cache::new(budget, catalog.iter().count(), shared.dir.residency.clone()),
            catalog,
            publications_seen: publications,
            publications_expected: publications,
            sources: Sources {
                active: Memtable::first(budget),
                frozen: VecDeque::new(),
                version: shared.published.load(),
            },
            pending: Pending::default(),
            timers: TimerQueues::default(),
            scratch: Vec::new(),
            decompressed: Vec::new(),
            batch: Vec::new(),
            memtable_bytes_max: shared.dir.memtable_bytes_max(),
            checked_bytes: 0,
            read_checked_bytes: 0,
            paced_bytes: 0,
            squeezed_bytes: 0,
            activity,
        }
    }

    /// Sends the next call down the slow path of [`Self::catch_up`], so that telling idle from busy costs the others
    /// nothing.
    pub(super) fn notice_next_use(&mut self) {
        self.publications_expected = u64::MAX;
    }

    /// Moves on to the latest version, and returns what that replaces.
    pub(super) fn refresh(&mut self) -> Option<(Arc<Version>, Vec<Arc<Memtable>>)> {
        let publications = self.shared.published.count();
        if mem::replace(&mut self.publications_seen, publications) == publications {
            return None;
        }
        let Sources { frozen, version, .. } = &mut self.sources;
        let replaced = mem::replace(version, self.shared.published.load());
        let flushed = frozen.drain(..frozen.partition_point(|it| it.generation() <= version.flushed)).collect();
        self.report();
        Some((replaced, flushed))
    }

    /// Like [`Self::refresh`], but leaves unmapping and deleting to a background thread.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        if self.shared.published.count() != self.publications_expected {
            self.catch_up_now();
        }
    }

    #[cold]
    fn catch_up_now(&mut self) {
        if let Some(replaced) = self.refresh() {
            self.shared.dispose(replaced);
        }
        self.publications_expected = self.publications_seen;
        self.activity.ticks.store(0, Ordering::Relaxed);
    }

    /// Hands the memtable to the background, in constant time.
    pub(super) fn freeze(&mut self, snapshot: Option<Promise<Result<Snapshot>>>) {
        let active = &mut self.sources.active;
        self.pending.apply(&mut self.cache, active);
        let memtable =
            (!active.is_empty()).then(|| Arc::new(mem::replace(active, active.successor(self.shared.budget()))));
        self.sources.frozen.extend(memtable.clone());
        // The memory has moved, not gone, so the next write must look again.
        (self.checked_bytes, self.read_checked_bytes) = (UNCHECKED, UNCHECKED);
        if memtable.is_some() || snapshot.is_some() {
            self.shared.submit(memtable, snapshot);
        }
    }

    /// Waits until everything written so far is in files.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.freeze(None);
        self.wait_for_flushes(0)
    }

    /// Waits until at most `pending` flushes are left. If the disk is full, it clears out garbage and tries again.
    fn wait_for_flushes(&mut self, pending: usize) -> Result<()> {
        let mut flushed = self.shared.wait_for_flushes(pending);
        self.refresh();
        if flushed.as_ref().is_err_and(Error::is_out_of_space) {
            self.wait_for_space()?;
            flushed = self.shared.wait_for_flushes(pending);
            self.refresh();
        }
        flushed
    }

    /// Lets compaction clear out garbage. The files that it replaces go only when the writer lets go of them, so the
    /// two take turns.
    fn wait_for_space(&mut self) -> Result<()> {
        loop {
            let _ = self.shared.compact(Demand::Paced);
            if self.refresh().is_none() {
                return self.shared.check_sound();
            }
        }
    }

    #[inline(always)]
    fn growing_bytes(&self) -> usize {
        self.cache.bytes() + self.sources.active.bytes()
    }

    fn report(&self) -> usize {
        let (cache_bytes, memtable_bytes) = (self.cache.bytes(), self.sources.memtable_bytes());
        self.activity.cache_bytes.store(cache_bytes, Ordering::Relaxed);
        self.activity.memtable_bytes.store(memtable_bytes, Ordering::Relaxed);
        cache_bytes + memtable_bytes
    }

    /// Comes before each write. Memory is taken a page at a time, so it rarely has anything to do.
    #[inline(always)]
    pub(super) fn make_room(&mut self) -> Result<()> {
        if self.growing_bytes() != self.checked_bytes {
            self.find_room(true)?;
        }
        Ok(())
    }

    /// Comes before a read adds to the cache. A read neither waits nor fails for want of memory.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        self.growing_bytes() == self.read_checked_bytes || self.find_room(false).unwrap_or(false)
    }

    #[cold]
    fn find_room(&mut self, wait: bool) -> Result<bool> {
        self.catch_up();
        // Two pages for each one taken, so that tidying catches up.
        let flushed = self.sources.version.flushed;
        let _ = self.cache.tidy(flushed) && self.cache.tidy(flushed);
        if self.sources.active.bytes() >= self.freeze_bytes() {
            self.freeze(None);
        }
        if wait {
            self.pace()?;
        }
        if wait && self.checked_bytes == UNCHECKED && self.shared.dir.is_nearly_full() {
            self.stall(Stall::Compaction, Self::wait_for_space)?;
        }
        loop {
            let own_bytes = self.report();
            let frozen = &self.sources.frozen;
            let frozen_bytes = self.sources.memtable_bytes() - self.sources.active.bytes();
            let behind = frozen.len() >= FROZEN_MAX || (frozen.len() > 2 && frozen_bytes > 2 * self.memtable_bytes_max);
            if behind {
                if !wait {
                    return Ok(false);
                }
                self.stall(Stall::Flush, Self::wait_for_a_flush)?;
                continue;
            }
            if self.cache.is_full() && self.cache.evict(self.sources.version.flushed) {
                continue;
            }
            let reclaimed = if self.shared.budget().is_tight() { self.reclaim_anywhere(own_bytes) } else { None };
            match reclaimed {
                None => break,
                Some((Reclaimed::Some, _)) => {}
                Some(_) if !wait => return Ok(false),
                Some((_, true)) => self.stall(Stall::Memory, Self::wait_for_a_flush)?,
                Some((_, false)) => self.stall(Stall::Memory, |writer| {
                    writer.shared.budget().workers().pause(Duration::from_micros(200));
                    Ok(())
                })?,
            }
        }
        if self.sources.version.runs.len() >= RUNS_MAX {
            if !wait {
                return Ok(false);
            }
            self.stall(Stall::Compaction, |writer| writer.shared.wait_for_compaction())?;
        }
        if self.shared.budget().is_overdrawn() {
            if !wait {
                return Ok(false);
            }
            // What is left is in the hands of background work: its buffers, and the metadata of unmerged runs.
            self.stall(Stall::Memory, Self::wait_for_background)?;
        }
        if wait {
            self.make_room_for_files()?;
            self.checked_bytes = self.growing_bytes();
        }
        self.read_checked_bytes = self.growing_bytes();
        Ok(true)
    }

    /// The size at which the memtable is frozen.
    fn freeze_bytes(&self) -> usize {
        if !self.cache.holds_everything() {
            return self.memtable_bytes_max;
        }
        // Once memory is tight, [`Self::reclaim`] waits for a flush. By then that should be small, and under way.
        (self.shared.budget().spare_bytes() / 4).clamp(self.memtable_bytes_max / 4, self.memtable_bytes_max)
    }

    /// Holds the writer to the speed of flushes while they queue up. Many short waits replace one for a whole flush.
    fn pace(&mut self) -> Result<()> {
        let active_bytes = self.sources.active.bytes();
        let new_bytes = active_bytes.saturating_sub(mem::replace(&mut self.paced_bytes, active_bytes));
        if new_bytes == 0 || self.sources.memtable_bytes() - active_bytes <= self.memtable_bytes_max / 8 * 9 {
            return Ok(());
        }
        self.stall(Stall::Flush, |writer| {
            writer.shared.budget().workers().pause(writer.shared.flush_time(new_bytes));
            Ok(())
        })
    }

    /// Fails if file metadata fills the budget even once this store has a single run.
    fn wait_for_background(&mut self) -> Result<()> {
        self.wait_for_space()?;
        if self.shared.dir.check_metadata().is_err() && self.sources.version.runs.len() > 1 {
            self.shared.compact(Demand::Full)?;
            self.wait_for_space()?;
        }
        self.shared.dir.check_metadata()
    }

    /// Comes before the writer adds a run itself, which must be newer than all memtables.
    pub(super) fn make_room_for_a_run(&mut self) -> Result<()> {
        self.stall(Stall::Flush, Self::flush)?;
        self.stall(Stall::Compaction, |writer| writer.shared.wait_for_compaction())?;
        self.make_room_for_files()
    }

    fn make_room_for_files(&mut self) -> Result<()> {
        if self.shared.budget().maps().is_used_up() {
            self.stall(Stall::Maps, Self::wait_for_maps)?;
        }
        Ok(())
    }

    /// Has one store after another merge its files, and fails if that frees too few.
    fn wait_for_maps(&mut self) -> Result<()> {
        self.wait_for_space()?;
        let budget = self.shared.budget().clone();
        for member in budget.members().iter().take_while(|_| budget.maps().is_used_up()) {
            member.shed_files();
            self.refresh();
        }
        if budget.maps().is_used_up() { Err(self.shared.dir.out_of_maps()) } else { Ok(()) }
    }

    fn wait_for_a_flush(&mut self) -> Result<()> {
        self.wait_for_flushes(self.shared.pending_flushes().saturating_sub(1))
    }

    fn stall(&mut self, reason: Stall, wait: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = monotonic_now();
        let result = wait(self);
        self.refresh();
        let duration = monotonic_now() - start;
        *self.shared.status.lock().totals.stalled(reason) += duration;
        if duration >= STALL_LOGGED_MIN {
            tracing::info!(dir = ?self.shared.dir.path(), ?reason, ?duration, "a write stalled");
        }
        result
    }

    /// Takes memory from the engine on the budget whose turn it is, and says whether that was this one.
    fn reclaim_anywhere(&mut self, own_bytes: usize) -> Option<(Reclaimed, bool)> {
        if self.sources.active.release_spare_pages() {
            return Some((Reclaimed::Some, true));
        }
        let mut own_turn = own_bytes > GUARANTEED_BYTES;
        let mut members = self.shared.budget().members().into_iter().peekable();
        loop {
            let own = own_turn
                && members.peek().is_none_or(|other| other.holding() <= Holding { idle: false, bytes: own_bytes });
            let reclaimed = if own {
                own_turn = false;
                self.reclaim()
            } else {
                // This engine is among them, and is passed over since it is locked.
                members.next()?.try_reclaim()
            };
            if reclaimed != Reclaimed::Nothing {
                return Some((reclaimed, own));
            }
        }
    }

    pub(super) fn reclaim(&mut self) -> Reclaimed {
        let before = self.report();
        self.refresh();
        self.decompressed = Vec::new();
        // Rows that await a flush cannot leave the cache. Their records there are no larger than in the memtable.
        let pinned = self.sources.memtable_bytes();
        // While the cache holds every row, no miss has to ask the files. That is worth waiting for a flush.
        let flush_first = self.cache.holds_everything() && pinned > self.memtable_bytes_max / 4;
        let evictable = (self.cache.row_bytes() > pinned + pinned / 4 && !flush_first) || pinned == 0;
        if self.sources.active.release_spare_pages()
            || self.report() < before
            || (evictable && self.cache.evict(self.sources.version.flushed))
        {
            self.report();
            return Reclaimed::Some;
        }
        if self.cache.bytes() != self.squeezed_bytes && self.shared.flush_has_failed() {
            // The flush may never come, and meanwhile the cache needs only its links to the memtables.
            if self.cache.evict(self.sources.version.flushed) {
                self.report();
                return Reclaimed::Some;
            }
            self.squeezed_bytes = self.cache.bytes();
        }
        if self.sources.frozen.is_empty() {
            self.freeze(None);
        }
        if self.sources.frozen.is_empty() {
            return Reclaimed::Nothing;
        }
        Reclaimed::Soon
    }
}
