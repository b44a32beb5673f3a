//! What has been overwritten or removed leaves the disk, and only that is rewritten.

use siltstone::codec::Raw;
use siltstone::engine::Tuning;
use siltstone::{Budget, ListState, MapState, Store, ValueState};

use crate::site::{Medium, Site};

const BLOBS: ValueState<Vec<u8>, (), Raw> = ValueState::new("blobs").codec(Raw);

fn open(site: &Site, budget_bytes: usize, tuning: Tuning) -> Store<u32> {
    site.builder().budget(&Budget::simulated(budget_bytes)).tuning(tuning).open().unwrap()
}

#[test]
fn a_few_large_values_that_are_cleared() {
    let site = Site::new(Medium::MemoryOnly);
    let mut store = open(&site, 256 << 20, Tuning::default());
    let blobs = store.register(BLOBS).unwrap();
    (0..5).for_each(|key| store.key(&key).state(blobs).set(&vec![1; 1 << 20]).unwrap());
    store.settle().unwrap();
    assert!(store.stats().file_bytes > 5 << 20);
    (0..5).for_each(|key| store.key(&key).state(blobs).clear().unwrap());
    store.settle().unwrap();
    assert_eq!(store.stats().file_bytes, 0);
}

#[test]
fn one_large_value_that_is_overwritten() {
    let site = Site::new(Medium::MemoryOnly);
    let mut store = open(&site, 256 << 20, Tuning::default());
    let blobs = store.register(BLOBS).unwrap();
    for round in 0..8 {
        store.key(&0).state(blobs).set(&vec![round; 1 << 20]).unwrap();
        store.settle().unwrap();
        assert!(store.stats().file_bytes < 23 * (1 << 20) / 10, "{:?}", store.stats());
    }
}

#[test]
fn clearing_one_window_does_not_condemn_the_other_windows_of_its_key() {
    let site = Site::new(Medium::MemoryOnly);
    let mut store = open(&site, 256 << 20, Tuning::default());
    let windows = store.register(ListState::<[u8; 32], u32>::new("windows")).unwrap();
    for (key, window) in (0..20).flat_map(|key| (0..60).map(move |window| (key, window))) {
        store.key(&key).state_in(windows, &window).add_all([[7; 32]; 40]).unwrap();
    }
    store.settle().unwrap();
    (0..20).for_each(|key| store.key(&key).state_in(windows, &0).clear().unwrap());
    store.settle().unwrap();
    assert_eq!(store.stats().totals.compacted_bytes, 0);
}

#[test]
fn garbage_does_not_fill_a_store_in_memory() {
    // The files may take 60% of the budget, and the live data is 40%.
    let (site, mut rng, keys) = (Site::new(Medium::MemoryOnly), fastrand::Rng::with_seed(1), 6400);
    let mut store = open(&site, 16 << 20, Tuning::default());
    let blobs = store.register(BLOBS).unwrap();
    let mut model = vec![0; keys as usize];
    for (key, mark) in (0..keys).chain((0..4 * keys).map(|_| rng.u32(..keys))).zip((0..=255).cycle()) {
        store.key(&key).state(blobs).set(&vec![mark; 1000]).unwrap();
        model[key as usize] = mark;
    }
    store.checkpoint(&()).unwrap();
    assert!((0..keys).all(|key| store.key(&key).state(blobs).get().unwrap() == Some(vec![model[key as usize]; 1000])));
}

#[test]
fn a_range_of_dead_entries_hides_nothing_beyond_its_end() {
    let site = Site::new(Medium::MemoryOnly);
    let mut store = open(&site, 1 << 20, Tuning::default());
    let map = store.register(MapState::<u32, u32>::new("map")).unwrap();
    store.key(&0).state(map).put_all((0..3000).map(|at| (at, at))).unwrap();
    store.checkpoint(&()).unwrap().wait().unwrap();
    drop(store);

    let mut store = open(&site, 1 << 20, Tuning::default());
    let map = store.register(MapState::<u32, u32>::new("map")).unwrap();
    let mut key = store.key(&0);
    let mut entries = key.state(map);
    (0..100).for_each(|at| entries.remove(&at).unwrap());
    assert_eq!(entries.range::<u32>(..50).unwrap().count(), 0);
    assert_eq!(entries.iter().map(|entry| entry.unwrap().0).collect::<Vec<_>>(), Vec::from_iter(100..3000));
}
