//! Several stores under one coordinator.

use std::path::{Path, PathBuf};

use anyhow::Result;
use siltstone::{CheckpointId, Coordinator, Store};

use super::RawStore;
use crate::durable::Durable;
use crate::scenarios::{Job, KEY_GROUPS, Place, Record, Records, in_parallel};

const UID: &str = "records";

pub struct SiltstoneJob {
    checkpoints: PathBuf,
    coordinator: Coordinator,
}

impl Job for SiltstoneJob {
    type Subtask = RawStore;

    fn start(checkpoints: &Path) -> Result<Self> {
        let coordinator = Coordinator::builder(checkpoints).operator(UID, KEY_GROUPS.into()).open()?;
        Ok(Self { checkpoints: checkpoints.to_owned(), coordinator })
    }

    fn open(&self, place: &Place) -> Result<(RawStore, u64)> {
        let builder = Store::builder(&place.work)
            .checkpoints(&self.checkpoints)
            .uid(UID)
            .subtask(place.index.try_into()?, place.parallelism.try_into()?)
            .join(self.coordinator.ticket());
        let subtask = RawStore::build(builder, place.memory_bytes)?;
        let fetched_bytes = subtask.store.restored().map_or(0, |report| report.downloaded.bytes);
        Ok((subtask, fetched_bytes))
    }

    fn load(subtask: &mut RawStore, mut records: impl Iterator<Item = (Record, Vec<u8>)>) -> Result<()> {
        records.try_for_each(|(record, value)| subtask.put(&record.key, &value))
    }

    fn get(subtask: &mut RawStore, record: &Record) -> Result<Option<Vec<u8>>> {
        Ok(subtask.get(&record.key)?.map(|value| value.as_ref().to_vec()))
    }

    fn finish(mut self, mut subtasks: Vec<RawStore>) -> Result<u64> {
        let id = CheckpointId(self.coordinator.ticket().last_id().0 + 1);
        let parts = in_parallel(&mut subtasks, |subtask| {
            subtask.settle()?;
            Ok(subtask.store.prepare(id, &())?.wait()?)
        })?;
        Ok(self.coordinator.commit(parts)?.total().bytes)
    }
}
