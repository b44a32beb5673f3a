//! The memory that the kernel sees stays within 1.25 times the budget, plus a constant.

use anyhow::Result;
use siltstone::{Budget, ListState, MapState, TimerState};

use crate::MIB;
use crate::process::{anonymous_bytes, mib, peak_of};
use crate::tenant::{Tenant, VALUE_BYTES, in_parallel, keys_for, text};

/// For stacks, the allocator's slack and the test's own data.
const CONSTANT_BYTES: usize = 16 * MIB;
/// A thread that updates a value holds the old one, the new one and its encoding, and glibc keeps room for another.
const COPIES_PER_THREAD: usize = 4;

fn assert_within(budget: &Budget, anonymous: usize, threads: usize, value_bytes: usize) {
    let (limit, accounted) = (budget.limit_bytes(), budget.peak_bytes());
    eprintln!("of {}, at most {} accounted and {} anonymous", mib(limit), mib(accounted), mib(anonymous));
    assert!(accounted > limit / 2 && accounted <= limit);
    assert!(anonymous <= limit + limit / 4 + CONSTANT_BYTES + threads * COPIES_PER_THREAD * value_bytes);
}

scenario!(eight_stores_share_a_budget, eight_stores(16 * MIB, 48 * MIB), eight_stores(64 * MIB, 2048 * MIB));

fn eight_stores(budget_bytes: usize, load_bytes: usize) -> Result<()> {
    let (dir, budget, keys) = (tempfile::tempdir()?, Budget::new(budget_bytes), keys_for(load_bytes / 8));
    let open = |number: u32| Tenant::on_disk(dir.path().join(number.to_string()), &budget);
    let mut tenants = (0..8).map(open).collect::<Result<Vec<_>, _>>()?;
    let anonymous = peak_of(anonymous_bytes, || {
        in_parallel(&mut tenants, |_, tenant| Ok(tenant.load(0..keys)?))?;
        in_parallel(&mut tenants, |seed, tenant| mix(tenant, seed, keys))?;
        tenants.drain(..).try_for_each(|tenant| tenant.store.close())?;
        tenants = (0..8).map(open).collect::<Result<_, _>>()?;
        in_parallel(&mut tenants, |_, tenant| tenant.verify((0..keys).step_by(16)))
    })?;
    assert_within(&budget, anonymous, 8, VALUE_BYTES);
    Ok(())
}

/// Reads, writes, timers and checkpoints, with 25 iterators open.
fn mix(tenant: &mut Tenant, seed: u64, keys: u64) -> Result<()> {
    let timers = tenant.store.register(TimerState::<()>::event_time("timers"))?;
    let list = tenant.store.register(ListState::<u64>::new("list"))?;
    let map = tenant.store.register(MapState::<u64, u64>::new("map"))?;
    let mut iterators = (0..25).map(|_| tenant.store.keys(tenant.state)).collect::<Result<Vec<_>, _>>()?;
    let (mut rng, steps) = (fastrand::Rng::with_seed(seed), keys / 8);
    for step in 0..steps {
        tenant.verify([rng.u64(..keys), iterators[step as usize % 25].next().expect("there are more keys")?])?;
        let key = rng.u64(..keys);
        tenant.load(key..key + 1)?;
        tenant.store.key(&key).state(timers).set(step as i64)?;
        tenant.store.key(&(key % 16)).state(list).add(&step)?;
        tenant.store.key(&(key % 16)).state(map).put(&key, &step)?;
        if step % (steps / 4) == 0 {
            tenant.store.checkpoint(&step)?;
        }
    }
    tenant.store.advance_watermark(steps as i64)?;
    let mut fired = 0;
    while tenant.store.fire(timers)?.is_some() {
        fired += 1;
    }
    assert_eq!(fired, steps);
    tenant.store.checkpoint(&steps)?.wait()?;
    Ok(())
}

scenario!(churn_with_one_arena, churn(4, 32 * MIB, 100), churn(8, 64 * MIB, 500), "MALLOC_ARENA_MAX" = "1");
scenario!(churn_with_256_arenas, churn(4, 32 * MIB, 100), churn(8, 64 * MIB, 500), "MALLOC_ARENA_MAX" = "256");

/// Overwrites values of 10 B to 1 MiB, with as many of each order of magnitude.
fn churn(stores: u32, budget_bytes: usize, writes: u64) -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::new(budget_bytes));
    let open = |number: u32| Tenant::on_disk(dir.path().join(number.to_string()), &budget);
    let mut tenants = (0..stores).map(open).collect::<Result<Vec<_>, _>>()?;
    let round = |round: u64| {
        let work = |number, tenant: &mut Tenant| {
            let mut rng = fastrand::Rng::with_seed(round << 8 | number);
            (0..writes).try_for_each(|_| {
                let len = (10.0 * (MIB as f64 / 10.0).powf(rng.f64())) as usize;
                tenant.store.key(&rng.u64(..writes)).state(tenant.state).update(|_| text(round, len))?;
                Ok(())
            })
        };
        peak_of(anonymous_bytes, || in_parallel(&mut tenants, work))
    };
    let peaks = (0..8).map(round).collect::<Result<Vec<_>>>()?;
    let [early, late] = [&peaks[..4], &peaks[4..]].map(|peaks| peaks.iter().copied().fold(0, usize::max));
    eprintln!("{} in the first half, {} in the second", mib(early), mib(late));
    // One round's peak depends on how flushes fall, and a leak would raise them all.
    assert!(peaks[5..].iter().any(|peak| *peak <= early + early / 8 + 4 * MIB), "{peaks:?}");
    assert_within(&budget, early.max(late), stores as usize, MIB);
    Ok(())
}

#[test]
fn stats_tell_reserved_from_occupied_bytes() -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::simulated(64 * MIB));
    let mut tenant = Tenant::on_disk(&dir, &budget)?;
    tenant.load(0..5000)?;
    // Each row is in the cache and in the memtable.
    let (loaded, row_bytes) = (tenant.store.stats(), 2 * 5000 * VALUE_BYTES);
    assert!((row_bytes..row_bytes + row_bytes / 4).contains(&loaded.occupied_bytes), "{loaded:?}");
    assert!((loaded.occupied_bytes..=budget.used_bytes()).contains(&loaded.reserved_bytes), "{loaded:?}");

    tenant.store.settle()?;
    let flushed = tenant.store.stats();
    assert!(flushed.occupied_bytes < loaded.occupied_bytes - row_bytes / 2, "{flushed:?}");
    assert!(flushed.reserved_bytes > row_bytes, "the memtable's pages are kept for the next: {flushed:?}");
    Ok(())
}

#[test]
fn open_iterators_count_against_the_budget() -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::simulated(16 * MIB));
    let mut tenant = Tenant::on_disk(&dir, &budget)?;
    (0..20_000).try_for_each(|key| tenant.store.key(&key).state(tenant.state).set(&String::new()))?;
    tenant.store.settle()?;
    let mut iterators = (0..200).map(|_| tenant.store.keys(tenant.state)).collect::<Result<Vec<_>, _>>()?;
    let before = budget.used_bytes();
    iterators.iter_mut().for_each(|keys| assert!(keys.next().is_some()));
    let taken = budget.used_bytes() - before;
    assert!((200 << 10..budget.limit_bytes() / 2).contains(&taken), "{taken} bytes");
    drop(iterators);
    assert_eq!(budget.used_bytes(), before);
    Ok(())
}
