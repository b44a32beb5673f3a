//! Promise 5: memory stays within one budget, and nothing hangs. These tests run on real threads.

use std::io::ErrorKind;
use std::ops::Range;
use std::panic;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use siltstone::fs::{DiskFs, Fs};
use siltstone::{Budget, Error, Store, ValueHandle, ValueState};

use crate::rig::noise;
use crate::sim_fs::SimFs;

const MIB: usize = 1 << 20;
const VALUE_BYTES: usize = 200;

/// Turns a hang into a failure. The limit is far beyond any honest run.
fn without_hanging(test: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || (test(), running).0);
    assert_ne!(ended.recv_timeout(Duration::from_secs(300)), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// A background thread may still be returning from its last job when a store's drop ends.
fn wait_until_unused(budget: &Budget) {
    for _ in 0..10_000 {
        if budget.used_bytes() == 0 {
            return;
        }
        thread::sleep(Duration::from_millis(1));
    }
    panic!("{} bytes are still in use", budget.used_bytes());
}

/// A store that checks its budget after every call.
struct Tenant {
    store: Store<u64>,
    state: ValueHandle<String>,
    budget: Budget,
}

impl Tenant {
    fn open(fs: impl Fs + Clone, dir: impl Into<std::path::PathBuf>, budget: &Budget) -> siltstone::Result<Self> {
        let mut store =
            Store::builder(dir).backend(siltstone::Backend::custom(fs.clone(), fs)).budget(budget).open()?;
        Ok(Self { state: store.register(ValueState::new("state"))?, store, budget: budget.clone() })
    }

    fn assert_within_budget(&self) {
        let (used, limit) = (self.budget.peak_bytes(), self.budget.limit_bytes());
        assert!(used <= limit, "{used} bytes were in use, of {limit}");
    }

    fn load(&mut self, mut keys: Range<u64>) -> siltstone::Result<()> {
        keys.try_for_each(|key| {
            let written = self.store.key(&key).state(self.state).set(&noise(key, VALUE_BYTES));
            self.assert_within_budget();
            written
        })
    }

    /// Loads keys from `first` on, and returns the one that found the disk full.
    fn load_until_full(&mut self, first: u64) -> u64 {
        let mut keys = first..first + keys_for(8 * self.budget.limit_bytes());
        let failure = keys.find_map(|key| Some((key, self.load(key..key + 1).err()?)));
        let (key, error) = failure.expect("eight budgets were accepted with nowhere to put them");
        assert_full::<()>(Err(error));
        key
    }

    /// Checks that the store holds the keys below `end`, and not that one.
    fn verify(&mut self, end: u64) -> Result<()> {
        for key in 0..=end {
            let found = self.store.key(&key).state(self.state).get()?;
            assert_eq!(found, (key < end).then(|| noise(key, VALUE_BYTES)), "key {key}");
            self.assert_within_budget();
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        let stats = self.store.stats();
        stats.memtable_bytes + stats.cache_bytes
    }
}

fn keys_for(bytes: usize) -> u64 {
    (bytes / VALUE_BYTES) as u64
}

#[track_caller]
fn assert_full<T>(result: siltstone::Result<T>) {
    match result.err() {
        Some(Error::Io { source, .. }) if source.kind() == ErrorKind::StorageFull => {}
        other => panic!("expected a full disk, got {other:?}"),
    }
}

#[test]
fn busy_stores_stay_within_a_shared_budget() -> Result<()> {
    without_hanging(|| {
        let (dir, budget, keys) = (tempfile::tempdir()?, Budget::new(4 * MIB), keys_for(3 * MIB));
        let run = |name: &str| -> Result<()> {
            let mut tenant = Tenant::open(DiskFs, dir.path().join(name), &budget)?;
            for round in 0..4 {
                tenant.load(round * keys..(round + 1) * keys)?;
                tenant.store.checkpoint(&round)?;
            }
            tenant.verify(4 * keys)?;
            tenant.store.close()?;
            Tenant::open(DiskFs, dir.path().join(name), &budget)?.verify(4 * keys)
        };
        thread::scope(|scope| {
            let threads = ["a", "b", "c", "d"].map(|name| scope.spawn(move || run(name)));
            threads.into_iter().try_for_each(|thread| thread.join().expect("a store's thread panicked"))
        })?;
        wait_until_unused(&budget);
        Ok(())
    })
}

#[test]
fn idle_stores_give_their_memory_up() -> Result<()> {
    without_hanging(|| {
        let (fs, budget, idle_keys) = (SimFs::default(), Budget::new(8 * MIB), keys_for(4 * MIB));
        let open = |number: usize| Tenant::open(fs.clone(), number.to_string(), &budget);
        let mut idle = (1..=2).map(open).collect::<Result<Vec<_>, _>>()?;
        idle.iter_mut().try_for_each(|tenant| tenant.load(0..idle_keys))?;
        let held = |idle: &[Tenant]| idle.iter().map(Tenant::held_bytes).sum::<usize>();
        let before = held(&idle);
        assert!(before > budget.limit_bytes() / 2, "the idle stores hold only {before} bytes");

        // They were in use a moment ago, so they shrink to about a third each and only later to nothing.
        let mut busy = open(0)?;
        busy.load(0..keys_for(16 * MIB))?;
        busy.store.checkpoint(&())?.wait()?;
        assert!(held(&idle) < before - before / 8, "the idle stores went from {before} to {} bytes", held(&idle));
        busy.verify(keys_for(16 * MIB))?;
        idle.iter_mut().try_for_each(|tenant| tenant.verify(idle_keys))?;
        drop((busy, idle));
        wait_until_unused(&budget);
        Ok(())
    })
}

#[test]
fn a_store_that_stays_idle_gives_up_everything_and_one_that_is_read_keeps_its_share() -> Result<()> {
    let (fs, budget, keys) = (SimFs::default(), Budget::simulated(8 * MIB), keys_for(2 * MIB));
    let open = |name: &str| Tenant::open(fs.clone(), name, &budget);
    let (mut idle, mut read, mut busy) = (open("idle")?, open("read")?, open("busy")?);
    idle.load(0..keys)?;
    read.load(0..keys)?;
    assert!(idle.held_bytes() > MIB);
    for _ in 0..5 {
        budget.fire_timers();
        read.store.key(&0).state(read.state).get()?;
    }
    busy.load(0..keys_for(8 * MIB))?;
    assert_eq!(idle.held_bytes(), 0);
    assert!(read.held_bytes() > MIB, "the store that is read holds only {} bytes", read.held_bytes());
    idle.verify(keys)
}

#[test]
fn a_full_disk_is_an_error_until_space_returns() -> Result<()> {
    without_hanging(|| {
        let (fs, budget) = (SimFs::default(), Budget::new(2 * MIB));
        let mut tenant = Tenant::open(fs.clone(), "work", &budget)?;
        tenant.load(0..1000)?;
        tenant.store.checkpoint(&())?.wait()?;
        fs.set_capacity(MIB);
        let end = tenant.load_until_full(1000);
        assert_full(tenant.store.checkpoint(&())?.wait());
        assert_full(tenant.store.compact());
        tenant.verify(end)?;
        Tenant::open(fs.after_kill(), "work", &Budget::default())?.verify(1000)?;

        fs.heal();
        tenant.load(end..2 * end)?;
        tenant.store.checkpoint(&())?.wait()?;
        fs.set_capacity(0);
        assert_full(tenant.store.compact());
        drop(tenant);
        fs.files("work").keys().filter(|path| !path.starts_with("work/checkpoints")).for_each(|path| fs.delete(path));
        assert_full(Tenant::open(fs.clone(), "work", &budget));
        fs.heal();
        Tenant::open(fs, "work", &budget)?.verify(2 * end)?;
        wait_until_unused(&budget);
        Ok(())
    })
}

#[test]
fn a_store_in_memory_leaves_room_for_the_filters_of_one_on_disk() -> Result<()> {
    without_hanging(|| {
        let (dir, rows) = (tempfile::tempdir()?, 500_000);
        let mut loader = Tenant::open(DiskFs, dir.path().join("large"), &Budget::default())?;
        for batch in 0..20 {
            (batch..rows)
                .step_by(20)
                .try_for_each(|key| loader.store.key(&key).state(loader.state).set(&String::new()))?;
            loader.store.checkpoint(&())?.wait()?;
        }
        drop(loader);

        let budget = Budget::new(2 * MIB);
        let mut large = Tenant::open(DiskFs, dir.path().join("large"), &budget)?;
        assert!(budget.used_bytes() > budget.limit_bytes() / 4, "filters take only {} bytes", budget.used_bytes());
        let mut store =
            Store::builder(dir.path().join("small")).backend(siltstone::Backend::memory()).budget(&budget).open()?;
        let mut small = Tenant { state: store.register(ValueState::new("state"))?, store, budget };
        let end = small.load_until_full(0);
        small.verify(end)?;
        Ok(large.load(rows..rows + 1000)?)
    })
}

#[test]
fn one_stores_full_disk_does_not_stop_another() -> Result<()> {
    without_hanging(|| {
        let (full, budget) = (SimFs::default(), Budget::new(2 * MIB));
        let mut stuck = Tenant::open(full.clone(), "work", &budget)?;
        full.set_capacity(0);
        let end = stuck.load_until_full(0);
        let mut healthy = Tenant::open(SimFs::default(), "work", &budget)?;
        healthy.load(0..keys_for(4 * MIB))?;
        healthy.store.checkpoint(&())?.wait()?;
        healthy.verify(keys_for(4 * MIB))?;
        stuck.verify(end)?;
        drop((stuck, healthy));
        wait_until_unused(&budget);
        Ok(())
    })
}

#[test]
fn a_value_larger_than_the_budget_works() -> Result<()> {
    without_hanging(|| {
        let (fs, budget, huge) = (SimFs::default(), Budget::new(MIB), noise(0, 3 * MIB));
        let mut tenant = Tenant::open(fs.clone(), "work", &budget)?;
        tenant.load(0..100)?;
        tenant.store.key(&500).state(tenant.state).set(&huge)?;
        fs.set_capacity(0);
        assert_full(tenant.store.key(&500).state(tenant.state).set(&noise(1, 3 * MIB)));
        fs.heal();
        tenant.store.compact()?;
        tenant.store.checkpoint(&())?.wait()?;
        for mut tenant in [tenant, Tenant::open(fs.after_power_cut(1), "work", &budget)?] {
            assert!(tenant.store.key(&500).state(tenant.state).get()?.is_some_and(|value| value == huge));
            tenant.verify(100)?;
        }
        wait_until_unused(&budget);
        Ok(())
    })
}
