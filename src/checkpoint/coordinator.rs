//! The one writer of a location's records: it claims an epoch, chooses where the job starts, commits and cleans up.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cleanup;
use super::commit::{Commit, Origin, Subtask};
use super::folder::Folder;
use super::location::{CheckpointInfo, Location};
use super::name::{Attempt, CheckpointId, Epoch, Name};
use super::report::CheckpointReport;
use super::savepoint;
use super::subtask::Prepared;
use super::transfer::Transfers;
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::fs::{Clock, SystemClock, monotonic_now};

/// Where a job starts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Start {
    /// At the newest completed checkpoint, or empty if there is none.
    #[default]
    Newest,
    /// At an older checkpoint that is still retained. The newer ones go when the job completes its first own.
    /// This works even if the newest is damaged.
    Checkpoint(CheckpointId),
    /// At a savepoint, which is only read and is no longer needed once a checkpoint has completed. From then on the
    /// job resumes from its own checkpoints, so a restart with the same option does not go back.
    Savepoint(Location),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Source {
    Nothing,
    Checkpoint(Attempt),
    /// With the digest of its record.
    Savepoint(#[serde(with = "postcard::fixint::le")] u128),
}

/// Lets a store join one run of a job. Send it to each subtask, through any serde format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub(super) epoch: Epoch,
    pub(super) source: Source,
    last_id: CheckpointId,
    /// The maximum parallelism of each uid.
    operators: BTreeMap<String, u16>,
}

impl Ticket {
    /// The id of the newest checkpoint before this run, or 0. The run's own must be higher.
    pub fn last_id(&self) -> CheckpointId {
        self.last_id
    }

    pub(crate) fn starts_empty(&self) -> bool {
        self.source == Source::Nothing
    }

    pub(super) fn admit(&self, Subtask { uid, max_parallelism, .. }: &Subtask) -> Result<()> {
        match self.operators.get(uid) {
            Some(declared) if declared == max_parallelism => Ok(()),
            Some(declared) => Err(Error::Invalid(format!(
                "operator {uid:?} was declared with a maximum parallelism of {declared}, not {max_parallelism}"
            ))),
            None => Err(Error::Invalid(format!("operator {uid:?} was not declared to the coordinator"))),
        }
    }
}

/// Options for opening a [`Coordinator`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CoordinatorBuilder {
    location: Location,
    operators: BTreeMap<String, u16>,
    retain: usize,
    start: Start,
    skip_unmatched: bool,
    budget: Option<Budget>,
    /// The job is this one store, which may own only part of its operator's key groups.
    alone: Option<Subtask>,
}

impl CoordinatorBuilder {
    /// Declares an operator. `uid` finds its state again after the job has changed, and is any text.
    pub fn operator(mut self, uid: impl Into<String>, max_parallelism: u16) -> Self {
        self.operators.insert(uid.into(), max_parallelism);
        self
    }

    /// How many completed checkpoints to keep. The default is one.
    pub fn retain(self, checkpoints: usize) -> Self {
        Self { retain: checkpoints, ..self }
    }

    /// Where the job starts. The default is [`Start::Newest`].
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Whether to discard the state of operators that are not declared. By default it is an error.
    pub fn skip_unmatched_state(self, skip: bool) -> Self {
        Self { skip_unmatched: skip, ..self }
    }

    /// Where the buffers for copying a [savepoint](Coordinator::savepoint) come from. The default is a budget of their
    /// own.
    pub fn budget(self, budget: &Budget) -> Self {
        Self { budget: Some(budget.clone()), ..self }
    }

    pub(crate) fn alone(self, subtask: &Subtask) -> Self {
        Self { alone: Some(subtask.clone()), ..self.operator(&subtask.uid, subtask.max_parallelism) }
    }

    /// Takes over the location. An earlier run that is still going gets [`Error::Fenced`] from then on.
    pub fn open(self) -> Result<Coordinator> {
        if self.retain == 0 {
            return Err(Error::Invalid("at least one checkpoint must be retained".to_owned()));
        }
        let folder = self.location.folder()?;
        // A job that cannot start should not stop the one that is running.
        let newest = self.newest(&folder)?;
        folder.refuse_savepoint(newest.as_ref())?;
        self.choose(&folder, newest)?;

        let epoch = folder.claim()?;
        let newest = self.newest(&folder)?;
        let last_id = folder.newest_attempt()?.map_or(CheckpointId(0), |newest| newest.id);
        let (source, base) = self.choose(&folder, newest)?;
        let (origin, last_id, newest) = match (source, &self.start, base) {
            (Source::Savepoint(digest), Start::Savepoint(location), Some(savepoint)) => {
                (Some(Origin { digest, location: location.to_string() }), last_id.max(savepoint.attempt.id), None)
            }
            (.., base) => (base.as_ref().and_then(|base| base.origin.clone()), last_id, base),
        };
        let ticket = Ticket { epoch, source, last_id, operators: self.operators };
        let (retain, alone, budget) = (self.retain, self.alone.is_some(), self.budget);
        Ok(Coordinator { folder, ticket, retain, alone, budget, origin, last_id, newest, needs: HashMap::new() })
    }

    fn newest(&self, folder: &Folder) -> Result<Option<Commit>> {
        match self.start {
            Start::Checkpoint(id) => folder.newest_or(id),
            _ => folder.newest(),
        }
    }

    fn choose(&self, folder: &Folder, newest: Option<Commit>) -> Result<(Source, Option<Commit>)> {
        let own = |commit: Option<Commit>| {
            (commit.as_ref().map_or(Source::Nothing, |it| Source::Checkpoint(it.attempt)), commit)
        };
        let (source, commit) = match &self.start {
            Start::Newest => own(newest),
            Start::Checkpoint(id) => own(Some(Commit::retained(folder, newest, *id)?)),
            Start::Savepoint(location) => {
                let from = location.folder()?;
                let absent = || Error::Invalid(format!("there is no savepoint in {}", from.root().display()));
                match (from.newest()?, newest.as_ref().and_then(|newest| newest.origin.as_ref())) {
                    (Some(savepoint), Some(origin)) if origin.digest == savepoint.digest() => own(newest),
                    // Another job's checkpoints may stand in for a savepoint, and that job may have gone on since.
                    (Some(other), Some(origin)) if !other.is_savepoint && origin.location == location.to_string() => {
                        own(newest)
                    }
                    (Some(savepoint), _) => (Source::Savepoint(savepoint.digest()), Some(savepoint)),
                    // A job that has started from a savepoint no longer needs it to exist.
                    (None, Some(origin)) if origin.location == location.to_string() => own(newest),
                    (None, _) => return Err(absent()),
                }
            }
        };
        for parts in commit.iter().flat_map(Commit::operators) {
            let Subtask { uid, max_parallelism: stored, .. } = &parts[0].subtask;
            let refuse = |problem: String| Err(Error::Incompatible(format!("the state of operator {uid:?} {problem}")));
            match self.operators.get(uid) {
                None if self.skip_unmatched => continue,
                None => {
                    return refuse("has no operator in this job; declare it, or choose to skip unmatched state".into());
                }
                Some(declared) if declared != stored => {
                    return refuse(format!("has a maximum parallelism of {stored}, not {declared}"));
                }
                Some(_) => {}
            }
            if let (Some(alone), Source::Checkpoint(_)) = (&self.alone, source) {
                let own = alone.key_groups()?;
                if let Some(other) =
                    parts.iter().map(|part| part.manifest.key_groups()).find(|it| it.intersect(own) != Some(*it))
                {
                    return refuse(format!(
                        "has key groups {other}, and this store would keep only {own}; rescale through a `Coordinator`"
                    ));
                }
            }
        }
        Ok((source, commit))
    }
}

/// Commits the checkpoints of a job with several stores, in one process or many.
///
/// Open one for each run of the job and give its [`Ticket`] to every store. For each checkpoint, every store
/// [prepares](crate::Store::prepare) its part, and the coordinator commits them all with one atomic record. If any
/// store fails, open a new coordinator and all stores again, with any parallelism.
pub struct Coordinator {
    folder: Folder,
    ticket: Ticket,
    retain: usize,
    alone: bool,
    budget: Option<Budget>,
    origin: Option<Origin>,
    /// The highest id that a commit has been tried with.
    last_id: CheckpointId,
    /// The checkpoint that the next one follows.
    newest: Option<Commit>,
    /// The files of each older checkpoint that is retained, once they have been looked up.
    needs: HashMap<Attempt, Vec<Name>>,
}

impl Coordinator {
    /// Starts opening the coordinator of the job whose checkpoints are in `location`.
    pub fn builder(location: impl Into<Location>) -> CoordinatorBuilder {
        let (location, operators, start) = (location.into(), BTreeMap::new(), Start::Newest);
        CoordinatorBuilder { location, operators, retain: 1, start, skip_unmatched: false, budget: None, alone: None }
    }

    /// What each store needs to [join](crate::Builder::join) this run.
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// Completes a checkpoint from the parts of all subtasks of all operators, and deletes what it replaces.
    ///
    /// Ids must ascend. To abort a checkpoint, just do not commit it: a later commit cleans up its files.
    pub fn commit(&mut self, parts: impl IntoIterator<Item = Prepared>) -> Result<CheckpointReport> {
        let started = monotonic_now();
        let mut parts: Vec<_> = parts.into_iter().collect();
        parts.sort_by(|a, b| {
            (&a.part.subtask.uid, a.part.subtask.index).cmp(&(&b.part.subtask.uid, b.part.subtask.index))
        });
        let attempt = self.check(&parts)?;
        self.last_id = attempt.id;
        let older = self.newest.iter().flat_map(|commit| [&commit.attempt].into_iter().chain(&commit.retained));
        let commit = Commit {
            attempt,
            is_savepoint: false,
            completed_at_ms: SystemClock.now_ms(),
            origin: self.origin.clone(),
            retained: older.copied().take(self.retain - 1).collect(),
            parts: parts.into_iter().map(|prepared| prepared.part).collect(),
        };
        self.folder.check_epoch(attempt.epoch)?;
        let published = self.folder.publish(&commit);
        // A newer run may have chosen its checkpoint without seeing this one, or removed the draft.
        let record_bytes = self.folder.check_epoch(attempt.epoch).and(published)?;
        let duration = monotonic_now() - started;

        let (new, reused) = commit.tallies(self.newest.as_ref().map(|previous| previous.attempt));
        self.needs.extend(self.newest.take().map(|previous| (previous.attempt, previous.names())));
        let cleanup_failure = cleanup::after_commit(&self.folder, self.newest.insert(commit), &mut self.needs).err();
        Ok(CheckpointReport {
            id: attempt.id,
            new,
            reused,
            record_bytes,
            pause: Duration::ZERO,
            duration,
            cleanup_failure,
        })
    }

    /// `parts` are sorted.
    fn check(&self, parts: &[Prepared]) -> Result<Attempt> {
        let refuse = |problem: String| Err(Error::Invalid(format!("cannot commit: {problem}")));
        let Some(attempt) = parts.first().map(|first| first.attempt) else {
            return refuse("there are no parts".into());
        };
        if attempt.epoch != self.ticket.epoch || parts.iter().any(|it| it.attempt != attempt || !it.part.is_sound()) {
            return refuse("the parts are not all of one checkpoint of this run".into());
        }
        if attempt.id <= self.last_id {
            return refuse(format!("checkpoint {} is not newer than {}", attempt.id, self.last_id));
        }
        parts.iter().try_for_each(|prepared| self.ticket.admit(&prepared.part.subtask))?;
        for uid in self.ticket.operators.keys().filter(|_| !self.alone) {
            let subtasks: Vec<_> = parts.iter().map(|it| &it.part.subtask).filter(|it| it.uid == *uid).collect();
            let in_place =
                |(at, it): (usize, &&Subtask)| (it.index.into(), it.parallelism.into()) == (at, subtasks.len());
            if subtasks.is_empty() || !subtasks.iter().enumerate().all(in_place) {
                let found = Vec::from_iter(subtasks.iter().map(|it| format!("{} of {}", it.index, it.parallelism)));
                return refuse(format!(
                    "operator {uid:?} needs one part from each subtask, and has [{}]",
                    found.join(", ")
                ));
            }
        }
        Ok(attempt)
    }

    /// Copies the newest checkpoint to `target`, which must not hold one already, as a savepoint.
    pub fn savepoint(&self, target: impl Into<Location>) -> Result<CheckpointInfo> {
        self.save(&target.into(), &Transfers { budget: self.budget.clone().unwrap_or_default(), observer: None })
    }

    pub(super) fn save(&self, target: &Location, transfers: &Transfers) -> Result<CheckpointInfo> {
        let newest = self.newest.as_ref().ok_or_else(|| Error::Invalid("there is no checkpoint to save".to_owned()))?;
        savepoint::write(&self.folder, newest, &target.folder()?, transfers)
    }
}

impl Commit {
    /// The checkpoint `id`, if it is `newest` or one that `newest` retains, with the older ones that are still there.
    pub(super) fn retained(folder: &Folder, newest: Option<Self>, id: CheckpointId) -> Result<Self> {
        let attempts =
            Vec::from_iter(newest.iter().flat_map(|it| [&it.attempt].into_iter().chain(&it.retained)).copied());
        match (attempts.iter().position(|attempt| attempt.id == id), newest) {
            (Some(0), Some(newest)) => Ok(newest),
            (Some(at), _) => Ok(Self { retained: attempts[at + 1..].to_vec(), ..folder.read(attempts[at])? }),
            (None, _) => {
                let (root, ids) = (folder.root(), Vec::from_iter(attempts.iter().map(|attempt| attempt.id.0)));
                Err(Error::Invalid(format!("{} does not retain checkpoint {id}; it has {ids:?}", root.display())))
            }
        }
    }
}

impl fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coordinator").field("location", &self.folder.root()).field("ticket", &self.ticket).finish()
    }
}
