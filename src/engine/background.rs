//! What the writer shares with its background jobs, and the jobs themselves.
//!
//! At most one flush and one compaction of an engine run at a time. Neither ever waits for the writer.
//!
//! What must stay true: a snapshot holds every entry that was live at its own time, under its own catalog, or a
//! replay from it would miss rows. A snapshot pins the version that its flush produces. Until then, compaction
//! works with that snapshot's time and catalog instead of the current ones.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::catalog::Catalog;
use super::compaction::{Crowding, Demand, Dictionaries, Inbox, Planner, RUNS_MAX, holds_expired};
use super::files::{Run, RunWriter, Version, WorkDir, Written};
use super::memory::Memtable;
use super::published::Published;
use super::slot::Slot;
use super::snapshot::Snapshot;
use super::stats::Totals;
use super::time::Time;
use crate::budget::{Budget, Lane, Monitor, Promise, catching_panics};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sst::KeyGroups;
use crate::sync::Mutex;

/// How often an idle engine looks for expired data, and retries work that failed.
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Shared {
    pub(super) dir: Arc<WorkDir>,
    pub(super) groups: KeyGroups,
    pub(super) time: Arc<Time>,
    pub(super) published: Published<Version>,
    pub(super) status: Monitor<Status>,
    planner: Mutex<(Planner, Crowding, Dictionaries)>,
    /// The writer, which cannot look after itself while it is idle.
    pub(super) slot: OnceLock<Weak<Slot>>,
    /// A damaged working file, a panic or half a change. After any of them, nothing more is written or checkpointed.
    fatal: OnceLock<Error>,
}

pub(super) struct Status {
    pub(super) version: Arc<Version>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) totals: Totals,
    pub(super) merging_bytes: u64,
    /// Oldest first. A task stays here until its run is in `version`.
    flushes: VecDeque<FlushTask>,
    /// What the writer has let go of. Unmapping and deleting would be a pause, so the flush job does it.
    garbage: Vec<Box<dyn Send>>,
    inbox: Inbox,
    flush_job: Job,
    compaction_job: Job,
    next_run: u64,
    /// The size of the last large memtable that was flushed, and how long that took.
    last_flush: (usize, Duration),
}

#[derive(Default)]
struct Job {
    running: bool,
    /// There is news since it last looked.
    poked: bool,
    /// Why it last stopped early.
    failure: Option<Error>,
}

#[derive(Clone)]
struct FlushTask {
    memtable: Option<Arc<Memtable>>,
    catalog: Arc<Catalog>,
    now_ms: i64,
    snapshot: Option<Promise<Result<Snapshot>>>,
}

impl Shared {
    pub(super) fn start(
        dir: Arc<WorkDir>,
        groups: KeyGroups,
        time: Time,
        version: Version,
        catalog: Arc<Catalog>,
    ) -> Arc<Self> {
        dir.set_running(true);
        dir.keep_for_restart(version.files());
        dir.budget.trim_heap_for_new_store();
        version.hold_lines();
        let version = Arc::new(version);
        let planner =
            Mutex::new((Planner::new(groups.span(), dir.tuning), Crowding::default(), Dictionaries::default()));
        let published = Published::new(&version);
        let status = Monitor::new(Status {
            next_run: version.runs.len() as u64,
            version,
            catalog,
            totals: Totals::default(),
            merging_bytes: 0,
            flushes: VecDeque::new(),
            garbage: Vec::new(),
            inbox: Inbox::default(),
            flush_job: Job::default(),
            compaction_job: Job::default(),
            last_flush: (1, Duration::ZERO),
        });
        let (slot, fatal) = Default::default();
        let shared = Arc::new(Self { dir, groups, time: Arc::new(time), published, status, planner, slot, fatal });
        shared.tick_later();
        shared
    }

    pub(super) fn budget(&self) -> &Budget {
        &self.dir.budget
    }

    #[inline]
    pub(super) fn check_sound(&self) -> Result<()> {
        self.fatal.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn fail(&self, error: Error) {
        self.fatal.get_or_init(|| error);
    }

    pub(super) fn slot(&self) -> Option<Arc<Slot>> {
        self.slot.get()?.upgrade()
    }

    fn tick_later(self: &Arc<Self>) {
        let weak = Arc::downgrade(self);
        self.budget().workers().after(TICK, move || {
            if let Some(shared) = weak.upgrade().filter(|shared| shared.dir.is_running()) {
                shared.slot().inspect(|slot| slot.tick());
                shared.dir.residency.tick();
                shared.change(|status| {
                    status.inbox.ticks += 1;
                    status.compaction_job.poked = true;
                    status.flush_job.poked |= !status.flushes.is_empty();
                });
                shared.tick_later();
            }
        });
    }

    /// Changes the status, then starts the jobs that have been poked.
    fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut Status) -> R) -> R {
        let (result, starts) = self.status.update(|status| {
            let result = change(status);
            let starts = [&mut status.flush_job, &mut status.compaction_job].map(|job| {
                let start = job.poked && !job.running && self.dir.is_running();
                job.running |= start;
                start
            });
            (result, starts)
        });
        for (_, lane) in starts.into_iter().zip([Lane::Flush, Lane::Compact]).filter(|(start, _)| *start) {
            let shared = self.clone();
            self.budget().workers().submit(lane, move || shared.run_job(lane));
        }
        result
    }

    /// Does one unit of work, then queues again behind the other engines on the budget.
    fn run_job(self: &Arc<Self>, lane: Lane) {
        let flushes = matches!(lane, Lane::Flush);
        let result = catching_panics(|| if flushes { self.flush_one() } else { self.compact_one() });
        self.slot().inspect(|slot| slot.release_replaced());
        self.budget().trim_heap();
        if let Some(error) = result.as_ref().err().filter(|error| !matches!(error, Error::Closed)) {
            tracing::warn!(dir = ?self.dir.path(), %error, "{} failed", if flushes { "a flush" } else { "a compaction" });
        }
        if let Err(error @ (Error::Corrupt { .. } | Error::Panicked(_))) = &result {
            self.fail(error.clone());
        }
        self.change(|status| {
            let job = if flushes { &mut status.flush_job } else { &mut status.compaction_job };
            job.poked = result.as_ref().is_ok_and(|more| *more || job.poked);
            (job.running, job.failure) = (false, result.as_ref().err().cloned());
            if let (true, Err(error)) = (flushes, &result) {
                // The memtables stay queued for another try, but nobody is kept waiting for that.
                status.fail_snapshots(error);
                status.inbox.out_of_space |= error.is_out_of_space();
                status.compaction_job.poked |= error.is_out_of_space();
            }
        });
    }

    /// Returns whether there may be more to do.
    fn flush_one(self: &Arc<Self>) -> Result<bool> {
        let mut status = self.status.lock();
        status.flush_job.poked = false;
        let (garbage, task, version) =
            (mem::take(&mut status.garbage), status.flushes.front().cloned(), status.version.clone());
        drop(status);
        drop(garbage);
        let Some(task) = task else { return Ok(false) };
        self.check_sound()?;
        let start = monotonic_now();
        let mut writer = RunWriter::new(&self.dir, &task.catalog, task.now_ms, &version.runs, self.groups.span());
        if let Some(memtable) = &task.memtable {
            writer = writer.spread(memtable.bytes());
            let _order = self.budget().lease(memtable.sort_bytes());
            for changed in memtable.sorted() {
                if let Some(state) = task.catalog.get(changed.state) {
                    writer.write(state, &changed.row, &mut [changed.layer], changed.fresh)?;
                }
            }
        }
        let written = writer.finish()?;
        self.dir.swept(&version, written.bytes());
        tracing::debug!(dir = ?self.dir.path(), bytes = written.bytes(), expired = written.expired_entries, "flushed");
        let (version, more) = self.change(|status| {
            let version = self.add_run(status, written, task.memtable.as_ref().map(|memtable| memtable.generation()));
            status.flushes.pop_front();
            if let Some(memtable) = task.memtable.as_ref().filter(|it| it.bytes() > self.dir.memtable_bytes_max() / 4) {
                status.last_flush = (memtable.bytes(), monotonic_now() - start);
            }
            (version, !status.flushes.is_empty())
        });
        if let Some(promise) = task.snapshot {
            promise.fulfil(Ok(Snapshot::new(&self.dir, self.groups, version, task.catalog, task.now_ms)));
        }
        Ok(more)
    }

    /// How long this much of a memtable takes to flush, by recent experience.
    pub(super) fn flush_time(&self, bytes: usize) -> Duration {
        let (flushed_bytes, duration) = self.status.lock().last_flush;
        duration.mul_f64((bytes as f64 / flushed_bytes as f64).min(1.0))
    }

    fn add_run(&self, status: &mut Status, written: Written, generation: Option<u32>) -> Arc<Version> {
        let superseded: u64 = written.slices.iter().map(|slice| slice.supersedes_bytes).sum();
        // A deletion is a small write and a large change.
        status.inbox.flushed_bytes += written.bytes().max(superseded);
        status.compaction_job.poked |= !written.slices.is_empty();
        status.totals.flushed_bytes += written.bytes();
        status.totals.expired_entries += written.expired_entries;
        status.next_run += 1;
        let run = Run { id: status.next_run, slices: written.slices };
        self.publish(status, |version| {
            version.flushed = generation.unwrap_or(version.flushed);
            version.add_newest(run);
        });
        status.version.clone()
    }

    /// Returns the version that was replaced.
    fn publish(&self, status: &mut Status, edit: impl FnOnce(&mut Version)) -> Arc<Version> {
        let mut version = Version::clone(&status.version);
        edit(&mut version);
        let version = Arc::new(version);
        self.published.publish(&version);
        mem::replace(&mut status.version, version)
    }

    /// Returns whether there may be more to do.
    fn compact_one(&self) -> Result<bool> {
        let mut status = self.status.lock();
        status.compaction_job.poked = false;
        let (catalog, now_ms) = match status.flushes.iter().find(|task| task.snapshot.is_some()) {
            Some(task) => (task.catalog.clone(), task.now_ms),
            None => (status.catalog.clone(), self.time.now_ms()),
        };
        // A checkpoint has written these, so the files that were fetched in part can go at no further cost.
        let has_clips = status.version.slices().any(|slice| slice.file.clip().is_some());
        let unclipped = has_clips.then(|| self.publish(&mut status, |version| version.use_clips(|_| true)));
        let (mut inbox, version) = (mem::take(&mut status.inbox), status.version.clone());
        drop(status);
        drop(unclipped);
        self.check_sound()?;
        if self.dir.wants_lines() {
            version.hold_lines();
        }
        if inbox.ticks > 0 {
            // These are in no version, so no cleanup step would ever find them.
            self.dir.release_restart_files(|table| holds_expired(table, &catalog, now_ms));
            self.dir.release_pages(&version, 1);
        }

        inbox.out_of_space |= self.dir.is_nearly_full();
        let crowded = self.budget().maps().is_crowded();
        if inbox.out_of_space || crowded {
            self.dir.keep_for_restart(Vec::new());
        }

        let (planner, crowding, dictionaries) = &mut *self.planner.lock();
        if crowded && crowding.begins(&self.dir, &version) {
            inbox.demand = Demand::Full;
        }
        let step = planner.plan(inbox, &version, &catalog, now_ms);
        self.status.lock().merging_bytes = planner.merging_bytes;
        let Some(step) = step else {
            crowding.rest(&version);
            return Ok(false);
        };
        let written = step.run(&self.dir, &version, &catalog, now_ms, dictionaries)?;
        self.dir.swept(&version, step.input_bytes(&version));
        planner.pay(&step, written.bytes());
        tracing::debug!(dir = ?self.dir.path(), bytes = written.bytes(), expired = written.expired_entries, "compacted");
        let replaced = self.status.update(|status| {
            status.totals.compacted_bytes += written.bytes();
            status.totals.expired_entries += written.expired_entries;
            self.publish(status, |version| step.install(version, written))
        });
        drop(replaced);
        if step.is_cleanup() {
            // Expired data must leave the disk even if no checkpoint follows, which outweighs a quicker restart.
            self.dir.keep_for_restart(Vec::new());
        }
        Ok(true)
    }

    /// Queues a memtable, a snapshot or both. It takes constant time.
    pub(super) fn submit(
        self: &Arc<Self>,
        memtable: Option<Arc<Memtable>>,
        snapshot: Option<Promise<Result<Snapshot>>>,
    ) {
        self.change(|status| {
            let (catalog, now_ms) = (status.catalog.clone(), self.time.now_ms());
            status.flushes.push_back(FlushTask { memtable, catalog, now_ms, snapshot });
            status.flush_job.poked = true;
        });
    }

    /// Adds a run that the writer wrote itself, while no flush was pending.
    pub(super) fn add_direct(self: &Arc<Self>, written: Written) {
        self.change(|status| self.add_run(status, written, None));
    }

    pub(super) fn dispose(self: &Arc<Self>, garbage: impl Send + 'static) {
        self.change(|status| {
            status.garbage.push(Box::new(garbage));
            status.flush_job.poked = true;
        });
    }

    /// Waits until at most `pending` flushes are left. A flush that has failed is tried once more.
    pub(super) fn wait_for_flushes(self: &Arc<Self>, pending: usize) -> Result<()> {
        self.change(|status| status.flush_job.poked |= status.flushes.len() > pending);
        self.status.wait(self.budget(), |status| match &status.flush_job {
            _ if status.flushes.len() <= pending => Some(Ok(())),
            Job { running: false, failure, .. } => Some(Err(failure.clone().unwrap_or(Error::Closed))),
            _ => None,
        })
    }

    pub(super) fn pending_flushes(&self) -> usize {
        self.status.lock().flushes.len()
    }

    pub(super) fn flush_has_failed(&self) -> bool {
        self.status.lock().flush_job.failure.is_some()
    }

    /// Waits while there are too many runs and compaction is working on that.
    pub(super) fn wait_for_compaction(self: &Arc<Self>) -> Result<()> {
        self.compact_while(|status| status.version.runs.len() >= RUNS_MAX);
        self.check_sound()
    }

    /// Waits for as long as compaction is `needed` and has work.
    pub(super) fn compact_while(self: &Arc<Self>, needed: impl Fn(&Status) -> bool) {
        self.change(|status| status.compaction_job.poked = true);
        self.status.wait(self.budget(), |status| (!needed(status) || !status.compaction_job.running).then_some(()));
    }

    /// Waits until compaction has met `demand` and has nothing left to do.
    pub(super) fn compact(self: &Arc<Self>, demand: Demand) -> Result<()> {
        self.change(|status| {
            status.inbox.demand = status.inbox.demand.max(demand);
            status.compaction_job.poked = true;
        });
        self.wait_until_idle().map_or(Ok(()), Err)
    }

    /// Returns why compaction stopped, if it failed.
    fn wait_until_idle(&self) -> Option<Error> {
        let idle = |status: &Status| !status.flush_job.running && !status.compaction_job.running;
        self.status.wait(self.budget(), |status| idle(status).then(|| status.compaction_job.failure.clone()))
    }

    /// Stops all background work. The files stay for the next open.
    pub(super) fn stop(&self) {
        drop(mem::take(&mut self.status.lock().garbage));
        self.status.update(|_| self.dir.set_running(false));
        self.wait_until_idle();
        self.dir.keep_for_restart(Vec::new());
        self.status.lock().fail_snapshots(&Error::Closed);
    }
}

impl Status {
    fn fail_snapshots(&mut self, error: &Error) {
        self.flushes.iter_mut().filter_map(|task| task.snapshot.take()).for_each(|it| it.fulfil(Err(error.clone())));
        self.flushes.retain(|task| task.memtable.is_some());
    }
}
