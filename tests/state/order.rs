//! Map keys come in their natural order.

use std::cmp::Reverse;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use siltstone::{BroadcastState, MapState, Result};

use crate::assert_mentions;
use crate::site::{Medium, Site};

on_each_backend!(integers, strings, tuples, a_contrary_order_is_refused);

/// Half of the entries are in a file and half in memory. Every key serves as each kind of bound.
fn check<M: Serialize + DeserializeOwned + Ord + Clone + Debug>(medium: Medium, mut keys: Vec<M>) {
    let site = Site::new(medium);
    let mut store = site.builder::<str>().open().unwrap();
    let state = store.register(MapState::<M, ()>::new("map")).unwrap();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    for (at, key) in keys.iter().enumerate() {
        store.key("k").state(state).put(key, &()).unwrap();
        if at == keys.len() / 2 {
            store.settle().unwrap();
        }
    }
    keys.sort();
    fn found<M>(entries: impl Iterator<Item = Result<(M, ())>>) -> Vec<M> {
        entries.map(|entry| entry.unwrap().0).collect()
    }
    let mut keyed = store.key("k");
    let mut map = keyed.state(state);
    assert_eq!(found(map.iter()), keys);
    for (at, key) in keys.iter().enumerate() {
        assert_eq!(found(map.range(key.clone()..).unwrap()), keys[at..]);
        assert_eq!(found(map.range(..key.clone()).unwrap()), keys[..at]);
        assert_eq!(found(map.range(..=key.clone()).unwrap()), keys[..=at]);
    }
}

fn integers(medium: Medium) {
    check(medium, vec![i64::MIN, -65_536, -256, -255, -128, -1, 0, 1, 127, 128, 255, 256, 16_384, i64::MAX]);
    check(medium, vec![0, 1, 127, 128, 255, 256, 16_383, 16_384, u32::MAX]);
    check(medium, (i8::MIN..=i8::MAX).collect());
    check(medium, vec![0, 1 << 64, 255, u128::MAX]);
}

fn texts() -> [String; 12] {
    ["", "\0", "\0\0", "\u{1}", "\u{2}", "a", "a\0", "a\0b", "ab", "b", "\u{ffff}", "🦀"].map(String::from)
}

fn strings(medium: Medium) {
    check(medium, texts().to_vec());
}

fn tuples(medium: Medium) {
    check(medium, texts().into_iter().flat_map(|text| [-1, 0, 256].map(|number| (text.clone(), number))).collect());
    check(medium, texts().into_iter().flat_map(|first| texts().map(|second| (7_u8, first.clone(), second))).collect());
}

fn a_contrary_order_is_refused(medium: Medium) {
    let site = Site::new(medium);
    let mut store = site.builder::<str>().open().unwrap();
    let error = store.register(MapState::<Reverse<u64>, ()>::new("newest")).unwrap_err();
    assert_mentions(&error, &["\"newest\"", "`Reverse`", "`!n`"]);
    let error = store.register_broadcast(BroadcastState::<Reverse<u64>, ()>::new("rules")).unwrap_err();
    assert_mentions(&error, &["\"rules\"", "`Reverse`"]);
    assert!(store.state_names().is_empty());
}
