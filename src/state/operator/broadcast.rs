//! Broadcast maps.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::descriptor::{OperatorDescriptor, OperatorHandle};
use super::states::{OperatorStates, cost, decode, encode, failed, total_cost};
use crate::checkpoint::{OperatorData, OperatorState};
use crate::codec::{decode_key, encode_key, map_key_shape};
use crate::error::Result;
use crate::state::descriptor::Key;
use crate::state::schema::Role;

/// Declares a map from `M` to `T` that every store of an operator holds alike, such as a set of rules. Pass it to
/// [`Store::register_broadcast`](crate::Store::register_broadcast).
pub type BroadcastState<M, T> = OperatorDescriptor<BroadcastKind<M>, T>;

/// A registered [`BroadcastState`]. It is `Copy`, and works only with the store that returned it.
pub type BroadcastHandle<M, T> = OperatorHandle<BroadcastKind<M>, T>;

/// The kind of a [`BroadcastState`].
#[derive(Debug)]
pub struct BroadcastKind<M: ?Sized>(PhantomData<fn(&M)>);

impl<M: ?Sized, T> BroadcastState<M, T> {
    /// Broadcast state under `name`. On a rescale, each new store gets the map of one old store.
    pub const fn new(name: &'static str) -> Self {
        Self::of(name, Role::Broadcast)
    }
}

impl OperatorStates {
    pub(in crate::state) fn register_broadcast<M: Key + ?Sized, T: Serialize + DeserializeOwned>(
        &mut self,
        state: BroadcastState<M, T>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<BroadcastHandle<M, T>> {
        self.register(state, map_key_shape::<M>().map(Some), keyed_schema)
    }

    pub(in crate::state) fn broadcast<M: ?Sized, T>(&self, handle: BroadcastHandle<M, T>) -> Broadcast<'_, M, T> {
        Broadcast { states: self, handle }
    }

    pub(in crate::state) fn broadcast_mut<M: ?Sized, T>(
        &mut self,
        handle: BroadcastHandle<M, T>,
    ) -> BroadcastMut<'_, M, T> {
        BroadcastMut { states: self, handle }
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
