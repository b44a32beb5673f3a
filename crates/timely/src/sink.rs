//! Holds output in a store until the checkpoint that contains it is committed.
//!
//! Held output is ordinary keyed state, so it can exceed memory, survives a crash and moves in a rescale. Its key is a
//! number that this worker owns, its namespace is the epoch, and a timer "at" the epoch releases it.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use siltstone::{ListHandle, ListState, Store, TimerHandle, TimerState};

use crate::error::BoxError;
use crate::operator::{Emit, Logic, signed};

/// The output that one worker held for one checkpoint, as an iterator over its records.
///
/// After a restart it can be delivered again, by any worker, with the same `epoch`, `shard` and records. A sink that
/// stores each pair of `epoch` and `shard` atomically, and only once, is exactly-once. Records that it leaves unread are
/// discarded.
pub struct Batch<'a, T> {
    /// The frontier of the checkpoint before these records, or 0. Their times are this one or later.
    pub epoch: u64,
    /// Tells the batches of one epoch apart.
    pub shard: u32,
    records: &'a mut dyn Iterator<Item = siltstone::Result<T>>,
}

impl<T> Iterator for Batch<'_, T> {
    type Item = siltstone::Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.records.next()
    }
}

impl<T> fmt::Debug for Batch<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("epoch", &self.epoch).field("shard", &self.shard).finish_non_exhaustive()
    }
}

pub(crate) struct Sink<T, F> {
    deliver: F,
    store: Store<u32>,
    shard: u32,
    held: ListHandle<T, u64>,
    epochs: TimerHandle,
}

impl<T: Serialize + DeserializeOwned, F> Sink<T, F> {
    pub(crate) fn new(deliver: F, mut store: Store<u32>, shard: u32) -> siltstone::Result<Self> {
        let (held, epochs) =
            (store.register(ListState::new("held"))?, store.register(TimerState::event_time("epochs"))?);
        Ok(Self { deliver, store, shard, held, epochs })
    }
}

impl<T, F> Logic for Sink<T, F>
where
    T: Serialize + DeserializeOwned + 'static,
    F: FnMut(Batch<'_, T>) -> Result<(), BoxError> + 'static,
{
    type Key = u32;
    type Input = T;
    type Output = ();

    fn store(&mut self) -> &mut Store<u32> {
        &mut self.store
    }

    fn apply(&mut self, records: Vec<T>, epoch: u64, _: Emit<()>) -> Result<(), BoxError> {
        let mut shard = self.store.key(&self.shard);
        shard.state_in(self.held, &epoch).add_all(records)?;
        Ok(shard.state(self.epochs).set(signed(epoch))?)
    }

    fn committed(&mut self, frontier: u64) -> Result<(), BoxError> {
        self.store.advance_watermark(signed(frontier) - 1)?;
        while let Some(timer) = self.store.fire(self.epochs)? {
            let (epoch, mut shard) = (timer.time_ms.cast_unsigned(), self.store.key(&timer.key));
            let mut held = shard.state_in(self.held, &epoch);
            (self.deliver)(Batch { epoch, shard: timer.key, records: &mut held.iter()? })?;
            held.clear()?;
        }
        Ok(())
    }
}
