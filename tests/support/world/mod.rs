//! A job with every kind of state on a simulated machine, with a record of what it has been promised.
//!
//! A test plays [`Step`]s, injects what faults it likes, and calls [`World::audit`] at any point.
#![allow(dead_code, reason = "each test binary uses a part of it")]

mod ledger;
mod run;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use siltstone::engine::Tuning;
use siltstone::{Cleanup, Clock, Error, Start};

use crate::rig::{REMOTE, Rig, WORK};
use crate::sim_fs::SimFs;
use crate::typed::{Driver, Expiry, Mix};
use ledger::Lineage;
pub use ledger::{Ledger, Position};
pub use run::Run;

pub const SAVED: &str = "saved";

#[derive(Clone, Copy)]
pub struct Settings {
    pub mix: Mix,
    pub key_groups: u16,
    pub tuning: Tuning,
    pub budget_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// One store, which commits its own checkpoints.
    Alone,
    Subtasks(u16),
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Newest,
    /// The oldest retained checkpoint.
    Oldest,
    /// The last savepoint, or the newest checkpoint if that was not acknowledged.
    Savepoint,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Ends the run, if there is one, and starts another.
    Open(Layout, Source),
    /// Handles this many events.
    Work(u32),
    SetTtl(usize, Option<i64>),
    /// Drops a state and registers it again.
    ReplaceState(usize),
    /// Lets the intervals of background work pass this many times.
    Idle(usize),
    Compact,
    /// Starts a checkpoint.
    Begin,
    /// Completes the oldest checkpoint that is running.
    Commit,
    /// Aborts the newest one.
    Abort,
    /// Starts a checkpoint, and completes all.
    Checkpoint,
    Savepoint,
    CleanUp(Cleanup),
    /// Ends the run, and deletes its working directories.
    LoseWorkingFiles,
    /// Leaves nothing but savepoints.
    LoseCheckpoints,
}

impl Step {
    /// Whether the run can go on after this step has failed. If not, a model may be ahead of its store.
    pub fn is_safe_to_fail(self) -> bool {
        !matches!(self, Self::Open(..) | Self::Work(_) | Self::SetTtl(..) | Self::ReplaceState(_))
    }
}

/// Whether a call gave up because of the file system, and said so.
pub fn is_io_error(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::Abandoned(cause)) => matches!(**cause, Error::Io { .. }),
        error => matches!(error, Some(Error::Io { .. })),
    }
}

pub struct World {
    pub rig: Rig,
    pub settings: Settings,
    pub ledger: Ledger,
    pub run: Option<Run>,
    /// Chooses the events.
    pub rng: Rng,
    /// Chooses when background jobs run, which must never change an answer.
    pub timing: Rng,
    /// Numbers the working directories.
    host: u32,
}

impl World {
    pub fn new(settings: Settings, rng: Rng, timing: Rng) -> Self {
        Self { rig: Rig::new(), settings, ledger: Ledger::default(), run: None, rng, timing, host: 0 }
    }

    /// The same promises, on a machine that has just started with `image`.
    pub fn reboot(&self, image: SimFs) -> Self {
        let rig = Rig::on(image);
        rig.clock.set(self.rig.clock.now_ms());
        Self {
            rig,
            ledger: self.ledger.clone(),
            run: None,
            rng: self.rng.clone(),
            timing: self.timing.clone(),
            ..*self
        }
    }

    /// Leaves the run going, and moves on to other working directories.
    pub fn abandon_run(&mut self) -> Option<Run> {
        self.host += 1;
        self.run.take()
    }

    pub fn play_all(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.play(*step))
    }

    pub fn play(&mut self, step: Step) -> Result<()> {
        let Self { rig, ledger, run, rng, timing, .. } = self;
        match (step, run) {
            (Step::Open(layout, source), _) => self.open(layout, source)?,
            (Step::CleanUp(mode), _) => _ = rig.location(REMOTE).clean_up(mode)?,
            (Step::LoseWorkingFiles, run) => {
                *run = None;
                rig.fs.delete(WORK);
            }
            (Step::LoseCheckpoints, _) => {
                self.play(Step::LoseWorkingFiles)?;
                self.rig.fs.delete(REMOTE);
                self.ledger.acknowledged = None;
            }
            (_, None) => panic!("{step:?} needs an open job"),
            (Step::Work(events), Some(run)) => run.work(events, rng, timing)?,
            (Step::SetTtl(kind, ttl_ms), Some(run)) => {
                let expiry = ttl_ms.map(|ttl_ms| Expiry { ttl_ms, on_access: rng.bool() });
                run.each(|driver| driver.set_expiry(kind, expiry))?;
            }
            (Step::ReplaceState(kind), Some(run)) => {
                let expiry = Expiry::random(rng);
                run.each(|driver| driver.replace_state(kind, expiry))?;
            }
            (Step::Idle(ticks), Some(run)) => Rig { budget: run.budget.clone(), ..rig.clone() }.tick(ticks),
            (Step::Compact, Some(run)) => run.each(|driver| driver.store().compact())?,
            (Step::Begin, Some(run)) => run.begin(ledger.next_position(), None, ledger)?,
            (Step::Commit, Some(run)) => run.commit(ledger)?,
            (Step::Abort, Some(run)) => run.abort(ledger),
            (Step::Checkpoint, Some(run)) => {
                run.begin(ledger.next_position(), None, ledger)?;
                run.commit_all(ledger)?;
            }
            (Step::Savepoint, Some(run)) => run.save(ledger)?,
        }
        Ok(())
    }

    fn start(&mut self, layout: Layout, start: Start) -> Result<Run> {
        let work = format!("{WORK}/{}", self.host);
        Run::open(&self.rig, &self.settings, &work, (layout, start), &self.ledger, &mut self.rng)
    }

    fn open(&mut self, layout: Layout, source: Source) -> Result<()> {
        self.run = None;
        let savepoint = self.ledger.savepoint.filter(|it| it.is_acknowledged && matches!(source, Source::Savepoint));
        let oldest = if let Source::Oldest = source { self.rig.location(REMOTE).list()?.pop() } else { None };
        let start = match (savepoint, &oldest) {
            (Some(savepoint), _) => Start::Savepoint(self.rig.location(&savepoint.dir())),
            (_, Some(oldest)) => Start::Checkpoint(oldest.id),
            _ => Start::Newest,
        };
        let mut run = self.start(layout, start)?;
        if let Some(savepoint) = savepoint.filter(|it| Some(it.position) == run.position) {
            ensure!(!self.ledger.has_left_behind(savepoint.position), "the job went back to its savepoint");
            run.lineage = Lineage { follows: None, origin: run.position };
        } else if oldest.is_none() {
            self.ledger.check_newest(run.position)?;
            // The job now acts on it, so it is as good as acknowledged.
            self.ledger.acknowledged = run.position;
        }
        self.run = Some(run);
        Ok(())
    }

    /// Compares the running job with its models.
    pub fn check_state(&mut self) -> Result<()> {
        self.run.iter_mut().try_for_each(|run| run.each(Driver::check_everything))
    }

    /// A job whose last commit met no fault has left no garbage, its own or that of earlier runs.
    pub fn check_tidy(&self) -> Result<()> {
        let left = self.rig.location(REMOTE).clean_up(Cleanup::DryRun)?;
        ensure!(left == Default::default(), "the last commit left {left:?}");
        Ok(())
    }

    /// Restores a copy on another machine that lacks the directory `without`, and compares it with the models.
    fn restores(&self, layout: Layout, start: impl FnOnce(&Rig) -> Start, without: &str) -> Result<Position> {
        let mut copy = self.reboot(self.rig.elsewhere().fs);
        copy.rig.fs.delete(without);
        let run = copy.start(layout, start(&copy.rig))?;
        let position = run.position.context("it restored as empty")?;
        run.verify().map(|()| position)
    }

    /// Checks that all which was acknowledged is there, and that all which is listed restores exactly, in `layout`.
    pub fn audit(&self, layout: Layout) -> Result<()> {
        let copy = self.rig.elsewhere();
        let (location, mut positions) = (copy.location(REMOTE), Vec::new());
        let listed = location.list()?;
        for info in &listed {
            let position = self.restores(layout, |_| Start::Checkpoint(info.id), SAVED);
            positions.push(position.with_context(|| format!("checkpoint {}", info.id))?);
        }
        self.ledger.check_retained(&positions)?;

        let Some(savepoint) = self.ledger.savepoint else { return Ok(()) };
        let target = copy.location(&savepoint.dir());
        if target.list()?.is_empty() {
            ensure!(!savepoint.is_acknowledged, "the savepoint was acknowledged, and is lost");
            if let Some(newest) = listed.first() {
                location.savepoint(newest.id, target.clone()).context("a second try at the savepoint")?;
                target.verify(newest.id)?;
            }
        } else {
            let position = self.restores(layout, |rig| Start::Savepoint(rig.location(&savepoint.dir())), REMOTE);
            ensure!(position.context("the savepoint")? == savepoint.position, "the savepoint holds another checkpoint");
        }
        Ok(())
    }
}
