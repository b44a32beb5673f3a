//! State that outgrows the budget is compressed on disk, and every way of reading it gives the same values.

use siltstone::engine::{Totals, Tuning};
use siltstone::{Budget, ListState, MapState, Store, ValueState};

use crate::restart;
use crate::site::{Medium, Site};

const LAST: ValueState<String> = ValueState::new("last");
const LOG: ListState<String> = ListState::new("log");
const BY_HOUR: MapState<u32, String> = MapState::new("by-hour");
const EVENTS: u32 = 12_000;

fn event(number: u32) -> String {
    let (user, item) = (number.wrapping_mul(0x9e37_79b9), number % 977);
    format!(
        r#"{{"user":{user},"event":"view","country":"NL","item":{item},"page":"https://shop.example/items/{item}"}}"#
    )
}

/// A few rows are too large for the cache.
fn row(number: u32) -> String {
    (if number.is_multiple_of(2) { number % 8 } else { number % 1001 }).to_string()
}

fn fill(store: &mut Store<str>) {
    let (last, log, by_hour) =
        (store.register(LAST).unwrap(), store.register(LOG).unwrap(), store.register(BY_HOUR).unwrap());
    for number in 0..EVENTS {
        store.key(&number.to_string()).state(last).set(&event(number)).unwrap();
        store.key(&row(number)).state(log).add(&event(number)).unwrap();
        store.key(&row(number)).state(by_hour).put(&number, &event(number)).unwrap();
    }
}

fn check(store: &mut Store<str>) {
    let (last, log, by_hour) =
        (store.register(LAST).unwrap(), store.register(LOG).unwrap(), store.register(BY_HOUR).unwrap());
    let mut rows = std::collections::BTreeMap::<String, Vec<(u32, String)>>::new();
    for number in 0..EVENTS {
        assert_eq!(store.key(&number.to_string()).state(last).get().unwrap(), Some(event(number)));
        assert_eq!(store.key(&row(number)).state(by_hour).get(&number).unwrap(), Some(event(number)));
        rows.entry(row(number)).or_default().push((number, event(number)));
    }
    for (key, entries) in rows {
        let mut key = store.key(&key);
        assert_eq!(key.state(by_hour).iter().map(Result::unwrap).collect::<Vec<_>>(), entries);
        assert_eq!(key.state(log).to_vec().unwrap(), Vec::from_iter(entries.into_iter().map(|(_, event)| event)));
    }
}

#[test]
fn what_merges_had_no_time_to_compress_is_compressed_later() {
    let (site, mut tuning) = (Site::new(Medium::Disk), Tuning::default());
    (tuning.uncompressed_bytes_max, tuning.memtable_bytes_max, tuning.fanout) = (0, 100_000, 50);
    // Its jobs run only once the writer has to wait for them.
    let mut store = site.builder().budget(&Budget::simulated(64 << 20)).tuning(tuning).open().unwrap();
    fill(&mut store);
    store.settle().unwrap();
    let Totals { flushed_bytes, compacted_bytes, .. } = store.stats().totals;
    assert!(store.stats().file_bytes < flushed_bytes / 3 * 2 && compacted_bytes > flushed_bytes, "{:?}", store.stats());
    check(&mut store);
}

#[test]
fn only_state_beyond_the_budget_is_compressed_and_it_stays_so() {
    let site = Site::new(Medium::Disk);
    let builder = |budget_bytes| site.builder().budget(&Budget::simulated(budget_bytes));
    let mut store = builder(64 << 20).open().unwrap();
    fill(&mut store);
    store.compact().unwrap();
    let plain_bytes = store.stats().file_bytes;
    assert!(plain_bytes > u64::from(3 * EVENTS) * event(0).len() as u64);

    let mut store = restart(store, builder(3 << 20));
    store.compact().unwrap();
    let compressed_bytes = store.stats().file_bytes;
    assert!(compressed_bytes < plain_bytes / 2, "{compressed_bytes} of {plain_bytes}");
    check(&mut store);

    let mut store = restart(store, builder(64 << 20));
    store.compact().unwrap();
    assert!(store.stats().file_bytes < compressed_bytes / 10 * 11);
    check(&mut store);
}
