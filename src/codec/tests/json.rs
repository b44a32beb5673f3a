//! Stored bytes as JSON, and typed text as keys.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::{for_all, key_bytes as key, value_bytes};
use crate::codec::{Codec, Serde, Shape};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Tree {
    Leaf,
    One(i64),
    Pair(Box<Tree>, Option<char>),
    Named { label: String, children: Vec<Tree>, weights: BTreeMap<String, (u8, bool, u32)> },
}

fn trees() -> impl Strategy<Value = Tree> {
    prop_oneof![Just(Tree::Leaf), any::<i64>().prop_map(Tree::One)].prop_recursive(4, 24, 3, |tree| {
        let (pair, weights) = (
            (tree.clone(), any::<Option<char>>()),
            prop::collection::btree_map(".{0,3}", any::<(u8, bool, u32)>(), 0..3),
        );
        prop_oneof![
            pair.prop_map(|(tree, letter)| Tree::Pair(Box::new(tree), letter)),
            ("(?s).{0,5}", prop::collection::vec(tree, 0..3), weights)
                .prop_map(|(label, children, weights)| Tree::Named { label, children, weights }),
        ]
    })
}

fn json<T: Serialize + serde::de::DeserializeOwned>(value: &T) -> String {
    let (bytes, mut json) = (value_bytes(value).unwrap(), Vec::new());
    Shape::of::<T>().unwrap().value_to_json(&bytes, &mut json).unwrap();
    String::from_utf8(json).unwrap()
}

#[test]
fn values_and_keys_look_as_they_do_with_serde_json_and_keys_come_back() {
    let shape = Shape::of::<Tree>().unwrap();
    for_all(trees(), |tree| {
        let (expected, mut of_key) = (serde_json::to_string(&tree).unwrap(), Vec::new());
        shape.key_to_json(&key(&tree), &mut of_key).unwrap();
        assert_eq!((&json(&tree), &of_key[..]), (&expected, expected.as_bytes()));
        assert_eq!(shape.key_from_text(&expected).unwrap(), key(&tree));
    });
}

#[test]
fn any_bytes_give_json_or_an_error() {
    let shape = Shape::of::<Tree>().unwrap();
    for_all(prop::collection::vec(0_u8..5, 0..24), |bytes| {
        let mut json = Vec::new();
        let decoded = shape.value_to_json(&bytes, &mut json);
        assert_eq!(decoded.is_ok(), Codec::<Tree>::decode(&Serde, &bytes).is_ok());
        assert_eq!(decoded.is_ok(), serde_json::from_slice::<serde_json::Value>(&json).is_ok());
    });
}

#[test]
fn what_json_lacks_is_not_lost() {
    assert_eq!(json(&(f32::NAN, f64::NEG_INFINITY, 0.1_f32)), r#"["NaN","-inf",0.1]"#);
    assert_eq!(json(&BTreeMap::from([((1_u8, 2_u8), u128::MAX)])), format!("[[[1,2],{}]]", u128::MAX));
    let mut opaque = Vec::new();
    Shape::opaque("mine").value_to_json(&[0, 0xfe], &mut opaque).unwrap();
    assert_eq!(opaque, br#""00fe""#);
}

#[test]
fn plain_keys_are_typed_without_quotes() {
    for text in ["N14228", "42", "\"quoted\"", "null", ""] {
        assert_eq!(Shape::of::<String>().unwrap().key_from_text(text).unwrap(), key(text));
    }
    assert_eq!(Shape::of::<u128>().unwrap().key_from_text(&u128::MAX.to_string()).unwrap(), key(&u128::MAX));
    assert_eq!(Shape::of::<Tree>().unwrap().key_from_text("Leaf").unwrap(), key(&Tree::Leaf));
    assert_eq!(Shape::of::<(i8, String)>().unwrap().key_from_text(r#"["-1", "a"]"#).unwrap(), key(&(-1_i8, "a")));
    let refusal = Shape::of::<u8>().unwrap().key_from_text("256").unwrap_err();
    assert_eq!(refusal.to_string(), r#"expected u8, found "256""#);
}
