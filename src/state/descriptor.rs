//! Declaring a state, and the handle that registering it gives.

use std::borrow::Cow;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cell::Cell;
use super::schema::{Role, Schema};
use super::ttl::{ReadRules, Ttl};
use crate::codec::{Codec, CodecError, Serde, Shape, key_shape};
use crate::engine::{RowKey, StateId};
use crate::error::{Error, Result};

/// A type that can be a key, a namespace or a map key: any serde type that is `Ord`, and borrowed forms such as `str`.
///
/// `Ord` keeps out hash maps and floats, whose equal values can serialize differently.
pub trait Key: Serialize + Ord + ToOwned<Owned: Serialize + DeserializeOwned> {}

impl<T: Serialize + Ord + ToOwned<Owned: Serialize + DeserializeOwned> + ?Sized> Key for T {}

/// A kind of keyed state that stores items of type `T` through the codec `C`. Only this crate implements it.
pub trait Kind<T, C>: sealed::Kind {
    /// Reads and writes the state of one key.
    type View<'k>: sealed::View<'k, Self, C>;
}

/// The kinds whose namespaces can be merged: list, reducing and aggregating state.
pub trait Mergeable<T, C>: Kind<T, C> + sealed::Merge<T, C> {}

pub(super) mod sealed {
    use super::{Cell, CodecError, Result, Role, RowKey, Shape};

    pub trait Kind: Sized {
        fn role(&self) -> Role;

        fn map_key() -> Result<Option<Shape>, CodecError> {
            Ok(None)
        }
    }

    pub trait View<'k, S, C> {
        fn new(kind: S, codec: C, cell: Cell<'k>) -> Self;
    }

    pub trait Merge<T, C> {
        /// Moves the rows at `sources`, which are distinct, into the row of `target`.
        fn merge(&self, codec: &C, target: &mut Cell<'_>, sources: &[RowKey<'_>]) -> Result<()>;
    }
}

type Decode<T> = dyn Fn(&[u8]) -> Result<T, CodecError> + Send + Sync;

/// Reads items that were stored as an earlier type.
pub(super) struct Migration<T> {
    pub(super) shape: Result<Shape, CodecError>,
    pub(super) decode: Arc<Decode<T>>,
}

impl<T> Clone for Migration<T> {
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), decode: self.decode.clone() }
    }
}

impl<T> Migration<T> {
    pub(super) fn new<Old, E: fmt::Display>(
        codec: impl Codec<Old>,
        convert: impl Fn(Old) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        let shape = codec.shape();
        Self { shape, decode: Arc::new(move |bytes| convert(codec.decode(bytes)?).map_err(CodecError::new)) }
    }
}

/// Declares a keyed state of kind `S`, with items of type `T`, namespaces of type `N` and the codec `C`.
///
/// Create one through an alias such as [`ValueState`](crate::ValueState), and pass it to
/// [`Store::register`](crate::Store::register).
#[must_use = "a descriptor does nothing until it is registered"]
pub struct Descriptor<S, T, N: ?Sized = (), C = Serde> {
    pub(super) name: Cow<'static, str>,
    pub(super) ttl: Option<Ttl>,
    pub(super) queryable: bool,
    pub(super) kind: S,
    pub(super) codec: C,
    pub(super) migrations: Vec<Migration<T>>,
    namespace: PhantomData<fn(&N)>,
}

impl<S, T, N: ?Sized> Descriptor<S, T, N> {
    pub(super) const fn of(name: &'static str, kind: S) -> Self {
        Self {
            name: Cow::Borrowed(name),
            ttl: None,
            queryable: false,
            kind,
            codec: Serde,
            migrations: Vec::new(),
            namespace: PhantomData,
        }
    }
}

impl<S: Copy, T, N: ?Sized> Descriptor<S, T, N> {
    /// Stores the items through `codec` instead of [`Serde`].
    #[allow(clippy::mem_replace_with_default, reason = "`mem::take` is not const")]
    pub const fn codec<C>(mut self, codec: C) -> Descriptor<S, T, N, C> {
        // A constant cannot take a value apart, so the fields are swapped for empty ones that need no dropping.
        let name = mem::replace(&mut self.name, Cow::Borrowed(""));
        let migrations = mem::replace(&mut self.migrations, Vec::new());
        let (ttl, queryable, kind) = (self.ttl, self.queryable, self.kind);
        let descriptor = Descriptor { name, ttl, queryable, kind, codec, migrations, namespace: PhantomData };
        mem::forget(self);
        descriptor
    }
}

impl<S, T, N: ?Sized, C> Descriptor<S, T, N, C> {
    /// Replaces the name, for one that is not known at compile time.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Cow::Owned(name.into()), ..self }
    }

    /// Lets the items expire. Without this they live until they are removed.
    pub const fn ttl(mut self, ttl: Ttl) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Lets a query server answer from this state. The mark is saved in checkpoints. A [`Reader`](crate::Reader) in
    /// the same process needs none.
    pub const fn queryable(mut self) -> Self {
        self.queryable = true;
        self
    }

    /// If the items are stored as `Old`, registering rewrites each through `convert`, and keeps its TTL stamp.
    ///
    /// Declare one migration for each type that may still be stored. None runs if the stored type is already `T`.
    pub fn migrate_from<Old: Serialize + DeserializeOwned>(
        self,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.migrate_from_codec(Serde, convert)
    }

    /// Like [`Self::migrate_from`], for items that were stored through `codec`.
    pub fn migrate_from_codec<Old>(
        self,
        codec: impl Codec<Old>,
        convert: impl Fn(Old) -> T + Send + Sync + 'static,
    ) -> Self {
        self.try_migrate_from_codec(codec, move |old| Ok::<_, Infallible>(convert(old)))
    }

    /// Like [`Self::migrate_from`], for a conversion that can fail. Registering then fails with [`Error::Codec`], and
    /// the state stays as it was.
    ///
    /// ```
    /// use siltstone::{Store, ValueState};
    /// # let dir = tempfile::tempdir()?;
    ///
    /// let mut store = Store::<str>::builder(dir.path()).open()?;
    /// let age = store.register(ValueState::<String>::new("age"))?;
    /// store.key("ada").state(age).set(&"unknown".to_owned())?;
    ///
    /// let parsed = ValueState::<u8>::new("age").try_migrate_from(|text: String| text.parse::<u8>());
    /// assert!(store.register(parsed).is_err());
    /// assert_eq!(store.key("ada").state(age).get()?.as_deref(), Some("unknown"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_migrate_from<Old: Serialize + DeserializeOwned, E: fmt::Display>(
        self,
        convert: impl Fn(Old) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        self.try_migrate_from_codec(Serde, convert)
    }

    /// Like [`Self::try_migrate_from`], for items that were stored through `codec`.
    pub fn try_migrate_from_codec<Old, E: fmt::Display>(
        mut self,
        codec: impl Codec<Old>,
        convert: impl Fn(Old) -> Result<T, E> + Send + Sync + 'static,
    ) -> Self {
        self.migrations.push(Migration::new(codec, convert));
        self
    }
}

impl<S: Kind<T, C>, T, N: Key + ?Sized, C: Codec<T>> Descriptor<S, T, N, C> {
    pub(super) fn unfit(&self) -> impl FnOnce(CodecError) -> Error {
        |source| Error::Codec { subject: format!("cannot use the types of state {:?}", self.name), source }
    }

    pub(super) fn schema(&self, key: Shape) -> Result<Schema> {
        let keyed = Some((key, key_shape::<N::Owned>().map_err(self.unfit())?));
        let (map_key, value) = (S::map_key().map_err(self.unfit())?, self.codec.shape().map_err(self.unfit())?);
        Ok(Schema { role: self.kind.role(), keyed, map_key, value })
    }
}

impl<S: Clone, T, N: ?Sized, C: Clone> Clone for Descriptor<S, T, N, C> {
    fn clone(&self) -> Self {
        let (name, kind, codec) = (self.name.clone(), self.kind.clone(), self.codec.clone());
        Self { name, kind, codec, migrations: self.migrations.clone(), ..*self }
    }
}

impl<S, T, N: ?Sized, C> fmt::Debug for Descriptor<S, T, N, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Descriptor").field("name", &self.name).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

/// A registered keyed state. It is `Copy` if its codec and its function are, and works only with the store that
/// returned it. Aliases such as [`ValueHandle`](crate::ValueHandle) name its type.
///
/// With any other store, and after its state is dropped or migrated, reads and writes fail with [`Error::Invalid`].
pub struct Handle<S, T, N: ?Sized = (), C = Serde> {
    pub(super) id: StateId,
    pub(super) rules: ReadRules,
    pub(super) kind: S,
    pub(super) codec: C,
    pub(super) types: PhantomData<fn(T, &N) -> T>,
}

impl<S: Clone, T, N: ?Sized, C: Clone> Clone for Handle<S, T, N, C> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), codec: self.codec.clone(), ..*self }
    }
}

impl<S: Copy, T, N: ?Sized, C: Copy> Copy for Handle<S, T, N, C> {}

impl<S, T, N: ?Sized, C> fmt::Debug for Handle<S, T, N, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("id", &self.id).finish_non_exhaustive()
    }
}
