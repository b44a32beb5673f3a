//! Declaring an operator state, and the handle that registering it gives.

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::Serde;
use crate::state::descriptor::Migration;
use crate::state::schema::Role;

/// Declares an operator state of kind `S`, with items of type `T`.
///
/// Create one through [`OperatorListState`](crate::OperatorListState) or [`BroadcastState`](crate::BroadcastState).
#[must_use = "a descriptor does nothing until it is registered"]
pub struct OperatorDescriptor<S, T> {
    pub(super) name: &'static str,
    pub(super) role: Role,
    pub(super) migrations: Vec<Migration<T>>,
    kind: PhantomData<S>,
}

impl<S, T> OperatorDescriptor<S, T> {
    pub(super) const fn of(name: &'static str, role: Role) -> Self {
        Self { name, role, migrations: Vec::new(), kind: PhantomData }
    }

    /// See [`Descriptor::migrate_from`](crate::Descriptor::migrate_from).
    pub fn migrate_from<Old: Serialize + DeserializeOwned>(
        self,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.try_migrate_from(move |old| Ok::<_, Infallible>(convert(old)))
    }

    /// See [`Descriptor::try_migrate_from`](crate::Descriptor::try_migrate_from).
    pub fn try_migrate_from<Old: Serialize + DeserializeOwned, E: fmt::Display>(
        mut self,
        convert: impl Fn(Old) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        self.migrations.push(Migration::new(Serde, convert));
        self
    }
}

impl<S, T> fmt::Debug for OperatorDescriptor<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperatorDescriptor").field(&self.name).field(&self.role).finish()
    }
}

/// A registered operator state. The aliases [`OperatorListHandle`](crate::OperatorListHandle) and
/// [`BroadcastHandle`](crate::BroadcastHandle) name its type.
pub struct OperatorHandle<S, T> {
    /// Drawn from one counter for the process, so that no other store accepts it.
    pub(super) id: u64,
    pub(super) types: PhantomData<fn(S, T) -> T>,
}

impl<S, T> Clone for OperatorHandle<S, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S, T> Copy for OperatorHandle<S, T> {}

impl<S, T> fmt::Debug for OperatorHandle<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OperatorHandle").field(&self.id).finish()
    }
}
