//! Several databases, restored and rescaled as Flink does it. A row's key starts with its key group.
//!
//! The checkpoint of subtask `i` is the directory `i`.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BottommostLevelCompaction, Cache, ColumnFamily, ColumnFamilyDescriptor, CompactOptions, DB, Options, ReadOptions,
    WaitForCompactOptions, WriteBatch,
};

use super::{Access, BATCH_WRITES_MAX, Memory, family_options, import, unlogged};
use crate::engine::Key;
use crate::engines::ordered::layout::concat;
use crate::scenarios::{Job, KEY_GROUPS, Place, Record, in_parallel, key_groups};

/// Not the default family, which cannot be imported.
const FAMILY: &str = "records";
/// Flink's default for each subtask.
const DOWNLOAD_THREADS: usize = 4;

/// With `INGEST`, a subtask that needs several checkpoints imports their files instead of reinserting rows.
pub struct RocksDbJob<const UNIVERSAL: bool, const INGEST: bool> {
    checkpoints: PathBuf,
    former_parallelism: usize,
}

pub struct Subtask {
    db: DB,
    groups: Range<u8>,
}

fn row_key(record: &Record) -> [u8; 1 + size_of::<Key>()] {
    concat(&[record.group], &record.key)
}

impl Subtask {
    fn open(directory: &Path, place: &Place, universal: bool) -> Result<Self> {
        let memory = Memory::divide(place.memory_bytes, 1);
        let cache = Cache::new_lru_cache(memory.cache_bytes);
        let family = family_options(false, universal, Access::Points, &memory, &cache, None)?;
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        // As in Flink: what a database holds in memory when it closes is not needed.
        let options = options.get_options_from_string("avoid_flush_during_shutdown=true")?;
        let db = DB::open_cf_descriptors(&options, directory, [ColumnFamilyDescriptor::new(FAMILY, family)])?;
        Ok(Self { db, groups: key_groups(place.index, place.parallelism) })
    }

    fn family(&self) -> Result<&ColumnFamily> {
        self.db.cf_handle(FAMILY).context("a column family is missing")
    }

    /// The parts of `held` that are another subtask's.
    fn foreign(&self, held: Range<u8>) -> impl Iterator<Item = Range<u8>> {
        [held.start..self.groups.start, self.groups.end..held.end].into_iter().filter(|range| !range.is_empty())
    }

    fn clip(&self, held: Range<u8>) -> Result<()> {
        for range in self.foreign(held) {
            self.db.delete_range_cf_opt(self.family()?, [range.start], [range.end], &unlogged())?;
        }
        Ok(())
    }

    /// Writes, in batches, the rows that `produce` passes to its argument.
    fn insert(&self, produce: impl FnOnce(&mut dyn FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()>) -> Result<()> {
        let (family, write, mut batch) = (self.family()?, unlogged(), WriteBatch::default());
        produce(&mut |key, row| {
            batch.put_cf(family, key, row);
            if batch.len() >= BATCH_WRITES_MAX {
                self.db.write_opt(std::mem::take(&mut batch), &write)?;
            }
            Ok(())
        })?;
        Ok(self.db.write_opt(batch, &write)?)
    }

    fn reinsert(&self, source: &Self) -> Result<()> {
        let mut read = ReadOptions::default();
        read.set_iterate_upper_bound([self.groups.end]);
        read.fill_cache(false);
        let mut rows = source.db.raw_iterator_cf_opt(source.family()?, read);
        rows.seek([self.groups.start]);
        self.insert(|put| {
            while let Some((key, row)) = rows.item() {
                put(key, row)?;
                rows.next();
            }
            Ok(rows.status()?)
        })
    }

    /// Also removes clipped rows from the files, as a job that runs on would, so that the next rescale copies none.
    fn settle(&self) -> Result<()> {
        self.db.flush_cf(self.family()?)?;
        let mut compact = CompactOptions::default();
        compact.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        for range in self.foreign(0..KEY_GROUPS) {
            self.db.compact_range_cf_opt(self.family()?, Some([range.start]), Some([range.end]), &compact);
        }
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }
}

fn files(directory: &Path) -> Result<Vec<fs::DirEntry>> {
    Ok(fs::read_dir(directory)?.collect::<Result<_, _>>()?)
}

/// Returns the bytes copied.
fn download(checkpoint: &Path, directory: &Path) -> Result<u64> {
    fs::create_dir_all(directory)?;
    let files = files(checkpoint)?;
    let copied = in_parallel(0..DOWNLOAD_THREADS, |thread| {
        let own = files.iter().skip(thread).step_by(DOWNLOAD_THREADS);
        own.map(|file| Ok(fs::copy(file.path(), directory.join(file.file_name()))?)).sum::<Result<u64>>()
    })?;
    Ok(copied.into_iter().sum())
}

impl<const UNIVERSAL: bool, const INGEST: bool> Job for RocksDbJob<UNIVERSAL, INGEST> {
    type Subtask = Subtask;

    fn start(checkpoints: &Path) -> Result<Self> {
        Ok(Self { checkpoints: checkpoints.to_owned(), former_parallelism: files(checkpoints)?.len() })
    }

    fn open(&self, place: &Place) -> Result<(Subtask, u64)> {
        let own = key_groups(place.index, place.parallelism);
        let held = |former| key_groups(former, self.former_parallelism);
        let overlap = |former| held(former).filter(|group| own.contains(group)).count();
        let formers = Vec::from_iter((0..self.former_parallelism).filter(|&former| overlap(former) > 0));
        let imports = INGEST && formers.len() > 1;
        let base = formers.iter().copied().max_by_key(|&former| overlap(former)).filter(|_| !imports);

        let (mut others, mut fetched_bytes) = (Vec::new(), 0);
        for &former in &formers {
            let mut directory = place.work.clone();
            if Some(former) != base {
                directory = place.staging.join(former.to_string());
                others.push((directory.clone(), held(former)));
            }
            fetched_bytes += download(&self.checkpoints.join(former.to_string()), &directory)?;
        }
        if imports {
            import::merge(&others, &place.work, FAMILY, own)?;
        }
        let subtask = Subtask::open(&place.work, place, UNIVERSAL)?;
        if let Some(base) = base {
            subtask.clip(held(base))?;
        }
        for (directory, held) in others {
            if imports {
                subtask.clip(held)?;
            } else {
                subtask.reinsert(&Subtask::open(&directory, place, UNIVERSAL)?)?;
            }
        }
        Ok((subtask, fetched_bytes))
    }

    fn load(subtask: &mut Subtask, mut records: impl Iterator<Item = (Record, Vec<u8>)>) -> Result<()> {
        subtask.insert(|put| records.try_for_each(|(record, value)| put(&row_key(&record), &value)))
    }

    fn get(subtask: &mut Subtask, record: &Record) -> Result<Option<Vec<u8>>> {
        Ok(subtask.db.get_cf(subtask.family()?, row_key(record))?)
    }

    fn finish(self, subtasks: Vec<Subtask>) -> Result<u64> {
        fs::remove_dir_all(&self.checkpoints).and_then(|()| fs::create_dir(&self.checkpoints))?;
        let sizes = in_parallel(subtasks.into_iter().enumerate(), |(index, subtask)| {
            subtask.settle()?;
            // This is off the clock and the working directory is about to go, so links stand in for copies.
            let checkpoint = self.checkpoints.join(index.to_string());
            Checkpoint::new(&subtask.db)?.create_checkpoint(&checkpoint)?;
            files(&checkpoint)?.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()
        })?;
        Ok(sizes.into_iter().sum())
    }
}
