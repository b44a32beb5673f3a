//! Runs a store's checkpoints in the background, in order, and makes sure that each failure is seen.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::commit::Contents;
use super::name::CheckpointId;
use super::owner::Owner;
use super::report::CheckpointReport;
use crate::budget::{Budget, Lane, Promise, catching_panics};
use crate::engine::{Engine, PendingSnapshot};
use crate::error::Result;
use crate::fs::monotonic_now;

/// Starting one more waits for the oldest. Each pins files, so a backlog would fill the disk.
const RUNNING_MAX: usize = 8;

/// Is told of each completed checkpoint, on a background thread.
pub(crate) type Observer = Box<dyn FnMut(&CheckpointReport) + Send>;

/// A checkpoint that has been started. Dropping this does not stop it.
#[derive(Clone)]
pub struct Checkpoint {
    id: CheckpointId,
    outcome: Promise<Result<CheckpointReport>>,
    /// Someone has waited for the outcome.
    seen: Arc<AtomicBool>,
}

impl Checkpoint {
    /// Its id.
    pub fn id(&self) -> CheckpointId {
        self.id
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.outcome.is_fulfilled()
    }

    /// Waits until it is durable or has failed. After a failure the store runs on, and the last completed checkpoint
    /// is still good.
    pub fn wait(&self) -> Result<CheckpointReport> {
        self.seen.store(true, Ordering::Relaxed);
        self.outcome.wait()
    }

    /// Waits, and fails only if nobody else has asked.
    fn unseen_failure(&self) -> Result<()> {
        let outcome = self.outcome.wait();
        if self.seen.load(Ordering::Relaxed) { Ok(()) } else { outcome.map(drop) }
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("id", &self.id).field("finished", &self.is_finished()).finish()
    }
}

struct Request {
    checkpoint: Checkpoint,
    snapshot: PendingSnapshot,
    contents: Contents,
    started: Instant,
    pause: Duration,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// A job is working through them.
    draining: bool,
}

struct Uploader {
    queue: Mutex<Queue>,
    owner: Mutex<(Owner, Observer)>,
    /// The id of the last checkpoint that has ended, and of the last one whose interval has passed.
    finished: AtomicU64,
    elapsed: AtomicU64,
}

impl Uploader {
    fn drain(&self) {
        loop {
            let mut queue = self.queue.lock();
            let request = queue.requests.pop_front();
            queue.draining = request.is_some();
            drop(queue);
            let Some(request) = request else { return };
            let checkpoint = request.checkpoint.clone();
            let outcome = catching_panics(|| self.complete(request));
            self.finished.store(checkpoint.id.0, Ordering::Relaxed);
            checkpoint.outcome.fulfil(outcome);
        }
    }

    fn complete(
        &self,
        Request { checkpoint, snapshot, contents, started, pause }: Request,
    ) -> Result<CheckpointReport> {
        let snapshot = snapshot.wait()?;
        let (owner, observer) = &mut *self.owner.lock();
        let (new, reused, record_bytes) = owner.commit(checkpoint.id, &snapshot, contents)?;
        let duration = monotonic_now() - started;
        snapshot.keep_for_restart();
        let cleanup_failure = owner.clean_up().err();
        let report =
            CheckpointReport { id: checkpoint.id, new, reused, record_bytes, pause, duration, cleanup_failure };
        observer(&report);
        Ok(report)
    }
}

pub(crate) struct Checkpointer {
    uploader: Arc<Uploader>,
    budget: Budget,
    interval: Duration,
    last_id: u64,
    /// Those that are running or whose outcome has not been looked at, oldest first.
    started: VecDeque<Checkpoint>,
}

impl Checkpointer {
    pub(crate) fn new(owner: Owner, observer: Observer, budget: Budget, interval: Duration) -> Self {
        let last_id = owner.newest().map_or(0, |(id, _)| id.0);
        let (owner, finished, elapsed) = (Mutex::new((owner, observer)), last_id.into(), u64::MAX.into());
        let uploader = Arc::new(Uploader { queue: Mutex::default(), owner, finished, elapsed });
        let checkpointer = Self { uploader, budget, interval, last_id, started: VecDeque::new() };
        checkpointer.start_interval();
        checkpointer
    }

    /// A timer sets a flag, so that asking costs no clock reading.
    fn start_interval(&self) {
        let (uploader, id) = (Arc::downgrade(&self.uploader), self.last_id);
        self.budget.workers().after(self.interval, move || {
            uploader.upgrade().inspect(|uploader| uploader.elapsed.store(id, Ordering::Relaxed));
        });
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        let is_last = |id: &AtomicU64| id.load(Ordering::Relaxed) == self.last_id;
        is_last(&self.uploader.elapsed) && is_last(&self.uploader.finished)
    }

    pub(crate) fn start(&mut self, engine: &mut Engine, contents: Contents, started: Instant) -> Result<Checkpoint> {
        while self.started.len() >= RUNNING_MAX || self.started.front().is_some_and(Checkpoint::is_finished) {
            self.started.pop_front().map_or(Ok(()), |oldest| oldest.unseen_failure())?;
        }
        let snapshot = engine.snapshot()?;
        self.last_id += 1;
        let (id, outcome) = (CheckpointId(self.last_id), Promise::new(&self.budget));
        let checkpoint = Checkpoint { id, outcome, seen: Arc::default() };
        self.started.push_back(checkpoint.clone());
        self.start_interval();

        let mut queue = self.uploader.queue.lock();
        if !std::mem::replace(&mut queue.draining, true) {
            let uploader = self.uploader.clone();
            self.budget.workers().submit(Lane::Upload, move || uploader.drain());
        }
        let pause = monotonic_now() - started;
        queue.requests.push_back(Request { checkpoint: checkpoint.clone(), snapshot, contents, started, pause });
        Ok(checkpoint)
    }

    /// Waits for all that are running, and returns the first failure that nobody has seen.
    pub(crate) fn finish(&mut self) -> Result<()> {
        self.started.drain(..).map(|checkpoint| checkpoint.unseen_failure()).fold(Ok(()), Result::and)
    }
}
