//! An operator's keyed state at one moment, to read without its types.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::info::StateInfo;
use super::keyed::group_of;
use crate::checkpoint::CheckpointId;
use crate::cpu::Loaded;
use crate::engine::{KeyGroup, KeyGroups, RowKey, Scanned, Snapshot, Time, TimerRef};
use crate::error::{Error, Result};
use crate::fs::Clock;

/// Names a row by its encoded key and namespace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The state's name.
    pub state: &'a str,
    /// The key.
    pub key: &'a [u8],
    /// The namespace, which is empty in a state without namespaces.
    pub namespace: &'a [u8],
    /// Asks for only this entry of a map.
    pub map_key: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    /// For a whole row.
    pub fn new(state: &'a str, key: &'a [u8], namespace: &'a [u8]) -> Self {
        Self { state, key, namespace, map_key: None }
    }

    /// The key group that a store with this maximum parallelism puts the key in.
    pub fn group(&self, max_parallelism: u16) -> KeyGroup {
        group_of(Loaded::new(self.key), max_parallelism)
    }
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The state's [schema](StateInfo::schema).
    pub schema: Vec<u8>,
    /// The row's live items in order, each after its map key, which is empty outside maps.
    pub items: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Row {
    /// For a [`Source`] of your own.
    pub fn new(schema: Vec<u8>, items: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        Self { schema, items }
    }
}

/// What a [`Query`](crate::Query) reads from: a [`Reader`](crate::Reader), a [`View`], or the client of a server.
pub trait Source {
    /// What a read can fail with.
    type Error: From<Error>;

    /// Reads a row into memory.
    fn row(&self, request: Request<'_>) -> Result<Row, Self::Error>;
}

/// A value, list element, map entry or timer. Its bytes are as the state's [shapes](StateInfo) describe them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// An index into [`View::states`].
    pub state: usize,
    /// The key's key group.
    pub group: KeyGroup,
    /// The key.
    pub key: &'a [u8],
    /// The namespace.
    pub namespace: &'a [u8],
    /// Whether it is the first of its key and namespace. Each timer is.
    pub starts_row: bool,
    /// Its key, in a map.
    pub map_key: Option<&'a [u8]>,
    /// Its bytes. A timer has none.
    pub value: &'a [u8],
    /// When a timer is due, or from when the TTL of any other entry counts.
    pub time_ms: Option<i64>,
    /// Whether it had expired when the view was taken. Only a scan finds such entries.
    pub expired: bool,
}

/// Whose state a view shows.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) uid: String,
    /// `None` if a host assigned the key groups.
    pub(crate) max_parallelism: Option<u16>,
}

/// What makes items expire after a view was taken.
#[derive(Clone)]
pub(crate) enum Expiry {
    Never,
    Store(Arc<Time>),
    Clock(Arc<dyn Clock>),
}

/// An operator's keyed state at one moment, or some key groups of it. It never changes, except that items expire.
///
/// Any number of threads can read it, without locks. It keeps its files on disk, so do not hold it for long.
pub struct View {
    snapshot: Snapshot,
    identity: Identity,
    checkpoint: Option<CheckpointId>,
    queryable: BTreeSet<String>,
    expiry: Expiry,
    /// Parsed when they are first needed, which most views of a running store never are.
    states: OnceLock<(Vec<StateInfo>, HashMap<String, usize>)>,
}

impl View {
    pub(crate) fn new(
        snapshot: Snapshot,
        identity: Identity,
        checkpoint: Option<CheckpointId>,
        queryable: BTreeSet<String>,
        expiry: Expiry,
    ) -> Self {
        Self { snapshot, identity, checkpoint, queryable, expiry, states: OnceLock::new() }
    }

    /// The operator's uid.
    pub fn uid(&self) -> &str {
        &self.identity.uid
    }

    /// The operator's number of key groups, unless this is a view of one file.
    pub fn max_parallelism(&self) -> Option<u16> {
        self.identity.max_parallelism
    }

    /// The key groups that it has.
    pub fn key_groups(&self) -> KeyGroups {
        self.snapshot.manifest().key_groups()
    }

    /// The checkpoint that it shows. It is `None` for a published view, a file, and a store that began empty.
    pub fn checkpoint(&self) -> Option<CheckpointId> {
        self.checkpoint
    }

    pub(crate) fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn parsed(&self) -> &(Vec<StateInfo>, HashMap<String, usize>) {
        self.states.get_or_init(|| {
            let specs = self.snapshot.states();
            let indexes = specs.iter().map(|spec| spec.name.clone()).zip(0..).collect();
            let info = |spec: crate::engine::StateSpec| {
                let queryable = self.queryable.contains(&spec.name);
                StateInfo::of_spec(spec, queryable)
            };
            (specs.into_iter().map(info).collect(), indexes)
        })
    }

    /// Its keyed states.
    pub fn states(&self) -> &[StateInfo] {
        &self.parsed().0
    }

    /// The index of the state with this name.
    pub fn state_index(&self, name: &str) -> Option<usize> {
        self.parsed().1.get(name).copied()
    }

    fn find(&self, name: &str) -> Result<(usize, &StateInfo)> {
        self.state_index(name).map(|index| (index, &self.states()[index])).ok_or_else(|| {
            let within = self.checkpoint.map_or("this view".to_owned(), |id| format!("checkpoint {id}"));
            Error::Invalid(format!("{within} of operator {:?} has no state {name:?}", self.uid()))
        })
    }

    /// Visits the live entries of one row in order, in constant memory. It refreshes no TTL.
    pub fn read<E: From<Error>>(
        &self,
        request: Request<'_>,
        mut visit: impl FnMut(Entry<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (Request { state: name, key, namespace, map_key }, (state, info)) = (request, self.find(request.state)?);
        if info.role.is_timers() {
            return Err(Error::Invalid(format!("state {name:?} holds timers, which are not found by key")).into());
        }
        let now_ms = match info.ttl.and(Some(&self.expiry)) {
            Some(Expiry::Store(time)) => time.now_ms(),
            Some(Expiry::Clock(clock)) => clock.now_ms(),
            _ => i64::MIN,
        };
        // In a host's file, the key could be in any group.
        let group = self.max_parallelism().map(|groups| request.group(groups).0);
        let mut starts_row = true;
        for group in group.map_or(Ok(self.key_groups()), |group| KeyGroups::new(group, group))?.iter() {
            self.snapshot.read_row(name, &RowKey::new(group, key, namespace)?, map_key, now_ms, |map_key, it| {
                let (starts_row, value, time_ms) = (std::mem::take(&mut starts_row), it.bytes, it.stamp_ms);
                visit(Entry { state, group, key, namespace, starts_row, map_key, value, time_ms, expired: false })
            })?;
        }
        Ok(())
    }

    /// Visits all entries of the states that `wanted` selects by index, in constant memory. They come by key group,
    /// then by state, and the rows of one key come together.
    pub fn scan<E: From<Error>>(
        &self,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Entry<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let states = self.states();
        self.snapshot.scan(wanted, |Scanned { state, group, key, namespace, starts_row, map_key, item, expired }| {
            let (value, time_ms) = (item.bytes, item.stamp_ms);
            let entry = Entry { state, group, key, namespace, starts_row, map_key, value, time_ms, expired };
            if !states[state].role.is_timers() {
                return visit(entry);
            }
            let malformed =
                || Error::Incompatible(format!("state {:?} has an entry that is no timer", states[state].name));
            let TimerRef { time_ms, key, namespace, .. } =
                map_key.and_then(|map_key| TimerRef::of_map_key(group, map_key)).ok_or_else(malformed)?;
            visit(Entry { key, namespace, starts_row: true, map_key: None, time_ms: Some(time_ms), ..entry })
        })
    }
}

impl Source for View {
    type Error = Error;

    fn row(&self, request: Request<'_>) -> Result<Row> {
        let mut row = Row { schema: self.find(request.state)?.1.schema.clone(), items: Vec::new() };
        self.read(request, |entry| {
            row.items.push((entry.map_key.unwrap_or_default().to_vec(), entry.value.to_vec()));
            Ok::<_, Error>(())
        })?;
        Ok(row)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("uid", &self.uid()).field("checkpoint", &self.checkpoint).finish_non_exhaustive()
    }
}
