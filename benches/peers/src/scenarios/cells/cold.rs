//! Reads that have to go to the disk.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Cells;
use super::dataset::{Dataset, Layout};
use crate::args::Args;
use crate::data::Data;
use crate::durable::Durable;
use crate::engine::Key;
use crate::scenarios::{Outcome, Row, values};
use crate::system;

const BATCHES: u32 = 10;
const BATCH_OPERATIONS: u32 = 2000;
const KEYS_AHEAD: usize = 100;

pub fn run<C: Cells<Key>>(root: &Path, args: &Args) -> Result<Outcome> {
    // With all of `--memory`, the engines' own caches would answer.
    let layout = Layout { records: args.keys, stores: 1, states: 1, memory_bytes: args.memory_bytes() / 16 };
    let value = |data: &Data, index, value: &mut _| *value = values::json(data, index, 0);
    let mut dataset = Dataset::<Key, C>::load(root, Data::new(args.seed, Row::ColdGet as u64), layout, value)?;
    let work = dataset.setups[0].work.clone();
    let mut rows = vec![(Row::ColdDisk, system::directory_bytes(&work) as f64 / f64::from(args.keys))];
    dataset.reopen()?;

    for row in [Row::ColdGet, Row::ColdGetAhead, Row::ColdRmw, Row::ColdRmwAhead] {
        let (writes, mut elapsed) = (matches!(row, Row::ColdRmw | Row::ColdRmwAhead), Duration::ZERO);
        for _ in 0..BATCHES {
            let indexes = dataset.data.uniform(BATCH_OPERATIONS, args.keys);
            system::evict(&work)?;
            let start = Instant::now();
            for next in indexes.chunks(KEYS_AHEAD) {
                if matches!(row, Row::ColdGetAhead | Row::ColdRmwAhead) {
                    let keys = Vec::from_iter(next.iter().map(|&index| dataset.data.key(index.into())));
                    dataset.stores[0].prefetch(0, &keys)?;
                }
                next.iter().try_for_each(|&index| if writes { dataset.update(index) } else { dataset.get(index) })?;
            }
            elapsed += start.elapsed();
            if writes {
                dataset.checkpoint()?;
                dataset.wait()?;
            }
        }
        rows.push((row, elapsed.as_nanos() as f64 / f64::from(BATCHES * BATCH_OPERATIONS)));
    }
    Ok((rows, dataset.checksum))
}
