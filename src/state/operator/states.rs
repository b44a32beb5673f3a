//! The operator states of one store: their names, types and memory.

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::descriptor::{OperatorDescriptor, OperatorHandle};
use crate::budget::{Budget, Lease};
use crate::checkpoint::{OperatorData, OperatorState};
use crate::codec::{Codec, CodecError, Serde, Shape};
use crate::error::{Error, Result};
use crate::state::schema::{Role, Schema};

/// What an item costs beyond its bytes.
const ITEM_OVERHEAD_BYTES: usize = 64;

/// All operator states of a store.
pub(in crate::state) struct OperatorStates {
    /// With their ids, in ascending order.
    states: Vec<(u64, Arc<OperatorState>)>,
    ids: HashMap<String, u64>,
    lease: Lease,
    bytes_max: usize,
}

pub(super) fn cost(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + ITEM_OVERHEAD_BYTES
}

pub(super) fn total_cost(data: &OperatorData) -> usize {
    match data {
        OperatorData::Split(items) | OperatorData::Union(items) => items.iter().map(|item| cost(&[], item)).sum(),
        OperatorData::Broadcast(entries) => entries.iter().map(|(key, value)| cost(key, value)).sum(),
    }
}

pub(super) fn failed(action: &str, name: &str) -> impl FnOnce(CodecError) -> Error {
    move |source| Error::Codec { subject: format!("cannot {action} of state {name:?}"), source }
}

pub(super) fn encode<T: Serialize + DeserializeOwned>(value: &T, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Serde.encode(value, &mut bytes).map_err(failed("encode a value", name))?;
    Ok(bytes)
}

pub(super) fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    Serde.decode(bytes).map_err(failed("decode a value", name))
}

impl OperatorStates {
    pub(in crate::state) fn new(budget: &Budget, restored: Vec<Arc<OperatorState>>) -> Self {
        let lease = budget.lease(restored.iter().map(|state| total_cost(&state.data)).sum());
        let mut states = Self { states: Vec::new(), ids: HashMap::new(), lease, bytes_max: budget.limit_bytes() / 4 };
        restored.into_iter().for_each(|state| _ = states.add(state));
        states
    }

    fn add(&mut self, state: Arc<OperatorState>) -> u64 {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let id = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.ids.insert(state.name.clone(), id);
        self.states.push((id, state));
        id
    }

    pub(in crate::state) fn share(&self) -> Vec<Arc<OperatorState>> {
        self.states.iter().map(|(_, state)| state.clone()).collect()
    }

    pub(in crate::state) fn names(&self) -> impl Iterator<Item = &str> {
        self.states.iter().map(|(_, state)| &*state.name)
    }

    fn find(&self, name: &str) -> Option<(u64, &OperatorState)> {
        let id = *self.ids.get(name)?;
        Some((id, self.get(id).ok()?))
    }

    /// The stored schema of the state with this name.
    pub(in crate::state) fn schema(&self, name: &str) -> Option<&[u8]> {
        self.find(name).map(|(_, state)| &*state.schema)
    }

    pub(in crate::state) fn remove(&mut self, name: &str) -> bool {
        let Some(at) = self.ids.remove(name).and_then(|id| self.position(id).ok()) else { return false };
        self.lease.resize(self.lease.bytes() - total_cost(&self.states.remove(at).1.data));
        true
    }

    pub(super) fn register<S, T: Serialize + DeserializeOwned>(
        &mut self,
        OperatorDescriptor { name, role, migrations, .. }: OperatorDescriptor<S, T>,
        map_key: Result<Option<Shape>, CodecError>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<OperatorHandle<S, T>> {
        let unfit = || failed("use the types", name);
        let (map_key, value) = (map_key.map_err(unfit())?, Codec::<T>::shape(&Serde).map_err(unfit())?);
        let schema = Schema { role, keyed: None, map_key, value };
        if let Some(stored) = keyed_schema(name) {
            return Err(schema.mismatch(name, Schema::from_bytes(&stored).as_ref()));
        }
        let mut data = match role {
            Role::SplitList => OperatorData::Split(Vec::new()),
            Role::UnionList => OperatorData::Union(Vec::new()),
            _ => OperatorData::Broadcast(Default::default()),
        };
        if let Some((id, state)) = self.find(name) {
            let stored = Schema::from_bytes(&state.schema).ok_or_else(|| schema.mismatch(name, None))?;
            if stored == schema {
                return Ok(OperatorHandle { id, types: PhantomData });
            }
            let migration = schema.migrates_from(&stored, migrations.iter().map(|it| &it.shape)).map_err(unfit())?;
            let migration = migration.map(|at| &migrations[at]);
            let migration = migration.ok_or_else(|| schema.mismatch(name, Some(&stored)))?;
            data = state.data.clone();
            for value in data.values_mut() {
                *value = encode(&(migration.decode)(value).map_err(failed("migrate a value", name))?, name)?;
            }
            self.remove(name);
            self.lease.resize(self.lease.bytes() + total_cost(&data));
        }
        let state = OperatorState { name: name.to_owned(), schema: schema.to_bytes(), data };
        Ok(OperatorHandle { id: self.add(Arc::new(state)), types: PhantomData })
    }

    fn position(&self, id: u64) -> Result<usize> {
        let unknown = |_| Error::Invalid("the state has been dropped, or was registered with another store".to_owned());
        self.states.binary_search_by_key(&id, |(id, _)| *id).map_err(unknown)
    }

    pub(super) fn get(&self, id: u64) -> Result<&OperatorState> {
        Ok(&self.states[self.position(id)?].1)
    }

    /// The data to change, once it is clear that there is room for `added` bytes in place of `removed`.
    pub(super) fn change(&mut self, id: u64, removed: usize, added: usize) -> Result<&mut OperatorData> {
        let (at, bytes) = (self.position(id)?, self.lease.bytes() - removed + added);
        if added > removed && bytes > self.bytes_max {
            let (name, max) = (&self.states[at].1.name, self.bytes_max);
            return Err(Error::Invalid(format!(
                "state {name:?} would take the store's operator state past {max} bytes, a quarter of its budget"
            )));
        }
        self.lease.resize(bytes);
        Ok(&mut Arc::make_mut(&mut self.states[at].1).data)
    }
}

impl fmt::Debug for OperatorStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
