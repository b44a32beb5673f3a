//! Helpers that the codec's tests share.

// Many types here exist only to be traced.
#![allow(dead_code)]

/// Derives both serde traits for each item.
macro_rules! types {
    ($($item:item)*) => { $(#[derive(Serialize, Deserialize)] $item)* };
}

mod json;
mod keys;
mod refusals;
mod shapes;
mod values;

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Codec, CodecError, Serde, encode_key};

/// Checks a property on the same 512 cases every time.
fn for_all<S: Strategy>(strategy: S, property: impl Fn(S::Value)) {
    let config = Config { cases: 512, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&strategy, |value| {
        property(value);
        Ok(())
    });
    outcome.unwrap();
}

fn key_bytes<K: Serialize + ?Sized>(key: &K) -> Vec<u8> {
    let mut out = Vec::new();
    encode_key(key, &mut out).unwrap();
    out
}

fn value_bytes<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>, CodecError> {
    let mut out = Vec::new();
    Serde.encode(value, &mut out).map(|()| out)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, CodecError>, fragment: &str) {
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains(fragment), "{message:?} lacks {fragment:?}");
}

/// Every kind of variant and container, recursively.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tree {
    Empty,
    Text(String),
    Pair(i8, Option<u16>),
    Record { id: [u8; 3], flag: bool, raw: Vec<u8> },
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

/// Short strings around the escaped bytes, so that shared prefixes are common.
const TEXT: &str = "[\\x00-\\x02a\u{e9}]{0,3}";

fn trees() -> impl Strategy<Value = Tree> + Clone {
    let leaves = prop_oneof![
        Just(Tree::Empty),
        TEXT.prop_map(Tree::Text),
        (-1..2i8, any::<Option<u16>>()).prop_map(|(a, b)| Tree::Pair(a, b)),
        ([0..2u8, 0..2, 0..2], any::<bool>(), vec(0..3u8, 0..3)).prop_map(|(id, flag, raw)| Tree::Record {
            id,
            flag,
            raw
        }),
    ];
    leaves.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![vec(inner.clone(), 0..3).prop_map(Tree::List), btree_map(TEXT, inner, 0..3).prop_map(Tree::Map)]
    })
}

/// Two levels for each of `lists`.
fn nested_lists(lists: usize) -> Tree {
    (0..lists).fold(Tree::Empty, |tree, _| Tree::List(vec![tree]))
}

/// Valid bytes with one of them overwritten and the end possibly cut off.
fn damaged(encode: fn(&Tree) -> Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    (trees(), any::<usize>(), prop_oneof![0..6u8, any::<u8>()], 0..2usize).prop_map(move |(tree, at, byte, cut)| {
        let mut bytes = encode(&tree);
        let len = bytes.len();
        bytes[at % len] = byte;
        bytes.truncate(len - cut);
        bytes
    })
}
