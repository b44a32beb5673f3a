use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fmt::Debug;

use proptest::collection::vec;
use proptest::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Tree, assert_fails, damaged, for_all, key_bytes, nested_lists, trees};
use crate::codec::format::Format;
use crate::codec::ordered::Ordered;
use crate::codec::{decode_key, encode_key};

fn sorts_and_round_trips<K>(keys: impl Strategy<Value = K>)
where
    K: Serialize + DeserializeOwned + Ord + Debug,
{
    for_all(vec(keys, 4), |keys| {
        let encoded: Vec<_> = keys.iter().map(|key| (key, key_bytes(key))).collect();
        for (a, a_bytes) in &encoded {
            assert_eq!(&&decode_key::<K>(a_bytes).unwrap(), a);
            for (b, b_bytes) in &encoded {
                assert_eq!(a_bytes.cmp(b_bytes), a.cmp(b));
                assert_eq!(a_bytes.starts_with(b_bytes), a == b);
            }
        }
    });
}

#[test]
fn scalars_sort() {
    macro_rules! each {
        ($($type:ty),*) => { $(sorts_and_round_trips(any::<$type>());)* };
    }
    each!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, bool, char, (), [u8; 10], [i16; 2], Option<Option<bool>>);
}

#[test]
fn strings_sort() {
    sorts_and_round_trips(("a{0,20}[\\x00-\\x02\u{80}]{0,2}b{0,9}", any::<u64>()));
    sorts_and_round_trips(vec(prop_oneof![1..4u8, 0x80..0x83u8], 0..20).prop_map(|bytes| CString::new(bytes).unwrap()));
}

#[test]
fn compound_keys_sort() {
    sorts_and_round_trips(trees());
}

#[test]
fn floats_sort_in_total_order() {
    for_all(any::<(u64, u64)>(), |(a, b)| {
        let (x, y) = (f64::from_bits(a), f64::from_bits(b));
        assert_eq!(key_bytes(&x).cmp(&key_bytes(&y)), x.total_cmp(&y));
        assert_eq!(decode_key::<f64>(&key_bytes(&x)).unwrap().to_bits(), a);
    });
    let floats = [-f32::NAN, f32::NEG_INFINITY, -1.0, -0.0, 0.0, f32::MIN_POSITIVE, f32::INFINITY, f32::NAN];
    assert!(floats.map(|float| key_bytes(&float)).is_sorted_by(|a, b| a < b));
}

#[test]
fn bytes_are_as_documented() {
    assert_eq!(key_bytes(&()), [0u8; 0]);
    assert_eq!(key_bytes(&(258u16, -2i16, 'a', true)), [1, 2, 0x7f, 0xfe, 0, 0, 0, 0x61, 1]);
    assert_eq!(key_bytes(&(1.0f32, -1.0f32)), [0xbf, 0x80, 0, 0, 0x40, 0x7f, 0xff, 0xff]);
    assert_eq!(key_bytes("a\0\u{1}\u{2}"), [0x61, 1, 1, 1, 2, 2, 0]);
    assert_eq!(key_bytes(&[7u8, 0]), [7, 0]);
    assert_eq!(key_bytes([7u8, 0].as_slice()), [1, 7, 1, 0, 0]);
    assert_eq!(key_bytes(&vec![7u8, 0]), [1, 7, 1, 0, 0]);
    assert_eq!(key_bytes(&BTreeSet::from([7u8])), [1, 7, 0]);
    assert_eq!(key_bytes(&BTreeMap::from([(7u8, 8u8)])), [1, 7, 8, 0]);
    assert_eq!(key_bytes(&Tree::Pair(0, Some(5))), [2, 0x80, 1, 0, 5]);
}

#[test]
fn wide_variant_indices_sort_and_have_one_spelling() {
    let encoded = [0, 254, 255, 256, u32::MAX].map(|index| {
        let mut out = Vec::new();
        Ordered::put_variant(index, &mut out);
        assert_eq!(Ordered::take_variant(&mut out.as_slice()).unwrap(), index);
        out
    });
    assert!(encoded.is_sorted());
    assert_fails(decode_key::<Tree>(&[0xff, 0, 0, 0, 0]), "variant index");
}

#[test]
fn bad_bytes_are_errors() {
    assert_fails(decode_key::<u16>(&[1]), "end before");
    assert_fails(decode_key::<[u8; 2]>(&[1]), "end before");
    assert_fails(decode_key::<u8>(&[1, 2]), "left over");
    assert_fails(decode_key::<String>(b"no terminator"), "end before");
    assert_fails(decode_key::<String>(&[1, 3, 0]), "escape");
    assert_fails(decode_key::<String>(&[0xff, 0]), "UTF-8");
    assert_fails(decode_key::<char>(&[0, 0, 0xd8, 0]), "char");
    assert_fails(decode_key::<Vec<u8>>(&[2, 0, 0]), "marker");
    for_all(damaged(key_bytes), |bytes| {
        // Map entries may come back reordered or merged, so only the length is bounded.
        if let Ok(tree) = decode_key::<Tree>(&bytes) {
            assert!(key_bytes(&tree).len() <= bytes.len());
        }
    });
}

#[test]
fn nesting_has_the_same_limit_both_ways() {
    let deepest = nested_lists(64);
    assert_eq!(decode_key::<Tree>(&key_bytes(&deepest)).unwrap(), deepest);
    let mut out = vec![9];
    assert_fails(encode_key(&Some(deepest), &mut out), "128 levels");
    assert_eq!(out, [9]);
    assert_fails(decode_key::<Tree>(&[4, 1].repeat(100_000)), "128 levels");
}
