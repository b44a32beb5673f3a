//! Makes random calls of the typed API on one store and on plain maps, and compares every answer.
#![allow(dead_code, reason = "each test binary uses a part of it")]

mod job;
mod model;
mod operations;
#[path = "../sum_and_count.rs"]
mod sum_and_count;

use fastrand::Rng;
use siltstone::{Clock, ManualClock, Result, Store};

use job::{Job, NAMES};
use model::{EVENT, Name, PROCESSING};
pub use model::{Expiry, Model};

/// How many kinds of keyed state there are.
pub const KINDS: usize = NAMES.len();
const NAMESPACES: u8 = 4;

/// What the calls are made of.
#[derive(Clone, Copy)]
pub struct Mix {
    pub keys: usize,
    pub map_keys: i32,
    /// Out of 100 steps, how many set or cancel a timer.
    pub timer_share: u32,
    /// How far ahead timers are set.
    pub timer_span_ms: i64,
}

impl Mix {
    /// Short keys are prefixes of long ones, and some are too long for a timer to hold inline.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        (0..self.keys).map(|number| number.to_string().repeat([0, 1, 2, 20][number.min(1 + number % 3)]))
    }
}

impl Expiry {
    pub fn random(rng: &mut Rng) -> Option<Self> {
        let ttl_ms = rng.choice([1, 30, 100, 100, 400, 2000]).unwrap();
        let on_access = rng.bool();
        (rng.u32(..3) != 0).then_some(Self { ttl_ms, on_access })
    }
}

pub struct Driver {
    pub rng: Rng,
    pub model: Model,
    pub clock: ManualClock,
    mix: Mix,
    /// Those that the store owns.
    keys: Vec<String>,
    key_groups: u16,
    event_time_ttl: bool,
    watermark_ms: i64,
    /// `None` while there is no store.
    job: Option<Job>,
}

impl Driver {
    pub fn new(rng: Rng, mix: Mix, clock: ManualClock, key_groups: u16, event_time_ttl: bool) -> Self {
        let (model, keys) = (Model::empty(), Vec::new());
        Self { rng, model, clock, mix, keys, key_groups, event_time_ttl, watermark_ms: i64::MIN, job: None }
    }

    /// Goes on with a store that has just been opened, and should hold what the model does.
    pub fn attach(&mut self, store: Store<str>) -> Result<()> {
        let owns = |key: &String| store.key_groups().contains(siltstone::key_group(key, self.key_groups).unwrap());
        self.keys = self.mix.keys().filter(owns).collect();
        (self.job, self.watermark_ms) = (Some(Job::new(store, &self.model)?), i64::MIN);
        self.tick(0);
        Ok(())
    }

    pub fn detach(&mut self) -> Store<str> {
        self.job.take().unwrap().store
    }

    pub fn store(&mut self) -> &mut Store<str> {
        &mut self.job.as_mut().unwrap().store
    }

    pub fn step(&mut self) -> Result<()> {
        let Some(key) = self.rng.choice(&self.keys) else { return self.change_operator_state() };
        let (kind, name): (_, Name) = (self.rng.usize(..KINDS), (key.clone(), self.rng.u8(..NAMESPACES)));
        if self.rng.u32(..100) < self.mix.timer_share {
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

    pub fn tick(&mut self, elapsed_ms: i64) {
        self.clock.set(self.clock.now_ms() + elapsed_ms);
        if !self.event_time_ttl {
            self.model.advance(self.clock.now_ms());
        }
    }

    fn set_watermark(&mut self, watermark_ms: i64) -> Result<()> {
        self.store().advance_watermark(watermark_ms)?;
        self.watermark_ms = self.watermark_ms.max(watermark_ms);
        assert_eq!(self.store().watermark_ms(), self.watermark_ms);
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

    pub fn set_expiry(&mut self, kind: usize, expiry: Option<Expiry>) -> Result<()> {
        self.model.set_expiry(kind, expiry);
        self.job = Some(Job::new(self.detach(), &self.model)?);
        Ok(())
    }

    /// Drops a state and registers it again.
    pub fn replace_state(&mut self, kind: usize, expiry: Option<Expiry>) -> Result<()> {
        assert!(self.store().drop_state(NAMES[kind]));
        self.model.states[kind] = Default::default();
        self.set_expiry(kind, expiry)
    }

    /// Ends the stream.
    pub fn fire_all_timers(&mut self) -> Result<()> {
        self.tick(0);
        self.set_watermark(i64::MAX)?;
        while self.fire(EVENT)? {}
        self.tick(self.mix.timer_span_ms);
        while self.fire(PROCESSING)? {}
        assert!(self.model.timers.iter().all(|timers| timers.is_empty()));
        Ok(())
    }

    pub fn check_everything(&mut self) -> Result<()> {
        for kind in 0..KINDS {
            let names: Vec<_> = self.model.states[kind].rows.keys().cloned().collect();
            names.iter().try_for_each(|name| self.check(kind, name))?;
        }
        self.check_keys()?;
        self.check_operator_state()
    }
}
