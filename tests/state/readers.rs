//! Readers on other threads see completed checkpoints, or what the store publishes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use siltstone::engine::Tuning;
use siltstone::{
    CheckpointId, Coordinator, Error, ListState, ManualClock, MapState, Query, ReducingState, Store, TimerState, Ttl,
    ValueState,
};

use crate::site::{Medium, Site};
use crate::{TTL, assert_incompatible, assert_invalid, restart};

on_each_backend!(each_kind, checkpoints_and_publications, ttl, a_late_reader, views_are_whole);

const VALUE: ValueState<u64> = ValueState::new("value");

fn each_kind(medium: Medium) {
    const LIST: ListState<u8, u32> = ListState::new("list");
    const MAP: MapState<str, i8> = MapState::new("map");
    const LARGEST: ReducingState<u8> = ReducingState::new("largest", u8::max);
    let site = Site::new(medium);
    let mut store: Store<str> = site.builder().tuning(Tuning::TINY).open().unwrap();
    let (list, map) = (store.register(LIST).unwrap(), store.register(MAP).unwrap());
    let (largest, reader) = (store.register(LARGEST).unwrap(), store.reader().unwrap());
    for n in [3, 9, 4] {
        store.key("a").state_in(list, &7).add(&n).unwrap();
        store.key("a").state(map).put(&format!("k{n}"), &-(n as i8)).unwrap();
        store.key("a").state(largest).add(n).unwrap();
    }
    store.key("a").state(map).remove("k4").unwrap();
    store.checkpoint(&()).unwrap().wait().unwrap();

    let (list, map) = (Query::new(LIST).unwrap(), Query::new(MAP).unwrap());
    assert_eq!(list.get_in(&reader, "a", &7).unwrap(), [3, 9, 4]);
    assert_eq!(list.get_in(&reader, "a", &8).unwrap(), [0; 0]);
    assert_eq!(map.get(&reader, "a").unwrap(), [("k3".to_owned(), -3), ("k9".to_owned(), -9)]);
    assert_eq!(["k9", "k4"].map(|key| map.entry(&reader, "a", key).unwrap()), [Some(-9), None]);
    assert_eq!(Query::new(LARGEST).unwrap().get(&reader, "a").unwrap(), Some(9));
    assert_incompatible(Query::new(ValueState::<u8>::new("map")).unwrap().get(&reader, "a"), &["map", "read as"]);
    assert_incompatible(Query::new(LARGEST).unwrap().get(&reader, &1_u8), &["largest", "key u8"]);
    assert_invalid(Query::new(VALUE).unwrap().get(&reader, "a"), &["checkpoint 1", "no state \"value\""]);
    assert_invalid(store.register(TimerState::<()>::event_time("timers").queryable()), &["timers"]);
}

fn checkpoints_and_publications(medium: Medium) {
    let (site, query) = (Site::new(medium), Query::new(VALUE).unwrap());
    let mut store: Store<str> = site.builder().open().unwrap();
    let (value, reader) = (store.register(VALUE).unwrap(), store.reader().unwrap());
    let both = |reader: &siltstone::Reader| [reader, &reader.fresh()].map(|it| query.get(it, "a").unwrap());
    store.key("a").state(value).set(&1).unwrap();
    assert_eq!(both(&reader), [None, None]);
    store.publish().unwrap().wait().unwrap();
    assert_eq!(both(&reader), [None, Some(1)]);

    // The checkpoint may complete after the later publication, and must not replace it.
    store.key("a").state(value).set(&2).unwrap();
    let checkpoint = store.checkpoint(&()).unwrap();
    store.key("a").state(value).set(&3).unwrap();
    store.publish().unwrap().wait().unwrap();
    checkpoint.wait().unwrap();
    assert_eq!(both(&reader), [Some(2), Some(3)]);

    drop(store);
    assert!(matches!(query.get(&reader, "a"), Err(Error::Closed)));
    let mut store: Store<str> = site.builder().open().unwrap();
    let reader = store.reader().unwrap();
    assert_eq!(both(&reader), [Some(2), Some(2)]);
    assert_eq!(reader.view().unwrap().checkpoint(), Some(CheckpointId(1)));
}

fn ttl(medium: Medium) {
    const TOUCHED: ValueState<u64> = VALUE.ttl(Ttl::after_access(std::time::Duration::from_millis(100)));
    let (site, clock, query) = (Site::new(medium), ManualClock::new(0), Query::new(TOUCHED).unwrap());
    let mut store: Store<str> = site.builder().clock(clock.clone()).open().unwrap();
    let value = store.register(TOUCHED).unwrap();
    store.key("a").state(value).set(&1).unwrap();
    // The TTL holds for a reader even before the state is registered again.
    let mut store = restart(store, site.builder().clock(clock.clone()));
    let reader = store.reader().unwrap();
    for (now_ms, expected) in [(99, Some(1)), (100, None), (50, None)] {
        clock.set(now_ms);
        assert_eq!(query.get(&reader, "a").unwrap(), expected, "at {now_ms}");
    }
}

#[test]
fn a_watermark_that_could_be_rolled_back_expires_nothing() {
    let (site, query) = (Site::new(Medium::MemoryOnly), Query::new(VALUE).unwrap());
    let mut store: Store<str> = site.builder().ttl_in_event_time().open().unwrap();
    let (value, reader) = (store.register(VALUE.ttl(TTL)).unwrap(), store.reader().unwrap());
    store.advance_watermark(0).unwrap();
    store.key("a").state(value).set(&1).unwrap();
    store.checkpoint(&()).unwrap().wait().unwrap();
    store.advance_watermark(100).unwrap();
    assert_eq!(query.get(&reader, "a").unwrap(), Some(1));
    store.checkpoint(&()).unwrap().wait().unwrap();
    assert_eq!(query.get(&reader, "a").unwrap(), None);
}

fn a_late_reader(medium: Medium) {
    let (site, query) = (Site::new(medium), Query::new(VALUE).unwrap());
    let mut store: Store<str> = site.builder().open().unwrap();
    let value = store.register(VALUE).unwrap();
    store.key("a").state(value).set(&1).unwrap();
    let reader = store.reader().unwrap();
    assert!(matches!(query.get(&reader, "a"), Err(Error::Unavailable(_))));
    store.checkpoint(&()).unwrap().wait().unwrap();
    assert_eq!(query.get(&reader, "a").unwrap(), Some(1));
}

fn views_are_whole(medium: Medium) {
    let (site, query, done) = (Site::new(medium), Query::new(VALUE).unwrap(), AtomicBool::new(false));
    let mut store: Store<u32> = site.builder().tuning(Tuning::TINY).open().unwrap();
    let (value, reader) = (store.register(VALUE).unwrap(), store.reader().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut last = None;
            while !done.load(Ordering::Relaxed) {
                let view = reader.view().unwrap();
                let round = view.checkpoint().map(|id| id.0);
                assert!(round >= last && (0..8_u32).all(|key| query.get(&*view, &key).unwrap() == round));
                last = round;
                thread::yield_now();
            }
        });
        for round in 1..=20 {
            (0..8).for_each(|key| store.key(&key).state(value).set(&round).unwrap());
            store.checkpoint(&()).unwrap().wait().unwrap();
        }
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(query.get(&reader, &7_u32).unwrap(), Some(20));
}

#[test]
fn a_joined_store_shows_a_checkpoint_only_once_it_is_committed() {
    let (dir, query) = (tempfile::tempdir().unwrap(), Query::new(VALUE).unwrap());
    let location = dir.path().join("checkpoints");
    let mut job = Coordinator::builder(&location).operator("main", 128).open().unwrap();
    let mut store =
        Store::<str>::builder(dir.path().join("work")).checkpoints(&location).join(job.ticket()).open().unwrap();
    let (value, reader) = (store.register(VALUE).unwrap(), store.reader().unwrap());
    let [first, _] = [1, 2].map(|id| {
        store.key("a").state(value).set(&id).unwrap();
        store.prepare(CheckpointId(id), &()).unwrap().wait().unwrap()
    });
    assert_eq!(query.get(&reader.fresh(), "a").unwrap(), None);
    store.notify_committed(job.commit([first]).unwrap().id);
    assert_eq!(query.get(&reader, "a").unwrap(), Some(1));
}
