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
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub use self::cells::{Cells, run as cells};
pub use self::job::{Job, KEY_GROUPS, Place, Record, in_parallel, key_groups};
pub use self::records::{Records, Uploaded};
pub use self::rescale::run as rescale;
pub use self::rounds::{Plan, run as rounds};
pub use self::row::{Row, Unit};
use crate::args::Args;
use crate::data::Checksum;
use crate::engines::Entry;

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    /// One store alternates writes and checkpoints.
    Rounds(Plan),
    /// A job is restored and rescaled.
    Rescale,
    /// Value state in some shape. The scenario is named by its first row.
    Cells(Row),
}

/// One row on one engine.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub row: Row,
    /// In the row's unit. Lower is better.
    pub value: f64,
    /// Of all that the scenario read.
    pub checksum: Checksum,
}

/// The rows that a scenario measured, and the checksum of what it read.
pub type Outcome = (Vec<(Row, f64)>, Checksum);

/// The scenarios that have a chosen row for `engine`, in running order.
pub fn chosen(engine: &Entry, args: &Args) -> Vec<Scenario> {
    let mut scenarios = Vec::from_iter(args.rows().filter(|&row| engine.reports(row, args)).map(Row::scenario));
    scenarios.dedup();
    scenarios
}

pub fn run(engine: &Entry, directory: &Path, args: &Args) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for scenario in chosen(engine, args) {
        let root = TempDir::new_in(directory)?;
        let (values, checksum) = match scenario {
            Scenario::Rounds(plan) => engine.rounds.context("no single store")?(plan, root.path(), args)?,
            Scenario::Rescale => engine.rescale.context("no rescaling")?(root.path(), args)?,
            Scenario::Cells(row) => engine.cells.context("no value state")?(row, root.path(), args)?,
        };
        for (row, value) in values.into_iter().filter(|&(row, _)| engine.reports(row, args)) {
            let Unit { symbol, decimals, .. } = row.unit();
            eprintln!("  {} {row}: {value:.decimals$} {symbol}", engine.name);
            figures.push(Figure { row, value, checksum });
        }
    }
    Ok(figures)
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
