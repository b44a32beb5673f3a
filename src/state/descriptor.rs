//! Declaring a state, and the handle that registering it gives.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cell::Cell;
use super::schema::Layout;
use super::ttl::Ttl;
use crate::codec::CodecError;
use crate::engine::{RowKind, StateId};

/// A type that can be a key or a namespace: any serde type that is `Ord`, and borrowed forms such as `str`.
///
/// `Ord` keeps out hash maps and floats, whose equal values can serialize differently.
pub trait Key: Serialize + Ord + ToOwned<Owned: Serialize + DeserializeOwned> {}

impl<T: Serialize + Ord + ToOwned<Owned: Serialize + DeserializeOwned> + ?Sized> Key for T {}

/// A kind of state, with its types. Only this crate implements it.
pub trait Kind: sealed::Kind {
    /// Reads and writes the state of one key.
    type View<'k>: sealed::View<'k, Self>;
}

pub(super) mod sealed {
    use super::{Cell, CodecError, Layout, RowKind};

    pub trait Kind: Sized {
        const ROWS: RowKind;

        fn layout(&self) -> Result<Layout, CodecError>;
    }

    pub trait View<'k, K> {
        fn new(kind: K, cell: Cell<'k>) -> Self;
    }
}

/// Declares a state of kind `S` with namespaces of type `N`. Create one through an alias such as
/// [`ValueState`](super::ValueState), and pass it to [`Store::register`](super::Store::register).
pub struct Descriptor<S, N: ?Sized = ()> {
    pub(super) name: Cow<'static, str>,
    pub(super) ttl: Option<Ttl>,
    pub(super) kind: S,
    namespace: PhantomData<fn(&N)>,
}

impl<S, N: ?Sized> Descriptor<S, N> {
    pub(super) const fn of(name: &'static str, kind: S) -> Self {
        Self { name: Cow::Borrowed(name), ttl: None, kind, namespace: PhantomData }
    }

    /// Replaces the name, for one that is not known at compile time.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Cow::Owned(name.into()), ..self }
    }

    /// Lets the state expire. Without this it lives until it is cleared.
    #[must_use]
    pub const fn ttl(mut self, ttl: Ttl) -> Self {
        self.ttl = Some(ttl);
        self
    }
}

impl<S: Clone, N: ?Sized> Clone for Descriptor<S, N> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), kind: self.kind.clone(), ..*self }
    }
}

impl<S, N: ?Sized> fmt::Debug for Descriptor<S, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor").field("name", &self.name).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

/// A registered state. It is `Copy` if its codec is, and works only with the store that returned it.
pub struct Handle<S, N: ?Sized = ()> {
    pub(super) id: StateId,
    pub(super) kind: S,
    pub(super) namespace: PhantomData<fn(&N)>,
}

impl<S: Clone, N: ?Sized> Clone for Handle<S, N> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), ..*self }
    }
}

impl<S: Copy, N: ?Sized> Copy for Handle<S, N> {}

impl<S, N: ?Sized> fmt::Debug for Handle<S, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("id", &self.id).finish_non_exhaustive()
    }
}
