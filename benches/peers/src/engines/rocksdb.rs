//! RocksDB, with its default tables or tuned for point operations on data that fits in memory.

use anyhow::Result;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DataBlockIndexType, Options, ReadOptions, WaitForCompactOptions,
    WriteOptions,
};

use super::layout::{Memory, decode_list, decode_value, list_key};
use crate::engine::{Element, Engine, Key, Setup, Value, Window};
use crate::uploader::Uploader;

/// The built-in operator that Flink uses for lists. It is C++, so a merge never calls back into Rust. Elements have
/// one size and need no delimiter.
const LIST_APPEND: &str = "merge_operator={id=StringAppendTESTOperator;delimiter=}";

pub struct RocksDb<const TUNED: bool> {
    db: DB,
    read: ReadOptions,
    write: WriteOptions,
    uploader: Uploader,
}

fn options(tuned: bool, memory: &Memory) -> Result<Options> {
    let mut options = Options::default().get_options_from_string(LIST_APPEND)?;
    options.create_if_missing(true);
    options.set_write_buffer_size(memory.memtable_bytes);
    let mut tables = BlockBasedOptions::default();
    if tuned {
        options.set_compression_type(DBCompressionType::None);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_memtable_whole_key_filtering(true);
        // There is one writer, which then inserts without atomic read-modify-writes.
        options.set_allow_concurrent_memtable_write(false);
        tables.set_bloom_filter(10.0, false);
        tables.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
        // An entry size of zero selects the variant that sizes its own table, which RocksDB recommends.
        tables.set_block_cache(&Cache::new_hyper_clock_cache(memory.cache_bytes, 0));
    } else {
        options.set_compression_type(DBCompressionType::Snappy);
        tables.set_block_cache(&Cache::new_lru_cache(memory.cache_bytes));
    }
    options.set_block_based_table_factory(&tables);
    Ok(options)
}

impl<const TUNED: bool> Engine for RocksDb<TUNED> {
    fn open(setup: &Setup) -> Result<Self> {
        let db = DB::open(&options(TUNED, &Memory::divide(setup.memory_bytes))?, &setup.work)?;
        let mut write = WriteOptions::default();
        write.disable_wal(true);
        let uploader = Uploader::new(setup, |path| path.extension().is_some_and(|extension| extension == "sst"));
        Ok(Self { db, read: ReadOptions::default(), write, uploader })
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        decode_value(self.db.get_pinned_opt(key, &self.read)?)
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        Ok(self.db.merge_opt(list_key(key, window), element, &self.write)?)
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        let key = list_key(key, window);
        if let Some(row) = self.db.get_pinned_opt(key, &self.read)? {
            decode_list(&row)?.iter().for_each(visit);
            self.db.delete_opt(key, &self.write)?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        // This flushes the memtable and then links the live files.
        self.uploader.submit(|staged| Ok(Checkpoint::new(&self.db)?.create_checkpoint(staged)?))
    }

    fn wait(&mut self) -> Result<()> {
        self.uploader.wait()
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }
}
