//! What is measured, and how.

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::data::Checksum;
use crate::engine::Engine;
use crate::scenarios::Figure;
use crate::system;
use crate::workloads::Workload;

/// Everything measured on one engine.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub engine: String,
    /// Empty, or the same workloads in the same order as in every other run.
    pub measurements: Vec<Measurement>,
    /// Over those workloads.
    pub resident_bytes_peak: u64,
    /// The rows of the checkpoint scenarios.
    pub figures: Vec<Figure>,
}

/// One workload on one engine.
#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub workload: Workload,
    pub cost: Cost,
    pub checksum: Checksum,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Cost {
    /// In the workload's unit. Lower is better.
    pub value: f64,
    /// Of all threads, including the compaction that was still due when the clock stopped.
    pub cpu_seconds: f64,
}

/// Times `body` in nanoseconds per operation, until its last checkpoint is complete. Leaves the engine settled.
pub fn time<E: Engine>(engine: &mut E, operations: u32, body: impl FnOnce(&mut E) -> Result<()>) -> Result<Cost> {
    let cpu_start = system::cpu_time();
    let start = Instant::now();
    body(engine)?;
    engine.wait()?;
    let elapsed = start.elapsed();
    engine.settle()?;
    Ok(Cost {
        value: elapsed.as_nanos() as f64 / f64::from(operations),
        cpu_seconds: (system::cpu_time() - cpu_start).as_secs_f64(),
    })
}
