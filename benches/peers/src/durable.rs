//! The calls that every store has, whatever it holds.

use anyhow::Result;

pub trait Durable {
    /// Starts a checkpoint of everything written so far. It may queue behind earlier ones.
    fn checkpoint(&mut self) -> Result<()>;

    /// Blocks until every checkpoint that was started is durable. This is timed, also after workloads that only read.
    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    /// Blocks until no background work is running or due, even work that the store would rather spread out. This is
    /// not timed.
    fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    fn settle_and_checkpoint(&mut self) -> Result<()> {
        // The first flushes, and the second uploads what settling made of that.
        for _ in 0..2 {
            self.settle()?;
            self.checkpoint()?;
            self.wait()?;
        }
        Ok(())
    }
}
