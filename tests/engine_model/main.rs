//! Runs seeded random histories on the byte-level engine and on plain maps, and compares every answer.
//!
//! `SILTSTONE_SEEDS=FROM..TO` runs other seeds. A failure prints its seed, and replays exactly unless it had threads.

mod history;
mod job;
mod model;
#[path = "../support/seeds.rs"]
mod seeds;

use history::{History, Shape};
use siltstone::Budget;
use siltstone::engine::Tuning;

const FEW_ROWS: Shape = Shape { keys: 30, map_keys: 60, value_bytes_max: 600, compressible: false, events: 500 };
const MANY_ROWS: Shape = Shape { keys: 6000, map_keys: 1500, value_bytes_max: 150_000, compressible: true, events: 12 };

fn steps(seed: u64, count: usize) -> impl Iterator<Item = u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(move |_| rng.u64(..))
}

#[test]
fn tiny_memtables() {
    seeds::each(0..30, |seed| History::run(steps(seed, 2500), FEW_ROWS, Budget::simulated(64 << 20), Tuning::TINY));
}

#[test]
fn tiny_files() {
    let mut tuning = Tuning::TINY;
    tuning.memtable_bytes_max = 20_000;
    let shape = Shape { events: 150, value_bytes_max: 6000, map_keys: 300, ..FEW_ROWS };
    seeds::each(100..120, |seed| History::run(steps(seed, 12_000), shape, Budget::simulated(64 << 20), tuning));
}

#[test]
fn compressed_values() {
    let mut tuning = Tuning::TINY;
    (tuning.memtable_bytes_max, tuning.uncompressed_bytes_max) = (40_000, 20_000);
    (tuning.file_bytes_max, tuning.step_bytes) = (20_000, 10_000);
    let shape = Shape { events: 150, value_bytes_max: 6000, map_keys: 300, compressible: true, ..FEW_ROWS };
    seeds::each(150..154, |seed| History::run(steps(seed, 12_000), shape, Budget::simulated(64 << 20), tuning));
}

#[test]
fn a_budget_that_forces_eviction() {
    let mut tuning = Tuning::default();
    (tuning.file_bytes_max, tuning.step_bytes) = (200_000, 50_000);
    seeds::each(200..204, |seed| History::run(steps(seed, 60_000), MANY_ROWS, Budget::simulated(1 << 20), tuning));
}

#[test]
fn default_settings() {
    seeds::each(300..303, |seed| {
        History::run(steps(seed, 60_000), MANY_ROWS, Budget::simulated(1 << 30), Tuning::default())
    });
}

#[test]
fn real_threads() {
    seeds::each(400..408, |seed| History::run(steps(seed, 2500), FEW_ROWS, Budget::new(1 << 20), Tuning::TINY));
    seeds::each(410..412, |seed| History::run(steps(seed, 60_000), MANY_ROWS, Budget::new(1 << 20), Tuning::default()));
}
