//! What a job has been promised: the state in each checkpoint that it began, and which of them were acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::typed::Model;

/// Each checkpoint that is begun gets the next position, and saves it as its source position.
pub type Position = u64;

/// What a run's next checkpoint descends from.
#[derive(Clone, Copy, Default)]
pub struct Lineage {
    /// The checkpoint that it must retain, unless a later one has completed unnoticed.
    pub follows: Option<Position>,
    /// The savepoint that the job last started from.
    pub origin: Option<Position>,
}

#[derive(Clone)]
pub struct Attempt {
    /// One for each subtask.
    pub models: Arc<[Model]>,
    pub lineage: Lineage,
}

#[derive(Clone, Copy)]
pub struct Savepoint {
    pub position: Position,
    pub is_acknowledged: bool,
}

impl Savepoint {
    pub fn dir(self) -> String {
        format!("{}/{}", super::SAVED, self.position)
    }
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// The checkpoints that may have completed. No other may ever be seen.
    pub attempts: BTreeMap<Position, Attempt>,
    pub acknowledged: Option<Position>,
    pub savepoint: Option<Savepoint>,
    last: Position,
}

impl Ledger {
    pub fn next_position(&mut self) -> Position {
        self.last += 1;
        self.last
    }

    pub fn attempt(&self, position: Position) -> Result<&Attempt> {
        self.attempts.get(&position).with_context(|| format!("{position} was restored, and never committed"))
    }

    pub fn check_newest(&self, position: Option<Position>) -> Result<()> {
        ensure!(position >= self.acknowledged, "{:?} was acknowledged, and {position:?} is newest", self.acknowledged);
        Ok(())
    }

    /// `positions` are those of a location's checkpoints, newest first.
    pub fn check_retained(&self, positions: &[Position]) -> Result<()> {
        self.check_newest(positions.first().copied())?;
        let Some(newest) = positions.first() else { return Ok(()) };
        let follows = self.attempt(*newest)?.lineage.follows;
        ensure!(positions.get(1).copied() >= follows, "{positions:?} are retained, without {follows:?}");
        Ok(())
    }

    /// Whether the newest checkpoint is sure to descend from this savepoint.
    pub fn has_left_behind(&self, savepoint: Position) -> bool {
        let descends = |(_, attempt): (_, &Attempt)| attempt.lineage.origin == Some(savepoint);
        self.acknowledged.is_some_and(|newest| self.attempts.range(newest..).all(descends))
    }
}
