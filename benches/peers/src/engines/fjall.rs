//! fjall, tuned like RocksDB where it has the setting.
//!
//! It has no checkpoint call, so one is put together from parts that it exports but leaves out of its documentation.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use fjall::config::{CompressionPolicy, HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions};

use super::layout::{Memory, decode_list, decode_value, extend_list, list_key};
use crate::engine::{Element, Engine, Key, Setup, Value, Window};
use crate::uploader::Uploader;

pub struct Fjall {
    keyspace: Keyspace,
    db: Database,
    uploader: Uploader,
    list: Vec<u8>,
    memtable_bytes_max: u64,
    writes: u64,
}

impl Fjall {
    /// Call after each write. Left to itself, fjall asks its workers for a rotation on every write to a full memtable;
    /// that fills their queue, and a lone worker then blocks for ever when it queues the flush.
    fn rotate_if_full(&mut self) -> Result<()> {
        self.writes += 1;
        if self.writes.is_multiple_of(1024) && self.keyspace.tree.active_memtable().size() > self.memtable_bytes_max {
            self.keyspace.rotate_memtable()?;
        }
        Ok(())
    }
}

impl Engine for Fjall {
    fn open(setup: &Setup) -> Result<Self> {
        let memory = Memory::divide(setup.memory_bytes);
        // The default is a worker per core, up to four. Leaving one core to the writer is faster on a small machine.
        let workers = (thread::available_parallelism()?.get() - 1).clamp(1, 4);
        let db = Database::builder(&setup.work).cache_size(memory.cache_bytes as u64).worker_threads(workers).open()?;
        let keyspace = db.keyspace("state", || {
            KeyspaceCreateOptions::default()
                // The journal cannot be switched off. This at least spares it a system call per write.
                .manual_journal_persist(true)
                // See `rotate_if_full`.
                .max_memtable_size(u64::MAX)
                .data_block_compression_policy(CompressionPolicy::disabled())
                .data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .index_block_pinning_policy(PinningPolicy::all(true))
                .filter_block_partitioning_policy(PartitioningPolicy::all(false))
                .index_block_partitioning_policy(PartitioningPolicy::all(false))
        })?;
        Ok(Self {
            keyspace,
            db,
            uploader: Uploader::new(setup, |_| true),
            list: Vec::new(),
            memtable_bytes_max: memory.memtable_bytes as u64,
            writes: 0,
        })
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.keyspace.insert(key, value)?;
        self.rotate_if_full()
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        decode_value(self.keyspace.get(key)?)
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        let key = list_key(key, window);
        let row = extend_list(&mut self.list, self.keyspace.get(key)?.as_deref(), element);
        self.keyspace.insert(key, row)?;
        self.rotate_if_full()
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        let key = list_key(key, window);
        if let Some(row) = self.keyspace.get(key)? {
            decode_list(&row)?.iter().for_each(visit);
            self.keyspace.remove(key)?;
            self.rotate_if_full()?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.keyspace.rotate_memtable_and_wait()?;
        self.uploader.submit(|staged| link_current_version(&self.keyspace, staged))
    }

    fn wait(&mut self) -> Result<()> {
        self.uploader.wait()
    }

    /// There is nothing to block on, so this polls until an interval passes in which no compaction ran.
    fn settle(&mut self) -> Result<()> {
        loop {
            let completed = self.db.compactions_completed();
            thread::sleep(Duration::from_millis(100));
            let busy = self.db.outstanding_flushes() + self.db.active_compactions() > 0;
            if !busy && self.db.compactions_completed() == completed {
                return Ok(());
            }
        }
    }
}

/// Links the live tables, and the version file that lists them, into the new directory `staged`.
fn link_current_version(keyspace: &Keyspace, staged: &Path) -> Result<()> {
    fs::create_dir(staged)?;
    loop {
        // Holding a version keeps its tables on disk, but a compaction may still delete its own file.
        let version = keyspace.tree.current_version();
        let name = format!("v{}", version.id());
        match fs::hard_link(keyspace.path().join(&name), staged.join(&name)) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && keyspace.tree.current_version().id() != version.id() =>
            {
                continue;
            }
            outcome => outcome?,
        }
        for table in version.iter_tables() {
            fs::hard_link(&*table.path, staged.join(table.path.file_name().context("a table has no name")?))?;
        }
        return Ok(());
    }
}
