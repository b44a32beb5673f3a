//! Explores the orders in which the writer and the background threads can run. A failure prints its schedule.
//!
//! No timer fires here, so a wake-up that is lost shows as a deadlock.

use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{MaxSteps, Runner};

use crate::budget::Budget;
use crate::engine::{
    Config, Engine, KeyGroup, KeyGroups, PendingSnapshot, Restore, RowKey, RowKind, StateId, StateSpec, Tuning,
};
use crate::error::{Error, Result};
use crate::fs::{Fs, ManualClock, MemoryFs};
use crate::sync::thread;
use crate::{Backend, Store, ValueState};

const SEED: u64 = 1;

fn settings() -> shuttle::Config {
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    config
}

/// Runs `test` under `schedules` random schedules, and as many that starve some threads for long stretches.
fn explore(schedules: usize, test: fn() -> Result<()>) {
    Runner::new(RandomScheduler::new_from_seed(SEED, schedules), settings()).run(move || test().unwrap());
    // A writer that polls for memory can be starved of the thread that it waits for, which no kernel does.
    let mut unfair = settings();
    unfair.max_steps = MaxSteps::ContinueAfter(100_000);
    Runner::new(PctScheduler::new_from_seed(SEED, 3, schedules), unfair).run(move || test().unwrap());
}

struct Values {
    engine: Engine,
    state: StateId,
}

impl Values {
    fn config(fs: &MemoryFs, dir: &str, budget: &Budget, tuning: Tuning) -> Result<Config> {
        let (fs, clock) = (Arc::new(fs.clone()), Arc::new(ManualClock::new(0)));
        Ok(Config { fs, clock, budget: budget.clone(), tuning, ..Config::new(dir, KeyGroups::new(0, 0)?) })
    }

    fn of(mut engine: Engine) -> Result<Self> {
        Ok(Self { state: engine.register(&StateSpec::new("values", RowKind::Value))?, engine })
    }

    fn put(&mut self, key: u8, value: &[u8]) -> Result<()> {
        self.engine.writer().put(self.state, &RowKey::new(KeyGroup(0), &[key], &[])?, value)
    }

    fn get(&mut self, key: u8) -> Result<Option<Vec<u8>>> {
        Ok(self.engine.writer().get(self.state, &RowKey::new(KeyGroup(0), &[key], &[])?)?.map(|it| it.bytes.to_vec()))
    }

    fn restored(pending: PendingSnapshot) -> Result<Self> {
        let (snapshot, budget) = (pending.wait()?, Budget::simulated(1 << 20));
        let mut restore = Restore::begin(Self::config(&MemoryFs::new(), "copy", &budget, Tuning::default())?)?;
        for file in restore.adopt(std::slice::from_ref(snapshot.manifest()))? {
            let mut bytes = Vec::new();
            snapshot.read_file(file, |chunk| {
                bytes.extend_from_slice(chunk);
                Ok(())
            })?;
            restore.supply(file, "snapshot".as_ref(), &bytes[..])?;
        }
        Self::of(restore.finish()?)
    }
}

#[test]
fn snapshots_hold_their_moment_through_flushes_and_compactions() {
    explore(150, || {
        let fs = MemoryFs::new();
        let mut values = Values::of(Engine::new(Values::config(&fs, "work", &Budget::new(1 << 20), Tuning::TINY)?)?)?;
        let mut readers = Vec::new();
        for round in 0..4 {
            (0..2).try_for_each(|key| values.put(key, &[round]))?;
            let pending = values.engine.snapshot()?;
            readers.push(thread::spawn(move || {
                let mut copy = Values::restored(pending).unwrap();
                (0..2).for_each(|key| assert_eq!(copy.get(key).unwrap(), Some(vec![round])));
            }));
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        values.engine.compact()?;
        assert_eq!(values.get(1)?, Some(vec![3]));
        drop(values);
        assert_eq!(fs.list("work".as_ref()).unwrap().iter().filter(|name| name.ends_with(".sst")).count(), 1);
        Ok(())
    });
}

#[test]
fn closing_ends_every_wait() {
    explore(300, || {
        let config = Values::config(&MemoryFs::new(), "work", &Budget::new(1 << 20), Tuning::TINY)?;
        let mut values = Values::of(Engine::new(config)?)?;
        (0..3).try_for_each(|key| values.put(key, b"value"))?;
        let pending = values.engine.snapshot()?;
        let reader = thread::spawn(move || Values::restored(pending)?.get(2));
        drop(values);
        match reader.join().unwrap() {
            Err(Error::Closed) => {}
            value => assert_eq!(value?, Some(b"value".to_vec())),
        }
        Ok(())
    });
}

#[test]
fn writers_take_memory_from_each_other_and_lose_nothing() {
    explore(25, || {
        let (fs, budget) = (MemoryFs::new(), Budget::new(1 << 20));
        let writers = [0, 1, 2].map(|number: u8| {
            let config = Values::config(&fs, &number.to_string(), &budget, Tuning::default());
            thread::spawn(move || {
                let mut values = Values::of(Engine::new(config?)?)?;
                (0..120).try_for_each(|key| values.put(key, &[key ^ number; 4000]))?;
                (0..120).for_each(|key| assert_eq!(values.get(key).unwrap(), Some(vec![key ^ number; 4000])));
                Ok(())
            })
        });
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    });
}

#[test]
fn an_abort_that_races_with_the_commit_tells_the_truth() {
    explore(150, || {
        let (fs, budget) = (MemoryFs::new(), Budget::new(1 << 20));
        let open =
            || Store::<u8>::builder("work").backend(Backend::custom(fs.clone(), fs.clone())).budget(&budget).open();
        let mut store = open()?;
        let state = store.register(ValueState::<u8>::new("value"))?;
        let mut last = None;
        for position in 1..=2_u8 {
            store.key(&0).state(state).set(&position)?;
            last = Some(store.checkpoint(&position)?);
        }
        let aborter = thread::spawn(move || last.is_some_and(|checkpoint| checkpoint.abort()));
        let closed = store.close();
        let expected = if aborter.join().unwrap() { 1 } else { 2 };
        assert!(closed.is_ok() || expected == 1, "{closed:?}");

        let mut store = open()?;
        let state = store.register(ValueState::<u8>::new("value"))?;
        assert_eq!((store.position()?, store.key(&0).state(state).get()?), (Some(expected), Some(expected)));
        Ok(())
    });
}
