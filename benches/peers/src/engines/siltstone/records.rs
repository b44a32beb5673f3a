//! One store of raw values.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use siltstone::codec::Raw;
use siltstone::{Budget, Builder, Checkpoint, Store, ValueHandle, ValueState};

use crate::engine::{Key, Setup};
use crate::scenarios::{Records, Uploaded};
use crate::system;

/// How long compaction has to stand still to count as caught up.
const STILL: Duration = Duration::from_millis(5);

pub struct RawStore {
    pub(super) store: Store<Key>,
    values: ValueHandle<Vec<u8>, (), Raw>,
    running: Option<Checkpoint>,
}

impl RawStore {
    pub(super) fn build(builder: Builder<Key>, memory_bytes: usize) -> Result<Self> {
        let mut store = builder.budget(&Budget::new(memory_bytes)).open()?;
        Ok(Self { values: store.register(ValueState::new("values").codec(Raw))?, store, running: None })
    }
}

impl Records for RawStore {
    fn open(setup: &Setup) -> Result<Self> {
        Self::build(Store::builder(&setup.work).checkpoints(&setup.checkpoints), setup.memory_bytes)
    }

    fn put(&mut self, key: &Key, value: &Vec<u8>) -> Result<()> {
        Ok(self.store.key(key).state(self.values).set(value)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.store.key(key).state(self.values).get()?)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.running = Some(self.store.checkpoint(&())?);
        Ok(())
    }

    fn wait(&mut self) -> Result<Uploaded> {
        let report = self.running.take().context("no checkpoint is running")?.wait()?;
        let (data_bytes, metadata_bytes) = (report.new.bytes, report.record_bytes);
        Ok(Uploaded { data_bytes, metadata_bytes, total_bytes: report.total().bytes + metadata_bytes })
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

    fn settle(&mut self) -> Result<()> {
        Ok(self.store.settle()?)
    }
}
