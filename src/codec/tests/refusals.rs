use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Tree, assert_fails};
use crate::codec::{Codec, Serde, Shape, key_shape, map_key_shape};

types! {
    enum Buried<T> { Nothing, Here { id: u8, items: BTreeMap<u8, Vec<Option<T>>> } }
}

/// `T` is refused as a value and as a key, alone and deep inside another type.
#[track_caller]
fn refused<T: Serialize + DeserializeOwned>(reason: &str) {
    assert_fails(Codec::<T>::shape(&Serde), reason);
    assert_fails(Codec::<T>::shape(&Serde), "supply a `Codec`");
    assert_fails(key_shape::<T>(), reason);
    assert_fails(Codec::<Buried<T>>::shape(&Serde), reason);
}

#[test]
fn types_that_need_a_self_describing_format() {
    fn lenient<'de, D: Deserializer<'de>>(deserializer: D) -> Result<serde_json::Value, D::Error> {
        Ok(Deserialize::deserialize(deserializer).unwrap_or_default())
    }
    types! {
        struct Inner { a: u8 }
        #[serde(untagged)] enum Untagged { A(u8), B(String) }
        #[serde(tag = "t")] enum Internal { A { a: u8 } }
        #[serde(tag = "t", content = "c")] enum Adjacent { A(u8), B }
        struct Flat { id: u8, #[serde(flatten)] inner: Inner }
        struct Swallows { id: u8, #[serde(deserialize_with = "lenient")] json: serde_json::Value }
    }
    refused::<Untagged>("self-describing");
    refused::<Internal>("self-describing");
    refused::<Adjacent>("self-describing");
    refused::<Flat>("self-describing");
    refused::<Swallows>("self-describing");
    refused::<serde_json::Value>("self-describing");
    assert_fails(Shape::of::<IgnoredAny>(), "self-describing");
    assert_fails(Shape::of::<Buried<Swallows>>(), "(at `Here.items.json`)");
}

#[test]
fn fields_skipped_in_one_direction() {
    types! {
        struct Sometimes { #[serde(skip_serializing_if = "Vec::is_empty")] a: Vec<u8> }
        struct SometimesInTuple(u8, #[serde(skip_serializing_if = "Option::is_none", default)] Option<u8>);
        struct NotWritten { a: u8, #[serde(skip_serializing, default)] b: u8 }
        struct NotRead { #[serde(skip_deserializing)] a: u8, b: u8 }
        struct Swapped { #[serde(skip_serializing)] a: u8, #[serde(skip_deserializing)] b: u8 }
    }
    refused::<Sometimes>("skip_serializing_if");
    refused::<SometimesInTuple>("does not read back");
    refused::<NotWritten>("does not read back");
    refused::<NotRead>("`a` is written but never read");
    refused::<Swapped>("`b` is written but never read");
}

#[test]
fn skipped_variants() {
    types! {
        enum Shifted { A, #[serde(skip)] B, C, D }
        enum NotRead { #[serde(skip_deserializing)] A, B }
        enum NotWritten { A, #[serde(skip_serializing)] B }
    }
    refused::<Shifted>("does not read back");
    refused::<NotRead>("does not read back");
    refused::<NotWritten>("cannot be serialized");
}

#[test]
fn types_without_a_fixed_shape() {
    types! { struct Endless(Box<Endless>); }
    assert_fails(Shape::of::<Endless>(), "nothing but itself");

    #[derive(Serialize)]
    struct Mixed;
    impl<'de> Visitor<'de> for Mixed {
        type Value = Self;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a number and a string")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self, A::Error> {
            let both = seq.next_element::<u8>()?.zip(seq.next_element::<String>()?);
            both.map(|_| Self).ok_or_else(|| serde::de::Error::custom("short"))
        }
    }
    impl<'de> Deserialize<'de> for Mixed {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(Self)
        }
    }
    refused::<Mixed>("depend on the data");
}

#[test]
fn map_keys_that_sort_against_their_encoding() {
    types! {
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)] struct Newest(Reverse<i64>);
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)] enum Deep { Nothing, Here { id: u8, at: Option<Newest> } }
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord)] enum Ranked { High = 2, Low = 1 }
    }
    assert_fails(map_key_shape::<Reverse<u64>>(), "`Reverse`");
    assert_fails(map_key_shape::<Reverse<String>>(), "`Reverse`");
    assert_fails(map_key_shape::<(String, Reverse<u8>)>(), "`Reverse`");
    assert_fails(map_key_shape::<Deep>(), "sorts them otherwise");
    assert_fails(map_key_shape::<Ranked>(), "sorts them otherwise");
    // Keys and namespaces have no order.
    key_shape::<Reverse<u64>>().unwrap();

    map_key_shape::<str>().unwrap();
    map_key_shape::<[u8]>().unwrap();
    map_key_shape::<Path>().unwrap();
    map_key_shape::<(i64, char, Duration, IpAddr)>().unwrap();
    map_key_shape::<Reverse<Reverse<u8>>>().unwrap();
    map_key_shape::<Tree>().unwrap();
}
