//! RocksDB, with its default tables or tuned for data that fits in memory. Each column is a column family.

mod import;
mod job;
mod records;

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactionDecision, DB, DBCompactionStyle,
    DBCompressionType, DBRawIterator, DEFAULT_COLUMN_FAMILY_NAME, DataBlockIndexType, Options, ReadOptions,
    SliceTransform, WaitForCompactOptions, WriteBatch, WriteOptions,
};
use self_cell::self_cell;

pub use self::job::RocksDbJob;
use super::expiry::Expiry;
use super::memory::Memory;
use super::rows::{Access, Rows};
use crate::durable::Durable;
use crate::engine::Setup;
use crate::uploader::Uploader;

/// The built-in operator that Flink uses for lists. It is C++, so a merge never calls back into Rust. Elements have
/// one size and need no delimiter.
const LIST_APPEND: &str = "merge_operator={id=StringAppendTESTOperator;delimiter=}";
/// What Flink batches for its timers, and when it rescales.
const BATCH_WRITES_MAX: usize = 500;

struct Family<'db> {
    handle: &'db ColumnFamily,
    /// Kept from one scan to the next: refreshing an iterator costs far less than building one.
    iterator: Option<DBRawIterator<'db>>,
    written_since_scan: bool,
    /// The waiting writes of [`Access::Queues`].
    batch: Option<WriteBatch>,
}

impl Family<'_> {
    /// Applies the waiting writes, if there are at least `writes_min`.
    fn apply_batch(&mut self, db: &DB, write: &WriteOptions, writes_min: usize) -> Result<()> {
        if let Some(batch) = self.batch.as_mut().filter(|batch| batch.len() >= writes_min) {
            db.write_opt(std::mem::take(batch), write)?;
        }
        Ok(())
    }
}

type Families<'db> = Vec<Family<'db>>;

self_cell!(
    struct Database {
        owner: DB,
        #[covariant]
        dependent: Families,
    }
);

/// With level compaction, unless `UNIVERSAL`.
pub struct RocksDb<const TUNED: bool, const UNIVERSAL: bool = false> {
    db: Database,
    read: ReadOptions,
    write: WriteOptions,
    uploader: Uploader,
}

fn unlogged() -> WriteOptions {
    let mut write = WriteOptions::default();
    write.disable_wal(true);
    write
}

fn family_name(column: usize) -> String {
    if column == 0 { DEFAULT_COLUMN_FAMILY_NAME.to_owned() } else { column.to_string() }
}

fn family_options(
    tuned: bool,
    universal: bool,
    access: Access,
    memory: &Memory,
    cache: &Cache,
    expiry: Option<&Expiry>,
) -> Result<Options> {
    let mut options = Options::default().get_options_from_string(LIST_APPEND)?;
    options.set_write_buffer_size(memory.memtable_bytes);
    options.set_compression_type(if tuned { DBCompressionType::None } else { DBCompressionType::Snappy });
    if universal {
        options.set_compaction_style(DBCompactionStyle::Universal);
    }
    if access.prefix_bytes() > 0 {
        options.set_prefix_extractor(SliceTransform::create_fixed_prefix(access.prefix_bytes()));
    }
    if let Some(expiry) = expiry.cloned() {
        options.set_compaction_filter("ttl", move |_, _: &[u8], row: &[u8]| match expiry.live(row) {
            Some(_) => CompactionDecision::Keep,
            None => CompactionDecision::Remove,
        });
    }
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(cache);
    // No filter could rule out a queue's prefix.
    if tuned && !matches!(access, Access::Queues { .. }) {
        // Both filters hold the prefixes, if the column has any.
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(access.has_point_reads());
        tables.set_bloom_filter(10.0, false);
        tables.set_whole_key_filtering(access.has_point_reads());
        if access.has_point_reads() {
            tables.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
        }
    }
    options.set_block_based_table_factory(&tables);
    Ok(options)
}

impl<const TUNED: bool, const UNIVERSAL: bool> RocksDb<TUNED, UNIVERSAL> {
    #[inline]
    fn write(
        &mut self,
        column: usize,
        directly: impl FnOnce(&DB, &ColumnFamily, &WriteOptions) -> Result<(), rocksdb::Error>,
        batched: impl FnOnce(&mut WriteBatch, &ColumnFamily),
    ) -> Result<()> {
        self.db.with_dependent_mut(|db, families| {
            let family = &mut families[column];
            family.written_since_scan = true;
            let Some(batch) = &mut family.batch else { return Ok(directly(db, family.handle, &self.write)?) };
            batched(batch, family.handle);
            family.apply_batch(db, &self.write, BATCH_WRITES_MAX)
        })
    }
}

impl<const TUNED: bool, const UNIVERSAL: bool> Rows for RocksDb<TUNED, UNIVERSAL> {
    fn open(setup: &Setup, columns: &[Access], expiry: Option<&Expiry>) -> Result<Self> {
        let memory = Memory::divide(setup.memory_bytes, columns.len());
        let cache = if TUNED {
            // An entry size of zero selects the variant that sizes its own table, which RocksDB recommends.
            Cache::new_hyper_clock_cache(memory.cache_bytes, 0)
        } else {
            Cache::new_lru_cache(memory.cache_bytes)
        };
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        // There is one writer, which then inserts without atomic read-modify-writes.
        options.set_allow_concurrent_memtable_write(!TUNED);
        let describe = |(column, &access)| {
            let options = family_options(TUNED, UNIVERSAL, access, &memory, &cache, expiry)?;
            Ok(ColumnFamilyDescriptor::new(family_name(column), options))
        };
        let descriptors = columns.iter().enumerate().map(describe).collect::<Result<Vec<_>>>()?;
        let db = Database::try_new(DB::open_cf_descriptors(&options, &setup.work, descriptors)?, |db| {
            let family = |(column, access): (usize, &Access)| {
                let handle = db.cf_handle(&family_name(column)).context("a column family is missing")?;
                let batch = matches!(access, Access::Queues { .. }).then(WriteBatch::default);
                Ok(Family { handle, iterator: None, written_since_scan: false, batch })
            };
            columns.iter().enumerate().map(family).collect::<Result<_>>()
        })?;
        let uploader = Uploader::new(setup, |path| path.extension().is_some_and(|extension| extension == "sst"));
        Ok(Self { db, read: ReadOptions::default(), write: unlogged(), uploader })
    }

    /// `MultiGet`, which leaves the blocks in the cache.
    fn prefetch(&mut self, column: usize, keys: &[impl AsRef<[u8]>]) -> Result<()> {
        let (db, family) = (self.db.borrow_owner(), self.db.borrow_dependent()[column].handle);
        Ok(db
            .batched_multi_get_cf_opt(family, keys, false, &self.read)
            .into_iter()
            .try_for_each(|row| row.map(drop))?)
    }

    fn get(&self, column: usize, key: &[u8]) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.db.borrow_owner().get_pinned_cf_opt(self.db.borrow_dependent()[column].handle, key, &self.read)?)
    }

    fn put(&mut self, column: usize, key: &[u8], row: &[u8]) -> Result<()> {
        self.write(column, |db, cf, write| db.put_cf_opt(cf, key, row, write), |batch, cf| batch.put_cf(cf, key, row))
    }

    fn append(&mut self, column: usize, key: &[u8], bytes: &[u8]) -> Result<()> {
        self.write(
            column,
            |db, cf, write| db.merge_cf_opt(cf, key, bytes, write),
            |batch, cf| batch.merge_cf(cf, key, bytes),
        )
    }

    fn delete(&mut self, column: usize, key: &[u8]) -> Result<()> {
        self.write(column, |db, cf, write| db.delete_cf_opt(cf, key, write), |batch, cf| batch.delete_cf(cf, key))
    }

    fn scan(
        &mut self,
        column: usize,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.db.with_dependent_mut(|db, families| {
            let family = &mut families[column];
            family.apply_batch(db, &self.write, 1)?;
            if std::mem::take(&mut family.written_since_scan)
                && let Some(iterator) = &mut family.iterator
            {
                iterator.refresh()?;
            }
            let iterator = family.iterator.get_or_insert_with(|| {
                let mut read = ReadOptions::default();
                // The scan ends with the prefix, and does not crawl over any tombstones beyond it.
                read.set_prefix_same_as_start(true);
                db.raw_iterator_cf_opt(family.handle, read)
            });
            iterator.seek(from);
            while let Some((key, row)) = iterator.item()
                && visit(key, row)?.is_continue()
            {
                iterator.next();
            }
            Ok(iterator.status()?)
        })
    }
}

impl<const TUNED: bool, const UNIVERSAL: bool> Durable for RocksDb<TUNED, UNIVERSAL> {
    fn checkpoint(&mut self) -> Result<()> {
        self.db.with_dependent_mut(|db, families| {
            for family in families {
                // It would keep the flushed memtable and replaced files alive.
                family.iterator = None;
                family.apply_batch(db, &self.write, 1)?;
            }
            // This flushes the memtables and then links the live files.
            self.uploader.submit(|staged| Ok(Checkpoint::new(db)?.create_checkpoint(staged)?))
        })
    }

    fn wait(&mut self) -> Result<()> {
        self.uploader.wait()
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.db.borrow_owner().wait_for_compact(&WaitForCompactOptions::default())?)
    }
}
