//! What is measured, and how.

use std::time::Instant;

use anyhow::Result;

use crate::durable::Durable;
use crate::system;

#[derive(Clone, Copy)]
pub struct Cost {
    /// In the workload's unit. Lower is better.
    pub value: f64,
    /// Of all threads, including the compaction that was still due when the clock stopped.
    pub cpu_seconds: Option<f64>,
}

impl From<f64> for Cost {
    fn from(value: f64) -> Self {
        Self { value, cpu_seconds: None }
    }
}

/// Times `body` in nanoseconds per operation, until its last checkpoint is complete. Leaves the engine settled.
pub fn time<E: Durable>(engine: &mut E, operations: u32, body: impl FnOnce(&mut E) -> Result<()>) -> Result<Cost> {
    let cpu_start = system::cpu_time();
    let start = Instant::now();
    body(engine)?;
    engine.wait()?;
    let elapsed = start.elapsed();
    engine.settle()?;
    Ok(Cost {
        value: elapsed.as_nanos() as f64 / f64::from(operations),
        cpu_seconds: Some((system::cpu_time() - cpu_start).as_secs_f64()),
    })
}
