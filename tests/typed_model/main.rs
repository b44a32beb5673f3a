//! Runs seeded random histories on the typed API and on plain maps, and compares every answer.
//!
//! `SILTSTONE_SEEDS=FROM..TO` runs other seeds. A failure prints its seed. Odd seeds have TTL in event time.

#[macro_use]
#[path = "../support/site.rs"]
mod site;
mod job;
mod model;
mod operations;
#[path = "../support/seeds.rs"]
mod seeds;
#[path = "../support/sum_and_count.rs"]
mod sum_and_count;

use fastrand::Rng;
use siltstone::engine::Tuning;
use siltstone::{Budget, Checkpoint, Clock, ManualClock, Result};

use job::{Job, NAMES};
use model::{EVENT, Expiry, Model, Name, PROCESSING};
use site::{Medium, Site};

const NAMESPACES: u8 = 4;

#[derive(Clone, Copy)]
struct Shape {
    steps: usize,
    keys: u32,
    map_keys: i32,
    /// Out of 100 steps, how many set or cancel a timer.
    timer_share: u32,
    /// How far ahead timers are set.
    timer_span_ms: i64,
    /// Out of 10,000 steps, how many do something to the whole store.
    events: u32,
    budget_bytes: usize,
    tuning: Tuning,
}

struct History {
    rng: Rng,
    shape: Shape,
    medium: Medium,
    key_groups: u16,
    event_time_ttl: bool,
    clock: ManualClock,
    watermark_ms: i64,
    budget: Budget,
    /// `None` only while the store is being reopened.
    job: Option<Job>,
    site: Site,
    model: Model,
    /// The newest checkpoint, which may still be running, with its position.
    saved: Option<(Checkpoint, u64, Model)>,
}

impl History {
    fn run(seed: u64, shape: Shape, medium: Medium, key_groups: u16) -> Result<()> {
        let mut rng = Rng::with_seed(seed);
        let mut history = Self {
            clock: ManualClock::new(rng.i64(-2000..2000)),
            rng,
            shape,
            medium,
            key_groups,
            event_time_ttl: seed % 2 == 1,
            watermark_ms: i64::MIN,
            budget: Budget::simulated(shape.budget_bytes),
            job: None,
            site: Site::new(medium),
            model: Model { now_ms: i64::MIN, ..Model::default() },
            saved: None,
        };
        history.open()?;
        (0..5).try_for_each(|kind| history.change_ttl(kind))?;
        (0..shape.steps).try_for_each(|_| history.step())?;
        history.check_everything()?;
        history.job().store.compact()?;
        history.check_everything()?;
        history.set_watermark(i64::MAX)?;
        while history.fire(EVENT)? {}
        history.tick(shape.timer_span_ms);
        while history.fire(PROCESSING)? {}
        assert!(history.model.timers.iter().all(|timers| timers.is_empty()));
        history.check_everything()
    }

    fn job(&mut self) -> &mut Job {
        self.job.as_mut().unwrap()
    }

    fn open(&mut self) -> Result<()> {
        let builder = self.site.builder().max_parallelism(self.key_groups).tuning(self.shape.tuning);
        let builder = builder.budget(&self.budget).clock(self.clock.clone());
        let store = if self.event_time_ttl { builder.ttl_in_event_time() } else { builder }.open()?;
        assert_eq!(store.position()?, self.saved.as_ref().map(|(_, position, _)| *position));
        (self.job, self.watermark_ms) = (Some(Job::new(store, &self.model)?), i64::MIN);
        self.tick(0);
        Ok(())
    }

    /// Short keys are prefixes of long ones, and some are too long for a timer to hold inline.
    fn name(&mut self) -> Name {
        let number = self.rng.u32(..self.shape.keys);
        (
            number.to_string().repeat([0, 1, 2, 20][(number as usize).min(1 + number as usize % 3)]),
            self.rng.u8(..NAMESPACES),
        )
    }

    fn step(&mut self) -> Result<()> {
        if self.rng.u32(..4) == 0 {
            self.budget.run_job(self.rng.usize(..));
        }
        if self.rng.u32(..10_000) < self.shape.events {
            return self.event();
        }
        let (kind, name) = (self.rng.usize(..5), self.name());
        if self.rng.u32(..100) < self.shape.timer_share {
            return self.change_timer(name);
        }
        match self.rng.u32(..100) {
            0..3 => self.pass_time(),
            3..6 => self.change_operator_state(),
            6..9 => self.clear(kind, &name),
            9..30 => self.check(kind, &name),
            30..45 => self.operate(model::MAP, &name),
            _ => self.operate(kind, &name),
        }
    }

    fn tick(&mut self, elapsed_ms: i64) {
        self.clock.set(self.clock.now_ms() + elapsed_ms);
        if !self.event_time_ttl {
            self.model.advance(self.clock.now_ms());
        }
    }

    fn set_watermark(&mut self, watermark_ms: i64) -> Result<()> {
        self.job().store.advance_watermark(watermark_ms)?;
        self.watermark_ms = self.watermark_ms.max(watermark_ms);
        assert_eq!(self.job().store.watermark_ms(), self.watermark_ms);
        self.follow_watermark();
        Ok(())
    }

    fn follow_watermark(&mut self) {
        if self.event_time_ttl && self.watermark_ms != i64::MAX {
            let next_timer_ms = self.model.timers[EVENT].first().map_or(i64::MAX, |timer| timer.0);
            self.model.advance(self.watermark_ms.min(next_timer_ms));
        }
    }

    /// The watermark lags the clock, and sometimes due timers are left waiting.
    fn pass_time(&mut self) -> Result<()> {
        let (elapsed_ms, lag_ms) = (self.rng.i64(..) & 15, self.rng.i64(0..30));
        self.tick(elapsed_ms);
        self.set_watermark(self.clock.now_ms() - lag_ms)?;
        for domain in [EVENT, PROCESSING] {
            while self.rng.u32(..30) != 0 && self.fire(domain)? {}
        }
        Ok(())
    }

    fn event(&mut self) -> Result<()> {
        let kind = self.rng.usize(..5);
        match self.rng.u32(..20) {
            0..5 => {
                let position = self.rng.u64(..);
                self.saved = Some((self.job().store.checkpoint(&position)?, position, self.model.clone()));
            }
            5..8 => self.restore()?,
            8..12 => self.change_ttl(kind)?,
            12 => {
                assert!(self.job().store.drop_state(NAMES[kind]));
                self.model.states[kind] = Default::default();
                self.change_ttl(kind)?;
            }
            13 | 14 => self.job().store.settle()?,
            15 => self.job().store.compact()?,
            16 => self.check_keys()?,
            _ => self.budget.fire_timers(),
        }
        Ok(())
    }

    fn change_ttl(&mut self, kind: usize) -> Result<()> {
        let ttl_ms = self.rng.choice([1, 30, 100, 100, 400, 2000]).unwrap();
        let expiry = Expiry { ttl_ms, on_access: self.rng.bool() };
        self.model.set_expiry(kind, (self.rng.u32(..3) != 0).then_some(expiry));
        self.job = Some(Job::new(self.job.take().unwrap().store, &self.model)?);
        Ok(())
    }

    /// Goes back to the newest checkpoint, with or without the working directory.
    fn restore(&mut self) -> Result<()> {
        let Some((checkpoint, _, model)) = &self.saved else { return Ok(()) };
        checkpoint.wait()?;
        self.model = model.clone();
        self.job.take().unwrap().store.close()?;
        if self.rng.u32(..4) == 0 {
            self.site = self.site.copy_to(self.medium);
        }
        self.open()?;
        if self.rng.u32(..3) == 0 { self.check_everything() } else { Ok(()) }
    }

    fn check_everything(&mut self) -> Result<()> {
        for kind in 0..5 {
            let names: Vec<_> = self.model.states[kind].rows.keys().cloned().collect();
            names.iter().try_for_each(|name| self.check(kind, name))?;
        }
        self.check_keys()?;
        self.check_operator_state()
    }
}

const FEW_ROWS: Shape = Shape {
    steps: 2500,
    keys: 6,
    map_keys: 120,
    timer_share: 15,
    timer_span_ms: 300,
    events: 150,
    budget_bytes: 64 << 20,
    tuning: Tuning::TINY,
};

on_each_backend!(tiny_memtables, tiny_files, default_settings, more_timers_than_the_fronts_hold);

fn tiny_memtables(medium: Medium) {
    seeds::each(0..4, |seed| History::run(seed, FEW_ROWS, medium, 7).unwrap());
}

fn tiny_files(medium: Medium) {
    let mut shape = Shape { steps: 8000, events: 60, ..FEW_ROWS };
    shape.tuning.memtable_bytes_max = 20_000;
    shape.tuning.file_bytes_max = 4000;
    seeds::each(100..104, |seed| History::run(seed, shape, medium, 3).unwrap());
}

fn default_settings(medium: Medium) {
    let (budget_bytes, tuning) = (Budget::DEFAULT_BYTES, Tuning::default());
    let shape = Shape { steps: 40_000, keys: 40, map_keys: 1000, events: 15, budget_bytes, tuning, ..FEW_ROWS };
    seeds::each(200..202, |seed| History::run(seed, shape, medium, 128).unwrap());
}

/// Thousands are waiting, and the fronts of all key groups together hold fewer than a hundred.
fn more_timers_than_the_fronts_hold(medium: Medium) {
    let (budget_bytes, tuning) = (Budget::BYTES_MIN, Tuning::default());
    let shape =
        Shape { steps: 20_000, timer_share: 70, timer_span_ms: 800, events: 15, budget_bytes, tuning, ..FEW_ROWS };
    for key_groups in [1, 3] {
        seeds::each(300..302, |seed| History::run(seed, shape, medium, key_groups).unwrap());
    }
}
