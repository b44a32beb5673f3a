//! A job's settings, and the coordinator and stores that follow from them.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use siltstone::{Budget, Builder, Coordinator, Key, Location, Progress, Start, Store, Ticket};
use timely::worker::Worker;

use crate::error::Error;

/// The uid of the stores that hold each worker's source position.
pub(crate) const SOURCES: &str = "sources";

/// What every worker of a [`Job`](crate::Job) must agree on. Clones share one memory budget.
#[derive(Clone)]
#[must_use]
pub struct Options {
    dir: PathBuf,
    checkpoints: Location,
    /// [`SOURCES`] comes first.
    pub(crate) uids: Vec<String>,
    pub(crate) max_parallelism: u16,
    budget: Budget,
    start: Start,
    retain: usize,
    skip_unmatched: bool,
    on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Options {
    /// Working files go under `dir`, which is local. All workers must reach `checkpoints`. `uids` names each stateful
    /// operator and sink that the job will build.
    pub fn new(
        dir: impl Into<PathBuf>,
        checkpoints: impl Into<Location>,
        uids: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self {
            dir: dir.into(),
            checkpoints: checkpoints.into(),
            uids: [SOURCES.to_owned()].into_iter().chain(uids.into_iter().map(Into::into)).collect(),
            max_parallelism: 128,
            budget: Budget::default(),
            start: Start::Newest,
            retain: 1,
            skip_unmatched: false,
            on_progress: Arc::new(|_| {}),
        }
    }

    /// The most workers that the job can ever have. The default is 128.
    pub fn max_parallelism(self, max_parallelism: u16) -> Self {
        Self { max_parallelism, ..self }
    }

    /// The memory for all stores in this process. The default is [`Budget::DEFAULT_BYTES`].
    pub fn budget(self, budget: &Budget) -> Self {
        Self { budget: budget.clone(), ..self }
    }

    /// Where the job starts. The default is its newest checkpoint.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// How many checkpoints to keep. The default is one.
    pub fn retain(self, checkpoints: usize) -> Self {
        Self { retain: checkpoints, ..self }
    }

    /// Whether to discard the state of uids that the job no longer has. By default it is an error.
    pub fn skip_unmatched_state(self, skip: bool) -> Self {
        Self { skip_unmatched: skip, ..self }
    }

    /// Calls `observer` as files are uploaded and downloaded, on the threads that move them.
    pub fn on_progress(self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Arc::new(observer), ..self }
    }

    pub(crate) fn check(&self, workers: usize) -> Result<(), Error> {
        if let Some((_, uid)) = self.uids.iter().enumerate().find(|(at, uid)| self.uids[..*at].contains(uid)) {
            let problem = if uid == SOURCES { "is reserved for source positions" } else { "is listed twice" };
            return Err(Error::Invalid(format!("the uid {uid:?} {problem}")));
        }
        if workers > self.max_parallelism.into() {
            let most = self.max_parallelism;
            return Err(Error::Invalid(format!("{workers} workers are more than the maximum parallelism of {most}")));
        }
        Ok(())
    }

    pub(crate) fn open_coordinator(&self) -> siltstone::Result<Coordinator> {
        let job = Coordinator::builder(self.checkpoints.clone()).start(self.start.clone()).retain(self.retain);
        let job = self.uids.iter().fold(job, |job, uid| job.operator(uid, self.max_parallelism));
        job.skip_unmatched_state(self.skip_unmatched).open()
    }

    /// The worker's store for the uid at `place`. A uid is any text, so it is no part of the path.
    pub(crate) fn store<K: Key>(&self, worker: &Worker, place: usize, ticket: &Ticket) -> Builder<K> {
        let observer = self.on_progress.clone();
        Store::builder(self.dir.join(format!("worker-{}-operator-{place}", worker.index())))
            .checkpoints(self.checkpoints.clone())
            .uid(&self.uids[place])
            .max_parallelism(self.max_parallelism)
            .subtask(worker.index() as u16, worker.peers() as u16)
            .join(ticket)
            .start(self.start.clone())
            .budget(&self.budget)
            .on_progress(move |progress| observer(progress))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("dir", &self.dir)
            .field("checkpoints", &self.checkpoints)
            .field("uids", &self.uids)
            .finish_non_exhaustive()
    }
}
