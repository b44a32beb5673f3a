//! The writer's side of an engine: the cache, the memtables and the version that it reads, and keeping them in budget.
//!
//! It sits behind a lock that only the writer ever waits for. Other threads try it, to relieve an idle engine of
//! memory or of files that have been replaced.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, mem};

use super::background::Shared;
use super::catalog::Catalog;
use super::compaction::{Demand, RUNS_MAX};
use super::files::Version;
use super::memory::{Cache, Memtable, Pending};
use super::snapshot::Snapshot;
use super::sources::Sources;
use super::stats::Totals;
use super::timers::TimerQueues;
use crate::budget::{Member, Promise, Reclaimed};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sync::{Mutex, MutexGuard};

/// Writes wait when this many memtables await a flush, however small. It bounds the chain that a read follows.
const FROZEN_MAX: usize = 16;
/// An engine may always use this much, so that it never depends on another one to make progress.
const GUARANTEED_BYTES: usize = 128 << 10;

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
    pub(super) memtable_bytes_max: usize,
    publications_seen: u64,
    /// The memory in use when there was last room.
    checked_bytes: usize,
    reclaimable_bytes: Arc<AtomicUsize>,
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

/// The writer as other threads reach it.
pub(super) struct Slot {
    pub(super) writer: Mutex<Writer>,
    reclaimable_bytes: Arc<AtomicUsize>,
}

impl Slot {
    pub(super) fn new(shared: &Arc<Shared>, catalog: Arc<Catalog>) -> Arc<Self> {
        let (budget, reclaimable_bytes) = (shared.budget(), Arc::<AtomicUsize>::default());
        static ENGINES: AtomicU32 = AtomicU32::new(0);
        let writer = Mutex::new(Writer {
            engine: ENGINES.fetch_add(1, Ordering::Relaxed),
            shared: shared.clone(),
            cache: Cache::new(budget, catalog.iter().count()),
            catalog,
            publications_seen: shared.published.count(),
            sources: Sources {
                active: Memtable::first(budget),
                frozen: VecDeque::new(),
                version: shared.published.load(),
            },
            pending: Pending::default(),
            timers: TimerQueues::default(),
            scratch: Vec::new(),
            memtable_bytes_max: shared.dir.tuning.memtable_bytes_max.min(budget.limit_bytes() / 8),
            checked_bytes: 0,
            reclaimable_bytes: reclaimable_bytes.clone(),
        });
        let slot = Arc::new(Self { writer, reclaimable_bytes });
        let weak = Arc::downgrade(&slot);
        budget.join(weak.clone());
        shared.release_idle.get_or_init(|| {
            Box::new(move || {
                let released = weak.upgrade().and_then(|slot| slot.writer.try_lock()?.refresh());
                drop(released);
            })
        });
        slot
    }
}

impl Member for Slot {
    fn reclaimable_bytes(&self) -> usize {
        self.reclaimable_bytes.load(Ordering::Relaxed)
    }

    fn try_reclaim(&self) -> Reclaimed {
        let writer = self.writer.try_lock().filter(|writer| writer.shared.dir.is_running());
        writer.map_or(Reclaimed::Nothing, |mut writer| match writer.reclaim() {
            // Nobody else waits for a flush that keeps failing.
            Reclaimed::Soon if writer.shared.flush_has_failed() => Reclaimed::Nothing,
            reclaimed => reclaimed,
        })
    }
}

impl Writer {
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
        if self.shared.published.count() != self.publications_seen {
            self.catch_up_now();
        }
    }

    #[cold]
    fn catch_up_now(&mut self) {
        if let Some(replaced) = self.refresh() {
            self.shared.dispose(replaced);
        }
    }

    /// Hands the memtable to the background, in constant time.
    pub(super) fn freeze(&mut self, snapshot: Option<Promise<Result<Snapshot>>>) {
        let active = &mut self.sources.active;
        self.pending.apply(&mut self.cache, active);
        let memtable =
            (!active.is_empty()).then(|| Arc::new(mem::replace(active, active.successor(self.shared.budget()))));
        self.sources.frozen.extend(memtable.clone());
        // The memory has moved, not gone, so the next write must look again.
        self.checked_bytes = usize::MAX;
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
        let bytes = self.cache.bytes() + self.sources.memtable_bytes();
        self.reclaimable_bytes.store(bytes, Ordering::Relaxed);
        bytes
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
        self.growing_bytes() == self.checked_bytes || self.find_room(false).unwrap_or(false)
    }

    #[cold]
    fn find_room(&mut self, wait: bool) -> Result<bool> {
        self.catch_up();
        // Two pages for each one taken, so that tidying catches up.
        let flushed = self.sources.version.flushed;
        let _ = self.cache.tidy(flushed) && self.cache.tidy(flushed);
        if self.sources.active.bytes() >= self.memtable_bytes_max {
            self.freeze(None);
            if wait && self.shared.dir.is_nearly_full() {
                self.stall(|totals| &mut totals.stalled_for_compaction, Self::wait_for_space)?;
            }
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
                self.stall(|totals| &mut totals.stalled_for_flush, Self::wait_for_a_flush)?;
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
                Some((_, true)) => self.stall(|totals| &mut totals.stalled_for_memory, Self::wait_for_a_flush)?,
                Some((_, false)) => self.stall(
                    |totals| &mut totals.stalled_for_memory,
                    |writer| {
                        writer.shared.budget().workers().pause(Duration::from_micros(200));
                        Ok(())
                    },
                )?,
            }
        }
        if self.sources.version.runs.len() >= RUNS_MAX {
            if !wait {
                return Ok(false);
            }
            self.stall(|totals| &mut totals.stalled_for_compaction, |writer| writer.shared.wait_for_compaction())?;
        }
        self.checked_bytes = self.growing_bytes();
        Ok(true)
    }

    fn wait_for_a_flush(&mut self) -> Result<()> {
        self.wait_for_flushes(self.shared.pending_flushes().saturating_sub(1))
    }

    fn stall(
        &mut self,
        total: impl FnOnce(&mut Totals) -> &mut Duration,
        wait: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let start = monotonic_now();
        let result = wait(self);
        self.refresh();
        *total(&mut self.shared.status.lock().totals) += monotonic_now() - start;
        result
    }

    /// Takes memory from the engine on the budget that has the most to give, and says whether that was this one.
    fn reclaim_anywhere(&mut self, own_bytes: usize) -> Option<(Reclaimed, bool)> {
        if self.sources.active.release_spare_pages() {
            return Some((Reclaimed::Some, true));
        }
        let mut own_turn = own_bytes > GUARANTEED_BYTES;
        let mut members = self.shared.budget().members().into_iter().peekable();
        loop {
            let own = own_turn && members.peek().is_none_or(|other| other.reclaimable_bytes() <= own_bytes);
            let reclaimed = if own {
                own_turn = false;
                self.reclaim()
            } else if let Some(other) = members.next() {
                // This engine is among them, and is passed over since it is locked.
                other.try_reclaim()
            } else {
                return None;
            };
            if reclaimed != Reclaimed::Nothing {
                return Some((reclaimed, own));
            }
        }
    }

    fn reclaim(&mut self) -> Reclaimed {
        let before = self.report();
        self.refresh();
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
        if self.sources.frozen.is_empty() {
            self.freeze(None);
        }
        if self.sources.frozen.is_empty() {
            return Reclaimed::Nothing;
        }
        Reclaimed::Soon
    }
}
