//! The backends share one checkpoint format, and those in memory have a limit.

use siltstone::codec::Raw;
use siltstone::{
    AggregatingState, BroadcastState, Budget, Error, ListState, ManualClock, MapState, OperatorListState,
    ReducingState, Result, Store, Timer, TimerState, ValueState,
};

use crate::site::{Medium, Site};
use crate::sum_and_count::SumAndCount;
use crate::{TTL, assert_mentions};

on_each_backend!(a_checkpoint_restores_in_every_backend);

/// Checks that every kind of state holds what `rounds` earlier calls left, and adds to it.
fn check_and_add(store: &mut Store<str>, rounds: i64) -> Result<()> {
    let value = store.register(ValueState::<i64>::new("value").ttl(TTL))?;
    let list = store.register(ListState::<i64>::new("list"))?;
    let map = store.register(MapState::<i64, i64>::new("map"))?;
    let reducing = store.register(ReducingState::<i64>::new("reducing", i64::wrapping_add))?;
    let aggregating = store.register(AggregatingState::<_>::new("aggregating", SumAndCount))?;
    let timers = store.register(TimerState::<()>::processing_time("timers"))?;
    let offsets = store.register_list(OperatorListState::<i64>::split("offsets"))?;
    let rules = store.register_broadcast(BroadcastState::<i64, i64>::new("rules"))?;
    let (earlier, pairs) = (Vec::from_iter(0..rounds), Vec::from_iter((0..rounds).zip(0..)));

    let mut keyed = store.key("k");
    assert_eq!(keyed.state(value).update(|old| old.unwrap_or(0) + 1)?, rounds + 1);
    assert_eq!(keyed.state(list).to_vec()?, earlier);
    keyed.state(list).add(&rounds)?;
    assert_eq!(keyed.state(map).iter().collect::<Result<Vec<_>>>()?, pairs);
    keyed.state(map).put(&rounds, &rounds)?;
    keyed.state(reducing).add(1)?;
    assert_eq!(keyed.state(reducing).get()?, Some(rounds + 1));
    keyed.state(aggregating).add(2)?;
    assert_eq!(keyed.state(aggregating).get()?, Some([2 * rounds + 2, rounds + 1]));
    drop(keyed);
    let timer = earlier.last().map(|time_ms| Timer { time_ms: *time_ms, key: "k".to_owned(), namespace: () });
    assert_eq!([store.fire(timers)?, store.fire(timers)?], [timer, None]);
    store.key("k").state(timers).set(rounds)?;
    assert_eq!((store.list(offsets).to_vec()?, store.broadcast(rules).to_vec()?), (earlier, pairs));
    store.list(offsets).add(&rounds)?;
    store.broadcast_mut(rules).put(&rounds, &rounds)?;
    store.checkpoint(&rounds)?.wait().map(drop)
}

fn a_checkpoint_restores_in_every_backend(medium: Medium) {
    let run = |site: Site, rounds| {
        check_and_add(&mut site.builder().clock(ManualClock::new(10)).open().unwrap(), rounds).unwrap();
        site
    };
    let first = run(Site::new(medium), 0);
    for other in [Medium::Disk, Medium::Memory, Medium::MemoryOnly] {
        let second = run(first.copy_to(other), 1);
        run(second.copy_to(medium), 2);
    }
}

#[test]
fn a_full_store_in_memory_fails_and_keeps_what_it_has() {
    const BLOBS: ValueState<[u8; 500], (), Raw> = ValueState::new("blobs").codec(Raw);
    for medium in [Medium::Memory, Medium::MemoryOnly] {
        for budget in [Budget::new(2 << 20), Budget::simulated(2 << 20)] {
            let site = Site::new(medium);
            let mut store = site.builder::<u32>().budget(&budget).open().unwrap();
            let blobs = store.register(BLOBS).unwrap();
            store.key(&0).state(blobs).set(&[0; 500]).unwrap();
            store.checkpoint(&()).unwrap().wait().unwrap();

            let mut write = |key: u32| Some((key, store.key(&key).state(blobs).set(&[key as u8; 500]).err()?));
            let (written, error) = (1..10_000).find_map(&mut write).expect("5 MB cannot fit");
            assert!(matches!(error, Error::Io { .. }), "{error:?}");
            assert_mentions(&error, &["memory", "budget"]);
            assert!(written > 1000, "only {written} values fitted");
            assert!(budget.used_bytes() <= budget.limit_bytes());
            for key in 0..written {
                assert_eq!(store.key(&key).state(blobs).get().unwrap(), Some([key as u8; 500]));
            }
            assert!(store.checkpoint(&()).and_then(|checkpoint| checkpoint.wait()).is_err());
            drop(store);

            let mut store = site.builder::<u32>().budget(&budget).open().unwrap();
            let blobs = store.register(BLOBS).unwrap();
            assert_eq!(store.keys(blobs).unwrap().collect::<Result<Vec<_>>>().unwrap(), [0]);
        }
    }
}
