//! Every stall ends, and is reported with its reason.

use std::time::Duration;

use anyhow::Result;
use siltstone::engine::{Totals, Tuning};
use siltstone::{Backend, Budget, Builder, Store, ValueState};

use crate::MIB;
use crate::sim_fs::SimFs;
use crate::tenant::{Tenant, VALUE_BYTES, keys_for, text};

fn builder(fs: &SimFs, name: &str, budget: &Budget) -> Builder<u64> {
    Store::builder(name).backend(Backend::custom(fs.clone(), fs.clone())).budget(budget)
}

fn stalled(totals: Totals) -> Duration {
    totals.stalled_for_flush + totals.stalled_for_compaction + totals.stalled_for_memory + totals.stalled_for_maps
}

scenario!(
    idle_states_block_nobody,
    idle_states(Budget::new, 4 * MIB, 8 * MIB).map(drop),
    idle_states(Budget::new, 32 * MIB, 256 * MIB).map(drop)
);

/// Without threads the busy store is certain to wait, since nothing else does its flushes.
#[test]
fn the_waits_among_idle_states_are_reported() -> Result<()> {
    let lives = idle_states(Budget::simulated, 4 * MIB, 8 * MIB)?;
    assert!(lives.iter().all(|totals| !totals.stalled_for_memory.is_zero()), "{lives:?}");
    Ok(())
}

/// Ten stores of ten states fill the budget and go idle while another is written hard, before and after a kill.
fn idle_states(budget: fn(usize) -> Budget, budget_bytes: usize, busy_bytes: usize) -> Result<Vec<Totals>> {
    let mut lives = Vec::new();
    let (mut fs, idle_keys, busy_keys) = (SimFs::default(), keys_for(budget_bytes / 100), keys_for(busy_bytes));
    for life in 0..2 {
        let (budget, mut idle) = (budget(budget_bytes), Vec::new());
        for number in 0..10 {
            let mut store = builder(&fs, &number.to_string(), &budget).open()?;
            for name in ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"] {
                let state = store.register(ValueState::<String>::new(name))?;
                for key in 0..idle_keys {
                    store.key(&key).state(state).update(|old| {
                        assert_eq!(old, (life > 0).then(|| text(key, VALUE_BYTES)));
                        text(key, VALUE_BYTES)
                    })?;
                }
            }
            idle.push(store);
        }
        assert!(budget.used_bytes() > budget_bytes / 2, "{budget:?}");

        let mut busy = Tenant::open(builder(&fs, "busy", &budget))?;
        busy.verify((0..life * busy_keys).step_by(16))?;
        busy.load(0..busy_keys)?;
        for store in idle.iter_mut().chain([&mut busy.store]) {
            store.checkpoint(&life)?.wait()?;
        }
        lives.push(busy.store.stats().totals);
        assert!(budget.peak_bytes() <= budget_bytes, "{} bytes", budget.peak_bytes());
        fs = fs.after_kill();
    }
    Ok(lives)
}

/// On a simulated budget, background work runs only while somebody waits for it. So a write during which any was
/// done has stalled, and must say so.
fn totals_after(writes: u64, value_bytes: usize, tuning: Tuning, idle_bytes: usize) -> Result<Totals> {
    let (fs, budget) = (SimFs::default(), Budget::simulated(4 * MIB));
    let mut idle = Tenant::open(builder(&fs, "idle", &budget))?;
    idle.load(0..keys_for(idle_bytes))?;
    let mut busy = Tenant::open(builder(&fs, "busy", &budget).tuning(tuning))?;
    for key in 0..writes {
        let (ops, before) = (fs.ops(), stalled(busy.store.stats().totals));
        busy.store.key(&key).state(busy.state).set(&text(key, value_bytes))?;
        assert!(fs.ops() == ops || stalled(busy.store.stats().totals) > before, "write {key} stalled in silence");
    }
    Ok(busy.store.stats().totals)
}

fn memtables_of(bytes: usize) -> Tuning {
    let mut tuning = Tuning::default();
    tuning.memtable_bytes_max = bytes;
    tuning
}

#[test]
fn a_wait_for_a_flush_is_reported() -> Result<()> {
    for (writes, value_bytes) in [(1000, VALUE_BYTES), (2, MIB)] {
        let totals = totals_after(writes, value_bytes, memtables_of(64 << 10), 0)?;
        assert!(!totals.stalled_for_flush.is_zero() && totals.stalled_for_memory.is_zero(), "{totals:?}");
    }
    Ok(())
}

#[test]
fn a_wait_for_compaction_is_reported() -> Result<()> {
    let totals = totals_after(4000, VALUE_BYTES, memtables_of(16 << 10), 0)?;
    assert!(!totals.stalled_for_compaction.is_zero(), "{totals:?}");
    Ok(())
}

#[test]
fn a_wait_for_memory_is_reported() -> Result<()> {
    let totals = totals_after(10_000, VALUE_BYTES, Tuning::default(), 4 * MIB)?;
    assert!(!totals.stalled_for_memory.is_zero(), "{totals:?}");
    Ok(())
}
