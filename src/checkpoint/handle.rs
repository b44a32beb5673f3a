//! A checkpoint that has been started, as its caller and the background both see it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::name::CheckpointId;
use super::report::CheckpointReport;
use super::subtask::Prepared;
use crate::budget::{Budget, Monitor};
use crate::error::{Error, Result};

#[derive(Clone)]
pub(super) enum Outcome {
    Committed(CheckpointReport),
    Prepared(Arc<Prepared>),
}

enum Phase {
    Uploading,
    /// Its record may appear at any moment, so it is too late to cancel.
    Committing,
    Ended(Result<Outcome>),
}

pub(super) struct Running {
    pub(super) id: CheckpointId,
    phase: Monitor<Phase>,
    /// The caller knows the outcome, or has asked for it.
    seen: AtomicBool,
    budget: Budget,
}

impl Running {
    pub(super) fn new(id: CheckpointId, budget: &Budget) -> Arc<Self> {
        Arc::new(Self { id, phase: Monitor::new(Phase::Uploading), seen: false.into(), budget: budget.clone() })
    }

    /// Ends it at once, whatever the upload is waiting for. Returns whether it was in time.
    pub(super) fn cancel(&self, reason: &'static str) -> bool {
        self.phase.update(|phase| {
            let in_time = matches!(phase, Phase::Uploading);
            if in_time {
                *phase = Phase::Ended(Err(Error::Cancelled { id: self.id.0, reason }));
            }
            in_time
        })
    }

    /// Fails if it has been cancelled. With `commits`, it cannot be from then on.
    pub(super) fn check(&self, commits: bool) -> Result<()> {
        match &mut *self.phase.lock() {
            Phase::Ended(Err(error)) => Err(error.clone()),
            phase => {
                if commits {
                    *phase = Phase::Committing;
                }
                Ok(())
            }
        }
    }

    pub(super) fn end(&self, outcome: Result<Outcome>) {
        self.phase.update(|phase| {
            if !matches!(phase, Phase::Ended(_)) {
                *phase = Phase::Ended(outcome);
            }
        });
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Ended(_))
    }

    fn outcome(&self) -> Result<Outcome> {
        self.phase
            .wait(&self.budget, |phase| if let Phase::Ended(outcome) = phase { Some(outcome.clone()) } else { None })
    }

    fn wait(&self) -> Result<Outcome> {
        self.seen.store(true, Ordering::Relaxed);
        self.outcome()
    }

    fn abort(&self) -> bool {
        let aborted = self.cancel("was aborted");
        self.seen.fetch_or(aborted, Ordering::Relaxed);
        aborted
    }

    /// Waits, and fails only if nobody else has asked.
    pub(super) fn unseen_failure(&self) -> Result<()> {
        let outcome = self.outcome();
        if self.seen.load(Ordering::Relaxed) { Ok(()) } else { outcome.map(drop) }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("id", &self.id).field("ended", &self.has_ended()).finish()
    }
}

/// A checkpoint that has been started. Dropping this does not stop it.
#[derive(Clone, Debug)]
pub struct Checkpoint(pub(super) Arc<Running>);

impl Checkpoint {
    /// Its id.
    pub fn id(&self) -> CheckpointId {
        self.0.id
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.has_ended()
    }

    /// Waits until it is durable or has failed. After a failure the store runs on, and the last completed checkpoint
    /// is still good.
    pub fn wait(&self) -> Result<CheckpointReport> {
        match self.0.wait()? {
            Outcome::Committed(report) => Ok(report),
            Outcome::Prepared(_) => unreachable!("a checkpoint is committed"),
        }
    }

    /// Stops it, and returns `true`, unless it has ended or is already being committed. The next checkpoint reuses
    /// the files that this one has finished uploading.
    pub fn abort(&self) -> bool {
        self.0.abort()
    }

    pub(crate) fn into_preparation(self) -> Preparation {
        Preparation(self.0)
    }
}

/// The first phase of a checkpoint, running in one store. Dropping this does not stop it.
#[derive(Clone, Debug)]
pub struct Preparation(Arc<Running>);

impl Preparation {
    /// Whether [`Self::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.has_ended()
    }

    /// Waits until the store's files are durable, and returns what the coordinator needs to commit them.
    pub fn wait(&self) -> Result<Prepared> {
        match self.0.wait()? {
            Outcome::Prepared(prepared) => Ok(Prepared::clone(&prepared)),
            Outcome::Committed(_) => unreachable!("a preparation is not committed"),
        }
    }

    /// Stops the upload, and returns `true`, unless it has ended.
    pub fn abort(&self) -> bool {
        self.0.abort()
    }
}
