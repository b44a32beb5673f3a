//! One run of a job, from a restore to its end.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use fastrand::Rng;
use siltstone::{Budget, Checkpoint, CheckpointId, Coordinator, Preparation, Start, key_group};

use super::ledger::{Attempt, Ledger, Lineage, Position, Savepoint};
use super::{Layout, Settings};
use crate::rig::{REMOTE, Rig};
use crate::typed::{Driver, Model};

const RETAIN: usize = 2;

enum Handle {
    Alone(Checkpoint),
    Parts(Vec<Preparation>),
}

/// A checkpoint whose outcome has not been asked for.
struct Pending {
    position: Position,
    attempt: Attempt,
    handle: Handle,
}

pub struct Run {
    pub drivers: Vec<Driver>,
    pub budget: Budget,
    /// What it was restored from.
    pub position: Option<Position>,
    pub lineage: Lineage,
    coordinator: Option<Coordinator>,
    /// Oldest first.
    pending: VecDeque<Pending>,
    rig: Rig,
}

impl Run {
    /// Gives each subtask its share of the models that the ledger has for the position which it restores.
    pub fn open(
        rig: &Rig,
        settings: &Settings,
        work: &str,
        (layout, start): (Layout, Start),
        ledger: &Ledger,
        rng: &mut Rng,
    ) -> Result<Self> {
        let Settings { mix, key_groups, tuning, budget_bytes } = *settings;
        let budget = Budget::simulated(budget_bytes);
        let job = Coordinator::builder(rig.location(REMOTE)).budget(&budget);
        let (coordinator, parallelism) = match layout {
            Layout::Alone => (None, 1),
            Layout::Subtasks(count) => {
                (Some(job.operator("main", key_groups).retain(RETAIN).start(start.clone()).open()?), count)
            }
        };
        let (mut drivers, mut positions) = (Vec::new(), Vec::new());
        for index in 0..parallelism {
            let builder = rig.builder_in(&format!("{work}/{index}")).budget(&budget).tuning(tuning).retain(RETAIN);
            let builder = builder.max_parallelism(key_groups).subtask(index, parallelism).start(start.clone());
            let store = coordinator.iter().fold(builder, |builder, job| builder.join(job.ticket())).open()?;
            let mut driver = Driver::new(rng.fork(), mix, rig.clock.clone(), key_groups, false);
            let position = store.position()?;
            if let Some(position) = position {
                let owns = |key: &str| store.key_groups().contains(key_group(key, key_groups).unwrap());
                driver.model = Model::share(&ledger.attempt(position)?.models, index.into(), parallelism.into(), owns);
            }
            driver.attach(store)?;
            drivers.push(driver);
            positions.push(position);
        }
        let position = positions[0];
        ensure!(positions.iter().all(|other| *other == position), "the subtasks restored {positions:?}");
        let origin = position.and_then(|position| ledger.attempts[&position].lineage.origin);
        let (lineage, pending) = (Lineage { follows: position, origin }, VecDeque::new());
        Ok(Self { drivers, budget, position, lineage, coordinator, pending, rig: rig.clone() })
    }

    /// Calls `act` for each subtask, once its model has caught up with the clock that they share.
    pub fn each(&mut self, mut act: impl FnMut(&mut Driver) -> siltstone::Result<()>) -> Result<()> {
        for driver in &mut self.drivers {
            driver.tick(0);
            act(driver)?;
        }
        Ok(())
    }

    /// Handles `events` in random subtasks. `timing` decides which background jobs run in between.
    pub fn work(&mut self, events: u32, rng: &mut Rng, timing: &mut Rng) -> Result<()> {
        let pace = timing.u32(1..8);
        for _ in 0..events {
            let driver = rng.choice(&mut self.drivers).unwrap();
            driver.tick(0);
            driver.step()?;
            if timing.u32(..pace) == 0 {
                self.budget.run_job(timing.usize(..));
            }
        }
        Ok(())
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Starts a checkpoint, which a lone store goes on to copy to `savepoint`.
    pub fn begin(&mut self, position: Position, savepoint: Option<Savepoint>, ledger: &mut Ledger) -> Result<()> {
        self.each(|_| Ok(()))?;
        let models = self.drivers.iter().map(|driver| driver.model.clone()).collect();
        let attempt = Attempt { models, lineage: self.lineage };
        let handle = if let Some(coordinator) = &self.coordinator {
            let id = CheckpointId(coordinator.ticket().last_id().0 + position);
            let parts = self.drivers.iter_mut().map(|driver| driver.store().prepare(id, &position));
            Handle::Parts(parts.collect::<siltstone::Result<_>>()?)
        } else {
            let store = self.drivers[0].store();
            let checkpoint = match savepoint {
                Some(savepoint) => store.savepoint(&position, savepoint.dir())?,
                None => store.checkpoint(&position)?,
            };
            ledger.attempts.insert(position, attempt.clone());
            Handle::Alone(checkpoint)
        };
        self.pending.push_back(Pending { position, attempt, handle });
        Ok(())
    }

    /// Completes the oldest pending checkpoint, if there is one.
    pub fn commit(&mut self, ledger: &mut Ledger) -> Result<()> {
        let Some(Pending { position, attempt, handle }) = self.pending.pop_front() else { return Ok(()) };
        let attempt = Attempt { lineage: self.lineage, ..attempt };
        match handle {
            Handle::Alone(checkpoint) => _ = checkpoint.wait()?,
            Handle::Parts(parts) => {
                // All are waited for, or the next checkpoint would report the failures of the rest.
                let parts = Vec::from_iter(parts.iter().map(Preparation::wait));
                let parts = parts.into_iter().collect::<siltstone::Result<Vec<_>>>()?;
                ledger.attempts.insert(position, attempt.clone());
                self.coordinator.as_mut().unwrap().commit(parts)?;
            }
        }
        ledger.attempts.insert(position, attempt);
        (ledger.acknowledged, self.lineage.follows) = (Some(position), Some(position));
        Ok(())
    }

    pub fn commit_all(&mut self, ledger: &mut Ledger) -> Result<()> {
        (0..self.pending()).try_for_each(|_| self.commit(ledger))
    }

    /// Gives up the newest pending checkpoint, unless it is too late.
    pub fn abort(&mut self, ledger: &mut Ledger) {
        let aborted = self.pending.pop_back_if(|pending| match &pending.handle {
            Handle::Alone(checkpoint) => checkpoint.abort(),
            Handle::Parts(parts) => {
                parts.iter().filter(|part| !part.abort()).for_each(|part| _ = part.wait());
                true
            }
        });
        aborted.map(|pending| ledger.attempts.remove(&pending.position));
    }

    pub fn save(&mut self, ledger: &mut Ledger) -> Result<()> {
        self.commit_all(ledger)?;
        let savepoint = Savepoint { position: ledger.next_position(), is_acknowledged: false };
        ledger.savepoint = Some(savepoint);
        self.begin(savepoint.position, Some(savepoint), ledger)?;
        self.commit(ledger)?;
        if let Some(coordinator) = &self.coordinator {
            coordinator.savepoint(self.rig.location(&savepoint.dir()))?;
        }
        ledger.savepoint = Some(Savepoint { is_acknowledged: true, ..savepoint });
        Ok(())
    }

    /// Compares all state with the models, and then all timers.
    pub fn verify(mut self) -> Result<()> {
        self.each(Driver::check_everything)?;
        self.each(Driver::fire_all_timers)
    }
}
