//! Lists, maps and timers that are far larger than a memtable, and on disk many times the budget.

use std::time::Duration;

use siltstone::engine::Tuning;
use siltstone::{Budget, Builder, ListState, ManualClock, MapState, Store, TimerState, Ttl};

use crate::restart;
use crate::site::{Medium, Site};

on_each_backend!(a_list, a_map, timers, firing_leaves_nothing_to_step_over);

/// Of some 200 bytes each, so 8 MB in all.
const ITEMS: u32 = 40_000;
const TIMERS: TimerState = TimerState::event_time("timers");

struct Rig {
    site: Site,
    budget: Budget,
}

impl Rig {
    /// In memory the budget must hold the files too.
    fn new(medium: Medium) -> Self {
        Self { site: Site::new(medium), budget: Budget::new(if medium == Medium::Disk { 1 << 20 } else { 128 << 20 }) }
    }

    fn builder(&self) -> Builder<str> {
        let mut tuning = Tuning::default();
        tuning.memtable_bytes_max = 256 << 10;
        self.site.builder().budget(&self.budget).tuning(tuning).clock(ManualClock::new(0)).max_parallelism(2)
    }

    #[track_caller]
    fn check_memory(&self) {
        assert!(self.budget.used_bytes() <= self.budget.limit_bytes(), "{:?}", self.budget);
    }
}

fn item(number: u32) -> String {
    format!("{number:200}")
}

/// Every number below [`ITEMS`], in a scattered order.
fn scattered() -> impl Iterator<Item = u32> {
    (0..ITEMS).map(|number| number * 7919 % ITEMS)
}

fn a_list(medium: Medium) {
    // Reading it also rewrites it.
    const LIST: ListState<String, u8> = ListState::new("list").ttl(Ttl::after_access(Duration::from_secs(1)));
    let rig = Rig::new(medium);
    let mut store = rig.builder().open().unwrap();
    let list = store.register(LIST).unwrap();
    for number in 0..ITEMS {
        store.key("k").state_in(list, &u8::from(number >= 100)).add(&item(number)).unwrap();
        rig.check_memory();
    }
    store.key("k").merge_namespaces(list, &0, [1]).unwrap();

    let mut store = restart(store, rig.builder());
    let list = store.register(LIST).unwrap();
    let mut keyed = store.key("k");
    for _ in 0..2 {
        let mut merged = keyed.state_in(list, &0);
        assert!(merged.iter().unwrap().map(Result::unwrap).inspect(|_| rig.check_memory()).eq((0..ITEMS).map(item)));
    }
    assert_eq!(keyed.state_in(list, &1).iter().unwrap().count(), 0);
}

fn a_map(medium: Medium) {
    const MAP: MapState<u32, String> = MapState::new("map");
    let rig = Rig::new(medium);
    let mut store = rig.builder().open().unwrap();
    let map = store.register(MAP).unwrap();
    for number in scattered() {
        store.key("k").state(map).put(&number, &item(number)).unwrap();
        rig.check_memory();
    }
    store.key("k").state(map).retain(|number, _| number % 2 == 0).unwrap();

    let mut store = restart(store, rig.builder());
    let map = store.register(MAP).unwrap();
    let mut keyed = store.key("k");
    let (mut map, entry) = (keyed.state(map), |number| (number, item(number)));
    assert!(map.iter().map(Result::unwrap).inspect(|_| rig.check_memory()).eq((0..ITEMS).step_by(2).map(entry)));
    assert!(map.range(30_001..=30_004).unwrap().map(Result::unwrap).eq([30_002, 30_004].map(entry)));
    assert_eq!([map.get(&777).unwrap(), map.get(&778).unwrap()], [None, Some(item(778))]);
    map.remove_below(&(ITEMS - 3)).unwrap();
    assert_eq!(map.first().unwrap(), Some(entry(ITEMS - 2)));
}

fn timers(medium: Medium) {
    let rig = Rig::new(medium);
    let mut store = rig.builder().open().unwrap();
    let timers = store.register(TIMERS).unwrap();
    for number in scattered() {
        store.key(&item(number)).state(timers).set(number.into()).unwrap();
        rig.check_memory();
    }
    for due in [0..ITEMS / 2, ITEMS / 2..ITEMS] {
        store = restart(store, rig.builder());
        let timers = store.register(TIMERS).unwrap();
        store.advance_watermark(i64::from(due.end) - 1).unwrap();
        let fired = std::iter::from_fn(|| store.fire(timers).unwrap()).inspect(|_| rig.check_memory());
        assert!(fired.map(|timer| (timer.time_ms, timer.key)).eq(due.map(|number| (number.into(), item(number)))));
    }
}

/// A pop's work would grow if each fired timer left a tombstone, or if markers or runs piled up.
fn firing_leaves_nothing_to_step_over(medium: Medium) {
    let site = Site::new(medium);
    let mut store: Store<str> = site.builder().budget(&Budget::simulated(64 << 20)).max_parallelism(1).open().unwrap();
    let timers = store.register(TIMERS).unwrap();
    (0..100_000).for_each(|time_ms| store.key("k").state(timers).set(time_ms).unwrap());
    store.settle().unwrap();
    let round = |round: i64| {
        let before = store.stats().totals.flushed_bytes;
        store.advance_watermark(round * 1000 - 1).unwrap();
        assert_eq!(std::iter::from_fn(|| store.fire(timers).unwrap()).count(), 1000);
        store.settle().unwrap();
        (store.stats().totals.flushed_bytes - before, store.stats().runs)
    };
    let rounds: Vec<_> = (1..100).map(round).collect();
    assert!(rounds.iter().all(|(bytes, runs)| *bytes < 1000 && *runs <= 20), "{rounds:?}");
    assert!(rounds.iter().all(|(bytes, _)| *bytes <= rounds[0].0 + 16), "{rounds:?}");
}
