//! A checkpoint or savepoint that has been opened for reading.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::budget::Budget;
use crate::checkpoint::{CheckpointId, CheckpointInfo, Location, Opened, OperatorState, Part, Progress};
use crate::codec::Shape;
use crate::engine::{Config, KeyGroups, Restore, StateSpec};
use crate::error::{Error, Result};
use crate::fs::Clock;
use crate::state::{Expiry, Identity, StateInfo, View};

/// A checkpoint or savepoint. Nothing here writes to its location, so it is safe beside a running job.
#[derive(Clone)]
pub struct Saved {
    pub(super) opened: Opened,
    clock: Option<Arc<dyn Clock>>,
}

/// An operator as a checkpoint's record describes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedOperator {
    /// Its uid.
    pub uid: String,
    /// Its number of key groups.
    pub max_parallelism: u16,
    /// Whether its TTLs follow the watermark.
    pub ttl_in_event_time: bool,
    /// Its keyed states.
    pub states: Vec<StateInfo>,
    /// Its subtasks, in order.
    pub subtasks: Vec<SavedSubtask>,
}

/// One store's part of a checkpoint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedSubtask {
    /// Which subtask it is.
    pub index: u16,
    /// Its key groups.
    pub key_groups: KeyGroups,
    /// The type and the encoding of its source position.
    pub position: (Shape, Vec<u8>),
    /// Its operator lists and broadcast maps.
    pub operator_states: Vec<OperatorItems>,
}

/// An operator list or a broadcast map.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OperatorItems {
    /// Its name and types.
    pub info: StateInfo,
    /// Its items in order, each after its map key, which is empty in a list.
    pub items: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Saved {
    /// Reads the record of checkpoint `id`, or of the newest.
    pub fn open(location: impl Into<Location>, id: Option<CheckpointId>) -> Result<Self> {
        Ok(Self { opened: Opened::new(&location.into(), id)?, clock: None })
    }

    /// The memory to use. The default is [`Budget::DEFAULT_BYTES`].
    #[must_use]
    pub fn budget(mut self, budget: &Budget) -> Self {
        self.opened.transfers.budget = budget.clone();
        self
    }

    /// Calls `observer` as files are read and written. Each batch of files counts from zero.
    #[must_use]
    pub fn on_progress(mut self, observer: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.opened.transfers.observer = Some(Arc::new(observer));
        self
    }

    /// Lets the items that views [read](View::read) go on expiring by `clock`, unless their TTL is in event time. By
    /// default a view stays at the time of the checkpoint.
    #[must_use]
    pub fn expiring_by(self, clock: impl Clock) -> Self {
        Self { clock: Some(Arc::new(clock)), ..self }
    }

    /// Its id, time and size.
    pub fn info(&self) -> CheckpointInfo {
        self.opened.info()
    }

    /// Whether a running job has dropped it since it was opened, which explains a file that is missing.
    pub fn is_retired(&self) -> Result<bool> {
        self.opened.is_retired()
    }

    /// Its operators, by uid.
    pub fn operators(&self) -> Result<Vec<SavedOperator>> {
        self.opened.operators().map(SavedOperator::of).collect()
    }

    pub(super) fn parts(&self, uid: &str) -> Result<&[Part]> {
        self.opened.operators().find(|parts| parts[0].subtask.uid == uid).ok_or_else(|| {
            let uids = Vec::from_iter(self.opened.operators().map(|parts| &parts[0].subtask.uid));
            Error::Invalid(format!("there is no operator {uid:?}; the operators are {uids:?}"))
        })
    }

    /// Downloads an operator's keyed state into `scratch`, uncompressed: all its key groups, or only `groups`.
    ///
    /// The directory is the view's until that is dropped. Files that it has from an earlier fetch are reused or removed.
    pub fn fetch(&self, uid: &str, groups: Option<KeyGroups>, scratch: &Path) -> Result<View> {
        let parts = self.parts(uid)?;
        let [first, last] = [&parts[0], &parts[parts.len() - 1]].map(|part| part.manifest.key_groups());
        let stored = KeyGroups::new(first.first().0, last.last().0)?;
        let groups = groups.unwrap_or(stored);
        if stored.intersect(groups) != Some(groups) {
            return Err(Error::Invalid(format!("operator {uid:?} is stored with key groups {stored}, not {groups}")));
        }
        let budget = self.opened.transfers.budget.clone();
        let mut restore = Restore::begin(Config { budget, ..Config::new(scratch, groups) })?;
        self.opened.download(parts, &mut restore)?;
        let clock = self.clock.clone().filter(|_| !parts[0].contents.reading.ttl_in_event_time);
        let identity = Identity { uid: uid.to_owned(), max_parallelism: Some(parts[0].subtask.max_parallelism) };
        let (id, expiry) = (Some(self.info().id), clock.map_or(Expiry::Never, Expiry::Clock));
        Ok(View::new(restore.into_snapshot()?, identity, id, Part::queryable(parts), expiry))
    }

    /// Reads every byte of its data files, and returns an error for each file that is missing or damaged.
    pub fn verify(&self) -> Vec<Error> {
        self.opened.verify()
    }

    /// The same for it and for each older checkpoint that is retained, newest first, and for their records too.
    ///
    /// A file that they share is read once. One that a running job retires before it has been read is left out.
    pub fn verify_retained(&self) -> Result<Vec<(CheckpointId, Vec<Error>)>> {
        self.opened.verify_retained()
    }

    /// Copies it to `target`, which must not hold one already, as a savepoint.
    pub fn savepoint(&self, target: impl Into<Location>) -> Result<CheckpointInfo> {
        self.opened.savepoint(&target.into())
    }
}

impl fmt::Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Saved").field(&self.info()).finish()
    }
}

impl SavedOperator {
    pub(super) fn of(parts: &[Part]) -> Result<Self> {
        let (first, queryable, mut seen) = (&parts[0], Part::queryable(parts), HashSet::new());
        let records = parts.iter().flat_map(|part| &part.manifest.0.states).filter(|record| seen.insert(&record.name));
        let states = records.map(|record| {
            let ttl = record.ttl_ms.map(|ttl_ms| Duration::from_millis(ttl_ms.unsigned_abs()));
            let spec =
                StateSpec { schema: record.schema.clone(), ..StateSpec::new(&record.name, record.kind).ttl(ttl) };
            StateInfo::of_spec(spec, queryable.contains(&record.name))
        });
        let subtask = |Part { subtask, contents, manifest, .. }: &Part| {
            Ok(SavedSubtask {
                index: subtask.index,
                key_groups: manifest.key_groups(),
                position: (contents.position.shape.clone(), contents.position.bytes.clone()),
                operator_states: contents
                    .operator_states
                    .iter()
                    .map(|it| OperatorItems::of(it))
                    .collect::<Result<_>>()?,
            })
        };
        Ok(Self {
            uid: first.subtask.uid.clone(),
            max_parallelism: first.subtask.max_parallelism,
            ttl_in_event_time: first.contents.reading.ttl_in_event_time,
            states: states.collect(),
            subtasks: parts.iter().map(subtask).collect::<Result<_>>()?,
        })
    }
}

impl OperatorItems {
    fn of(OperatorState { name, schema, data }: &OperatorState) -> Result<Self> {
        let elements = data.items().iter().map(|element| (Vec::new(), element.clone()));
        let items = elements.chain(data.entries().cloned().unwrap_or_default()).collect();
        Ok(Self { info: StateInfo::of_schema(name, schema)?, items })
    }
}

/// What one SST file holds: a working file, or a checkpoint's data file, which is unpacked into `scratch`.
///
/// The Flink backend's files can be read so. A file knows no types, and other files may overrule what it holds.
pub fn view_of_file(path: &Path, scratch: &Path) -> Result<View> {
    let snapshot = Restore::of_file(Config::new(scratch, KeyGroups::ALL), path)?;
    let identity = Identity { uid: path.display().to_string(), max_parallelism: None };
    Ok(View::new(snapshot, identity, None, Default::default(), Expiry::Never))
}
