//! The store.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::Builder;
use super::descriptor::{Descriptor, Handle, Key, Kind};
use super::event_time::EventTime;
use super::keyed::{Buffers, Keyed};
use super::keys::Keys;
use super::metrics::{Meter, Metrics};
use super::operator::{
    Broadcast, BroadcastHandle, BroadcastMut, BroadcastState, OperatorList, OperatorListHandle, OperatorListState,
    OperatorStates,
};
use super::reader::{Publication, Reader, Views};
use super::registration::Declared;
use super::schema::Role;
use super::timers::{Timer, TimerHandle};
use crate::checkpoint::{
    Checkpoint, CheckpointId, Checkpointer, Contents, Location, Position, Preparation, Purpose, RestoreReport, Restored,
};
use crate::codec::{Codec, CodecError, Serde, Shape, decode_key};
use crate::engine::{Engine, KeyGroups, Stats};
use crate::error::{Error, Result};
use crate::fs::{Clock, Fs, monotonic_now};

/// The state of one stream operator, with keys of type `K`. One thread uses it at a time.
///
/// The checkpoint is the commit: after a crash or a drop, the store opens at its last completed checkpoint, with the
/// source position that was saved in it. It never checkpoints by itself.
///
/// ```
/// use siltstone::{Store, ValueState};
/// # let dir = tempfile::tempdir()?;
/// # let clicks = ["ada", "bob", "ada"];
///
/// let mut store = Store::<str>::builder(dir.path()).open()?;
/// let visits = store.register(ValueState::<u64>::new("visits"))?;
/// let resumed_at = store.position::<usize>()?.unwrap_or(0);
/// for (offset, user) in clicks.into_iter().enumerate().skip(resumed_at) {
///     store.key(user).state(visits).update(|n| n.unwrap_or(0) + 1)?;
///     if store.checkpoint_due() {
///         store.checkpoint(&(offset + 1))?;
///     }
/// }
/// store.checkpoint(&clicks.len())?;
/// store.close()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Store<K: ?Sized> {
    pub(super) engine: Engine,
    pub(super) checkpointer: Checkpointer,
    pub(super) operator: OperatorStates,
    pub(super) event_time: EventTime,
    /// Processing time.
    pub(super) clock: Arc<dyn Clock>,
    pub(super) key_shape: Shape,
    pub(super) max_parallelism: u16,
    pub(super) restored: Restored,
    /// Where the plain paths of savepoints are.
    pub(super) checkpoint_fs: Arc<dyn Fs>,
    /// Tracing a type takes longer than a checkpoint may pause, so it is done once.
    pub(super) position_shape: Option<(TypeId, Shape)>,
    pub(super) views: Views,
    pub(super) meter: Arc<Meter>,
    pub(super) buffers: Buffers,
    pub(super) key: PhantomData<fn(&K)>,
}

#[inline(always)]
fn codec_error(subject: impl Into<String>) -> impl FnOnce(CodecError) -> Error {
    |source| Error::Codec { subject: subject.into(), source }
}

fn decode_position<P: Serialize + DeserializeOwned>(Position { shape: stored, bytes }: &Position) -> Result<P> {
    let shape = Codec::<P>::shape(&Serde).map_err(codec_error("cannot use the position's type"))?;
    if shape != *stored {
        return Err(Error::Incompatible(format!("the position is stored as {stored}, but read as {shape}")));
    }
    Serde.decode(bytes).map_err(codec_error("cannot decode the position"))
}

impl<K: Key + ?Sized> Store<K> {
    /// Starts opening a store whose working files are in `dir`. That is a cache: only checkpoints are durable.
    pub fn builder(dir: impl Into<PathBuf>) -> Builder<K> {
        Builder::new(dir.into())
    }

    /// Declares a keyed state, or finds it again by its name.
    ///
    /// It fails if the state is stored with other types and the descriptor has no migration from them, or if the
    /// codec could not read back what it writes. The TTL may differ from the stored one. A stored state that is never
    /// registered is kept. If you register a state twice with different TTLs, use only the later handle.
    pub fn register<S: Kind<T, C>, T, N: Key + ?Sized, C: Codec<T>>(
        &mut self,
        descriptor: Descriptor<S, T, N, C>,
    ) -> Result<Handle<S, T, N, C>> {
        let schema = descriptor.schema(self.key_shape.clone())?;
        let Descriptor { name, ttl, queryable, kind, codec, migrations, .. } = descriptor;
        let former = Vec::from_iter(migrations.iter().map(|migration| migration.shape.clone()));
        let convert = |at: usize, old: &[u8], new: &mut Vec<u8>| codec.encode(&(migrations[at].decode)(old)?, new);
        let declared = Declared { name: &name, schema, ttl, former: &former, convert: &convert };
        let id = declared.register(&mut self.engine, &self.operator, queryable)?;
        self.views.mark(&name, queryable);
        if kind.role() == Role::EventTimers && !self.event_time.timers.iter().any(|(_, other)| *other == id) {
            self.event_time.timers.push((name.into_owned(), id));
        }
        Ok(Handle { id, rules: ttl.map(|ttl| ttl.rules).unwrap_or_default(), kind, codec, types: PhantomData })
    }

    /// Declares an operator list, or finds it again by its name.
    pub fn register_list<T: Serialize + DeserializeOwned>(
        &mut self,
        state: OperatorListState<T>,
    ) -> Result<OperatorListHandle<T>> {
        self.operator.register_list(state, |name| Some(self.engine.state(name)?.schema))
    }

    /// Declares a broadcast map, or finds it again by its name.
    pub fn register_broadcast<M: Key + ?Sized, T: Serialize + DeserializeOwned>(
        &mut self,
        state: BroadcastState<M, T>,
    ) -> Result<BroadcastHandle<M, T>> {
        self.operator.register_broadcast(state, |name| Some(self.engine.state(name)?.schema))
    }

    /// The names of all states, registered or only restored.
    pub fn state_names(&self) -> Vec<String> {
        let keyed = self.engine.states().into_iter().map(|state| state.name);
        keyed.chain(self.operator.names().map(String::from)).collect()
    }

    /// Drops a state of any kind with all that it holds, and returns whether it existed. Its handles fail with
    /// [`Error::Invalid`], also once the name is used for a new state. Like any change, it lasts once a checkpoint has
    /// completed.
    pub fn drop_state(&mut self, name: &str) -> bool {
        self.event_time.timers.retain(|(other, _)| other != name);
        self.views.mark(name, false);
        self.engine.drop_state(name) || self.operator.remove(name)
    }

    /// Selects a key. It is encoded and hashed once, for any number of states.
    ///
    /// A key that cannot be encoded, is too long or belongs to another store fails the first call that uses it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn key(&mut self, key: &K) -> Keyed<'_> {
        Keyed::new(key, self.max_parallelism, self.engine.writer(), &mut self.buffers, &self.operator)
    }

    /// The keys that have a live item in `state`. It first waits for a flush, so it is no call to make per event.
    pub fn keys<S: Kind<T, C>, T, N: ?Sized, C>(&mut self, state: Handle<S, T, N, C>) -> Result<Keys<K>> {
        if state.kind.role().is_timers() {
            return Err(Error::Invalid("timers are ordered by time, so their keys cannot be listed".to_owned()));
        }
        self.engine.rows(state.id).map(Keys::new)
    }

    /// The key groups that this store owns. See [`key_group`](crate::key_group).
    pub fn key_groups(&self) -> KeyGroups {
        self.engine.key_groups()
    }

    /// Reads and changes an operator list.
    pub fn list<T>(&mut self, state: OperatorListHandle<T>) -> OperatorList<'_, T> {
        self.operator.list(state)
    }

    /// Reads a broadcast map.
    pub fn broadcast<M: ?Sized, T>(&self, state: BroadcastHandle<M, T>) -> Broadcast<'_, M, T> {
        self.operator.broadcast(state)
    }

    /// Changes a broadcast map.
    pub fn broadcast_mut<M: ?Sized, T>(&mut self, state: BroadcastHandle<M, T>) -> BroadcastMut<'_, M, T> {
        self.operator.broadcast_mut(state)
    }

    /// The highest watermark since the store was opened, or `i64::MIN`.
    pub fn watermark_ms(&self) -> i64 {
        self.event_time.watermark_ms
    }

    /// Says that no event at or before `watermark_ms` is expected any more. A lower one than before is ignored, and
    /// `i64::MAX` ends the stream. Then call [`Self::fire`] until each set of event-time timers has none left.
    #[inline]
    pub fn advance_watermark(&mut self, watermark_ms: i64) -> Result<()> {
        self.event_time.watermark_ms = self.event_time.watermark_ms.max(watermark_ms);
        self.event_time.advance_ttl_clock(&mut self.engine)
    }

    /// Removes and returns the earliest of `timers`, if it is due. Timers of equal time come in a fixed order.
    #[inline]
    pub fn fire<N: Key + ?Sized>(&mut self, timers: TimerHandle<N>) -> Result<Option<Timer<K::Owned, N::Owned>>> {
        let now_ms = if timers.kind.event_time {
            self.event_time.advance_ttl_clock(&mut self.engine)?;
            self.event_time.watermark_ms
        } else {
            self.clock.now_ms()
        };
        let mut writer = self.engine.writer();
        let Some(timer) = writer.first_timer(timers.id)?.filter(|timer| timer.time_ms <= now_ms) else {
            return Ok(None);
        };
        let undecodable = || codec_error("cannot decode a timer");
        let (key, namespace) =
            (decode_key(timer.key).map_err(undecodable())?, decode_key(timer.namespace).map_err(undecodable())?);
        let time_ms = timer.time_ms;
        writer.remove_first_timer(timers.id)?;
        Ok(Some(Timer { time_ms, key, namespace }))
    }

    /// The time of the earliest of `timers`, so that a host knows when to call [`Self::fire`].
    pub fn next_timer_ms<N: ?Sized>(&mut self, timers: TimerHandle<N>) -> Result<Option<i64>> {
        Ok(self.engine.writer().first_timer(timers.id)?.map(|timer| timer.time_ms))
    }

    /// The names of the event-time timers that are registered, all of which a host must [fire](Self::fire).
    pub fn event_timer_names(&self) -> impl Iterator<Item = &str> {
        self.event_time.timers.iter().map(|(name, _)| name.as_str())
    }

    /// What the store was restored from, or `None` if it began empty.
    pub fn restored(&self) -> Option<RestoreReport> {
        self.restored.report
    }

    /// The source position in the checkpoint that the store was opened at, or `None` if it began empty.
    ///
    /// After a rescale it fails unless all former subtasks saved the same one; see [`Self::positions`].
    pub fn position<P: Serialize + DeserializeOwned>(&self) -> Result<Option<P>> {
        let Restored { positions, own_position, .. } = &self.restored;
        if own_position.is_none() && positions.iter().any(|other| other.bytes != positions[0].bytes) {
            return Err(Error::Invalid("the former subtasks saved different positions; use `positions`".to_owned()));
        }
        positions.get(own_position.unwrap_or(0)).map(decode_position).transpose()
    }

    /// The positions that all of the operator's subtasks saved in that checkpoint.
    pub fn positions<P: Serialize + DeserializeOwned>(&self) -> Result<Vec<P>> {
        self.restored.positions.iter().map(decode_position).collect()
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
        self.start(Purpose::Checkpoint, position)
    }

    /// Starts a checkpoint that is then copied to `target` as a savepoint. Later checkpoints queue behind the copy.
    pub fn savepoint<P: Serialize + DeserializeOwned + 'static>(
        &mut self,
        position: &P,
        target: impl Into<Location>,
    ) -> Result<Checkpoint> {
        self.start(Purpose::Savepoint(target.into().or_on(&self.checkpoint_fs)), position)
    }

    /// Starts this store's part of checkpoint `id`, in a store that has [joined](Builder::join) a coordinator. It
    /// returns and reports failures as [`Self::checkpoint`] does.
    pub fn prepare<P: Serialize + DeserializeOwned + 'static>(
        &mut self,
        id: CheckpointId,
        position: &P,
    ) -> Result<Preparation> {
        self.start(Purpose::Prepare(id), position).map(Checkpoint::into_preparation)
    }

    fn start<P: Serialize + DeserializeOwned + 'static>(
        &mut self,
        purpose: Purpose,
        position: &P,
    ) -> Result<Checkpoint> {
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
        let (position, reading) = (Position { shape: shape.clone(), bytes }, self.views.reading());
        let contents = Contents { position, operator_states: self.operator.share(), reading };
        self.checkpointer.start(&mut self.engine, purpose, (contents, self.views.on_stored()), started)
    }

    /// Tells a store that has [joined](Builder::join) a coordinator that checkpoint `id` is committed, so that its
    /// readers move on to it. Nothing else depends on this call.
    pub fn notify_committed(&mut self, id: CheckpointId) {
        self.views.committed(id);
    }

    /// A reader for other threads. It sees the last completed checkpoint, so no answer is ever rolled back.
    ///
    /// Take the first after registering the states and before writing any. Otherwise it has nothing to answer from
    /// until the next checkpoint completes. From then on the store keeps the files that readers see.
    pub fn reader(&mut self) -> Result<Reader> {
        self.views.reader(&mut self.engine, self.restored.report.map(|report| report.id))
    }

    /// Lets [fresh](Reader::fresh) readers see the state as it is now, which a crash would roll back. It returns at
    /// once, and costs a flush in the background.
    pub fn publish(&mut self) -> Result<Publication> {
        self.views.publish(&mut self.engine)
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

    /// The same, with the size of each state and the cost of checkpoints. They also go to the `metrics` facade.
    pub fn metrics(&self) -> Metrics {
        self.meter.read(self.stats())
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
        self.views.close();
        self.meter.close(self.engine.stats());
    }
}

impl<K: ?Sized> fmt::Debug for Store<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("engine", &self.engine).finish_non_exhaustive()
    }
}
