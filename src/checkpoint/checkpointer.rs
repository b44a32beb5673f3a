//! Runs a store's checkpoints in the background, in order, and makes sure that each failure is seen.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::commit::{Contents, Subtask};
use super::coordinator::{Coordinator, Ticket};
use super::handle::{Checkpoint, Outcome, Running};
use super::location::Location;
use super::name::CheckpointId;
use super::report::{CheckpointReport, CheckpointTotals};
use super::savepoint;
use super::subtask::Uploader;
use crate::budget::{Budget, Lane, Monitor, catching_panics};
use crate::engine::{Engine, PendingSnapshot, Snapshot};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sync::Mutex;

/// Starting one more waits for the oldest. Each pins files, so a backlog would fill the disk.
const RUNNING_MAX: usize = 8;

/// Is told of each completed checkpoint, on a background thread.
pub(crate) type Observer = Box<dyn FnMut(&CheckpointReport) + Send>;

/// Is called once the location is known to hold a checkpoint.
pub(crate) type OnResumable = Box<dyn FnOnce() + Send>;

/// Is given a checkpoint's snapshot once it is durable, and told whether it is committed too.
pub(crate) type OnStored = Box<dyn FnOnce(CheckpointId, &Snapshot, bool) + Send>;

pub(crate) enum Purpose {
    Checkpoint,
    /// A checkpoint that is then copied.
    Savepoint(Location),
    /// The first phase of a checkpoint that someone else commits.
    Prepare(CheckpointId),
}

struct Request {
    running: Arc<Running>,
    purpose: Purpose,
    snapshot: PendingSnapshot,
    contents: Contents,
    on_stored: OnStored,
    started: Instant,
    pause: Duration,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// A job is working through them.
    draining: bool,
}

struct Worker {
    uploader: Uploader,
    /// A store that is a job by itself has its own.
    coordinator: Option<Coordinator>,
    observer: Observer,
    on_resumable: Option<OnResumable>,
    totals: Arc<Mutex<CheckpointTotals>>,
}

struct Shared {
    queue: Monitor<Queue>,
    worker: Mutex<Worker>,
    /// The id of the last checkpoint whose interval has passed.
    elapsed: AtomicU64,
}

impl Shared {
    fn drain(&self) {
        let next = |queue: &mut Queue| {
            queue.draining = !queue.requests.is_empty();
            queue.requests.pop_front()
        };
        while let Some(request) = self.queue.update(next) {
            let running = request.running.clone();
            let outcome = catching_panics(|| self.worker.lock().complete(request));
            if let Err(error) = &outcome {
                let worker = self.worker.lock();
                worker.totals.lock().failed += 1;
                let Subtask { uid, index, .. } = &worker.uploader.subtask;
                tracing::warn!(uid, subtask = index, id = running.id.0, %error, "a checkpoint failed");
            }
            running.end(outcome);
        }
    }
}

impl Worker {
    fn complete(
        &mut self,
        Request { running, purpose, snapshot, contents, on_stored, started, pause }: Request,
    ) -> Result<Outcome> {
        running.check(false)?;
        if let Purpose::Savepoint(target) = &purpose {
            savepoint::check_vacant(&target.folder()?)?;
        }
        let snapshot = snapshot.wait()?.readable(|file| self.uploader.has_uploaded(file))?;
        let prepared = self.uploader.prepare(running.id, &snapshot, contents, &|| running.check(false))?;
        let (totals, (new_bytes, total_bytes)) = (&self.totals, prepared.bytes());
        let Subtask { uid, index, .. } = &self.uploader.subtask;
        let completed = |committed| {
            on_stored(running.id, &snapshot, committed);
            let (duration, mut totals) = (monotonic_now() - started, totals.lock());
            (totals.completed, totals.uploaded_bytes) = (totals.completed + 1, totals.uploaded_bytes + new_bytes);
            (totals.last_total_bytes, totals.last_pause, totals.last_duration) = (total_bytes, pause, duration);
            drop(totals);
            let (id, verb) = (running.id.0, if committed { "completed" } else { "prepared" });
            tracing::info!(uid, subtask = index, id, new_bytes, total_bytes, ?pause, ?duration, "{verb} a checkpoint");
        };
        let Some(coordinator) = &mut self.coordinator else {
            completed(false);
            snapshot.keep_for_restart();
            // Nobody tells a subtask of a commit, so it looks, until it has seen one.
            self.on_resumable.take_if(|_| self.uploader.sees_checkpoint()).into_iter().for_each(|it| it());
            return Ok(Outcome::Prepared(Arc::new(prepared)));
        };
        running.check(true)?;
        let uploading = monotonic_now() - started;
        let report = coordinator.commit([prepared])?;
        completed(true);
        snapshot.keep_for_restart();
        let report = CheckpointReport { pause, duration: uploading + report.duration, ..report };
        self.on_resumable.take().into_iter().for_each(|it| it());
        (self.observer)(&report);
        if let Purpose::Savepoint(target) = &purpose {
            coordinator.save(target, &self.uploader.transfers)?;
        }
        Ok(Outcome::Committed(report))
    }
}

pub(crate) struct Checkpointer {
    shared: Arc<Shared>,
    budget: Budget,
    interval: Duration,
    timeout: Option<Duration>,
    commits: bool,
    last_id: u64,
    /// Those that are running or whose outcome has not been looked at, oldest first.
    started: VecDeque<Arc<Running>>,
    pub(crate) totals: Arc<Mutex<CheckpointTotals>>,
}

impl Checkpointer {
    pub(crate) fn new(
        ticket: &Ticket,
        uploader: Uploader,
        coordinator: Option<Coordinator>,
        (observer, on_resumable): (Observer, Option<OnResumable>),
        (interval, timeout): (Duration, Option<Duration>),
    ) -> Self {
        let (budget, commits, last_id) = (uploader.transfers.budget.clone(), coordinator.is_some(), ticket.last_id().0);
        let totals = Arc::<Mutex<_>>::default();
        let worker = Mutex::new(Worker { uploader, coordinator, observer, on_resumable, totals: totals.clone() });
        let shared = Arc::new(Shared { queue: Monitor::default(), worker, elapsed: u64::MAX.into() });
        let checkpointer =
            Self { shared, budget, interval, timeout, commits, last_id, started: VecDeque::new(), totals };
        checkpointer.start_interval();
        checkpointer
    }

    /// A timer sets a flag, so that asking costs no clock reading.
    fn start_interval(&self) {
        let (shared, id) = (Arc::downgrade(&self.shared), self.last_id);
        self.budget.workers().after(self.interval, move || {
            shared.upgrade().inspect(|shared| shared.elapsed.store(id, Ordering::Relaxed));
        });
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.shared.elapsed.load(Ordering::Relaxed) == self.last_id && self.started.iter().all(|it| it.has_ended())
    }

    fn next_id(&self, purpose: &Purpose) -> Result<CheckpointId> {
        let refuse = |problem: String| Err(Error::Invalid(problem));
        match (purpose, self.commits) {
            (Purpose::Prepare(id), false) if id.0 > self.last_id => Ok(*id),
            (Purpose::Prepare(id), false) => refuse(format!("checkpoint {id} is not newer than {}", self.last_id)),
            (Purpose::Prepare(_), true) => refuse("only a store that has joined a coordinator can prepare".into()),
            (_, false) => refuse("a store that has joined a coordinator prepares, and the coordinator commits".into()),
            (_, true) => self
                .last_id
                .checked_add(1)
                .map_or(refuse("checkpoint ids have run out".into()), |id| Ok(CheckpointId(id))),
        }
    }

    pub(crate) fn start(
        &mut self,
        engine: &mut Engine,
        purpose: Purpose,
        (contents, on_stored): (Contents, OnStored),
        started: Instant,
    ) -> Result<Checkpoint> {
        let id = self.next_id(&purpose)?;
        while self.started.len() >= RUNNING_MAX || self.started.front().is_some_and(|oldest| oldest.has_ended()) {
            self.started.pop_front().map_or(Ok(()), |oldest| oldest.unseen_failure())?;
        }
        let (snapshot, running) = (engine.snapshot()?, Running::new(id, &self.budget));
        self.last_id = id.0;
        self.started.push_back(running.clone());
        self.start_interval();
        if let Some(timeout) = self.timeout {
            let running = Arc::downgrade(&running);
            self.budget.workers().after(timeout, move || _ = running.upgrade().map(|it| it.cancel("timed out")));
        }

        let mut queue = self.shared.queue.lock();
        // Behind an upload that hangs, cancelled checkpoints would otherwise pile up with the files that they pin.
        queue.requests.retain(|request| !request.running.has_ended());
        if !std::mem::replace(&mut queue.draining, true) {
            // Each thread that is woken here may take the writer's core, so the flush wakes this one.
            let (shared, budget) = (self.shared.clone(), self.budget.clone());
            snapshot.when_ready(move || budget.workers().submit(Lane::Upload, move || shared.drain()));
        }
        let pause = monotonic_now() - started;
        queue.requests.push_back(Request {
            running: running.clone(),
            purpose,
            snapshot,
            contents,
            on_stored,
            started,
            pause,
        });
        Ok(Checkpoint(running))
    }

    /// Waits for all that are running, and returns the first failure that nobody has seen.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let outcome = self.started.drain(..).map(|running| running.unseen_failure()).fold(Ok(()), Result::and);
        // One that was cancelled may still be tidying up. Only a store with a time-out leaves that to the background.
        if self.timeout.is_none() {
            self.shared.queue.wait(&self.budget, |queue| (!queue.draining).then_some(()));
        }
        outcome
    }
}
