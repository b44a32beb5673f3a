//! Changing an application between two runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use siltstone::codec::{Codec, CodecError, Serde, Shape};
use siltstone::engine::Tuning;
use siltstone::{
    AggregatingState, BroadcastState, Budget, Error, ListState, ManualClock, MapState, OperatorListState,
    ReducingState, Result, Store, TimerState, Ttl, ValueState,
};

use crate::site::{Medium, Site};
use crate::sum_and_count::SumAndCount;
use crate::{TTL, assert_incompatible, assert_invalid, assert_mentions, restart};

on_each_backend!(
    an_unregistered_state_is_kept,
    a_dropped_state_is_gone_and_its_name_is_free,
    ttl_can_be_switched_on_changed_and_switched_off,
    every_kind_migrates_and_keeps_its_stamps,
    a_failed_migration_changes_nothing,
    a_conversion_can_refuse_a_value,
    a_refusal_shows_both_shapes,
);

const COUNT: ValueState<u32> = ValueState::new("count");
const TIMERS: TimerState = TimerState::event_time("timers");
const OFFSETS: OperatorListState<u32> = OperatorListState::split("offsets");

fn populated(site: &Site) -> Store<str> {
    let mut store = site.builder().open().unwrap();
    let (count, timers) = (store.register(COUNT).unwrap(), store.register(TIMERS).unwrap());
    let offsets = store.register_list(OFFSETS).unwrap();
    store.key("k").state(count).set(&7).unwrap();
    store.key("k").state(timers).set(8).unwrap();
    store.list(offsets).add(&9).unwrap();
    restart(store, site.builder())
}

fn contents(store: &mut Store<str>) -> (Option<u32>, Option<i64>, Vec<u32>) {
    let (count, timers) = (store.register(COUNT).unwrap(), store.register(TIMERS).unwrap());
    let offsets = store.register_list(OFFSETS).unwrap();
    let count = store.key("k").state(count).get().unwrap();
    (count, store.next_timer_ms(timers).unwrap(), store.list(offsets).to_vec().unwrap())
}

fn an_unregistered_state_is_kept(medium: Medium) {
    let site = Site::new(medium);
    let mut store = populated(&site);
    let added = store.register(ListState::<u8>::new("added")).unwrap();
    assert_eq!(store.key("k").state(added).to_vec().unwrap(), [0; 0]);
    store.key("k").state(added).add(&1).unwrap();
    store.compact().unwrap();

    let mut store = restart(store, site.builder());
    assert_eq!(store.state_names(), ["count", "timers", "added", "offsets"]);
    assert_eq!(contents(&mut store), (Some(7), Some(8), vec![9]));
    assert_invalid(store.key("k").state(added).to_vec(), &["another store"]);
}

fn a_dropped_state_is_gone_and_its_name_is_free(medium: Medium) {
    let site = Site::new(medium);
    let mut store = populated(&site);
    let (count, offsets) = (store.register(COUNT).unwrap(), store.register_list(OFFSETS).unwrap());
    assert!(store.drop_state("count") && store.drop_state("offsets") && !store.drop_state("count"));
    assert_invalid(store.key("k").state(count).get(), &["dropped"]);
    assert_invalid(store.list(offsets).to_vec(), &["dropped"]);
    store.register(MapState::<str, String>::new("count")).unwrap();
    drop(store);

    // No checkpoint followed, so nothing was dropped.
    let mut store = site.builder().open().unwrap();
    assert_eq!(contents(&mut store), (Some(7), Some(8), vec![9]));
    assert!(store.state_names().iter().all(|name| store.drop_state(name)));
    assert_eq!(contents(&mut store), (None, None, vec![]));
    assert_eq!(contents(&mut restart(store, site.builder())), (None, None, vec![]));
}

fn ttl_can_be_switched_on_changed_and_switched_off(medium: Medium) {
    let (site, clock) = (Site::new(medium), ManualClock::new(0));
    let builder = || site.builder().clock(clock.clone());
    let mut store = builder().open().unwrap();
    // Each run starts at a time, adds it to the list, and reads the list at a later time.
    for (start_ms, ttl_ms, end_ms, expected) in [
        (0, None, 1000, &[0][..]),
        (1000, Some(100), 1050, &[0, 1000]),
        (1050, Some(100), 1100, &[1050]),
        (1100, Some(500), 1549, &[1050, 1100]),
        (1549, Some(460), 1549, &[1100, 1549]),
        (1560, Some(460), 1560, &[1549, 1560]),
        (1560, None, 9000, &[1549, 1560, 1560]),
    ] {
        clock.set(start_ms);
        store = restart(store, builder());
        let mut state = ListState::<i64>::new("list");
        if let Some(ttl_ms) = ttl_ms {
            state = state.ttl(Ttl::after_write(Duration::from_millis(ttl_ms)));
        }
        let list = store.register(state).unwrap();
        store.key("k").state(list).add(&start_ms).unwrap();
        clock.set(end_ms);
        assert_eq!(store.key("k").state(list).to_vec().unwrap(), expected, "at {end_ms}");
    }
}

fn every_kind_migrates_and_keeps_its_stamps(medium: Medium) {
    let (site, clock) = (Site::new(medium), ManualClock::new(0));
    let builder = || site.builder().clock(clock.clone()).tuning(Tuning::TINY);
    let mut store: Store<str> = builder().open().unwrap();
    let value = store.register(ValueState::<u8, u8>::new("value").ttl(TTL)).unwrap();
    let list = store.register(ListState::<u8>::new("list").ttl(TTL)).unwrap();
    let map = store.register(MapState::<u8, u8>::new("map").ttl(TTL)).unwrap();
    let reducing = store.register(ReducingState::<u8>::new("reducing", u8::max).ttl(TTL)).unwrap();
    let offsets = store.register_list(OperatorListState::<u8>::union("offsets")).unwrap();
    let rules = store.register_broadcast(BroadcastState::<str, u8>::new("rules")).unwrap();
    let sum = store.register(AggregatingState::<_>::new("sum", SumAndCount).codec(Picky(0)).ttl(TTL)).unwrap();
    store.key("k").state(reducing).add(3).unwrap();
    store.key("k").state(sum).add(4).unwrap();
    store.list(offsets).set([5, 6]).unwrap();
    store.broadcast_mut(rules).put("rule", &7).unwrap();
    for number in [1, 2] {
        let mut keyed = store.key("k");
        keyed.state_in(value, &number).set(&number).unwrap();
        keyed.state(list).add(&number).unwrap();
        keyed.state(map).put(&number, &number).unwrap();
        clock.set(50);
    }

    // The first run migrates. The others find the new types, and convert nothing twice.
    for (now_ms, kept) in [(90, &[1_u8, 2][..]), (99, &[1, 2]), (100, &[2]), (150, &[])] {
        clock.set(now_ms);
        store = restart(store, builder());
        let text = |old: u8| format!("<{old}>");
        let value = ValueState::<_, u8>::new("value").ttl(TTL).migrate_from(|_: bool| unreachable!());
        let value = store.register(value.migrate_from(text)).unwrap();
        let list = store.register(ListState::<_>::new("list").ttl(TTL).migrate_from(text)).unwrap();
        let map = store.register(MapState::<u8, _>::new("map").ttl(TTL).migrate_from(text)).unwrap();
        let reducing = ReducingState::<_>::new("reducing", String::max).ttl(TTL).migrate_from(text);
        let reducing = store.register(reducing).unwrap();
        let sum = AggregatingState::<_>::new("sum", SumAndCount).ttl(TTL);
        let sum = store.register(sum.migrate_from_codec(Picky(0), |(sum, count): (i64, u32)| (-sum, count))).unwrap();
        let offsets = store.register_list(OperatorListState::union("offsets").migrate_from(text)).unwrap();
        let rules = store.register_broadcast(BroadcastState::<str, _>::new("rules").migrate_from(text)).unwrap();

        assert_eq!(store.list(offsets).to_vec().unwrap(), ["<5>", "<6>"]);
        assert_eq!(store.broadcast(rules).get("rule").unwrap(), Some(text(7)));
        let (mut keyed, texts) = (store.key("k"), Vec::from_iter(kept.iter().copied().map(text)));
        assert_eq!(Vec::from_iter((1..=2).filter_map(|at| keyed.state_in(value, &at).get().unwrap())), texts);
        assert_eq!(keyed.state(list).to_vec().unwrap(), texts);
        assert_eq!(keyed.state(map).iter().collect::<Result<(Vec<_>, Vec<_>)>>().unwrap(), (kept.to_vec(), texts));
        assert_eq!(keyed.state(reducing).get().unwrap(), (now_ms < 100).then(|| text(3)));
        assert_eq!(keyed.state(sum).get().unwrap(), (now_ms < 100).then_some([-4, 1]));
    }
}

/// A codec that refuses values longer than a number of bytes, unless that is 0.
#[derive(Clone, Copy)]
struct Picky(usize);

impl<T> Codec<T> for Picky
where
    Serde: Codec<T>,
{
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let start = out.len();
        Serde.encode(value, out)?;
        if self.0 > 0 && out.len() - start > self.0 { Err(CodecError::new("too long for me")) } else { Ok(()) }
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        Serde.decode(bytes)
    }

    fn shape(&self) -> Result<Shape, CodecError> {
        Ok(Shape::opaque("picky"))
    }
}

fn a_failed_migration_changes_nothing(medium: Medium) {
    const OLD: MapState<u32, u32> = MapState::new("map");
    const COUNT: u32 = 30_000;
    let site = Site::new(medium);
    let builder = || site.builder().budget(&Budget::new(4 << 20));
    let mut store: Store<str> = builder().open().unwrap();
    let old = store.register(OLD).unwrap();
    (0..COUNT).for_each(|at| store.key("k").state(old).put(&at, &at).unwrap());
    let new = || MapState::<u32, u64>::new("map");

    // Both fail past the middle, when much has been converted and flushed.
    let error = store.register(new().codec(Picky(2)).migrate_from(|old: u32| old.into())).unwrap_err();
    assert!(matches!(error, Error::Codec { .. }), "{error:?}");
    assert_mentions(&error, &["migrate", "\"map\"", "too long for me"]);
    let panicking = new().migrate_from(|old: u32| if old < 20_000 { 0 } else { panic!("a bug in the migration") });
    assert!(catch_unwind(AssertUnwindSafe(|| store.register(panicking))).is_err());
    assert!(store.key("k").state(old).iter().map(Result::unwrap).eq((0..COUNT).zip(0..)));

    let mut store = restart(store, builder());
    assert_eq!(store.state_names(), ["map"]);
    let old = store.register(OLD).unwrap();
    let new = store.register(new().migrate_from(|old: u32| u64::from(old) + 1)).unwrap();
    assert!(store.key("k").state(new).iter().map(Result::unwrap).eq((0..COUNT).zip(1..)));
    assert_invalid(store.key("k").state(old).get(&0), &["dropped"]);
}

fn a_conversion_can_refuse_a_value(medium: Medium) {
    let site = Site::new(medium);
    let mut store = populated(&site);
    let below =
        |limit: u32| move |old: u32| if old < limit { Ok(u64::from(old)) } else { Err(format!("{old} is too much")) };
    let count = |limit| ValueState::<u64>::new("count").try_migrate_from(below(limit));
    let offsets = |limit| OperatorListState::<u64>::split("offsets").try_migrate_from(below(limit));

    assert_mentions(&store.register(count(5)).unwrap_err(), &["migrate", "\"count\"", "7 is too much"]);
    assert_mentions(&store.register_list(offsets(5)).unwrap_err(), &["migrate", "\"offsets\"", "9 is too much"]);
    assert_eq!(contents(&mut store), (Some(7), Some(8), vec![9]));

    let (count, offsets) = (store.register(count(10)).unwrap(), store.register_list(offsets(10)).unwrap());
    assert_eq!(store.key("k").state(count).get().unwrap(), Some(7));
    assert_eq!(store.list(offsets).to_vec().unwrap(), [9]);
}

/// Declares a module with a struct `Visit` that has these fields.
macro_rules! visit {
    ($module:ident { $($field:ident: $type:ty),* }) => {
        mod $module {
            #[derive(Debug, PartialEq, super::Serialize, super::Deserialize)]
            pub struct Visit { $(pub $field: $type),* }
        }
    };
}

visit!(stored { pages: u32, seconds: u32 });
visit!(added { pages: u32, seconds: u32, paid: bool });
visit!(reordered { seconds: u32, pages: u32 });
visit!(retyped { pages: u32, seconds: i32 });

fn a_refusal_shows_both_shapes(medium: Medium) {
    const VISITS: ValueState<stored::Visit> = ValueState::new("visits");
    const VISIT: stored::Visit = stored::Visit { pages: 1, seconds: 2 };
    let site = Site::new(medium);
    let mut store = populated(&site);
    let visits = store.register(VISITS).unwrap();
    store.key("k").state(visits).set(&VISIT).unwrap();
    store.register(MapState::<u16, u8>::new("map")).unwrap();
    let mut store = restart(store, site.builder());

    let old = "pages: u32, seconds: u32 }";
    assert_incompatible(store.register(ValueState::<added::Visit>::new("visits")), &[old, "paid: bool", "migration"]);
    assert_incompatible(store.register(ValueState::<reordered::Visit>::new("visits")), &[old, "seconds: u32, pages"]);
    let other_migration = ValueState::<retyped::Visit>::new("visits").migrate_from(|_: added::Visit| unreachable!());
    assert_incompatible(store.register(other_migration), &[old, "seconds: i32"]);
    assert_incompatible(store.register(ListState::<u32>::new("count")), &["a value of u32", "a list of u32"]);
    assert_incompatible(store.register(ReducingState::<u32>::new("count", u32::max)), &["a value", "a reduced value"]);
    assert_incompatible(store.register(ValueState::<u32, i64>::new("count")), &["namespace ()", "namespace i64"]);
    assert_incompatible(store.register(MapState::<i16, u8>::new("map")), &["from u16", "from i16"]);
    assert_incompatible(store.register(TimerState::<()>::processing_time("timers")), &["event-", "processing-"]);
    assert_incompatible(store.register(ListState::<u32>::new("offsets")), &["operator list of u32", "a list of u32"]);
    assert_incompatible(store.register_list(OperatorListState::<u32>::union("offsets")), &["split", "union"]);
    assert_incompatible(store.register_list(OperatorListState::<i8>::split("offsets")), &["of u32", "of i8"]);
    assert_incompatible(store.register_broadcast(BroadcastState::<u8, u8>::new("map")), &["a map", "a broadcast map"]);
    let visits = store.register(VISITS).unwrap();
    assert_eq!(store.key("k").state(visits).get().unwrap(), Some(VISIT));
    assert_eq!(contents(&mut store), (Some(7), Some(8), vec![9]));
    drop(store);

    assert_incompatible(site.builder::<u64>().open().unwrap().register(COUNT), &["key String", "key u64"]);
}
