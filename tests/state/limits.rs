//! At a limit everything works. Past it there is a clear error, and the store stays usable.

use siltstone::codec::Raw;
use siltstone::engine::{KEY_BYTES_MAX, MAP_KEY_BYTES_MAX, TIMER_KEY_BYTES_MAX, VALUE_BYTES_MAX};
use siltstone::{Budget, ListState, MapState, OperatorListState, Store, TimerState, ValueState, key_group};

use crate::site::{Medium, Site};
use crate::{TTL, assert_incompatible, assert_invalid, restart};

on_each_backend!(keys_and_namespaces, map_keys, timer_keys, key_groups, foreign_keys, operator_state);

const VALUE: ValueState<u32> = ValueState::new("value");
const TIMERS: TimerState = TimerState::event_time("timers");

/// A string that encodes to this many bytes, with its terminator.
fn text(bytes: usize) -> String {
    "x".repeat(bytes - 1)
}

fn keys_and_namespaces(medium: Medium) {
    const LIST: ListState<u8, str> = ListState::new("list");
    let (site, longest, namespace) = (Site::new(medium), text(KEY_BYTES_MAX), text(KEY_BYTES_MAX - 2));
    let mut store: Store<str> = site.builder().open().unwrap();
    let (value, list) = (store.register(VALUE).unwrap(), store.register(LIST).unwrap());
    assert_invalid(store.key(&text(KEY_BYTES_MAX + 1)).state(value).set(&1), &["key", "65536", "65535"]);
    assert_invalid(store.key(&text(KEY_BYTES_MAX + 1)).state(value).get(), &["key", "65536", "65535"]);
    assert_invalid(store.key("kk").state_in(list, &*namespace).add(&1), &["namespace", "65536"]);
    store.key(&longest).state(value).set(&2).unwrap();
    store.key("k").state_in(list, &*namespace).add(&3).unwrap();
    assert_invalid(store.key("k").merge_namespaces(list, "", [&*namespace, &*longest]), &["namespace"]);

    let mut store = restart(store, site.builder());
    let (value, list) = (store.register(VALUE).unwrap(), store.register(LIST).unwrap());
    assert_eq!(store.key(&longest).state(value).get().unwrap(), Some(2));
    assert_eq!(store.key("k").state_in(list, &*namespace).to_vec().unwrap(), [3]);
}

fn map_keys(medium: Medium) {
    const MAP: MapState<str, u8> = MapState::new("map");
    let (site, longest) = (Site::new(medium), text(KEY_BYTES_MAX));
    let (longest_in_map, too_long) = (text(MAP_KEY_BYTES_MAX), text(MAP_KEY_BYTES_MAX + 1));
    let mut store: Store<str> = site.builder().open().unwrap();
    let map = store.register(MAP).unwrap();
    assert_invalid(store.key(&longest).state(map).put(&too_long, &1), &["map key", "16777217", "16777216"]);
    assert_invalid(store.key(&longest).state(map).put_all([("a", 1), (&*too_long, 1)]), &["map key"]);
    store.key(&longest).state(map).put_all([(&*longest_in_map, 2), ("y", 3)]).unwrap();

    let mut store = restart(store, site.builder());
    let map = store.register(MAP).unwrap();
    let entries: Vec<_> = store.key(&longest).state(map).iter().map(Result::unwrap).collect();
    assert!(entries == [(longest_in_map, 2), ("y".to_owned(), 3)]);
}

fn timer_keys(medium: Medium) {
    let (site, longest) = (Site::new(medium), text(TIMER_KEY_BYTES_MAX));
    let mut store: Store<str> = site.builder().open().unwrap();
    assert_invalid(store.register(TIMERS.ttl(TTL)), &["timers", "TTL"]);
    let timers = store.register(TIMERS).unwrap();
    assert_invalid(store.key(&text(TIMER_KEY_BYTES_MAX + 1)).state(timers).set(0), &["timer", "65526", "65525"]);
    let times = [i64::MIN, 0, i64::MAX];
    times.iter().for_each(|time_ms| store.key(&longest).state(timers).set(*time_ms).unwrap());
    for time_ms in times {
        store = restart(store, site.builder());
        let timers = store.register(TIMERS).unwrap();
        store.advance_watermark(time_ms).unwrap();
        assert!(store.fire(timers).unwrap().is_some_and(|timer| timer.time_ms == time_ms && timer.key == longest));
        assert_eq!(store.fire(timers).unwrap(), None);
    }
}

fn key_groups(medium: Medium) {
    let site = Site::new(medium);
    assert_invalid(site.builder::<str>().max_parallelism(32_769).open(), &["32769", "32768"]);
    assert_invalid(site.builder::<str>().max_parallelism(0).open(), &["is 0"]);
    assert_invalid(site.builder::<str>().subtask(2, 2).open(), &["subtask 2 of 2"]);

    let (budget, keys) = (Budget::new(32 << 20), (0..20_000).map(|number| (number, number.to_string())));
    let builder = || site.builder().max_parallelism(32_768).budget(&budget);
    let mut store: Store<str> = builder().open().unwrap();
    let (value, timers) = (store.register(VALUE).unwrap(), store.register(TIMERS).unwrap());
    for (number, key) in keys.clone() {
        store.key(&key).state(value).set(&number).unwrap();
        store.key(&key).state(timers).set(number.into()).unwrap();
    }
    let mut store = restart(store, builder());
    let (value, timers) = (store.register(VALUE).unwrap(), store.register(TIMERS).unwrap());
    store.advance_watermark(i64::MAX).unwrap();
    for (number, key) in keys {
        assert_eq!(store.key(&key).state(value).get().unwrap(), Some(number));
        assert_eq!(store.fire(timers).unwrap().map(|timer| timer.key), Some(key));
    }
    drop(store);
    assert_incompatible(site.builder::<str>().open(), &["32768", "128"]);
}

fn foreign_keys(medium: Medium) {
    let site = Site::new(medium);
    let mut store = site.builder::<u32>().subtask(1, 3).open().unwrap();
    let (value, timers) = (store.register(VALUE).unwrap(), store.register(TIMERS).unwrap());
    let (own, foreign): (Vec<_>, Vec<_>) = (0..100).partition(|key| key_group(key, 128).unwrap().subtask(3, 128) == 1);
    assert!(!own.is_empty() && !foreign.is_empty());
    for key in foreign {
        let (group, mut keyed) = (format!("key group {}", key_group(&key, 128).unwrap().0), store.key(&key));
        assert_invalid(keyed.state(value).set(&key), &[&group, "43", "85"]);
        assert_invalid(keyed.state(value).get(), &[&group]);
        assert_invalid(keyed.state(timers).set(0), &[&group]);
        assert_invalid(keyed.state(timers).cancel(0), &[&group]);
    }
    own.iter().for_each(|key| store.key(key).state(value).set(key).unwrap());
    store.checkpoint(&()).unwrap().wait().unwrap();
    let mut stored: Vec<_> = store.keys(value).unwrap().map(Result::unwrap).collect();
    stored.sort_unstable();
    assert_eq!((stored, store.next_timer_ms(timers).unwrap()), (own, None));
    drop(store);

    // The checkpoint knows nothing of the other subtasks' keys, which must not look empty.
    assert_incompatible(site.builder::<u32>().open(), &["key groups", "43", "127"]);
    assert_incompatible(site.builder::<u32>().subtask(2, 6).open(), &["key groups", "85", "63"]);
    assert_eq!(site.builder::<u32>().subtask(1, 3).open().unwrap().position().unwrap(), Some(()));
}

fn operator_state(medium: Medium) {
    let site = Site::new(medium);
    let mut store = site.builder::<str>().budget(&Budget::new(1 << 20)).open().unwrap();
    let list = store.register_list(OperatorListState::split("list")).unwrap();
    store.list(list).add(&text(200_000)).unwrap();
    assert_invalid(store.list(list).add(&text(100_000)), &["\"list\"", "quarter"]);
    store.list(list).add(&text(2)).unwrap();
    assert_eq!(store.list(list).to_vec().unwrap(), [text(200_000), text(2)]);
}

#[test]
#[ignore = "needs 8 GiB of memory and 4 GiB of disk; run it with --release"]
fn a_value_of_2_gib_and_one_byte_more() {
    const BLOB: ValueState<Vec<u8>, (), Raw> = ValueState::new("blob").ttl(TTL).codec(Raw);
    let site = Site::new(Medium::Disk);
    let builder = || site.builder().clock(siltstone::ManualClock::new(0));
    let mut store: Store<str> = builder().open().unwrap();
    let (blob, list) = (store.register(BLOB).unwrap(), ListState::<Vec<u8>>::new("list").codec(Raw));
    let list = store.register(list).unwrap();
    let mut bytes: Vec<u8> = (0..=VALUE_BYTES_MAX).map(|at| (at % 251) as u8).collect();
    assert_invalid(store.key("k").state(blob).set(&bytes), &["2147483649", "2147483648"]);
    assert_invalid(store.key("k").state(list).add_all([&bytes]), &["2147483649", "2147483648"]);
    bytes.pop();
    store.key("k").state(blob).set(&bytes).unwrap();
    store.key("small").state(blob).set(&vec![1]).unwrap();
    store.compact().unwrap();

    let mut store = restart(store, builder());
    let blob = store.register(BLOB).unwrap();
    assert!(store.key("k").state(blob).get().unwrap() == Some(bytes));
    assert_eq!(store.key("small").state(blob).get().unwrap(), Some(vec![1]));
}
