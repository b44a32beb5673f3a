//! Operator lists.

use std::borrow::Borrow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::descriptor::{OperatorDescriptor, OperatorHandle};
use super::states::{OperatorStates, cost, decode, encode, total_cost};
use crate::checkpoint::OperatorData;
use crate::error::Result;
use crate::state::schema::Role;

/// Declares a list of `T` for the whole store, such as a source's offsets. Pass it to
/// [`Store::register_list`](crate::Store::register_list).
pub type OperatorListState<T> = OperatorDescriptor<OperatorListKind, T>;

/// A registered [`OperatorListState`]. It is `Copy`, and works only with the store that returned it.
pub type OperatorListHandle<T> = OperatorHandle<OperatorListKind, T>;

/// The kind of an [`OperatorListState`].
#[derive(Debug)]
pub struct OperatorListKind;

impl<T> OperatorListState<T> {
    /// On a rescale, the elements of all stores are dealt out evenly.
    pub const fn split(name: &'static str) -> Self {
        Self::of(name, Role::SplitList)
    }

    /// On a restore, each store gets the elements of all stores.
    pub const fn union(name: &'static str) -> Self {
        Self::of(name, Role::UnionList)
    }
}

impl OperatorStates {
    pub(in crate::state) fn register_list<T: Serialize + DeserializeOwned>(
        &mut self,
        state: OperatorListState<T>,
        keyed_schema: impl FnOnce(&str) -> Option<Vec<u8>>,
    ) -> Result<OperatorListHandle<T>> {
        self.register(state, Ok(None), keyed_schema)
    }

    pub(in crate::state) fn list<T>(&mut self, handle: OperatorListHandle<T>) -> OperatorList<'_, T> {
        OperatorList { states: self, handle }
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
