//! The states of a store, and when their entries expire.
//!
//! A catalog is immutable once shared. Background work keeps the one that was current when it was handed its input.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sst::{Horizon, PerGroup, Probe, RowKind, StateRecord, TableState};

/// A state of one open engine. Any other engine refuses it, also one that was restored from this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StateId {
    pub(super) engine: u32,
    pub(super) index: StateIndex,
}

/// A state's place in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StateIndex(pub(super) u32);

/// Declares a state to the engine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateSpec {
    /// Identifies the state across restores. Any text will do; it never appears in a path.
    pub name: String,
    /// What its rows hold.
    pub kind: RowKind,
    /// The host's description of the state's types. It is stored, and a different one is refused.
    pub schema: Vec<u8>,
    /// How long an entry lives after it is stamped, in whole milliseconds. `None` is for ever.
    pub ttl: Option<Duration>,
    /// Whether reads skip expired entries, as they do by default. A host that checks stamps itself clears this.
    pub hide_expired: bool,
    /// Whether flushes and compactions drop expired entries, as they do by default.
    pub clean_up: bool,
}

impl StateSpec {
    /// A state with no schema and no TTL.
    pub fn new(name: impl Into<String>, kind: RowKind) -> Self {
        Self { name: name.into(), kind, schema: Vec::new(), ttl: None, hide_expired: true, clean_up: true }
    }

    /// Sets the TTL.
    #[must_use]
    pub fn ttl(self, ttl: impl Into<Option<Duration>>) -> Self {
        Self { ttl: ttl.into(), ..self }
    }

    fn ttl_ms(&self) -> Result<Option<i64>> {
        match self.ttl.map(|ttl| i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX)) {
            Some(0) => Err(Error::Invalid(format!("the TTL of state {:?} is less than a millisecond", self.name))),
            ttl_ms => Ok(ttl_ms),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct State {
    pub(super) id: StateIndex,
    pub(super) salt: u64,
    pub(super) record: StateRecord,
    /// The TTL in force. A restored state has none until it is registered.
    pub(super) ttl_ms: Option<i64>,
    /// Whether writes are stamped. They stay so when a TTL is removed, or they would look older than they are.
    pub(super) stamps: bool,
    pub(super) hide_expired: bool,
    pub(super) clean_up: bool,
}

impl State {
    #[inline]
    pub(super) fn kind(&self) -> RowKind {
        self.record.kind
    }

    pub(super) fn spec(&self) -> StateSpec {
        let StateRecord { name, kind, schema, ttl_ms, .. } = self.record.clone();
        let ttl = ttl_ms.map(|ttl_ms| Duration::from_millis(ttl_ms.unsigned_abs()));
        StateSpec { name, kind, schema, ttl, hide_expired: self.hide_expired, clean_up: self.clean_up }
    }

    #[inline]
    pub(super) fn for_table(&self) -> TableState<'_> {
        TableState { id: self.id.0, name: &self.record.name, salt: self.salt, kind: self.kind() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Catalog {
    /// By id. Ids are not reused, so the rows of a dropped state can never surface in another.
    states: Vec<Option<Arc<State>>>,
    ids: BTreeMap<Arc<str>, StateIndex>,
    /// The restored time of each key group. Its time is this or the store's, whichever is later.
    restored_time_ms: PerGroup<i64>,
    /// When the store's clock started. What was written before counts as written then.
    pub(super) first_time_ms: Arc<OnceLock<i64>>,
    /// See [`Config::follows_clock`](super::Config::follows_clock).
    pub(super) follows_clock: bool,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new(None, Vec::new())
    }
}

impl Catalog {
    /// Without a restored time, it follows the clock.
    pub(super) fn new(restored_time_ms: Option<PerGroup<i64>>, records: Vec<StateRecord>) -> Self {
        let (states, ids, first_time_ms) = Default::default();
        let follows_clock = restored_time_ms.is_none();
        let restored_time_ms = restored_time_ms.unwrap_or(PerGroup::uniform(i64::MIN));
        let mut catalog = Self { states, ids, restored_time_ms, first_time_ms, follows_clock };
        for record in records {
            catalog.add(record);
        }
        catalog
    }

    fn add(&mut self, record: StateRecord) -> StateIndex {
        let id = StateIndex(self.states.len() as u32);
        self.ids.insert(record.name.as_str().into(), id);
        let (salt, stamps) = (Probe::salt(&record.name), record.horizon != PerGroup::uniform(Horizon::NONE));
        let state = State { id, salt, record, ttl_ms: None, stamps, hide_expired: true, clean_up: false };
        self.states.push(Some(Arc::new(state)));
        id
    }

    #[inline]
    pub(super) fn get(&self, id: StateIndex) -> Option<&State> {
        self.states.get(id.0 as usize)?.as_deref()
    }

    pub(super) fn find(&self, name: &str) -> Option<&State> {
        self.get(*self.ids.get(name)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &State> {
        // A migration that a panic cut short leaves its twin behind, which no snapshot may list.
        self.states
            .iter()
            .flatten()
            .map(|state| &**state)
            .filter(|state| self.ids.get(&*state.record.name) == Some(&state.id))
    }

    pub(super) fn register(&mut self, spec: &StateSpec, now_ms: i64) -> Result<StateIndex> {
        let (name, ttl_ms) = (&spec.name, spec.ttl_ms()?);
        let id = match self.find(name) {
            Some(state) if state.kind() != spec.kind => {
                let (stored, kind) = (state.kind(), spec.kind);
                return Err(Error::Incompatible(format!("state {name:?} is stored as a {stored}, not a {kind}")));
            }
            Some(state) if state.record.schema != spec.schema => {
                return Err(Error::Incompatible(format!("state {name:?} is stored with another schema")));
            }
            Some(state) => state.id,
            None => {
                let (name, schema, horizon) = (name.clone(), spec.schema.clone(), PerGroup::uniform(Horizon::NONE));
                self.add(StateRecord { name, kind: spec.kind, schema, ttl_ms, horizon })
            }
        };
        let old = self.get(id).expect("the state was just found or added");
        // What the old TTL has expired stays expired under the new one.
        let mut record = self.record(old, now_ms);
        record.ttl_ms = ttl_ms;
        let stamps = old.stamps || ttl_ms.is_some();
        if stamps {
            record.horizon = record.horizon.zip(&self.time_ms(now_ms), |horizon, time_ms| Horizon {
                ttl_since_ms: horizon.ttl_since_ms.or(Some(time_ms)),
                ..horizon
            });
        }
        let (salt, hide_expired, clean_up) = (old.salt, spec.hide_expired, spec.clean_up);
        self.states[id.0 as usize] = Some(Arc::new(State { id, salt, record, ttl_ms, stamps, hide_expired, clean_up }));
        Ok(id)
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<StateIndex> {
        self.ids.remove(name).inspect(|id| self.states[id.0 as usize] = None)
    }

    /// Adds a nameless twin of a state with the schema of `spec`, and returns both.
    pub(super) fn begin_migration(&mut self, spec: &StateSpec) -> Result<(StateIndex, StateIndex)> {
        spec.ttl_ms()?;
        let missing = || Error::Invalid(format!("there is no {} state {:?} to migrate", spec.kind, spec.name));
        let old = self.find(&spec.name).filter(|state| state.kind() == spec.kind).ok_or_else(missing)?;
        let (old_id, id) = (old.id, StateIndex(self.states.len() as u32));
        let record = StateRecord { schema: spec.schema.clone(), ..old.record.clone() };
        let mut twin = State { id, record, ..old.clone() };
        if self.follows_clock {
            // The host stamps each item anew, or not at all.
            (twin.stamps, twin.ttl_ms, twin.record.horizon) =
                (spec.ttl.is_some(), None, PerGroup::uniform(Horizon::NONE));
        }
        self.states.push(Some(Arc::new(twin)));
        Ok((old_id, id))
    }

    /// Gives the twin the name and drops the original, or drops the twin.
    pub(super) fn end_migration(&mut self, twin: StateIndex, succeeded: bool) {
        let name = self.get(twin).filter(|_| succeeded).map(|state| state.record.name.as_str().into());
        let dropped = name.and_then(|name| self.ids.insert(name, twin)).unwrap_or(twin);
        self.states[dropped.0 as usize] = None;
    }

    #[inline]
    fn advanced(&self, state: &State, horizon: Horizon, now_ms: i64) -> Horizon {
        // An entry has expired when stamp + ttl <= now.
        let live_from_ms = state.ttl_ms.map_or(i64::MIN, |ttl_ms| now_ms.saturating_sub(ttl_ms - 1));
        let ttl_since_ms = match horizon.ttl_since_ms {
            Some(i64::MIN) if now_ms > i64::MIN => Some(*self.first_time_ms.get().unwrap_or(&now_ms)),
            since => since,
        };
        let floor_ms = if self.follows_clock { i64::MIN } else { horizon.live_from_ms };
        Horizon { live_from_ms: live_from_ms.max(floor_ms), ttl_since_ms }
    }

    pub(super) fn time_ms(&self, now_ms: i64) -> PerGroup<i64> {
        self.restored_time_ms.map(|restored| restored.max(now_ms))
    }

    #[inline]
    pub(super) fn group_time_ms(&self, group: u16, now_ms: i64) -> i64 {
        self.restored_time_ms.at(group).max(now_ms)
    }

    #[inline]
    pub(super) fn horizon(&self, state: &State, group: u16, now_ms: i64) -> Horizon {
        self.advanced(state, state.record.horizon.at(group), self.group_time_ms(group, now_ms))
    }

    /// The horizon for a reader of a snapshot, to whom the TTL applies whether or not the state is registered.
    pub(super) fn reader_horizon(&self, state: &State, group: u16, now_ms: i64) -> Horizon {
        let horizon = self.horizon(state, group, now_ms);
        let from_ms = |ttl_ms: i64| self.group_time_ms(group, now_ms).saturating_sub(ttl_ms.max(1) - 1);
        Horizon { live_from_ms: state.record.ttl_ms.map_or(i64::MIN, from_ms).max(horizon.live_from_ms), ..horizon }
    }

    /// The horizon that flushes and compactions apply.
    pub(super) fn cleanup_horizon(&self, state: &State, group: u16, now_ms: i64) -> Horizon {
        if state.clean_up { self.horizon(state, group, now_ms) } else { Horizon::NONE }
    }

    /// The state as a manifest stores it at `now_ms`.
    pub(super) fn record(&self, state: &State, now_ms: i64) -> StateRecord {
        let horizon =
            state.record.horizon.zip(&self.time_ms(now_ms), |old, time_ms| self.advanced(state, old, time_ms));
        StateRecord { horizon, ..state.record.clone() }
    }
}
