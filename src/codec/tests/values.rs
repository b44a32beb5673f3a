use std::fmt::Debug;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use serde::de::{DeserializeOwned, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Tree, assert_fails, damaged, for_all, nested_lists, trees, value_bytes};
use crate::codec::byte::{is_byte, put_byte_array, visits_byte_array, visits_byte_vector};
use crate::codec::{Codec, CodecError, Raw, Serde, Shape};

fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
    Serde.decode(bytes)
}

fn matches_postcard<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    let mut out = vec![9];
    Serde.encode(&value, &mut out).unwrap();
    assert_eq!(out, [vec![9], postcard::to_vec(&value).unwrap()].concat());
    assert_eq!(decode::<T>(&out[1..]).unwrap(), value);
}

fn reads_like_postcard<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) {
    let expected = postcard::take_from_bytes::<T>(bytes).ok().filter(|(_, rest)| rest.is_empty());
    assert_eq!(decode::<T>(bytes).ok(), expected.map(|(value, _)| value));
}

#[test]
fn integers_of_every_length_match_postcard() {
    let check = |n: u128| {
        matches_postcard((n as u8, n as u16, n as u32, n as u64, n));
        matches_postcard((n as i8, n as i16, n as i32, n as i64, n as i128));
    };
    for bit in 0..128 {
        [1 << bit, (1 << bit) - 1, !(1 << bit), u128::MAX << bit].into_iter().for_each(check);
    }
    for_all((any::<u128>(), 0..128), |(n, shift)| check(n >> shift));
}

#[test]
fn compound_values_match_postcard() {
    for_all(trees(), matches_postcard);
    for_all(any::<(f32, f64, char, String, (), Duration)>(), matches_postcard);
    for_all(any::<([u8; 32], Option<[u8; 1]>, [[u8; 2]; 2], [u8; 0], [u64; 4])>(), matches_postcard);
    for_all(vec(any::<u8>(), 0..300), matches_postcard);
}

#[test]
fn bad_bytes_are_judged_as_postcard_does() {
    for_all(damaged(|tree| value_bytes(tree).unwrap()), |bytes| reads_like_postcard::<Tree>(&bytes));
    for_all((vec(0x80..=0xffu8, 0..20), prop_oneof![0..17u8, any::<u8>()]), |(mut bytes, last)| {
        bytes.push(last);
        reads_like_postcard::<u16>(&bytes);
        reads_like_postcard::<i32>(&bytes);
        reads_like_postcard::<u64>(&bytes);
        reads_like_postcard::<i128>(&bytes);
    });
    assert_fails(decode::<u8>(&[1, 2]), "left over");
    assert_fails(decode::<Vec<u64>>(&value_bytes(&1000u64).unwrap()), "end before");
}

#[test]
fn a_collection_need_not_know_its_length_but_must_not_lie() {
    #[derive(Deserialize)]
    struct Announced(Option<usize>);
    impl Serialize for Announced {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut seq = serializer.serialize_seq(self.0)?;
            (0..200u32).try_for_each(|n| seq.serialize_element(&n))?;
            seq.end()
        }
    }
    assert_eq!(value_bytes(&(7u8, Announced(None))).unwrap(), value_bytes(&(7u8, Vec::from_iter(0..200u32))).unwrap());
    assert_fails(value_bytes(&Announced(Some(3))), "announced");
}

#[test]
fn a_skipped_field_fails_to_encode_and_appends_nothing() {
    #[derive(Serialize, Deserialize)]
    struct Sparse {
        id: u8,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }
    let mut out = vec![9];
    assert_fails(Serde.encode(&Sparse { id: 1, note: None }, &mut out), "`note`");
    assert_eq!(out, [9]);
}

#[test]
fn nesting_has_the_same_limit_both_ways() {
    matches_postcard(nested_lists(256));
    assert_fails(value_bytes(&Some(nested_lists(256))), "512 levels");
    assert_fails(decode::<Tree>(&[4, 1].repeat(100_000)), "512 levels");
}

/// Fails if a new compiler or serde renames these types, which would cost speed and nothing else.
#[test]
fn byte_arrays_take_the_fast_path() {
    struct Spy;
    impl<'de> Deserializer<'de> for Spy {
        type Error = CodecError;
        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, CodecError> {
            Err(CodecError::new(visits_byte_array::<V>() || visits_byte_vector::<V>()))
        }
        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }
    assert_fails(<[u8; 32]>::deserialize(Spy), "true");
    assert_fails(<[i8; 32]>::deserialize(Spy), "false");
    assert_fails(<Vec<u8>>::deserialize(Spy), "true");
    assert_fails(<Vec<i8>>::deserialize(Spy), "false");
    assert_eq!(decode::<(Vec<u8>, Box<[u8]>)>(&[2, 7, 8, 1, 9]).unwrap(), (vec![7, 8], [9].into()));
    assert!(decode::<Vec<u8>>(&[3, 7, 8]).is_err());
    assert!(put_byte_array(&[1u8; 32], &mut Vec::new()) && !put_byte_array(&[1i8; 32], &mut Vec::new()));
    assert!(is_byte::<&u8>() && !is_byte::<&i8>());
}

#[test]
fn a_count_that_no_bytes_back_is_refused() {
    assert_fails(decode::<Vec<()>>(&postcard::to_vec(&u64::MAX).unwrap()), "too many for 0 bytes");
    assert_fails(Serde.encode(&vec![(); 65_537], &mut Vec::new()), "65537 elements, too many for 0 bytes");
    matches_postcard(vec![(); 65_536]);
}

#[test]
fn raw_stores_bytes_as_they_are() {
    let mut out = vec![9];
    Raw.encode(&vec![0, 1], &mut out).unwrap();
    Raw.encode(&[2; 40], &mut out).unwrap();
    assert_eq!(Codec::<Vec<u8>>::decode(&Raw, &out[..4]).unwrap(), [9, 0, 1, 2]);
    assert_eq!(Codec::<[u8; 40]>::decode(&Raw, &out[3..]).unwrap(), [2; 40]);
    assert_fails(Codec::<[u8; 40]>::decode(&Raw, &out), "expected 40 bytes, found 43");
    assert_eq!(Codec::<Vec<u8>>::shape(&Raw).unwrap(), Shape::opaque("raw"));
    assert_eq!(Codec::<[u8; 40]>::shape(&Raw).unwrap(), Shape::opaque("raw[40]"));
}

#[test]
fn the_error_is_one_pointer() {
    assert_eq!(size_of::<Result<(), CodecError>>(), size_of::<usize>());
}
