//! Hostile keys, names, clocks and directories, each through flush, compaction, checkpoint, restore and rescale.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use siltstone::codec::Raw;
use siltstone::{BroadcastState, ListState, MapState, OperatorListState, Store, TimerState, ValueState, key_group};

use crate::job::{Machine, ROUTE, files_below, own_keys, owns};
use crate::{HOUR, HOUR_MS};

const TIMERS: TimerState = TimerState::event_time("timers");

#[test]
fn one_hot_key() -> Result<()> {
    const EVENTS: u32 = 4000;
    const COUNT: ValueState<u32> = ValueState::new("count");
    const LOG: ListState<u32> = ListState::new("log");
    const MAP: MapState<u32, u32> = MapState::new("map");
    const WINDOWS: ValueState<u32, u32> = ValueState::new("windows");
    let write = |store: &mut Store<str>, round| {
        let (count, log, map) = (store.register(COUNT)?, store.register(LOG)?, store.register(MAP)?);
        let (windows, timers) = (store.register(WINDOWS)?, store.register(TIMERS)?);
        if owns(store, "hot") {
            for event in round * EVENTS..(round + 1) * EVENTS {
                let mut hot = store.key("hot");
                hot.state(count).update(|count| count.unwrap_or(0) + 1)?;
                hot.state(log).add(&event)?;
                hot.state(map).put(&(event % EVENTS), &event)?;
                hot.state_in(windows, &event).set(&event)?;
                hot.state_in(windows, &event.wrapping_sub(EVENTS)).clear()?;
                hot.state(timers).set(event.into())?;
                hot.state(timers).cancel(i64::from(event) - i64::from(EVENTS))?;
            }
        }
        Ok(())
    };
    let check = |store: &mut Store<str>, rounds: u32| {
        let (count, log, map) = (store.register(COUNT)?, store.register(LOG)?, store.register(MAP)?);
        let (windows, timers) = (store.register(WINDOWS)?, store.register(TIMERS)?);
        if rounds == 0 || !owns(store, "hot") {
            ensure!(store.keys(log)?.count() == 0 && store.next_timer_ms(timers)?.is_none());
            return Ok(());
        }
        let last = (rounds - 1) * EVENTS..rounds * EVENTS;
        ensure!(store.next_timer_ms(timers)? == Some(last.start.into()));
        let mut hot = store.key("hot");
        ensure!(hot.state(count).get()? == Some(last.end));
        ensure!(hot.state(log).to_vec()?.into_iter().eq(0..last.end));
        ensure!(hot.state(map).iter().map(Result::unwrap).eq((0..).zip(last.clone())));
        for window in (0..last.end).step_by(7) {
            ensure!(hot.state_in(windows, &window).get()? == last.contains(&window).then_some(window));
        }
        Ok(())
    };
    Machine::small()?.journey(ROUTE, write, check)
}

/// XXH3 multiplies the first two words of a 32-byte key, each mixed with its secret. A first word that equals the
/// secret's makes the product zero, so all these keys have one hash, one position and one filter probe.
fn colliding(number: u32) -> [u8; 32] {
    let mut key = [1; 32];
    key[..8].copy_from_slice(&[0xb8, 0xfe, 0x6c, 0x39, 0x23, 0xa4, 0x4b, 0xbe]);
    key[8..12].copy_from_slice(&number.to_le_bytes());
    key
}

#[test]
fn keys_with_one_hash() -> Result<()> {
    const KEYS: u32 = 2000;
    const VALUE: ValueState<u32> = ValueState::new("value");
    const LIST: ListState<u32> = ListState::new("list");
    const MAP: MapState<u32, u32> = MapState::new("map");
    let groups: BTreeSet<_> = (0..KEYS).map(|number| key_group(&colliding(number), 32_768).unwrap()).collect();
    assert_eq!(groups.len(), 1, "the keys do not collide in the store's hash");

    // Each round writes a third of the keys, clears a third and leaves a third alone.
    let write = |store: &mut Store<[u8; 32]>, round: u32| {
        let (value, list, map) = (store.register(VALUE)?, store.register(LIST)?, store.register(MAP)?);
        for number in 0..if owns(store, &colliding(0)) { KEYS } else { 0 } {
            let mut key = store.key(&colliding(number));
            if (number + round).is_multiple_of(3) {
                key.state(value).set(&(number + round))?;
                key.state(list).add(&(number + round))?;
                key.state(map).put(&0, &(number + round))?;
            } else if (number + round) % 3 == 2 {
                key.state(value).clear()?;
                key.state(list).clear()?;
                key.state(map).remove(&0)?;
            }
        }
        Ok(())
    };
    let check = |store: &mut Store<[u8; 32]>, rounds: u32| {
        let (value, list, map) = (store.register(VALUE)?, store.register(LIST)?, store.register(MAP)?);
        let mut live = BTreeSet::new();
        for number in 0..if owns(store, &colliding(0)) { KEYS } else { 0 } {
            let expected =
                (rounds.saturating_sub(2)..rounds).map(|round| number + round).find(|it| it.is_multiple_of(3));
            let mut key = store.key(&colliding(number));
            ensure!(key.state(value).get()? == expected);
            ensure!(key.state(list).to_vec()? == Vec::from_iter(expected));
            ensure!(key.state(map).get(&0)? == expected);
            live.extend(expected.map(|_| colliding(number)));
        }
        ensure!(store.keys(map)?.collect::<Result<BTreeSet<_>, _>>()? == live);
        Ok(())
    };
    Machine::small()?.journey(ROUTE, write, check)
}

#[test]
fn keys_namespaces_map_keys_and_values_of_no_bytes() -> Result<()> {
    const VALUE: ValueState<Vec<u8>, (), Raw> = ValueState::new("value").codec(Raw);
    const STAMPED: ValueState<()> = ValueState::new("stamped").ttl(HOUR);
    const LIST: ListState<()> = ListState::new("list");
    const MAP: MapState<(), ()> = MapState::new("map");
    const ELEMENTS: u32 = 20_000;
    let write = |store: &mut Store<()>, round: u32| {
        let (value, stamped, list) = (store.register(VALUE)?, store.register(STAMPED)?, store.register(LIST)?);
        let (map, timers) = (store.register(MAP)?, store.register(TIMERS)?);
        if owns(store, &()) {
            let mut key = store.key(&());
            (0..ELEMENTS).try_for_each(|_| key.state(list).add(&()))?;
            if round.is_multiple_of(2) {
                key.state(value).set(&Vec::new())?;
                key.state(stamped).set(&())?;
                key.state(map).put(&(), &())?;
                key.state(map).remove_below(&())?;
                key.state(timers).set(0)?;
            } else {
                key.state(value).clear()?;
                key.state(stamped).clear()?;
                key.state(map).remove(&())?;
                drop(key);
                store.advance_watermark(0)?;
                ensure!(store.fire(timers)?.is_some());
            }
        }
        Ok(())
    };
    let check = |store: &mut Store<()>, rounds: u32| {
        let (value, stamped, list) = (store.register(VALUE)?, store.register(STAMPED)?, store.register(LIST)?);
        let (map, timers) = (store.register(MAP)?, store.register(TIMERS)?);
        let present = owns(store, &()) && rounds % 2 == 1;
        ensure!(store.next_timer_ms(timers)? == present.then_some(0));
        if owns(store, &()) {
            let mut key = store.key(&());
            ensure!(key.state(value).get()? == present.then(Vec::new));
            ensure!(key.state(stamped).get()?.is_some() == present);
            ensure!(key.state(map).contains(&())? == present);
            ensure!(key.state(map).iter().map(Result::unwrap).count() == usize::from(present));
            ensure!(key.state(list).to_vec()?.len() == (rounds * ELEMENTS) as usize);
        }
        ensure!(store.keys(value)?.count() == usize::from(present));
        Ok(())
    };
    Machine::small()?.journey(ROUTE, write, check)
}

/// Counts the rounds for some keys, in a state under each of `names`.
fn count_rounds(machine: &Machine, route: &[u16], names: &[&str]) -> Result<()> {
    let each = |store: &mut Store<u32>, rounds: u32, add: u32| {
        for (name, offset) in names.iter().zip((0..).step_by(100)) {
            let state = store.register(ValueState::<u32>::new("").named(*name))?;
            for key in own_keys(store, 20) {
                let count = store.key(&key).state(state).get()?;
                ensure!(count == (rounds > 0).then_some(offset + rounds), "{name:?} has {count:?}");
                if add > 0 {
                    store.key(&key).state(state).set(&(offset + rounds + add))?;
                }
            }
        }
        Ok(())
    };
    machine.journey(route, |store, round| each(store, round, 1), |store, rounds| each(store, rounds, 0))
}

#[test]
fn names_and_uids_that_look_like_paths() -> Result<()> {
    let long = "n".repeat(70_000);
    let names = ["", ".", "..", "../up", "a/b", "a//b", "a\\b", "A/B", "a/b/", "a\0b", "a\nb", "é", "e\u{301}", &long];
    for uid in ["", "..", "../up", "a/b.c\0"] {
        let machine = Machine { uid, ..Machine::small()? };
        count_rounds(&machine, &[1, 2], &names)?;
        for first in [true, false] {
            machine.run(1, |store: &mut Store<u32>| {
                let list = store.register_list(OperatorListState::<u8>::split("../list"))?;
                let map = store.register_broadcast(BroadcastState::<u8, u8>::new("./map/"))?;
                if first {
                    store.list(list).add(&1)?;
                    store.broadcast_mut(map).put(&2, &3)?;
                }
                ensure!((store.list(list).to_vec()?, store.broadcast(map).to_vec()?) == (vec![1], vec![(2, 3)]));
                ensure!(store.state_names()[..names.len()] == names);
                Ok(())
            })?;
        }
        let location = machine.dir.path().join("checkpoints");
        let folders = [(0, 1), (0, 2), (1, 2)].map(|(index, parallelism)| machine.work(index, parallelism));
        for path in files_below(machine.dir.path())? {
            let (folder, name) = (path.parent().unwrap(), path.file_name().unwrap().to_string_lossy());
            assert!(folders.iter().any(|it| it == folder) || folder.parent() == Some(&location), "{path:?}");
            assert!(!name.contains("up") && !name.contains("b.c") && !name.starts_with('.'), "{path:?}");
        }
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn working_directories_with_other_peoples_files_folders_and_links() -> Result<()> {
    use std::os::unix::{ffi::OsStrExt, fs::symlink};

    let machine = Machine::small()?;
    let like_ours = format!("silt-{:032x}.sst", 1);
    let (nested, upper) = (format!("nested/{like_ours}"), format!("silt-{:032X}.sst", 0xabc));
    let names = [b"000001.sst", &b"MANIFEST-000001"[..], b"not utf-8 \xff.sst", nested.as_bytes(), upper.as_bytes()];
    let dirs =
        Vec::from_iter((1..=3).flat_map(|of| (0..of).map(move |at| (at, of))).map(|(at, of)| machine.work(at, of)));
    let paths = || dirs.iter().flat_map(|dir| names.map(|name| dir.join(std::ffi::OsStr::from_bytes(name))));
    for dir in &dirs {
        fs::create_dir_all(dir.join("nested"))?;
        symlink("nowhere", dir.join("dangling.sst"))?;
        symlink(".", dir.join("loop"))?;
    }
    paths().try_for_each(|path| fs::write(path, "theirs"))?;
    count_rounds(&machine, ROUTE, &["state"])?;
    assert!(paths().all(|path| fs::read(path).is_ok_and(|bytes| bytes == b"theirs")));
    assert!(dirs.iter().all(|dir| dir.join("dangling.sst").is_symlink() && dir.join("loop").is_symlink()));
    Ok(())
}

#[test]
fn a_clock_that_jumps_back_at_every_restore_and_rescale() -> Result<()> {
    const SEEN: MapState<u32, ()> = MapState::new("seen").ttl(HOUR);
    const ALARMS: TimerState = TimerState::processing_time("alarms");
    let machine = Machine::small()?;
    // Round n reaches 40n minutes, so the entries of its last two rounds are alive.
    let time_ms = |round: u32| i64::from(round) * HOUR_MS * 2 / 3;
    let write = |store: &mut Store<u32>, round| {
        let (seen, alarms, keys) = (store.register(SEEN)?, store.register(ALARMS)?, own_keys(store, 300));
        machine.clock.set(time_ms(round));
        store.key(&keys[0]).state(seen).is_empty()?;
        let mut fired = Vec::new();
        while let Some(alarm) = store.fire(alarms)? {
            fired.push(alarm.key);
        }
        fired.sort_unstable();
        ensure!(fired == keys[..if round == 0 { 0 } else { keys.len() }]);
        machine.clock.set([-HOUR_MS, i64::MIN, 0][round as usize % 3]);
        for key in keys {
            store.key(&key).state(seen).put(&round, &())?;
            store.key(&key).state(alarms).set(time_ms(round + 1))?;
        }
        Ok(())
    };
    let check = |store: &mut Store<u32>, rounds: u32| {
        let (seen, alarms) = (store.register(SEEN)?, store.register(ALARMS)?);
        for key in own_keys(store, 300) {
            let live = Vec::from_iter(store.key(&key).state(seen).iter().map(|entry| entry.unwrap().0));
            ensure!(live == Vec::from_iter(rounds.saturating_sub(2)..rounds));
        }
        ensure!(store.fire(alarms)?.is_none());
        Ok(())
    };
    machine.journey(ROUTE, write, check)
}
