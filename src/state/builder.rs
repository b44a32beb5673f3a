//! Opening a store.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::descriptor::Key;
use super::event_time::EventTime;
use super::metrics::Meter;
use super::operator::OperatorStates;
use super::reader::Views;
use super::store::Store;
use crate::budget::Budget;
use crate::checkpoint::{
    CheckpointReport, Checkpointer, Coordinator, Location, Observer, OnResumable, Progress, ProgressObserver, Reading,
    Start, Subtask, Ticket, Transfers, Uploader,
};
use crate::codec::key_shape;
use crate::engine::{Config, Restore, Tuning};
use crate::error::{Error, IoContext, Result};
use crate::fs::{Clock, Fs, ManualClock, SystemClock};

/// An empty file in the working directory, there once a checkpoint has completed or been restored. It turns a missing
/// checkpoint location, such as a mount that did not come up, into an error instead of an empty store.
const RESUMES_NAME: &str = "silt.resumes";

/// Options for opening a [`Store`]. Start with [`Store::builder`].
#[must_use]
pub struct Builder<K: ?Sized> {
    dir: PathBuf,
    checkpoints: Option<Location>,
    timeout: Option<Duration>,
    progress: Option<ProgressObserver>,
    start: Start,
    skip_unmatched: bool,
    ticket: Option<Ticket>,
    interval: Duration,
    retain: usize,
    observer: Observer,
    clock: Arc<dyn Clock>,
    budget: Option<Budget>,
    backend: Backend,
    subtask: Subtask,
    event_time_ttl: bool,
    tuning: Tuning,
    key: PhantomData<fn(&K)>,
}

impl<K: Key + ?Sized> Builder<K> {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            checkpoints: None,
            timeout: None,
            progress: None,
            start: Start::Newest,
            skip_unmatched: false,
            ticket: None,
            interval: Duration::from_secs(10),
            retain: 1,
            observer: Box::new(|_| {}),
            clock: Arc::new(SystemClock),
            budget: None,
            backend: Backend::default(),
            subtask: Subtask { uid: "main".to_owned(), max_parallelism: 128, parallelism: 1, index: 0 },
            event_time_ttl: false,
            tuning: Tuning::default(),
            key: PhantomData,
        }
    }

    /// The directory or URL for checkpoints. The default is `checkpoints` inside the working directory, which survives a
    /// crash but not the loss of that disk.
    pub fn checkpoints(self, location: impl Into<Location>) -> Self {
        Self { checkpoints: Some(location.into()), ..self }
    }

    /// How long after the start of one checkpoint [`Store::checkpoint_due`] asks for the next. The default is ten
    /// seconds. It is real time, whatever the TTL clock does.
    pub fn checkpoint_every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// Cancels a checkpoint that has not begun to commit after this long. By default there is no limit.
    pub fn checkpoint_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Calls `observer` as files are uploaded and downloaded, on the threads that move them.
    pub fn on_progress(self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(observer)), ..self }
    }

    /// How many completed checkpoints to keep. The default is one.
    pub fn retain(self, checkpoints: usize) -> Self {
        Self { retain: checkpoints, ..self }
    }

    /// Calls `observer` for each completed checkpoint, on a background thread.
    pub fn on_checkpoint(self, observer: impl FnMut(&CheckpointReport) + Send + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// The number of key groups, up to 32,768, which bounds how many stores the job can ever be split into. The
    /// default is 128. Once there is a checkpoint, only a [rewrite](crate::inspect::Rewrite::max_parallelism)
    /// changes it.
    pub fn max_parallelism(self, key_groups: u16) -> Self {
        Self { subtask: Subtask { max_parallelism: key_groups, ..self.subtask }, ..self }
    }

    /// Makes this the store of subtask `index` of `parallelism`. It owns only that subtask's key groups, which are
    /// those of Flink's, and refuses other keys. The default is the only subtask.
    pub fn subtask(self, index: u16, parallelism: u16) -> Self {
        Self { subtask: Subtask { index, parallelism, ..self.subtask }, ..self }
    }

    /// Names the store's operator in checkpoints and savepoints. It is any text; the default is `main`.
    pub fn uid(self, uid: impl Into<String>) -> Self {
        Self { subtask: Subtask { uid: uid.into(), ..self.subtask }, ..self }
    }

    /// Makes the store part of a job that a [`Coordinator`] commits. Give it the coordinator's location, and its
    /// [`Start`] if that is a savepoint. Retention and unmatched state are then the coordinator's business.
    pub fn join(self, ticket: &Ticket) -> Self {
        Self { ticket: Some(ticket.clone()), ..self }
    }

    /// Where the store starts. The default is [`Start::Newest`].
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Whether to discard the state of other operators in what the store starts from. By default it is an error.
    pub fn skip_unmatched_state(self, skip: bool) -> Self {
        Self { skip_unmatched: skip, ..self }
    }

    /// Makes TTL follow the [watermark](Store::advance_watermark) instead of the clock, so that a replay expires the
    /// same state at the same point. That time is checkpointed.
    pub fn ttl_in_event_time(self) -> Self {
        Self { event_time_ttl: true, ..self }
    }

    /// The clock for TTL and for processing-time timers. The default is the wall clock.
    pub fn clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// The memory and threads to use, which other stores may share. The default is [`Budget::DEFAULT_BYTES`] for
    /// this store alone.
    pub fn budget(self, budget: &Budget) -> Self {
        Self { budget: Some(budget.clone()), ..self }
    }

    /// Where state and checkpoints are kept. The default is [`Backend::disk`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Internal sizes, for tests that want flushes and compactions after a few operations.
    #[doc(hidden)]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Opens the store at its newest completed checkpoint, or empty if there has never been one.
    ///
    /// Working files that are intact are reused and the others are copied from the checkpoint, so the working
    /// directory may be gone. It fails if another store has that directory open. A store that was writing to the
    /// checkpoint location from another directory gets [`Error::Fenced`] from then on.
    pub fn open(self) -> Result<Store<K>> {
        let Self { dir, backend, clock, tuning, subtask, observer, .. } = self;
        let unfit = |source| Error::Codec { subject: "cannot use the store's key type".to_owned(), source };
        let (key_shape, key_groups) = (key_shape::<K::Owned>().map_err(unfit)?, subtask.key_groups()?);
        let (budget, resumes) = (self.budget.unwrap_or_default(), dir.join(RESUMES_NAME));
        let (fs, ttl_clock) = (backend.work(&budget), self.event_time_ttl.then(|| ManualClock::new(i64::MIN)));
        let location = self.checkpoints.unwrap_or_else(|| dir.join("checkpoints").into()).or_on(&backend.checkpoints);
        let savepoint =
            if let Start::Savepoint(at) = &self.start { Some(at.clone().or_on(&backend.checkpoints)) } else { None };
        let engine_clock = ttl_clock.clone().map_or(clock.clone(), |clock| Arc::new(clock));

        // The lock comes first, so that opening twice by mistake does not fence the store that is running.
        let config = Config {
            fs: fs.clone(),
            clock: engine_clock,
            budget: budget.clone(),
            tuning,
            ..Config::new(dir, key_groups)
        };
        let mut restore = Restore::begin(config)?;
        let (ticket, coordinator) = match self.ticket {
            Some(ticket) => (ticket, None),
            None => {
                let job = Coordinator::builder(location.clone()).alone(&subtask).retain(self.retain);
                let start = savepoint.clone().map_or(self.start, Start::Savepoint);
                let coordinator = job.start(start).skip_unmatched_state(self.skip_unmatched).open()?;
                (coordinator.ticket().clone(), Some(coordinator))
            }
        };
        if ticket.starts_empty() {
            check_never_completed(&location, &*fs, &resumes)?;
        }
        let (max_parallelism, transfers) =
            (subtask.max_parallelism, Transfers { budget: budget.clone(), observer: self.progress });
        let labels = (subtask.uid.clone(), subtask.index);
        let (uploader, mut restored) =
            Uploader::restore(&location, savepoint.as_ref(), &ticket, subtask, transfers, &mut restore)?;

        // If this fails, only the check above is lost.
        let mut on_resumable: Option<OnResumable> = Some(Box::new(move || _ = fs.create(&resumes)));
        on_resumable.take_if(|_| restored.report.is_some()).into_iter().for_each(|it| it());
        let (engine, timing) = (restore.finish()?, (self.interval, self.timeout));
        let checkpointer = Checkpointer::new(&ticket, uploader, coordinator, (observer, on_resumable), timing);
        let reading =
            Reading { queryable: std::mem::take(&mut restored.queryable), ttl_in_event_time: self.event_time_ttl };
        Ok(Store {
            meter: Meter::start(&budget, &labels, engine.observer(), checkpointer.totals.clone(), restored.report),
            views: Views::new(labels.0, max_parallelism, reading, &engine, &budget),
            engine,
            operator: OperatorStates::new(&budget, std::mem::take(&mut restored.operator_states)),
            checkpointer,
            event_time: EventTime { watermark_ms: i64::MIN, ttl_clock, timers: Vec::new() },
            clock,
            key_shape,
            max_parallelism,
            restored,
            checkpoint_fs: backend.checkpoints,
            position_shape: None,
            buffers: Default::default(),
            key: PhantomData,
        })
    }
}

fn check_never_completed(location: &Location, fs: &dyn Fs, resumes: &Path) -> Result<()> {
    let dir = resumes.parent().unwrap_or(resumes);
    if fs.list(dir).during("list", dir)?.iter().any(|name| name == RESUMES_NAME) {
        let (dir, resumes) = (dir.display(), resumes.display());
        return Err(Error::Incompatible(format!(
            "{location} holds no checkpoint, but the store in {dir} has completed one; check the location, or remove \
             {resumes} to start empty"
        )));
    }
    Ok(())
}

impl<K: ?Sized> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("dir", &self.dir)
            .field("checkpoints", &self.checkpoints)
            .finish_non_exhaustive()
    }
}
