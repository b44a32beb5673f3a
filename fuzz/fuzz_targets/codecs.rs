//! No bytes make a decoder panic or allocate without bound, and what does decode keeps the codecs' promises.

#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use siltstone::codec::{Codec, Serde, Shape};
use siltstone::fuzz::{decode_key, encode_key};
use siltstone_fuzz as _;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Tree {
    Unit,
    Small(bool, u8, i8, char),
    Wide { a: u16, b: i32, c: u64, d: i128 },
    Text(String),
    Maybe(Option<Box<Tree>>),
    List(Vec<Tree>),
    Array([i16; 3]),
    Numbers(Vec<u64>, Vec<u8>),
}

/// A set or a map reorders what it is given, so its bytes need not be canonical.
type Unordered = (BTreeSet<i64>, BTreeMap<String, Tree>);

fn value<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) {
    let Ok(value): Result<T, _> = Serde.decode(bytes) else { return };
    assert_eq!(postcard::from_bytes::<T>(bytes).as_ref(), Ok(&value));
    let mut encoded = Vec::new();
    Serde.encode(&value, &mut encoded).unwrap();
    assert_eq!(encoded, postcard::to_vec(&value).unwrap());
    // A key may nest less deeply than a value.
    encode_key(&value).inspect(|key| assert_eq!(decode_key::<T>(key).unwrap(), value)).ok();
}

fn keys<K: Serialize + DeserializeOwned + Ord + Debug>(first: &[u8], second: &[u8]) {
    let decoded = [first, second].map(|bytes| {
        decode_key::<K>(bytes).inspect(|key| assert_eq!(encode_key(key).unwrap(), bytes, "two spellings of {key:?}"))
    });
    if let [Ok(a), Ok(b)] = decoded {
        assert_eq!(a.cmp(&b), first.cmp(second), "{a:?} and {b:?}");
        assert!(first == second || !second.starts_with(first), "{a:?} is a prefix of {b:?}");
    }
}

fn shapes(first: &[u8], second: &[u8]) {
    let [Ok(a), b] = [first, second].map(postcard::from_bytes::<Shape>) else { return };
    assert!(!a.to_string().is_empty() && a == a.clone());
    b.inspect(|b| assert_eq!(a.eq(b), b.eq(&a))).ok();
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((split, rest)) = input.split_first() else { return };
    let (first, second) = rest.split_at(usize::from(*split).min(rest.len()));
    value::<Tree>(second);
    value::<Unordered>(second);
    let _: Result<(Vec<()>, f32, f64), _> = Serde.decode(second);
    let _ = decode_key::<Unordered>(second);
    keys::<Tree>(first, second);
    keys::<(String, Option<i64>)>(first, second);
    shapes(first, second);
});
