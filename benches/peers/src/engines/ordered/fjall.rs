//! fjall, tuned like RocksDB where it has the setting. Each column is a keyspace.
//!
//! It has no checkpoint call, so one is put together from parts that it exports but leaves out of its documentation.

use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use fjall::compaction::filter::{self, CompactionFilter, CompactionFilterResult, ItemAccessor, Verdict};
use fjall::config::{CompressionPolicy, FilterPolicy, HashRatioPolicy, PartitioningPolicy, PinningPolicy};
use fjall::util::prefixed_range;
use fjall::{AbstractTree, Database, Keyspace, KeyspaceCreateOptions};

use super::expiry::Expiry;
use super::layout::extend_row;
use super::memory::Memory;
use super::rows::{Access, Rows};
use crate::durable::Durable;
use crate::engine::Setup;
use crate::uploader::Uploader;

pub struct Fjall {
    columns: Vec<(Keyspace, Access)>,
    db: Database,
    uploader: Uploader,
    row: Vec<u8>,
    memtable_bytes_max: u64,
    writes: u64,
}

impl Fjall {
    /// Call after each write. Left to itself, fjall asks its workers for a rotation on every write to a full memtable;
    /// that fills their queue, and a lone worker then blocks for ever when it queues the flush.
    fn rotate_if_full(&mut self) -> Result<()> {
        self.writes += 1;
        if self.writes.is_multiple_of(1024) {
            for (keyspace, _) in &self.columns {
                if keyspace.tree.active_memtable().size() > self.memtable_bytes_max {
                    keyspace.rotate_memtable()?;
                }
            }
        }
        Ok(())
    }
}

fn keyspace_options(access: Access) -> KeyspaceCreateOptions {
    let options = KeyspaceCreateOptions::default()
        // The journal cannot be switched off. This at least spares it a system call per write.
        .manual_journal_persist(true)
        // See `rotate_if_full`.
        .max_memtable_size(u64::MAX)
        .data_block_compression_policy(CompressionPolicy::disabled())
        .filter_block_pinning_policy(PinningPolicy::all(true))
        .index_block_pinning_policy(PinningPolicy::all(true))
        .filter_block_partitioning_policy(PartitioningPolicy::all(false))
        .index_block_partitioning_policy(PartitioningPolicy::all(false));
    if access.has_point_reads() {
        options.data_block_hash_ratio_policy(HashRatioPolicy::all(1.33))
    } else {
        // Its filters hold whole keys, which a scan cannot use.
        options.filter_policy(FilterPolicy::disabled())
    }
}

impl filter::Factory for Expiry {
    fn name(&self) -> &str {
        "ttl"
    }

    fn make_filter(&self, _: &filter::Context) -> Box<dyn CompactionFilter> {
        Box::new(self.clone())
    }
}

impl CompactionFilter for Expiry {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &filter::Context) -> CompactionFilterResult {
        Ok(if self.live(&item.value()?).is_some() { Verdict::Keep } else { Verdict::Remove })
    }
}

impl Rows for Fjall {
    fn open(setup: &Setup, columns: &[Access], expiry: Option<&Expiry>) -> Result<Self> {
        let memory = Memory::divide(setup.memory_bytes, columns.len());
        // The default is a worker per core, up to four. Leaving one core to the writer is faster on a small machine.
        let workers = (thread::available_parallelism()?.get() - 1).clamp(1, 4);
        let filter = expiry.map(|expiry| Arc::new(expiry.clone()) as Arc<dyn filter::Factory>);
        let db = Database::builder(&setup.work)
            .cache_size(memory.cache_bytes as u64)
            .worker_threads(workers)
            .with_compaction_filter_factories(Arc::new(move |_| filter.clone()))
            .open()?;
        let create = |(column, &access): (usize, _)| {
            Ok((db.keyspace(&column.to_string(), || keyspace_options(access))?, access))
        };
        Ok(Self {
            columns: columns.iter().enumerate().map(create).collect::<Result<_>>()?,
            db,
            uploader: Uploader::new(setup, |_| true),
            row: Vec::new(),
            memtable_bytes_max: memory.memtable_bytes as u64,
            writes: 0,
        })
    }

    fn get(&self, column: usize, key: &[u8]) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.columns[column].0.get(key)?)
    }

    fn put(&mut self, column: usize, key: &[u8], row: &[u8]) -> Result<()> {
        self.columns[column].0.insert(key, row)?;
        self.rotate_if_full()
    }

    fn append(&mut self, column: usize, key: &[u8], bytes: &[u8]) -> Result<()> {
        let keyspace = &self.columns[column].0;
        extend_row(&mut self.row, keyspace.get(key)?.as_deref(), bytes);
        keyspace.insert(key, &self.row[..])?;
        self.rotate_if_full()
    }

    fn delete(&mut self, column: usize, key: &[u8]) -> Result<()> {
        self.columns[column].0.remove(key)?;
        self.rotate_if_full()
    }

    fn scan(
        &mut self,
        column: usize,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (keyspace, access) = &self.columns[column];
        let (prefix, rest) = from.split_at(access.prefix_bytes());
        let entries =
            if rest.is_empty() { keyspace.prefix(prefix) } else { keyspace.range(prefixed_range(prefix, rest..)) };
        for entry in entries {
            let (key, row) = entry.into_inner()?;
            if visit(&key, &row)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Durable for Fjall {
    fn checkpoint(&mut self) -> Result<()> {
        self.columns.iter().try_for_each(|(keyspace, _)| keyspace.rotate_memtable_and_wait())?;
        self.uploader.submit(|staged| {
            fs::create_dir(staged)?;
            self.columns.iter().try_for_each(|(keyspace, _)| link_current_version(keyspace, staged))
        })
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

/// Links the live tables, and the version file that lists them, into `staged`.
fn link_current_version(keyspace: &Keyspace, staged: &Path) -> Result<()> {
    // Each keyspace numbers its own files.
    let link = |file: &Path, name: &str| fs::hard_link(file, staged.join(format!("{}-{name}", keyspace.id())));
    loop {
        // Holding a version keeps its tables on disk, but a compaction may still delete its own file.
        let version = keyspace.tree.current_version();
        let name = format!("v{}", version.id());
        match link(&keyspace.path().join(&name), &name) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && keyspace.tree.current_version().id() != version.id() =>
            {
                continue;
            }
            outcome => outcome?,
        }
        for table in version.iter_tables() {
            link(&table.path, &table.id().to_string())?;
        }
        return Ok(());
    }
}
