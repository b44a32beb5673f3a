//! Cobble, tuned like RocksDB where it has the setting. Each column is a bucket of one database.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cobble::{Config, SingleDb, SstCompressionAlgorithm, TimeProviderKind, VolumeDescriptor, VolumeUsageKind};
use size::Size;

use super::expiry::Expiry;
use super::memory::Memory;
use super::rows::{Access, Rows};
use crate::durable::Durable;
use crate::engine::Setup;
use crate::system;

const STILL: Duration = Duration::from_millis(200);

pub struct Cobble {
    db: SingleDb,
    columns: Vec<Access>,
    expiry: Option<Expiry>,
    running: Vec<Receiver<cobble::Result<u64>>>,
    newest: Option<u64>,
}

fn config(setup: &Setup, columns: &[Access]) -> Config {
    // All buckets share the memtables.
    let memory = Memory::divide(setup.memory_bytes, 1);
    let volume = |path: &Path, kinds| VolumeDescriptor::new(format!("file://{}", path.display()), kinds);
    Config {
        volumes: vec![
            volume(&setup.work, vec![VolumeUsageKind::PrimaryDataPriorityHigh]),
            volume(&setup.checkpoints, vec![VolumeUsageKind::Meta, VolumeUsageKind::Snapshot]),
        ],
        total_buckets: columns.len() as u32,
        memtable_capacity: Size::from_bytes(memory.memtable_bytes),
        block_cache_size: Size::from_bytes(memory.cache_bytes),
        sst_bloom_filter_enabled: columns.iter().any(|access| access.has_point_reads()),
        sst_compression_by_level: vec![SstCompressionAlgorithm::None],
        ttl_enabled: setup.states.ttl_ms().is_some(),
        // Its clock counts seconds, and it must drop nothing that a stamp still keeps alive.
        default_ttl_seconds: setup.states.ttl_ms().map(|ttl_ms| ttl_ms / 1000 + 2),
        time_provider: TimeProviderKind::Manual,
        ..Config::default()
    }
}

impl Cobble {
    #[inline]
    fn at_present(&self) -> &SingleDb {
        self.expiry.iter().for_each(|expiry| self.db.set_time((expiry.now_ms() / 1000) as u32));
        &self.db
    }

    /// Deletes each checkpoint that a completed one replaces. Without `wait`, it stops at the first that still runs.
    fn retire(&mut self, wait: bool) -> Result<()> {
        while let Some(running) = self.running.first() {
            let Some(outcome) = (if wait { Some(running.recv()?) } else { running.try_recv().ok() }) else { break };
            self.running.remove(0);
            self.newest.replace(outcome?).map(|older| self.db.expire_snapshot(older)).transpose()?;
        }
        Ok(())
    }
}

impl Drop for Cobble {
    fn drop(&mut self) {
        let _ = self.db.close();
    }
}

impl Rows for Cobble {
    fn open(setup: &Setup, columns: &[Access], expiry: Option<&Expiry>) -> Result<Self> {
        let db = SingleDb::open(config(setup, columns))?;
        Ok(Self { db, columns: columns.to_vec(), expiry: expiry.cloned(), running: Vec::new(), newest: None })
    }

    fn reopen(self, setup: &Setup, columns: &[Access]) -> Result<Self> {
        let newest = self.newest;
        drop(self);
        let db = SingleDb::resume(config(setup, columns), newest.expect("a checkpoint has completed"))?;
        Ok(Self { db, columns: columns.to_vec(), expiry: None, running: Vec::new(), newest })
    }

    fn prefetch(&mut self, column: usize, keys: &[impl AsRef<[u8]>]) -> Result<()> {
        self.db.multi_get(&Vec::from_iter(keys.iter().map(|key| (column as u16, key))))?;
        Ok(())
    }

    fn get(&self, column: usize, key: &[u8]) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.db.get(column as u16, key)?.and_then(|mut cells| cells.pop().flatten()))
    }

    fn put(&mut self, column: usize, key: &[u8], row: &[u8]) -> Result<()> {
        Ok(self.at_present().put(column as u16, key, 0, row)?)
    }

    /// The default merge operator concatenates.
    fn append(&mut self, column: usize, key: &[u8], bytes: &[u8]) -> Result<()> {
        Ok(self.db.merge(column as u16, key, 0, bytes)?)
    }

    fn delete(&mut self, column: usize, key: &[u8]) -> Result<()> {
        Ok(self.db.delete(column as u16, key, 0)?)
    }

    fn scan(
        &mut self,
        column: usize,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let prefix = &from[..self.columns[column].prefix_bytes()];
        // No key goes on from its prefix with this many of the highest byte.
        let end = [prefix, &[u8::MAX; 32]].concat();
        for entry in self.db.scan(column as u16, from..&end)? {
            let (key, cells) = entry?;
            if let [Some(row)] = &cells[..]
                && visit(&key, row)?.is_break()
            {
                break;
            }
        }
        Ok(())
    }
}

impl Durable for Cobble {
    fn checkpoint(&mut self) -> Result<()> {
        let (done, running) = mpsc::channel();
        self.at_present().snapshot_with_callback(move |outcome| _ = done.send(outcome.map(|manifest| manifest.id)))?;
        self.running.push(running);
        self.retire(false)
    }

    fn wait(&mut self) -> Result<()> {
        self.retire(true)
    }

    /// There is nothing to block on, so this waits until the process is idle.
    fn settle(&mut self) -> Result<()> {
        loop {
            let before = system::cpu_time();
            thread::sleep(STILL);
            if system::cpu_time() - before < STILL / 20 {
                return Ok(());
            }
        }
    }
}
