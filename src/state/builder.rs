//! Opening a store.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::backend::Backend;
use super::descriptor::Key;
use super::event_time::EventTime;
use super::operator::OperatorStates;
use super::store::Store;
use crate::budget::Budget;
use crate::checkpoint::{CheckpointReport, Checkpointer, Location, Observer, Owner};
use crate::codec::key_shape;
use crate::engine::{Config, KeyGroups, Restore, Tuning};
use crate::error::{Error, IoContext, Result};
use crate::fs::{Clock, Fs, ManualClock, SystemClock};

/// An empty file in the working directory, there once a checkpoint has completed or been restored. It turns a missing
/// checkpoint location, such as a mount that did not come up, into an error instead of an empty store.
const RESUMES_NAME: &str = "silt.resumes";

/// Options for opening a [`Store`]. Start with [`Store::builder`].
#[must_use]
pub struct Builder<K: ?Sized> {
    dir: PathBuf,
    checkpoints: Option<PathBuf>,
    interval: Duration,
    retain: usize,
    observer: Observer,
    max_parallelism: u16,
    clock: Arc<dyn Clock>,
    budget: Option<Budget>,
    backend: Backend,
    subtask: (u16, u16),
    event_time_ttl: bool,
    tuning: Tuning,
    key: PhantomData<fn(&K)>,
}

impl<K: Key + ?Sized> Builder<K> {
    pub(super) fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            checkpoints: None,
            interval: Duration::from_secs(10),
            retain: 1,
            observer: Box::new(|_| {}),
            max_parallelism: 128,
            clock: Arc::new(SystemClock),
            budget: None,
            backend: Backend::default(),
            subtask: (0, 1),
            event_time_ttl: false,
            tuning: Tuning::default(),
            key: PhantomData,
        }
    }

    /// The directory for checkpoints. The default is `checkpoints` inside the working directory, which survives a
    /// crash but not the loss of that disk.
    pub fn checkpoints(self, dir: impl Into<PathBuf>) -> Self {
        Self { checkpoints: Some(dir.into()), ..self }
    }

    /// How long after the start of one checkpoint [`Store::checkpoint_due`] asks for the next. The default is ten
    /// seconds. It is real time, whatever the TTL clock does.
    pub fn checkpoint_every(self, interval: Duration) -> Self {
        Self { interval, ..self }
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
    /// default is 128. It cannot change once there is a checkpoint.
    pub fn max_parallelism(self, key_groups: u16) -> Self {
        Self { max_parallelism: key_groups, ..self }
    }

    /// Makes this the store of subtask `index` of `parallelism`. It owns only that subtask's key groups, which are
    /// those of Flink's, and refuses other keys. The default is the only subtask.
    pub fn subtask(self, index: u16, parallelism: u16) -> Self {
        Self { subtask: (index, parallelism), ..self }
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
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Opens the store at its newest completed checkpoint, or empty if there has never been one.
    ///
    /// Working files that are intact are reused and the others are copied from the checkpoint, so the working
    /// directory may be gone. It fails if another store has that directory open. A store that was writing to the
    /// checkpoint location from another directory gets [`Error::Fenced`] from then on.
    pub fn open(self) -> Result<Store<K>> {
        let Self { dir, backend, clock, tuning, max_parallelism, mut observer, .. } = self;
        let unfit = |source| Error::Codec { subject: "cannot use the store's key type".to_owned(), source };
        let key_shape = key_shape::<K::Owned>().map_err(unfit)?;
        if self.retain == 0 {
            return Err(Error::Invalid("at least one checkpoint must be retained".to_owned()));
        }
        let key_groups = KeyGroups::of_subtask(self.subtask.0, self.subtask.1, max_parallelism)?;
        let (budget, resumes) = (self.budget.unwrap_or_default(), dir.join(RESUMES_NAME));
        let (fs, ttl_clock) = (backend.work(&budget), self.event_time_ttl.then(|| ManualClock::new(i64::MIN)));
        let location = Location::new(backend.checkpoints, self.checkpoints.unwrap_or_else(|| dir.join("checkpoints")));
        let engine_clock = ttl_clock.clone().map_or(clock.clone(), |clock| Arc::new(clock));
        // The lock comes first, so that opening twice by mistake does not fence the store that is running.
        let mut restore = Restore::begin(Config {
            dir,
            key_groups,
            fs: fs.clone(),
            clock: engine_clock,
            budget: budget.clone(),
            tuning,
        })?;
        let owner = Owner::claim(location, self.retain)?;
        check_resumable(&owner, &*fs, &resumes, max_parallelism, key_groups)?;
        owner.restore(&mut restore)?;

        let contents = owner.newest().map(|(_, contents)| contents.clone());
        let (restored_position, operator_states) = contents.map(|it| (it.position, it.operator_states)).unzip();
        // It is there after the first time. Without it, only the check above is lost.
        let mark_resumable = move || _ = fs.create(&resumes);
        if restored_position.is_some() {
            mark_resumable();
        }
        let observer = Box::new(move |report: &CheckpointReport| {
            mark_resumable();
            observer(report);
        });
        Ok(Store {
            engine: restore.finish()?,
            operator: OperatorStates::new(&budget, operator_states.unwrap_or_default()),
            checkpointer: Checkpointer::new(owner, observer, budget, self.interval),
            event_time: EventTime { watermark_ms: i64::MIN, ttl_clock, timers: Vec::new() },
            clock,
            key_shape,
            max_parallelism,
            restored_position,
            position_shape: None,
            buffers: Default::default(),
            key: PhantomData,
        })
    }
}

fn check_resumable(owner: &Owner, fs: &dyn Fs, resumes: &Path, max_parallelism: u16, groups: KeyGroups) -> Result<()> {
    let (location, dir) = (owner.location().root().display(), resumes.parent().unwrap_or(resumes));
    match owner.newest() {
        Some((id, contents)) if contents.max_parallelism != max_parallelism => Err(Error::Incompatible(format!(
            "checkpoint {id} in {location} has a maximum parallelism of {}, not {max_parallelism}",
            contents.max_parallelism
        ))),
        // More groups would look empty. With fewer, the next checkpoint would delete the state of the others.
        Some((id, _)) if let Some(stored) = owner.key_groups().filter(|stored| *stored != groups) => {
            Err(Error::Incompatible(format!(
                "checkpoint {id} in {location} holds key groups {stored}, but this subtask owns {groups}"
            )))
        }
        None if fs.list(dir).during("list", dir)?.iter().any(|name| name == RESUMES_NAME) => {
            Err(Error::Incompatible(format!(
                "{location} holds no checkpoint, but the store in {} has completed one; check the location, or remove \
                 {} to start empty",
                dir.display(),
                resumes.display()
            )))
        }
        _ => Ok(()),
    }
}

impl<K: ?Sized> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("dir", &self.dir)
            .field("checkpoints", &self.checkpoints)
            .finish_non_exhaustive()
    }
}
