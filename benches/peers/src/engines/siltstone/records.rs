//! One store of raw values.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use siltstone::codec::Raw;
use siltstone::{Budget, Builder, ManualClock, Store, ValueHandle, ValueState};

use super::Siltstone;
use crate::engine::{Key, Setup};
use crate::scenarios::{Records, Uploaded};
use crate::system;

/// How long compaction has to stand still to count as caught up.
const STILL: Duration = Duration::from_millis(5);

pub type RawStore = Siltstone<Key, ValueHandle<Vec<u8>, (), Raw>>;

impl RawStore {
    pub(super) fn build(builder: Builder<Key>, memory_bytes: usize) -> Result<Self> {
        let mut store = builder.budget(&Budget::new(memory_bytes)).open()?;
        let values = store.register(ValueState::new("values").codec(Raw))?;
        Ok(Self::new(store, values, ManualClock::new(0)))
    }
}

impl Records for RawStore {
    fn open(setup: &Setup) -> Result<Self> {
        Self::build(Store::builder(&setup.work).checkpoints(&setup.checkpoints), setup.memory_bytes)
    }

    fn put(&mut self, key: &Key, value: &Vec<u8>) -> Result<()> {
        Ok(self.store.key(key).state(self.states).set(value)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.store.key(key).state(self.states).get()?)
    }

    fn uploaded(&self) -> Result<Uploaded> {
        Ok(self.newest)
    }

    /// Only watches, since `settle` would skip the pacing.
    fn catch_up(&mut self) -> Result<()> {
        let progress = || {
            let stats = self.store.stats();
            (stats.totals.compacted_bytes, stats.files)
        };
        loop {
            let (before, cpu_before) = (progress(), system::cpu_time());
            thread::sleep(STILL);
            // The counters move only between steps, and a step can take longer than this.
            if progress() == before && system::cpu_time() - cpu_before < STILL / 20 {
                return Ok(());
            }
        }
    }
}
