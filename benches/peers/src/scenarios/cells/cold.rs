//! Reads that have to go to the disk.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Cells;
use super::dataset::{Dataset, Layout, incompressible};
use crate::args::Args;
use crate::data::Data;
use crate::durable::Durable;
use crate::engine::Key;
use crate::measurement::Cost;
use crate::scenarios::{Outcome, Row, scaled, values};
use crate::system;

const BATCHES: u32 = 10;
const BATCH_OPERATIONS: u32 = 2000;
const KEYS_AHEAD: usize = 100;

const BEYOND_VALUE_BYTES: usize = 1 << 10;
/// The values over the machine's memory, at the default `--keys`.
const BEYOND_MEMORY_SHARE: f64 = 1.15;
/// The disk that compaction may need, over the values.
const BEYOND_DISK_SHARE: f64 = 2.0;

/// State that would fit in the page cache.
pub fn run<C: Cells<Key>>(root: &Path, args: &Args) -> Result<Outcome> {
    // With all of `--memory`, the engines' own caches would answer.
    let layout = Layout { records: args.keys, stores: 1, states: 1, memory_bytes: args.memory_bytes() / 16 };
    let value = |data: &Data, index, value: &mut _| *value = values::json(data, index, 0);
    let mut dataset = Dataset::<Key, C>::load(root, Data::new(args.seed, Row::ColdGet as u64), layout, value)?;
    let record_bytes = system::directory_bytes(&dataset.setups[0].work) as f64 / f64::from(args.keys);
    dataset.reopen()?;
    let rows = [Row::ColdGet, Row::ColdGetAhead, Row::ColdRmw, Row::ColdRmwAhead];
    let mut rows = time_batches(&mut dataset, rows, |dataset| dataset.checkpoint().and_then(|()| dataset.wait()))?;
    rows.push((Row::ColdDisk, record_bytes.into()));
    Ok((rows, dataset.checksum))
}

/// State that is larger than the machine's memory. It takes no checkpoint, which would need the disk again.
pub fn run_beyond_memory<C: Cells<Key>>(root: &Path, args: &Args) -> Result<Outcome> {
    let layout = Layout { records: records_beyond(args)?, stores: 1, states: 1, memory_bytes: args.memory_bytes() };
    let value = |data: &Data, index, value: &mut _| incompressible(data, index, BEYOND_VALUE_BYTES, value);
    let mut dataset = Dataset::<Key, C>::fill(root, Data::new(args.seed, Row::BeyondGet as u64), layout, value)?;
    dataset.settle()?;
    let rows = [Row::BeyondGet, Row::BeyondGetAhead, Row::BeyondRmw, Row::BeyondRmwAhead];
    Ok((time_batches(&mut dataset, rows, |_| Ok(()))?, dataset.checksum))
}

pub fn check_room_beyond_memory(directory: &Path, args: &Args) -> Result<()> {
    const GIB: f64 = (1 << 30) as f64;
    let state_gib = f64::from(records_beyond(args)?) * BEYOND_VALUE_BYTES as f64 / GIB;
    let (needed_gib, free_gib) = (state_gib * BEYOND_DISK_SHARE, system::free_bytes(directory)? as f64 / GIB);
    ensure!(
        needed_gib <= free_gib,
        "the beyond-* workloads need {needed_gib:.1} GiB of disk for {state_gib:.1} GiB of state, and {} has \
         {free_gib:.1} GiB free: make room, or choose another disk with --dir",
        directory.parent().unwrap_or(directory).display()
    );
    Ok(())
}

fn records_beyond(args: &Args) -> Result<u32> {
    let records = (system::memory_bytes()? as f64 * BEYOND_MEMORY_SHARE) as u64 / BEYOND_VALUE_BYTES as u64;
    scaled(records.try_into().context("this machine has too much memory for the beyond-* workloads")?, args)
}

/// `rows` are for reads, reads with the keys passed ahead, and then the same two with writes.
fn time_batches<C: Cells<Key>>(
    dataset: &mut Dataset<Key, C>,
    rows: [Row; 4],
    after_writes: impl Fn(&mut Dataset<Key, C>) -> Result<()>,
) -> Result<Vec<(Row, Cost)>> {
    let mut costs = Vec::new();
    for (row, (writes, ahead)) in rows.into_iter().zip([(false, false), (false, true), (true, false), (true, true)]) {
        let mut elapsed = Duration::ZERO;
        for _ in 0..BATCHES {
            let indexes = dataset.data.uniform(BATCH_OPERATIONS, dataset.layout.records);
            system::evict(&dataset.setups[0].work)?;
            let start = Instant::now();
            for next in indexes.chunks(KEYS_AHEAD) {
                if ahead {
                    let keys = Vec::from_iter(next.iter().map(|&index| dataset.data.key(index.into())));
                    dataset.stores[0].prefetch(0, &keys)?;
                }
                next.iter().try_for_each(|&index| if writes { dataset.update(index) } else { dataset.get(index) })?;
            }
            elapsed += start.elapsed();
            if writes {
                after_writes(dataset)?;
            }
        }
        costs.push((row, (elapsed.as_nanos() as f64 / f64::from(BATCHES * BATCH_OPERATIONS)).into()));
    }
    Ok(costs)
}
