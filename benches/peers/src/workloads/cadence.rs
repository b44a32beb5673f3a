//! When a workload that writes takes its checkpoints.

use anyhow::Result;

use crate::engine::Engine;

const OPERATIONS_PER_CHECKPOINT: u32 = 500_000;

#[derive(Default)]
pub struct Cadence {
    operations_since_checkpoint: u32,
}

impl Cadence {
    /// Call before each operation, so that a workload which ends on a boundary does not checkpoint twice there.
    #[inline]
    pub fn tick(&mut self, engine: &mut impl Engine) -> Result<()> {
        if self.operations_since_checkpoint == OPERATIONS_PER_CHECKPOINT {
            self.operations_since_checkpoint = 0;
            engine.checkpoint()?;
        }
        self.operations_since_checkpoint += 1;
        Ok(())
    }

    /// Starts the checkpoint that ends the workload.
    pub fn finish(self, engine: &mut impl Engine) -> Result<()> {
        engine.checkpoint()
    }
}
