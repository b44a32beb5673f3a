//! Typed reads from outside a store.

use std::fmt;
use std::marker::PhantomData;

use super::aggregating::{Aggregate, AggregatingKind, ReducingKind};
use super::descriptor::{Descriptor, Key, Kind};
use super::keyed::unencodable;
use super::list::ListKind;
use super::map::MapKind;
use super::schema::Schema;
use super::value::ValueKind;
use super::view::{Request, Source};
use crate::codec::{Codec, CodecError, Serde, decode_key, encode_key, key_shape};
use crate::error::{Error, Result};

/// Items with their encoded map keys.
type Items<T> = Vec<(Vec<u8>, T)>;

/// The kinds of state that can be queried: all but timers.
pub trait Readable<T, C>: Kind<T, C> {
    /// An `Option` of a value or a result, a `Vec` of a list's elements, or a `Vec` of a map's entries in key order.
    type Output;

    /// What a row's items add up to.
    #[doc(hidden)]
    fn output(&self, items: Items<T>) -> Result<Self::Output, CodecError>;
}

impl<T, C: Codec<T>> Readable<T, C> for ValueKind {
    type Output = Option<T>;

    fn output(&self, mut items: Items<T>) -> Result<Option<T>, CodecError> {
        Ok(items.pop().map(|(_, value)| value))
    }
}

impl<T, C: Codec<T>> Readable<T, C> for ReducingKind<T> {
    type Output = Option<T>;

    fn output(&self, items: Items<T>) -> Result<Option<T>, CodecError> {
        Readable::<T, C>::output(&ValueKind, items)
    }
}

impl<A: Aggregate, C: Codec<A::Accumulator>> Readable<A::Accumulator, C> for AggregatingKind<A> {
    type Output = Option<A::Output>;

    fn output(&self, mut items: Items<A::Accumulator>) -> Result<Self::Output, CodecError> {
        Ok(items.pop().map(|(_, accumulator)| self.0.result(accumulator)))
    }
}

impl<T, C: Codec<T>> Readable<T, C> for ListKind {
    type Output = Vec<T>;

    fn output(&self, items: Items<T>) -> Result<Vec<T>, CodecError> {
        Ok(items.into_iter().map(|(_, element)| element).collect())
    }
}

impl<M: Key + ?Sized, T, C: Codec<T>> Readable<T, C> for MapKind<M> {
    type Output = Vec<(M::Owned, T)>;

    fn output(&self, items: Items<T>) -> Result<Self::Output, CodecError> {
        items.into_iter().map(|(map_key, value)| Ok((decode_key(&map_key)?, value))).collect()
    }
}

/// Reads one state, with keys of type `K`, from a [`Reader`](crate::Reader) or any other [`Source`].
///
/// It honours the TTL and never refreshes it. A state that is stored with other types is an error.
///
/// ```
/// use siltstone::{Query, Store, ValueState};
/// # let dir = tempfile::tempdir()?;
///
/// const VISITS: ValueState<u64> = ValueState::new("visits");
/// let mut store = Store::<str>::builder(dir.path()).open()?;
/// let visits = store.register(VISITS)?;
/// let (reader, query) = (store.reader()?, Query::new(VISITS)?);
///
/// store.key("ada").state(visits).set(&1)?;
/// assert_eq!(query.get(&reader, "ada")?, None);
/// store.checkpoint(&())?.wait()?;
/// assert_eq!(query.get(&reader, "ada")?, Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Query<K: ?Sized, S, T, N: ?Sized = (), C = Serde> {
    state: Descriptor<S, T, N, C>,
    schema: Schema,
    schema_bytes: Vec<u8>,
    key: PhantomData<fn(&K)>,
}

fn encoded(what: &'static str, key: &(impl Key + ?Sized)) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode_key(key, &mut bytes).map(|()| bytes).map_err(unencodable(what))
}

impl<K: Key + ?Sized, S: Readable<T, C>, T, N: Key + ?Sized, C: Codec<T>> Query<K, S, T, N, C> {
    /// It traces the types, so make one and keep it.
    pub fn new(state: Descriptor<S, T, N, C>) -> Result<Self> {
        let schema = state.schema(key_shape::<K::Owned>().map_err(state.unfit())?)?;
        Ok(Self { state, schema_bytes: schema.to_bytes(), schema, key: PhantomData })
    }

    /// What `key` holds in one namespace.
    pub fn get_in<R: Source>(&self, source: &R, key: &K, namespace: &N) -> Result<S::Output, R::Error> {
        let items = self.items(source, key, namespace, None)?;
        Ok(self.state.kind.output(items).map_err(self.undecodable())?)
    }

    fn undecodable(&self) -> impl FnOnce(CodecError) -> Error {
        |source| Error::Codec { subject: format!("cannot decode an item of state {:?}", self.state.name), source }
    }

    fn items<R: Source>(
        &self,
        source: &R,
        key: &K,
        namespace: &N,
        map_key: Option<&[u8]>,
    ) -> Result<Items<T>, R::Error> {
        let (name, key, namespace) = (&*self.state.name, encoded("key", key)?, encoded("namespace", namespace)?);
        let row = source.row(Request { map_key, ..Request::new(name, &key, &namespace) })?;
        if row.schema != self.schema_bytes {
            // Equal schemas need not be equal bytes.
            let stored = Schema::from_bytes(&row.schema);
            if stored.as_ref() != Some(&self.schema) {
                let (stored, wanted) = (stored.map_or("untyped bytes".to_owned(), |it| it.to_string()), &self.schema);
                return Err(
                    Error::Incompatible(format!("state {name:?} is stored as {stored}, but read as {wanted}")).into()
                );
            }
        }
        let items = row.items.into_iter().map(|(map_key, bytes)| Ok((map_key, self.state.codec.decode(&bytes)?)));
        Ok(items.collect::<Result<_, _>>().map_err(self.undecodable())?)
    }
}

impl<K: Key + ?Sized, S: Readable<T, C>, T, C: Codec<T>> Query<K, S, T, (), C> {
    /// What `key` holds in a state without namespaces.
    pub fn get<R: Source>(&self, source: &R, key: &K) -> Result<S::Output, R::Error> {
        self.get_in(source, key, &())
    }
}

impl<K: Key + ?Sized, M: Key + ?Sized, T, N: Key + ?Sized, C: Codec<T>> Query<K, MapKind<M>, T, N, C> {
    /// One entry of the map in one namespace, however large that map is.
    pub fn entry_in<R: Source>(&self, source: &R, key: &K, namespace: &N, map_key: &M) -> Result<Option<T>, R::Error> {
        Ok(self.items(source, key, namespace, Some(&encoded("map key", map_key)?))?.pop().map(|(_, value)| value))
    }
}

impl<K: Key + ?Sized, M: Key + ?Sized, T, C: Codec<T>> Query<K, MapKind<M>, T, (), C> {
    /// One entry of a map without namespaces, however large that map is.
    pub fn entry<R: Source>(&self, source: &R, key: &K, map_key: &M) -> Result<Option<T>, R::Error> {
        self.entry_in(source, key, &(), map_key)
    }
}

impl<K: ?Sized, S, T, N: ?Sized, C> fmt::Debug for Query<K, S, T, N, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Query").field(&self.state.name).finish()
    }
}
