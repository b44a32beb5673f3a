//! The store, and the scope of one key.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Builder;
use super::cell::Cell;
use super::descriptor::{Descriptor, Handle, Key, Kind, sealed::View};
use super::keys::Keys;
use super::schema::Schema;
use crate::checkpoint::{Checkpoint, Checkpointer, Contents, Position};
use crate::codec::{Codec, CodecError, Serde, Shape, encode_key, key_shape};
use crate::engine::{Engine, KeyGroup, RowKey, StateSpec, Stats, WriterGuard};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sst::key_hash;

/// Keyed state with keys of type `K`, for one stream operator on one thread at a time.
///
/// The checkpoint is the commit: after a crash or a drop, the store opens at its last completed checkpoint, with the
/// source position that was saved in it. It never checkpoints by itself.
pub struct Store<K: ?Sized> {
    engine: Engine,
    checkpointer: Checkpointer,
    key_shape: Shape,
    max_parallelism: u16,
    restored_position: Option<Position>,
    /// Tracing a type takes longer than a checkpoint may pause, so it is done once.
    position_shape: Option<(TypeId, Shape)>,
    buffers: Buffers,
    key: PhantomData<fn(&K)>,
}

#[derive(Default)]
struct Buffers {
    key: Vec<u8>,
    namespace: Vec<u8>,
    value: Vec<u8>,
}

#[inline(always)]
fn codec_error(subject: impl Into<String>) -> impl FnOnce(CodecError) -> Error {
    |source| Error::Codec { subject: subject.into(), source }
}

impl<K: Key + ?Sized> Store<K> {
    /// Starts opening a store whose working files are in `dir`. That is a cache: only checkpoints are durable.
    pub fn builder(dir: impl Into<PathBuf>) -> Builder<K> {
        Builder::new(dir.into())
    }

    pub(super) fn new(
        engine: Engine,
        checkpointer: Checkpointer,
        key_shape: Shape,
        max_parallelism: u16,
        restored_position: Option<Position>,
    ) -> Self {
        let (position_shape, buffers, key) = Default::default();
        Self { engine, checkpointer, key_shape, max_parallelism, restored_position, position_shape, buffers, key }
    }

    /// Declares a state, or finds it again by its name.
    ///
    /// It fails if the state is stored with other types, or if the codec could not read back what it writes. The
    /// TTL may differ from the stored one. A stored state that is never registered is kept.
    pub fn register<S: Kind, N: Key + ?Sized>(&mut self, descriptor: Descriptor<S, N>) -> Result<Handle<S, N>> {
        let Descriptor { name, ttl, kind, .. } = descriptor;
        let unfit = || codec_error(format!("cannot use the types of state {name:?}"));
        let (namespace, layout) = (key_shape::<N::Owned>().map_err(unfit())?, kind.layout().map_err(unfit())?);
        let schema = Schema { key: self.key_shape.clone(), namespace, layout };
        let mut spec = StateSpec::new(name.clone(), S::ROWS).ttl(ttl.map(|ttl| ttl.duration));
        spec.schema = match self.engine.state(&name).map(|stored| (Schema::from_bytes(&stored.schema), stored.schema)) {
            None => schema.to_bytes(),
            Some((Some(stored), bytes)) if stored == schema => bytes,
            Some((stored, _)) => {
                let stored = stored.map_or("untyped bytes".to_owned(), |stored| stored.to_string());
                return Err(Error::Incompatible(format!(
                    "state {name:?} is stored as {stored}, but declared as {schema}"
                )));
            }
        };
        Ok(Handle { id: self.engine.register(&spec)?, kind, namespace: PhantomData })
    }

    /// Selects a key. It is encoded and hashed once, for any number of states.
    ///
    /// A key that cannot be encoded or is too long fails the first call that uses it.
    #[inline]
    pub fn key(&mut self, key: &K) -> Keyed<'_> {
        let Buffers { key: bytes, namespace, value } = &mut self.buffers;
        bytes.clear();
        let row = encode_key(key, bytes).map_err(codec_error("cannot encode the key")).and_then(|()| {
            // The low half of the hash, since the high half orders the rows within a group.
            let group = (u64::from(key_hash(bytes) as u32) * u64::from(self.max_parallelism)) >> 32;
            RowKey::new(KeyGroup(group as u16), bytes, &[])
        });
        Keyed { writer: self.engine.writer(), row: row.map_err(Box::new), namespace, value }
    }

    /// The keys that have a live item in `state`. It first waits for a flush, so it is no call to make per event.
    pub fn keys<S, N: ?Sized>(&mut self, state: Handle<S, N>) -> Result<Keys<K>> {
        self.engine.rows(state.id).map(Keys::new)
    }

    /// The source position in the checkpoint that the store was opened at, or `None` if it began empty.
    pub fn position<P: Serialize + DeserializeOwned>(&self) -> Result<Option<P>> {
        let Some(Position { shape: stored, bytes }) = &self.restored_position else { return Ok(None) };
        let shape = Codec::<P>::shape(&Serde).map_err(codec_error("cannot use the position's type"))?;
        if shape != *stored {
            return Err(Error::Incompatible(format!("the position is stored as {stored}, but read as {shape}")));
        }
        Serde.decode(bytes).map(Some).map_err(codec_error("cannot decode the position"))
    }

    /// Whether the checkpoint interval has passed and no checkpoint is running. It is cheap enough for every event.
    #[inline]
    pub fn checkpoint_due(&self) -> bool {
        self.checkpointer.is_due()
    }

    /// Starts a checkpoint of the state as it is now, with `position`: where the source should resume.
    ///
    /// It returns at once, unless eight checkpoints are running already. If an earlier checkpoint has failed and
    /// nobody waited for it, this returns that error and starts nothing; the next call starts one again.
    pub fn checkpoint<P: Serialize + DeserializeOwned + 'static>(&mut self, position: &P) -> Result<Checkpoint> {
        let started = monotonic_now();
        let shape = match &self.position_shape {
            Some((traced, shape)) if *traced == TypeId::of::<P>() => shape,
            _ => {
                let shape = Codec::<P>::shape(&Serde).map_err(codec_error("cannot use the position's type"))?;
                &self.position_shape.insert((TypeId::of::<P>(), shape)).1
            }
        };
        let mut bytes = Vec::new();
        Serde.encode(position, &mut bytes).map_err(codec_error("cannot encode the position"))?;
        let contents =
            Contents { max_parallelism: self.max_parallelism, position: Position { shape: shape.clone(), bytes } };
        self.checkpointer.start(&mut self.engine, contents, started)
    }

    /// Flushes, then waits for the compactions that are due. For benchmarks, and before measuring the disk.
    pub fn settle(&mut self) -> Result<()> {
        self.engine.settle()
    }

    /// Rewrites all working files once, without what has expired or been deleted. The next checkpoint uploads them all.
    pub fn compact(&mut self) -> Result<()> {
        self.engine.compact()
    }

    /// What the store holds, and what it has done.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Waits for running checkpoints, and reports the first failure among those that nobody waited for.
    ///
    /// It takes no checkpoint: changes since the last one are discarded. Dropping the store does the same, silently.
    pub fn close(mut self) -> Result<()> {
        self.checkpointer.finish()
    }
}

impl<K: ?Sized> Drop for Store<K> {
    fn drop(&mut self) {
        let _ = self.checkpointer.finish();
    }
}

impl<K: ?Sized> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("engine", &self.engine).finish_non_exhaustive()
    }
}

/// The state of one key. Keep it for one event: while it exists, the store gives no memory back to a shared budget.
#[derive(Debug)]
pub struct Keyed<'s> {
    writer: WriterGuard<'s>,
    row: Result<RowKey<'s>, Box<Error>>,
    namespace: &'s mut Vec<u8>,
    value: &'s mut Vec<u8>,
}

impl Keyed<'_> {
    /// This key's part of a state without namespaces.
    #[inline(always)]
    pub fn state<S: Kind>(&mut self, state: Handle<S>) -> S::View<'_> {
        let cell = Cell { writer: &mut self.writer, state: state.id, key: self.row.clone(), buffer: self.value };
        View::new(state.kind, cell)
    }

    /// This key's part of a state in one namespace, such as a window.
    #[inline]
    pub fn state_in<S: Kind, N: Key + ?Sized>(&mut self, state: Handle<S, N>, namespace: &N) -> S::View<'_> {
        self.namespace.clear();
        let encoded = encode_key(namespace, self.namespace).map_err(codec_error("cannot encode the namespace"));
        let key = self.row.clone().and_then(|row| Ok(encoded.and_then(|()| row.in_namespace(self.namespace))?));
        View::new(state.kind, Cell { writer: &mut self.writer, state: state.id, key, buffer: self.value })
    }
}
