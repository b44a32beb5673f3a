//! Descriptors, mappings, threads and files stay bounded however long stores run.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use siltstone::{Budget, Error, Store};

use crate::MIB;
use crate::process::{descriptors, file_lengths, maps, peak_of, threads};
use crate::tenant::{Tenant, VALUE_BYTES};

/// Four in each of three lanes, and one for timers.
const THREADS_MAX: usize = 13;
/// Files that those threads have open.
const BUSY_DESCRIPTORS_MAX: usize = 2 * THREADS_MAX;
/// A thread's stack, signal stack and heap, each with a guard.
const THREAD_MAPS_MAX: usize = 6 * THREADS_MAX;
/// Writers wait at this many runs.
const RUNS_MAX: usize = 80;
/// The smallest step of a compaction, which writes one file. Steps grow once a store has 256 of them.
const STEP_BYTES: usize = 128 << 10;

scenario!(checkpoints_leave_nothing_behind, checkpoints(150), checkpoints(10_000));

/// Files may grow in number with the data, but never with the checkpoints.
fn checkpoints(count: u64) -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::new(16 * MIB));
    let (work, remote) = (dir.path().join("work"), dir.path().join("remote"));
    let measure =
        || [descriptors().len(), maps().len(), threads(), file_lengths(&work).len(), file_lengths(&remote).len()];
    let (before, mut peaks) = (measure(), [0; 5]);
    let open = || Tenant::open(Store::builder(&work).checkpoints(remote.as_path()).retain(2).budget(&budget));
    let mut tenant = open()?;
    for number in 0..count {
        // Half of the writes add rows, and half replace them.
        tenant.load(number * 5..number * 5 + 10)?;
        tenant.store.checkpoint(&number)?.wait()?;
        let now = measure();
        let now: [_; 5] = std::array::from_fn(|at| now[at].saturating_sub(before[at]));
        let files_max = RUNS_MAX + (number as usize * 5 * VALUE_BYTES / STEP_BYTES).min(256);
        let bounds = [1 + BUSY_DESCRIPTORS_MAX, files_max + THREAD_MAPS_MAX, THREADS_MAX, files_max, files_max];
        assert!(now.iter().zip(bounds).all(|(it, bound)| *it <= bound), "at {number}: {now:?} against {bounds:?}");
        peaks = std::array::from_fn(|at| peaks[at].max(now[at]));
    }
    eprintln!("more descriptors, maps, threads, working files and checkpoint files: at most {peaks:?}");
    tenant.store.close()?;
    open()?.verify(0..count * 5)
}

fn deleted_but_held(dir: &Path) -> usize {
    let is_deleted = |it: &String| it.contains(&*dir.to_string_lossy()) && it.ends_with("(deleted)");
    maps().into_iter().chain(descriptors()).filter(is_deleted).count()
}

scenario!(many_stores_stay_under_a_cap, many_stores(20, 40, 256), many_stores(200, 100, 2048));

/// Left alone, each store would keep a dozen files or more, which is over the cap.
fn many_stores(stores: usize, flushes: u64, maps_max: usize) -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::new(64 * MIB).with_maps_max(maps_max));
    let (descriptors_before, maps_before, threads_before) = (descriptors().len(), maps().len(), threads());
    let open = |number: usize| Tenant::on_disk(dir.path().join(number.to_string()), &budget);
    let mut tenants = (0..stores).map(open).collect::<Result<Vec<_>, _>>()?;
    let (mut iterators, mut peaks) = (Vec::new(), [0; 3]);
    let counted = peak_of(
        || budget.maps_used(),
        || {
            for round in 0..flushes {
                for (number, tenant) in tenants.iter_mut().enumerate() {
                    tenant.load(round * 5..round * 5 + 10)?;
                    // It flushes first.
                    let keys = tenant.store.keys(tenant.state)?;
                    iterators.extend((round == 3 && number % 4 == 0).then_some(keys));
                }
                let now =
                    [descriptors().len() - descriptors_before, maps().len() - maps_before, threads() - threads_before];
                peaks = std::array::from_fn(|at| peaks[at].max(now[at]));
            }
            Ok(())
        },
    )?;
    eprintln!("at most {counted} maps by the budget's count; more descriptors, maps and threads: at most {peaks:?}");
    let cap = maps_max + budget.limit_bytes() / (2 * MIB);
    let bounds = [stores + BUSY_DESCRIPTORS_MAX, cap + THREAD_MAPS_MAX, THREADS_MAX + 1];
    assert!(
        counted <= cap && peaks.iter().zip(bounds).all(|(peak, bound)| *peak <= bound),
        "the bounds are {bounds:?}"
    );

    iterators.into_iter().for_each(|keys| assert_eq!(keys.flatten().count(), 25));
    for tenant in &mut tenants {
        tenant.store.settle()?;
        tenant.verify(0..flushes * 5)?;
    }
    assert_eq!(deleted_but_held(dir.path()), 0);
    Ok(())
}

#[test]
fn iterators_that_hold_all_mappings_make_writes_fail_until_they_close() -> Result<()> {
    let (dir, budget) = (tempfile::tempdir()?, Budget::simulated(64 * MIB).with_maps_max(256));
    let (mut tenant, mut iterators) = (Tenant::on_disk(&dir, &budget)?, Vec::new());
    let mut write_and_hold = |key: u64| {
        tenant.load(key..key + 1)?;
        tenant.store.keys(tenant.state).map(|keys| iterators.push(keys))
    };
    let (key, error) = (0..256).find_map(|key| Some((key, write_and_hold(key).err()?))).expect("the cap was passed");
    assert!(matches!(&error, Error::Io { source, .. } if source.kind() == ErrorKind::OutOfMemory), "{error:?}");
    assert!(error.to_string().contains("memory mappings") && budget.maps_used() <= 256, "{error}");
    assert!(!tenant.store.stats().totals.stalled_for_maps.is_zero());

    drop(iterators);
    tenant.load(key..key + 1000)?;
    tenant.store.checkpoint(&())?.wait()?;
    tenant.verify(0..key + 1000)
}
