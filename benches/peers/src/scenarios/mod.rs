//! The workloads beyond the state operations. Each is a row of a scenario, and one run of a scenario yields all its rows.

mod cells;
mod job;
mod records;
mod rescale;
mod rounds;
mod row;
mod values;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

pub use self::cells::{Cells, check_room_beyond_memory, run as cells};
pub use self::job::{Job, KEY_GROUPS, Place, Record, in_parallel, key_groups};
pub use self::records::{Records, Uploaded};
pub use self::rescale::run as rescale;
pub use self::rounds::{Plan, run as rounds};
pub use self::row::{Row, Unit};
use crate::args::Args;
use crate::data::Checksum;
use crate::engines::Entry;
use crate::measurement::Cost;

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    /// One store alternates writes and checkpoints.
    Rounds(Plan),
    /// A job is restored and rescaled.
    Rescale,
    /// Value state in some shape. The scenario is named by its first row.
    Cells(Row),
}

/// The rows that a scenario measured, and the checksum of what it read.
pub type Outcome = (Vec<(Row, Cost)>, Checksum);

/// For a scenario that has no CPU seconds.
fn outcome(rows: Vec<(Row, f64)>, checksum: Checksum) -> Outcome {
    (rows.into_iter().map(|(row, value)| (row, value.into())).collect(), checksum)
}

pub fn run(engine: &Entry, scenario: Scenario, root: &Path, args: &Args) -> Result<Outcome> {
    match scenario {
        Scenario::Rounds(plan) => engine.rounds.context("no single store")?(plan, root, args),
        Scenario::Rescale => engine.rescale.context("no rescaling")?(root, args),
        Scenario::Cells(row) => engine.cells.context("no value state")?(row, root, args),
    }
}

/// What `size` at the default `--keys` becomes at the chosen one.
fn scaled(size: u32, args: &Args) -> Result<u32> {
    let size = u64::from(size) * u64::from(args.keys) / u64::from(Args::KEYS_DEFAULT);
    u32::try_from(size.max(1)).context("--keys is too large for this workload")
}

/// By nearest rank, so the 99th of fewer than 100 is the longest.
fn percentile_microseconds(durations: impl Iterator<Item = Duration>, share: f64) -> f64 {
    let mut durations = Vec::from_iter(durations);
    let rank = (durations.len() as f64 * share).ceil() as usize;
    durations.select_nth_unstable(rank - 1).1.as_secs_f64() * 1e6
}
