//! Passing keys ahead changes no answer.

use siltstone::{ListState, ManualClock, Store, Ttl, ValueState};

use crate::restart;
use crate::site::{Medium, Site};

on_each_backend!(a_hint_is_no_read);

fn a_hint_is_no_read(medium: Medium) {
    const SEEN: ValueState<u32> = ValueState::new("seen").ttl(Ttl::after_access(std::time::Duration::from_millis(100)));
    const EVENTS: ListState<u32, i64> = ListState::new("events");
    let (site, clock) = (Site::new(medium), ManualClock::new(0));
    let builder = || site.builder().clock(clock.clone());
    let mut store: Store<str> = builder().open().unwrap();
    let (seen, events) = (store.register(SEEN).unwrap(), store.register(EVENTS).unwrap());
    for number in 0..200 {
        store.key(&number.to_string()).state(seen).set(&number).unwrap();
        store.key(&number.to_string()).state_in(events, &-1).add(&number).unwrap();
    }
    let (foreign, mut store) = (seen, restart(store, builder()));
    let (seen, events) = (store.register(SEEN).unwrap(), store.register(EVENTS).unwrap());
    store.key("7").state_in(events, &-1).add(&1000).unwrap();

    let keys = Vec::from_iter((0..400).map(|number| number.to_string()).chain(["x".repeat(70_000)]));
    clock.set(99);
    store.prefetch(seen, keys.iter().map(String::as_str));
    store.prefetch(foreign, ["7"]);
    store.prefetch_in(events, keys.iter().map(|key| (key.as_str(), -1)));
    assert_eq!(store.stats().totals.cache_misses, 0);
    assert_eq!(store.key("7").state(seen).get().unwrap(), Some(7));
    assert_eq!(store.key("7").state_in(events, &-1).to_vec().unwrap(), [7, 1000]);
    clock.set(100);
    assert_eq!(["7", "8"].map(|key| store.key(key).state(seen).get().unwrap()), [Some(7), None]);
}
