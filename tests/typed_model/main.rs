//! Runs seeded random histories on the typed API and on plain maps, and compares every answer.
//!
//! `SILTSTONE_SEEDS=FROM..TO` runs other seeds. A failure prints its seed. Odd seeds have TTL in event time.

#[macro_use]
#[path = "../support/site.rs"]
mod site;
#[path = "../support/seeds.rs"]
mod seeds;
#[path = "../support/typed/mod.rs"]
mod typed;

use fastrand::Rng;
use siltstone::engine::Tuning;
use siltstone::{Budget, Checkpoint, ManualClock, Result};

use site::{Medium, Site};
use typed::{Driver, Expiry, KINDS, Mix, Model};

#[derive(Clone, Copy)]
struct Shape {
    steps: usize,
    mix: Mix,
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
    budget: Budget,
    driver: Driver,
    site: Site,
    /// The newest checkpoint, which may still be running, with its position.
    saved: Option<(Checkpoint, u64, Model)>,
}

impl History {
    fn run(seed: u64, shape: Shape, medium: Medium, key_groups: u16) -> Result<()> {
        let (mut rng, event_time_ttl) = (Rng::with_seed(seed), seed % 2 == 1);
        let clock = ManualClock::new(rng.i64(-2000..2000));
        let driver = Driver::new(rng.fork(), shape.mix, clock, key_groups, event_time_ttl);
        let (budget, site) = (Budget::simulated(shape.budget_bytes), Site::new(medium));
        let mut history = Self { rng, shape, medium, key_groups, event_time_ttl, budget, driver, site, saved: None };
        history.open()?;
        (0..KINDS).try_for_each(|kind| history.driver.set_expiry(kind, Expiry::random(&mut history.rng)))?;
        (0..shape.steps).try_for_each(|_| history.step())?;
        let driver = &mut history.driver;
        driver.check_everything()?;
        driver.store().compact()?;
        driver.check_everything()?;
        driver.fire_all_timers()?;
        driver.check_everything()
    }

    fn open(&mut self) -> Result<()> {
        let builder = self.site.builder().max_parallelism(self.key_groups).tuning(self.shape.tuning);
        let builder = builder.budget(&self.budget).clock(self.driver.clock.clone());
        let store = if self.event_time_ttl { builder.ttl_in_event_time() } else { builder }.open()?;
        assert_eq!(store.position()?, self.saved.as_ref().map(|(_, position, _)| *position));
        self.driver.attach(store)
    }

    fn step(&mut self) -> Result<()> {
        if self.rng.u32(..4) == 0 {
            self.budget.run_job(self.rng.usize(..));
        }
        if self.rng.u32(..10_000) < self.shape.events { self.event() } else { self.driver.step() }
    }

    fn event(&mut self) -> Result<()> {
        let (kind, driver) = (self.rng.usize(..KINDS), &mut self.driver);
        match self.rng.u32(..20) {
            0..5 => {
                let position = self.rng.u64(..);
                self.saved = Some((driver.store().checkpoint(&position)?, position, driver.model.clone()));
            }
            5..8 => self.restore()?,
            8..12 => driver.set_expiry(kind, Expiry::random(&mut self.rng))?,
            12 => driver.replace_state(kind, Expiry::random(&mut self.rng))?,
            13 | 14 => driver.store().settle()?,
            15 => driver.store().compact()?,
            16 => driver.check_keys()?,
            _ => self.budget.fire_timers(),
        }
        Ok(())
    }

    /// Goes back to the newest checkpoint, with or without the working directory.
    fn restore(&mut self) -> Result<()> {
        let Some((checkpoint, _, model)) = &self.saved else { return Ok(()) };
        checkpoint.wait()?;
        self.driver.model = model.clone();
        self.driver.detach().close()?;
        if self.rng.u32(..4) == 0 {
            self.site = self.site.copy_to(self.medium);
        }
        self.open()?;
        if self.rng.u32(..3) == 0 { self.driver.check_everything() } else { Ok(()) }
    }
}

const FEW_ROWS: Shape = Shape {
    steps: 2500,
    mix: Mix { keys: 6, map_keys: 120, timer_share: 15, timer_span_ms: 300 },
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
    let mix = Mix { keys: 40, map_keys: 1000, ..FEW_ROWS.mix };
    let shape = Shape { steps: 40_000, mix, events: 15, budget_bytes, tuning };
    seeds::each(200..202, |seed| History::run(seed, shape, medium, 128).unwrap());
}

/// Thousands are waiting, and the fronts of all key groups together hold fewer than a hundred.
fn more_timers_than_the_fronts_hold(medium: Medium) {
    let (budget_bytes, tuning) = (Budget::BYTES_MIN, Tuning::default());
    let mix = Mix { timer_share: 70, timer_span_ms: 800, ..FEW_ROWS.mix };
    let shape = Shape { steps: 20_000, mix, events: 15, budget_bytes, tuning };
    for key_groups in [1, 3] {
        seeds::each(300..302, |seed| History::run(seed, shape, medium, key_groups).unwrap());
    }
}
