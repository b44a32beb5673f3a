//! Read-modify-write on keys chosen uniformly, with one thing changed from the `rmw` workload.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::Cells;
use super::dataset::{Dataset, Layout, Name, incompressible};
use crate::args::Args;
use crate::data::Data;
use crate::durable::Durable;
use crate::measurement::time;
use crate::scenarios::{Outcome, Row, percentile_microseconds, scaled};

/// At the default `--keys`.
struct Shape {
    records: u32,
    operations: u32,
    checkpoints: u32,
    value_bytes: usize,
    states: u32,
    stores: u32,
}

fn shape(row: Row) -> Shape {
    let count = Args::KEYS_DEFAULT;
    let usual = Shape { records: count, operations: count, checkpoints: 10, value_bytes: 32, states: 1, stores: 1 };
    match row {
        Row::FewKeys => Shape { records: 50_000, ..usual },
        Row::ManyKeys => Shape { records: 50_000_000, ..usual },
        Row::TinyValues => Shape { value_bytes: 8, ..usual },
        Row::KibValues => Shape { records: 500_000, operations: 1_000_000, value_bytes: 1 << 10, ..usual },
        Row::HugeValues => Shape { records: 8_000, operations: 20_000, value_bytes: 64 << 10, ..usual },
        Row::ManyStates => Shape { states: 50, ..usual },
        Row::ManyStores => Shape { stores: 8, ..usual },
        Row::FrequentCheckpoints => Shape { operations: 2_000_000, checkpoints: 200, ..usual },
        _ => usual,
    }
}

pub fn run<K: Name, C: Cells<K>>(row: Row, root: &Path, args: &Args) -> Result<Outcome> {
    let Shape { records, operations, checkpoints, value_bytes, states, stores } = shape(row);
    let (records, operations) = (scaled(records, args)?, scaled(operations, args)?);
    let layout = Layout { records, stores, states, memory_bytes: args.memory_bytes() };
    let value = |data: &Data, index, value: &mut _| incompressible(data, index, value_bytes, value);
    let mut dataset = Dataset::<K, C>::load(root, Data::new(args.seed, row as u64), layout, value)?;
    if row == Row::Restored {
        dataset.reopen()?;
    } else {
        // Warms the caches, as the check after `insert` does for `rmw`.
        (0..records.min(operations)).try_for_each(|index| dataset.get(index))?;
    }

    let indexes = dataset.data.uniform(operations, records);
    let mut durations = Vec::with_capacity(if row == Row::RmwP9999 { indexes.len() } else { 0 });
    let cost = time(&mut dataset, operations, |dataset| {
        let mut last = Instant::now();
        for interval in indexes.chunks(operations.div_ceil(checkpoints) as usize) {
            for &index in interval {
                dataset.update(index)?;
                if row == Row::RmwP9999 {
                    // From one end to the next, so that a checkpoint call counts for the operation after it.
                    let before = std::mem::replace(&mut last, Instant::now());
                    durations.push(last - before);
                }
            }
            dataset.checkpoint()?;
        }
        Ok(())
    })?;
    let rows = if row == Row::RmwP9999 {
        let at = |share| percentile_microseconds(durations.iter().copied(), share).into();
        vec![(row, at(0.9999)), (Row::RmwSlowest, at(1.0))]
    } else {
        vec![(row, cost)]
    };
    indexes.iter().step_by(10).try_for_each(|&index| dataset.get(index))?;
    Ok((rows, dataset.checksum))
}
