//! Expired and deleted state leaves the disk at a fair price, and never comes back.

use std::fs;

use anyhow::{Result, ensure};
use siltstone::{Aggregate, AggregatingState, Budget, ListState, MapState, ReducingState, Store, Ttl, ValueState};

use crate::job::{Machine, own_keys, written_bytes};
use crate::{HOUR, HOUR_MS, MIB};

fn increasing_keys(machine: impl Fn() -> Result<Machine>, keys: u64) -> Result<()> {
    const SEEN: ValueState<u64> = ValueState::new("seen").ttl(HOUR);
    for restored in [false, true] {
        let machine = machine()?;
        let mut store = machine.open::<u64>()?;
        let seen = store.register(SEEN)?;
        for key in 0..keys {
            machine.clock.set(key as i64 * HOUR_MS / 2 / keys as i64);
            store.key(&key).state(seen).set(&key)?;
        }
        let (referenced_peak, local_peak) = (store.checkpoint(&())?.wait()?.total().bytes, machine.working_bytes()?);
        if restored {
            store = machine.restore(store)?;
            store.register(SEEN)?;
        }
        machine.clock.set(HOUR_MS / 2 + 2 * HOUR_MS);
        machine.idle(1);
        let (local, referenced) = (machine.working_bytes()?, store.checkpoint(&())?.wait()?.total().bytes);
        println!("restored {restored}: local {local_peak} to {local}, referenced {referenced_peak} to {referenced}");
        ensure!(local < local_peak / 100 && referenced < referenced_peak / 100);
    }
    Ok(())
}

#[test]
fn increasing_keys_leave_within_a_second() -> Result<()> {
    increasing_keys(Machine::small, 50_000)
}

#[test]
#[ignore = "full size"]
fn five_million_increasing_keys_leave_within_a_second() -> Result<()> {
    increasing_keys(|| Machine::new(Budget::simulated(128 * MIB)), 5_000_000)
}

/// Writes for three TTLs and idles through a fourth. Disk stays level, and each byte is written a few times.
fn steady_stream(mut write: impl FnMut(&mut Store<u32>, u32) -> Result<()>) -> Result<()> {
    const PER_MINUTE: u32 = 100;
    let machine = Machine::small()?;
    let (mut store, mut peaks) = (machine.open()?, [0; 4]);
    for minute in 0..240 {
        machine.clock.set(i64::from(minute) * 60_000);
        if minute < 180 {
            (minute * PER_MINUTE..(minute + 1) * PER_MINUTE).try_for_each(|event| write(&mut store, event))?;
        }
        machine.idle(1);
        let peak = &mut peaks[minute as usize / 60];
        *peak = store.stats().file_bytes.max(*peak);
    }
    let rewrites = written_bytes(&store) as f64 / store.stats().totals.flushed_bytes as f64;
    println!("peaks by hour {peaks:?}, each byte written {rewrites:.2} times");
    ensure!(peaks.iter().all(|peak| *peak <= 2 * peaks[0]) && rewrites < 5.0, "{peaks:?}, {rewrites}");
    ensure!(machine.working_bytes()? == 0);
    Ok(())
}

fn payload(event: u32) -> String {
    format!("{event:500}")
}

#[test]
fn a_steady_stream_of_new_keys() -> Result<()> {
    steady_stream(|store, event| {
        let state = store.register(ValueState::<String>::new("values").ttl(HOUR))?;
        Ok(store.key(&event).state(state).set(&payload(event))?)
    })
}

#[test]
fn a_steady_stream_into_one_list() -> Result<()> {
    steady_stream(|store, event| {
        let state = store.register(ListState::<String>::new("list").ttl(HOUR))?;
        Ok(store.key(&0).state(state).add(&payload(event))?)
    })
}

#[test]
fn a_steady_stream_into_one_map() -> Result<()> {
    steady_stream(|store, event| {
        let state = store.register(MapState::<u32, String>::new("map").ttl(HOUR))?;
        Ok(store.key(&0).state(state).put(&event, &payload(event))?)
    })
}

/// Cleanup may write three bytes for each that it frees.
#[test]
fn a_list_of_many_files_is_not_rewritten_for_each_that_expires() -> Result<()> {
    const ELEMENTS: u32 = 12_000;
    let (machine, time_ms) = (Machine::small()?, |number: u32| i64::from(number) * 100);
    let mut store = machine.open::<u32>()?;
    let list = store.register(ListState::<String>::new("list").ttl(HOUR))?;
    for number in 0..ELEMENTS {
        machine.clock.set(time_ms(number));
        store.key(&0).state(list).add(&payload(number))?;
    }
    store.compact()?;
    let (before, size) = (written_bytes(&store), store.stats().file_bytes);
    for expired in (0..=ELEMENTS).step_by(10) {
        machine.clock.set(HOUR_MS + time_ms(expired) - 1);
        machine.idle(1);
        if expired == ELEMENTS / 2 {
            ensure!(store.key(&0).state(list).to_vec()?.into_iter().eq((expired..ELEMENTS).map(payload)));
            ensure!(machine.working_bytes()? < size * 7 / 10);
        }
    }
    let rewrites = (written_bytes(&store) - before) as f64 / size as f64;
    println!("the list was rewritten {rewrites:.2} times as it expired");
    ensure!(rewrites <= 3.0 && machine.working_bytes()? == 0, "{rewrites}");
    Ok(())
}

#[derive(Clone, Copy)]
struct Concatenate;

impl Aggregate for Concatenate {
    type Input = String;
    type Accumulator = String;
    type Output = String;

    fn create(&self) -> String {
        String::new()
    }

    fn add(&self, all: &mut String, input: String) {
        all.push_str(&input);
    }

    fn merge(&self, first: String, second: String) -> String {
        first + &second
    }

    fn result(&self, all: String) -> String {
        all
    }
}

const MORTAL: &str = "<mortal>";
const ITEMS_PER_KEY: usize = 14;

/// Registers a state of each kind, and gives each key an item through each call that writes one.
fn write_every_way(store: &mut Store<u32>, ttl: Ttl, keys: u32) -> Result<()> {
    let value = store.register(ValueState::<String, u8>::new("value").ttl(ttl))?;
    let list = store.register(ListState::<String, u8>::new("list").ttl(ttl))?;
    let map = store.register(MapState::<u8, String>::new("map").ttl(ttl))?;
    let reduced = store.register(ReducingState::<String, u8>::new("reduced", |a, b| a + &b).ttl(ttl))?;
    let folded = store.register(AggregatingState::<_, u8>::new("folded", Concatenate).ttl(ttl))?;
    let (lasting, item) = (store.register(ValueState::<u32>::new("lasting"))?, || MORTAL.to_owned());
    for number in 0..keys {
        let mut key = store.key(&number);
        key.state(lasting).set(&number)?;
        key.state_in(value, &0).set(&item())?;
        key.state_in(value, &1).update(|_| item())?;
        key.state_in(list, &0).set([item()])?;
        key.state_in(list, &0).add(&item())?;
        key.state_in(list, &1).add_all([item(), item()])?;
        key.merge_namespaces(list, &0, [1])?;
        key.state(map).put(&0, &item())?;
        key.state(map).put_all([(1, item()), (2, item())])?;
        key.state(map).update(&3, |_| item())?;
        for namespace in [0, 1] {
            key.state_in(reduced, &namespace).add(item())?;
            key.state_in(folded, &namespace).add(item())?;
        }
        key.merge_namespaces(reduced, &2, [1])?;
        key.merge_namespaces(folded, &2, [1])?;
    }
    Ok(())
}

#[test]
fn every_kind_of_item_leaves_the_files_and_is_counted() -> Result<()> {
    const KEYS: u32 = 200;
    let rules = [HOUR, HOUR.return_expired(), Ttl::after_access(std::time::Duration::from_hours(1))];
    for (ttl, restored) in rules.into_iter().flat_map(|ttl| [(ttl, false), (ttl, true)]) {
        let machine = Machine::small()?;
        // Working files are not compressed, so the items can be counted in their bytes.
        let stored = || -> Result<usize> {
            let count = |bytes: Vec<u8>| bytes.windows(MORTAL.len()).filter(|it| *it == MORTAL.as_bytes()).count();
            machine.working_files()?.iter().map(|path| Ok(count(fs::read(path)?))).sum()
        };
        let mut store = machine.open()?;
        write_every_way(&mut store, ttl, KEYS)?;
        store.compact()?;
        if restored {
            store = machine.restore(store)?;
            write_every_way(&mut store, ttl, 0)?;
        }
        let items = KEYS as usize * ITEMS_PER_KEY;
        assert_eq!(stored()?, items);
        machine.clock.set(HOUR_MS);
        store.compact()?;
        assert_eq!((stored()?, store.stats().totals.expired_entries), (0, items as u64), "{ttl:?}, {restored}");
        let lasting = store.register(ValueState::<u32>::new("lasting"))?;
        assert_eq!(store.keys(lasting)?.count(), KEYS as usize);
    }
    Ok(())
}

#[test]
fn what_lies_in_the_oldest_run_never_returns() -> Result<()> {
    const KEYS: u32 = 100;
    const DELETED: ValueState<u8> = ValueState::new("deleted");
    const EXPIRED: ValueState<u8> = ValueState::new("expired");
    const LIST: ListState<u8> = ListState::new("list");
    const MAP: MapState<u8, u8> = MapState::new("map");
    const BALLAST: ValueState<String> = ValueState::new("ballast");
    let check = |store: &mut Store<u32>| {
        // Without the TTL, only what is stored keeps the old values hidden.
        let (deleted, expired) = (store.register(DELETED)?, store.register(EXPIRED)?);
        let (list, map) = (store.register(LIST)?, store.register(MAP)?);
        for key in own_keys(store, KEYS) {
            let mut key = store.key(&key);
            ensure!((key.state(deleted).get()?, key.state(expired).get()?) == (None, None));
            ensure!(key.state(list).to_vec()? == [1]);
            ensure!(key.state(map).iter().map(Result::unwrap).eq([(3, 0)]));
        }
        Ok(())
    };
    let machine = Machine::small()?;
    machine.run(1, |store: &mut Store<u32>| {
        let (deleted, expired) = (store.register(DELETED)?, store.register(EXPIRED.ttl(HOUR))?);
        let (list, map, ballast) = (store.register(LIST)?, store.register(MAP.ttl(HOUR))?, store.register(BALLAST)?);
        for key in 0..KEYS {
            let mut key = store.key(&key);
            key.state(deleted).set(&0)?;
            key.state(expired).set(&0)?;
            key.state(list).add(&0)?;
            key.state(map).put_all((0..3).map(|at| (at, 0)))?;
            key.state(ballast).set(&"x".repeat(10_000))?;
        }
        store.compact()?;
        let oldest = machine.working_files()?;
        machine.clock.set(1);
        for key in 0..KEYS {
            store.key(&key).state(deleted).clear()?;
            store.key(&key).state(expired).set(&1)?;
            store.key(&key).state(list).set([1])?;
            store.key(&key).state(map).remove_below(&1)?;
            store.key(&key).state(map).remove(&1)?;
            store.key(&key).state(map).put(&2, &1)?;
        }
        store.settle()?;
        machine.clock.set(1 + HOUR_MS);
        let before = store.stats().totals;
        for keys in Vec::from_iter(0..KEYS).chunks(5) {
            keys.iter().try_for_each(|key| store.key(key).state(map).put(&3, &0))?;
            store.settle()?;
        }
        ensure!(store.stats().totals.expired_entries > before.expired_entries, "the upper runs were not merged");
        ensure!(oldest.iter().all(|path| path.exists()), "the oldest run was rewritten");
        check(store)
    })?;
    machine.clock.set(0);
    machine.journey(&[1, 3, 2], |_, _| Ok(()), |store, _| check(store))
}

#[test]
fn a_ttl_is_added_and_removed_across_rescales() -> Result<()> {
    let machine = Machine::small()?;
    // Parallelism, whether there is a TTL, the time in minutes, and the rounds whose items are then alive.
    // Round 0 counts as written at minute 300, when the TTL first appears.
    let rounds = [
        (1, false, 0, 0..=0),
        (3, true, 300, 0..=1),
        (2, true, 359, 0..=2),
        (2, true, 360, 2..=3),
        (1, false, 900, 2..=4),
    ];
    for ((parallelism, has_ttl, minute, alive), round) in rounds.into_iter().zip(0_u8..) {
        machine.clock.set(minute * 60_000);
        machine.run(parallelism, |store| {
            let (list, map) = (ListState::<u8>::new("list"), MapState::<u8, ()>::new("map"));
            let (list, map) = if has_ttl { (list.ttl(HOUR), map.ttl(HOUR)) } else { (list, map) };
            let (list, map) = (store.register(list)?, store.register(map)?);
            store.compact()?;
            for key in own_keys(store, 100) {
                let mut key = store.key(&key);
                key.state(list).add(&round)?;
                key.state(map).put(&round, &())?;
                ensure!(key.state(list).to_vec()? == Vec::from_iter(alive.clone()));
                ensure!(key.state(map).iter().map(|entry| entry.unwrap().0).eq(alive.clone()));
            }
            Ok(())
        })?;
    }
    Ok(())
}
