//! Operator state: lists and broadcast maps that belong to a store rather than to a key.
//!
//! It is held in memory and written whole into each commit record. A checkpoint shares it, and the next change to a
//! state copies that state if the checkpoint is still running.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::descriptor::{Key, Migration};
use super::schema::{Role, Schema};
use crate::budget::{Budget, Lease};
use crate::checkpoint::{OperatorData, OperatorState};
use crate::codec::{Codec, CodecError, Serde, Shape, decode_key, encode_key, key_shape};
use crate::error::{Error, Result};

/// What an item costs beyond its bytes.
const ITEM_OVERHEAD_BYTES: usize = 64;

/// Declares a list of `T` for the whole store, such as a source's offsets. Pass it to
/// [`Store::register_list`](crate::Store::register_list).
pub struct OperatorListState<T>(Declared<T>);

/// Declares a map from `M` to `T` that every store of an operator holds alike, such as a set of rules. Pass it to
/// [`Store::register_broadcast`](crate::Store::register_broadcast).
pub struct BroadcastState<M: ?Sized, T>(Declared<T>, PhantomData<fn(&M)>);

struct Declared<T> {
    name: Cow<'static, str>,
    role: Role,
    migrations: Vec<Migration<T>>,
}

impl<T> Declared<T> {
    const fn new(name: &'static str, role: Role) -> Self {
        Self { name: Cow::Borrowed(name), role, migrations: Vec::new() }
    }
}

impl<T> OperatorListState<T> {
    /// On a rescale, the elements of all stores are dealt out evenly.
    pub const fn split(name: &'static str) -> Self {
        Self(Declared::new(name, Role::SplitList))
    }

    /// On a restore, each store gets the elements of all stores.
    pub const fn union(name: &'static str) -> Self {
        Self(Declared::new(name, Role::UnionList))
    }

    /// See [`Descriptor::migrate_from`](crate::Descriptor::migrate_from).
    #[must_use]
    pub fn migrate_from<Old: Serialize + DeserializeOwned>(
        mut self,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.0.migrations.push(Migration::new(Serde, convert));
        self
    }
}

impl<M: ?Sized, T> BroadcastState<M, T> {
    /// Broadcast state under `name`. On a rescale, each new store gets the map of one old store.
    pub const fn new(name: &'static str) -> Self {
        Self(Declared::new(name, Role::Broadcast), PhantomData)
    }

    /// See [`Descriptor::migrate_from`](crate::Descriptor::migrate_from).
    #[must_use]
    pub fn migrate_from<Old: Serialize + DeserializeOwned>(
        mut self,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.0.migrations.push(Migration::new(Serde, convert));
        self
    }
}

impl<T> fmt::Debug for OperatorListState<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperatorListState").field(&self.0.name).finish()
    }
}

impl<M: ?Sized, T> fmt::Debug for BroadcastState<M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BroadcastState").field(&self.0.name).finish()
    }
}

/// A registered operator state, with the types `D`.
pub struct OperatorHandle<D> {
    /// Drawn from one counter for the process, so that no other store accepts it.
    id: u64,
    types: PhantomData<D>,
}

/// A registered [`OperatorListState`]. It is `Copy`, and works only with the store that returned it.
pub type OperatorListHandle<T> = OperatorHandle<fn(T) -> T>;

/// A registered [`BroadcastState`]. It is `Copy`, and works only with the store that returned it.
pub type BroadcastHandle<M, T> = OperatorHandle<fn(Box<M>, T) -> T>;

impl<D> Clone for OperatorHandle<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D> Copy for OperatorHandle<D> {}

impl<D> fmt::Debug for OperatorHandle<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperatorHandle").field(&self.id).finish()
    }
}

/// All operator states of a store.
pub(super) struct OperatorStates {
    /// With their ids, in ascending order.
    states: Vec<(u64, Arc<OperatorState>)>,
    lease: Lease,
    bytes_max: usize,
}

fn cost(key: &[u8], value: &[u8]) -> usize {
    key.len() + value.len() + ITEM_OVERHEAD_BYTES
}

fn total_cost(data: &OperatorData) -> usize {
    match data {
        OperatorData::Split(items) | OperatorData::Union(items) => items.iter().map(|item| cost(&[], item)).sum(),
        OperatorData::Broadcast(entries) => entries.iter().map(|(key, value)| cost(key, value)).sum(),
    }
}

fn failed(action: &str, name: &str) -> impl FnOnce(CodecError) -> Error {
    move |source| Error::Codec { subject: format!("cannot {action} of state {name:?}"), source }
}

fn encode<T: Serialize + DeserializeOwned>(value: &T, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Serde.encode(value, &mut bytes).map_err(failed("encode a value", name))?;
    Ok(bytes)
}

fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8], name: &str) -> Result<T> {
    Serde.decode(bytes).map_err(failed("decode a value", name))
}

impl OperatorStates {
    pub(super) fn new(budget: &Budget, restored: Vec<Arc<OperatorState>>) -> Self {
        let lease = budget.lease(restored.iter().map(|state| total_cost(&state.data)).sum());
        let mut states = Self { states: Vec::new(), lease, bytes_max: budget.limit_bytes() / 4 };
        restored.into_iter().for_each(|state| _ = states.add(state));
        states
    }

    fn add(&mut self, state: Arc<OperatorState>) -> u64 {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let id = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.states.push((id, state));
        id
    }

    pub(super) fn share(&self) -> Vec<Arc<OperatorState>> {
        self.states.iter().map(|(_, state)| state.clone()).collect()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.states.iter().map(|(_, state)| &*state.name)
    }

    /// The stored schema of the state with this name.
    pub(super) fn schema(&self, name: &str) -> Option<&[u8]> {
        self.states.iter().find(|(_, state)| state.name == name).map(|(_, state)| &*state.schema)
    }

    pub(super) fn remove(&mut self, name: &str) -> bool {
        let Some(at) = self.names().position(|other| other == name) else { return false };
        self.lease.resize(self.lease.bytes() - total_cost(&self.states.remove(at).1.data));
        true
    }

    pub(super) fn register_list<T: Serialize + DeserializeOwned>(
        &mut self,
        state: OperatorListState<T>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<OperatorListHandle<T>> {
        self.register(state.0, Ok(None), keyed_schema)
    }

    pub(super) fn register_broadcast<M: Key + ?Sized, T: Serialize + DeserializeOwned>(
        &mut self,
        state: BroadcastState<M, T>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<BroadcastHandle<M, T>> {
        self.register(state.0, key_shape::<M::Owned>().map(Some), keyed_schema)
    }

    fn register<T: Serialize + DeserializeOwned, D>(
        &mut self,
        Declared { name, role, migrations }: Declared<T>,
        map_key: Result<Option<Shape>, CodecError>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<OperatorHandle<D>> {
        let unfit = || failed("use the types", &name);
        let (map_key, value) = (map_key.map_err(unfit())?, Codec::<T>::shape(&Serde).map_err(unfit())?);
        let schema = Schema { role, keyed: None, map_key, value };
        if let Some(stored) = keyed_schema(&name) {
            return Err(schema.mismatch(&name, Schema::from_bytes(&stored).as_ref()));
        }
        let mut data = match role {
            Role::SplitList => OperatorData::Split(Vec::new()),
            Role::UnionList => OperatorData::Union(Vec::new()),
            _ => OperatorData::Broadcast(Default::default()),
        };
        if let Some((id, state)) = self.states.iter().find(|(_, state)| state.name == name) {
            let stored = Schema::from_bytes(&state.schema).ok_or_else(|| schema.mismatch(&name, None))?;
            if stored == schema {
                return Ok(OperatorHandle { id: *id, types: PhantomData });
            }
            let migration = Migration::find(&migrations, &stored, &schema).map_err(unfit())?;
            let migration = migration.ok_or_else(|| schema.mismatch(&name, Some(&stored)))?;
            data = state.data.clone();
            for value in data.values_mut() {
                *value = encode(&(migration.decode)(value).map_err(failed("migrate a value", &name))?, &name)?;
            }
            self.remove(&name);
            self.lease.resize(self.lease.bytes() + total_cost(&data));
        }
        let state = OperatorState { name: name.into_owned(), schema: schema.to_bytes(), data };
        Ok(OperatorHandle { id: self.add(Arc::new(state)), types: PhantomData })
    }

    fn position(&self, id: u64) -> Result<usize> {
        let unknown = |_| Error::Invalid("the state has been dropped, or was registered with another store".to_owned());
        self.states.binary_search_by_key(&id, |(id, _)| *id).map_err(unknown)
    }

    fn get(&self, id: u64) -> Result<&OperatorState> {
        Ok(&self.states[self.position(id)?].1)
    }

    /// The data to change, once it is clear that there is room for `added` bytes in place of `removed`.
    fn change(&mut self, id: u64, removed: usize, added: usize) -> Result<&mut OperatorData> {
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

    pub(super) fn list<T>(&mut self, handle: OperatorListHandle<T>) -> OperatorList<'_, T> {
        OperatorList { states: self, handle }
    }

    pub(super) fn broadcast<M: ?Sized, T>(&self, handle: BroadcastHandle<M, T>) -> Broadcast<'_, M, T> {
        Broadcast { states: self, handle }
    }

    pub(super) fn broadcast_mut<M: ?Sized, T>(&mut self, handle: BroadcastHandle<M, T>) -> BroadcastMut<'_, M, T> {
        BroadcastMut { states: self, handle }
    }
}

impl fmt::Debug for OperatorStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}

/// A store's operator list.
#[derive(Debug)]
pub struct OperatorList<'s, T> {
    states: &'s mut OperatorStates,
    handle: OperatorListHandle<T>,
}

impl<T: Serialize + DeserializeOwned> OperatorList<'_, T> {
    /// The elements, in order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let state = self.states.get(self.handle.id)?;
        state.data.items().iter().map(|item| decode(item, &state.name)).collect()
    }

    /// Adds an element at the end.
    pub fn add(&mut self, element: &T) -> Result<()> {
        self.write(false, [element])
    }

    /// Replaces the elements.
    pub fn set(&mut self, elements: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        self.write(true, elements)
    }

    /// Removes all elements.
    pub fn clear(&mut self) -> Result<()> {
        self.write(true, None::<T>)
    }

    fn write(&mut self, replace: bool, elements: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        let state = self.states.get(self.handle.id)?;
        let new =
            elements.into_iter().map(|element| encode(element.borrow(), &state.name)).collect::<Result<Vec<_>>>()?;
        let (removed, added) =
            (if replace { total_cost(&state.data) } else { 0 }, new.iter().map(|it| cost(&[], it)).sum());
        if let OperatorData::Split(items) | OperatorData::Union(items) =
            self.states.change(self.handle.id, removed, added)?
        {
            items.splice(if replace { 0 } else { items.len() }.., new);
        }
        Ok(())
    }
}

/// A store's broadcast map, for reading.
#[derive(Debug)]
pub struct Broadcast<'s, M: ?Sized, T> {
    states: &'s OperatorStates,
    handle: BroadcastHandle<M, T>,
}

/// The state, the encoded key and its value.
type Found<'s> = (&'s OperatorState, Vec<u8>, Option<&'s [u8]>);

impl<'s, M: Key + ?Sized, T: Serialize + DeserializeOwned> Broadcast<'s, M, T> {
    fn find(&self, map_key: &M) -> Result<Found<'s>> {
        let (state, mut key) = (self.states.get(self.handle.id)?, Vec::new());
        encode_key(map_key, &mut key).map_err(failed("encode a map key", &state.name))?;
        let value = state.data.entries().and_then(|entries| entries.get(&key)).map(Vec::as_slice);
        Ok((state, key, value))
    }

    /// The value for `map_key`.
    pub fn get(&self, map_key: &M) -> Result<Option<T>> {
        let (state, _, value) = self.find(map_key)?;
        value.map(|value| decode(value, &state.name)).transpose()
    }

    /// Whether there is an entry for `map_key`.
    pub fn contains(&self, map_key: &M) -> Result<bool> {
        Ok(self.find(map_key)?.2.is_some())
    }

    /// The entries, in key order.
    pub fn to_vec(&self) -> Result<Vec<(M::Owned, T)>> {
        let OperatorState { name, data, .. } = self.states.get(self.handle.id)?;
        let entries = data.entries().into_iter().flatten();
        entries
            .map(|(key, value)| Ok((decode_key(key).map_err(failed("decode a map key", name))?, decode(value, name)?)))
            .collect()
    }
}

/// A store's broadcast map, for changing. Make the same changes in every store of the operator.
#[derive(Debug)]
pub struct BroadcastMut<'s, M: ?Sized, T> {
    states: &'s mut OperatorStates,
    handle: BroadcastHandle<M, T>,
}

impl<M: Key + ?Sized, T: Serialize + DeserializeOwned> BroadcastMut<'_, M, T> {
    /// Adds or replaces an entry.
    pub fn put(&mut self, map_key: &M, value: &T) -> Result<()> {
        self.write(map_key, Some(value))
    }

    /// Removes an entry.
    pub fn remove(&mut self, map_key: &M) -> Result<()> {
        self.write(map_key, None)
    }

    /// Removes all entries.
    pub fn clear(&mut self) -> Result<()> {
        let removed = total_cost(&self.states.get(self.handle.id)?.data);
        *self.states.change(self.handle.id, removed, 0)? = OperatorData::Broadcast(Default::default());
        Ok(())
    }

    fn write(&mut self, map_key: &M, value: Option<&T>) -> Result<()> {
        let (state, key, old) = self.states.broadcast(self.handle).find(map_key)?;
        let new = value.map(|value| encode(value, &state.name)).transpose()?;
        let [removed, added] = [old, new.as_deref()].map(|value| value.map_or(0, |value| cost(&key, value)));
        if let OperatorData::Broadcast(entries) = self.states.change(self.handle.id, removed, added)? {
            match new {
                Some(new) => entries.insert(key, new),
                None => entries.remove(&key),
            };
        }
        Ok(())
    }
}
