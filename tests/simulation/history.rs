//! Chooses what happens to a job next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use siltstone::engine::Tuning;
use siltstone::{Budget, Cleanup, Error};

use crate::sim_fs::Op;
use crate::typed::{Expiry, KINDS, Mix, Model};
use crate::world::{Layout, Position, Run, Settings, Source, Step, World, is_io_error};

const STEPS: usize = 120;
const PENDING_MAX: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Weather {
    /// Nothing happens whose outcome depends on how far background work has got.
    Calm,
    Faults,
}

/// What the histories are there to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Overlap,
    Abort,
    Rescale,
    IoError,
    PowerCut,
    Fencing,
}

pub struct History {
    pub world: World,
    pub seen: BTreeSet<Event>,
    rng: Rng,
    weather: Weather,
    /// A run that has been replaced, and does not know, with the position that its successor restored.
    zombie: Option<(Run, Option<Position>)>,
    trace: Option<Sender<Op>>,
}

fn tuning(rng: &mut Rng) -> Tuning {
    let mut tuning = Tuning::default();
    for (size, choices) in [
        (&mut tuning.memtable_bytes_max, [1, 5000, 20_000, 256 << 20]),
        (&mut tuning.block_bytes, [1, 48, 448, 4096]),
        (&mut tuning.file_bytes_max, [600, 2000, 8000, 64 << 20]),
        (&mut tuning.step_bytes, [400, 1500, 10_000, 3 << 20]),
        (&mut tuning.fanout, [2, 3, 4, 10]),
    ] {
        *size = rng.choice(choices).unwrap();
    }
    tuning
}

impl History {
    /// `seed` chooses what the job does, and `settings_seed` its sizes and when its background jobs run.
    pub fn new(seed: u64, settings_seed: u64, weather: Weather) -> Self {
        let (mut rng, mut timing) = (Rng::with_seed(seed), Rng::with_seed(!settings_seed));
        let settings = Settings {
            mix: Mix { keys: rng.usize(4..30), map_keys: 60, timer_share: 15, timer_span_ms: 300 },
            key_groups: rng.choice([4, 7, 128]).unwrap(),
            tuning: tuning(&mut timing),
            budget_bytes: timing.choice([Budget::BYTES_MIN, 64 << 20]).unwrap(),
        };
        Self {
            world: World::new(settings, rng.fork(), timing),
            seen: BTreeSet::new(),
            rng,
            weather,
            zombie: None,
            trace: None,
        }
    }

    pub fn traced(self, trace: Sender<Op>) -> Self {
        Self { trace: Some(trace), ..self }
    }

    /// The state in each checkpoint that was committed.
    pub fn checkpointed(&self) -> Vec<Arc<[Model]>> {
        self.world.ledger.attempts.values().map(|attempt| attempt.models.clone()).collect()
    }

    pub fn play(&mut self) -> Result<()> {
        self.heal();
        for number in 0..STEPS {
            self.advance().with_context(|| format!("step {number}"))?;
        }
        self.heal();
        self.restart()?;
        self.world.play(Step::Checkpoint)?;
        self.world.check_state()?;
        self.audit()?;
        self.zombie = None;
        self.world.check_tidy()
    }

    fn heal(&self) {
        self.world.rig.fs.heal();
        if let Some(trace) = self.trace.clone() {
            self.world.rig.fs.before_each(move |_, op| trace.send(op.clone()).map_err(std::io::Error::other));
        }
    }

    fn layout(&mut self) -> Layout {
        Some(self.rng.u16(..=4)).filter(|count| *count > 0).map_or(Layout::Alone, Layout::Subtasks)
    }

    fn audit(&mut self) -> Result<()> {
        let layout = self.layout();
        self.world.audit(layout)
    }

    fn advance(&mut self) -> Result<()> {
        let (has_faults, fs) = (self.weather == Weather::Faults, self.world.rig.fs.clone());
        let outcome = match self.rng.u32(..100) {
            _ if self.world.run.is_none() => self.restart(),
            0..5 => self.restart(),
            5..7 if has_faults => self.take_over(),
            7..14 if self.zombie.is_some() => self.stir_zombie(),
            14..16 => self.audit(),
            16..18 => self.world.check_state().inspect_err(|_| self.world.run = None),
            18..24 if has_faults => {
                let soon = fs.ops() + (self.rng.u64(..256) >> self.rng.u32(..6));
                match self.rng.u32(..4) {
                    0 | 1 => fs.fail_at(soon),
                    2 => fs.fail_from(soon),
                    _ => fs.set_capacity(fs.files("").values().sum::<usize>() + self.rng.usize(..4000)),
                }
                return Ok(());
            }
            24 if has_faults => return self.cut_power(),
            _ => {
                let (step, before) = (self.step(), self.pending());
                let outcome = self.world.play(step).with_context(|| format!("{step:?}"));
                self.seen.extend((self.pending() > 1).then_some(Event::Overlap));
                self.seen.extend((matches!(step, Step::Abort) && self.pending() < before).then_some(Event::Abort));
                self.world.run.take_if(|_| outcome.is_err() && !step.is_safe_to_fail());
                outcome
            }
        };
        self.seen.extend(outcome.is_err().then_some(Event::IoError));
        match outcome {
            Err(error) if has_faults && is_io_error(&error) => match self.rng.u32(..4) {
                0 => self.cut_power()?,
                1 => {}
                _ => self.heal(),
            },
            outcome => outcome?,
        }
        Ok(())
    }

    fn pending(&self) -> usize {
        self.world.run.as_ref().map_or(0, Run::pending)
    }

    fn step(&mut self) -> Step {
        let (kind, pending) = (self.rng.usize(..KINDS), self.pending());
        match self.rng.u32(..40) {
            _ if pending >= PENDING_MAX => Step::Commit,
            0..7 => Step::Begin,
            7..12 => Step::Commit,
            12 | 13 if self.weather == Weather::Faults => Step::Abort,
            14 => Step::Savepoint,
            15 => Step::Compact,
            16 => Step::CleanUp(Cleanup::Orphans),
            17 => Step::Idle(self.rng.choice([1, 3, 70]).unwrap()),
            18..21 => Step::SetTtl(kind, Expiry::random(&mut self.rng).map(|expiry| expiry.ttl_ms)),
            21 => Step::ReplaceState(kind),
            _ => Step::Work(self.rng.u32(1..50)),
        }
    }

    fn restart(&mut self) -> Result<()> {
        if self.rng.u32(..4) == 0 && self.zombie.is_none() {
            self.world.play(Step::LoseWorkingFiles)?;
        }
        let source = self.rng.choice([Source::Newest, Source::Newest, Source::Oldest, Source::Savepoint]).unwrap();
        let layout = self.layout();
        self.world.play(Step::Open(layout, source)).with_context(|| format!("opening {layout:?} at {source:?}"))?;
        let World { run, ledger, .. } = &self.world;
        let is_rescaled =
            |run: &Run| run.position.is_some_and(|it| ledger.attempts[&it].models.len() != run.drivers.len());
        self.seen.extend(run.as_ref().is_some_and(is_rescaled).then_some(Event::Rescale));
        Ok(())
    }

    fn cut_power(&mut self) -> Result<()> {
        let image = self.world.rig.fs.after_power_cut(self.rng.u64(..));
        (self.world, self.zombie) = (self.world.reboot(image), None);
        self.seen.insert(Event::PowerCut);
        self.heal();
        self.audit().context("after a power cut")
    }

    fn take_over(&mut self) -> Result<()> {
        self.zombie = None;
        let (zombie, layout) = (self.world.abandon_run(), self.layout());
        self.world.play(Step::Open(layout, Source::Newest))?;
        self.zombie = zombie.zip(self.world.run.as_ref().map(|successor| successor.position));
        Ok(())
    }

    /// The zombie's state is still right, and nothing that it does may complete a checkpoint.
    fn stir_zombie(&mut self) -> Result<()> {
        let ((mut zombie, restored), mut ledger) = (self.zombie.take().unwrap(), self.world.ledger.clone());
        zombie.work(10, &mut self.rng, &mut self.world.timing)?;
        for _ in 0..zombie.pending() {
            // It may have completed before the takeover.
            if zombie.commit(&mut ledger).is_ok() {
                ensure!(ledger.acknowledged <= restored, "a zombie completed a checkpoint that its successor missed");
            }
        }
        let position = self.world.ledger.next_position();
        match zombie.begin(position, None, &mut ledger).and_then(|()| zombie.commit(&mut ledger)) {
            Ok(()) => bail!("a zombie completed a checkpoint"),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Fenced { .. })) => {
                self.seen.insert(Event::Fencing);
                self.zombie = Some((zombie, restored));
            }
            error => error?,
        }
        Ok(())
    }
}
