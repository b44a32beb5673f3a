//! Any sequence of writes, reads, clock moves, snapshots and rescales gives the model's answers.

#![no_main]

#[path = "../../tests/engine_model/history.rs"]
mod history;
#[path = "../../tests/engine_model/job.rs"]
mod job;
#[path = "../../tests/engine_model/model.rs"]
mod model;

use history::{History, Shape};
use siltstone::Budget;
use siltstone::engine::Tuning;
use siltstone_fuzz as _;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[sizes, keys], steps)) = input.split_first_chunk() else { return };
    let mut tuning = if sizes & 1 == 0 { Tuning::TINY } else { Tuning::default() };
    if sizes & 2 == 0 {
        tuning.memtable_bytes_max = 20_000;
    }
    let value_bytes_max = [30, 600, 6000, 150_000][usize::from(sizes >> 2 & 3)];
    let shape = Shape {
        keys: u32::from(keys % 16) + 1,
        map_keys: u32::from(keys / 16) * 8 + 2,
        value_bytes_max,
        compressible: false,
        events: 1500,
    };
    let seeds = steps.as_chunks().0.iter().map(|step| u16::from_le_bytes(*step).into());
    History::run(seeds, shape, Budget::simulated(1 << 20), tuning);
});
