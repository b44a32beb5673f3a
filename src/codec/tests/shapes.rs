use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZero;
use std::time::{Duration, SystemTime};

use proptest::collection::vec;
use proptest::prelude::*;
use serde::de::{DeserializeOwned, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Tree, assert_fails, for_all};
use crate::codec::{Codec, Serde, Shape, key_shape};

/// The shape of a type that must be accepted as a value and as a key, after being stored and loaded.
fn shape<T: Serialize + DeserializeOwned>() -> Shape {
    let shape = Shape::of::<T>().unwrap();
    assert_eq!(Codec::<T>::shape(&Serde).unwrap(), shape);
    assert_eq!(key_shape::<T>().unwrap(), shape);
    let loaded: Shape = postcard::from_bytes(&postcard::to_vec(&shape).unwrap()).unwrap();
    assert_eq!(loaded, shape);
    loaded
}

fn text<T: Serialize + DeserializeOwned>() -> String {
    shape::<T>().to_string()
}

/// No sample is a valid one.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct OrderId(String);

impl TryFrom<String> for OrderId {
    type Error = &'static str;
    fn try_from(id: String) -> Result<Self, Self::Error> {
        if id.starts_with("ORD-") { Ok(Self(id)) } else { Err("not an order") }
    }
}

#[test]
fn shapes_read_like_rust() {
    types! { struct Stats { flights: u32, worst: Option<i32> } }
    assert_eq!(text::<Stats>(), "{ flights: u32, worst: Option<i32> }");
    assert_eq!(text::<((), (char,), [u8; 32], HashMap<String, f64>)>(), "((), (char,), [u8; 32], Map<String, f64>)");
    assert_eq!(Shape::opaque("proto v1").to_string(), "opaque(\"proto v1\")");
    assert_eq!(
        text::<Tree>(),
        "enum { Empty, Text(String), Pair(i8, Option<u16>), Record { id: [u8; 3], flag: bool, raw: Vec<u8> }, \
         List(Vec<Self>), Map(Map<String, Self>) }"
    );
}

#[test]
fn stored_bytes_are_as_documented() {
    types! { struct Stats { n: u32, w: Option<u32> } }
    let stored = [3, 22, 2, 1, 1, b'n', 1, 1, b'w', 2, 2, 1, 18, 0, 1, 2, 5, 0, 0];
    assert_eq!(postcard::from_bytes::<Shape>(&stored).unwrap(), shape::<Stats>());
    assert_eq!(postcard::to_vec(&Shape::opaque("x")).unwrap(), [1, 0, 1, 1, 1, b'x', 0]);
    let kinds = ["()", "bool", "u8", "u16", "u32", "u64", "u128", "i8", "i16", "i32", "i64", "i128", "f32", "f64"];
    for (kind, name) in (1..).zip(kinds.into_iter().chain(["char", "String", "Bytes"])) {
        assert_eq!(postcard::from_bytes::<Shape>(&[1, kind, 0, 0]).unwrap().to_string(), name);
    }
    let containers = [4, 21, 0, 2, 1, 2, 19, 0, 1, 3, 20, 0, 2, 3, 3, 23, 0, 0];
    assert_eq!(
        postcard::from_bytes::<Shape>(&containers).unwrap().to_string(),
        "(Vec<enum {}>, Map<enum {}, enum {}>)"
    );
}

#[test]
fn every_change_is_noticed() {
    types! {
        struct Base { a: u32, b: u32 }
        struct Added { a: u32, b: u32, c: () }
        struct Removed { a: u32 }
        struct Renamed { a: u32, c: u32 }
        struct Reordered { b: u32, a: u32 }
        struct Retyped { a: u32, b: u64 }
        enum Variants { A, B(u32) }
        enum VariantAdded { A, B(u32), C }
        enum VariantRenamed { A, C(u32) }
        enum VariantMoved { B(u32), A }
        enum VariantRetyped { A, B(i32) }
    }
    macro_rules! shapes {
        ($($type:ty),*) => { [$(shape::<Vec<Option<$type>>>()),*] };
    }
    let structs = shapes![Base, Added, Removed, Renamed, Reordered, Retyped, (u32, u32), [u32; 3]];
    let enums = shapes![Variants, VariantAdded, VariantRenamed, VariantMoved, VariantRetyped];
    let all = [&structs[..], &enums, &[Shape::opaque("a"), Shape::opaque("b")]].concat();
    for (i, a) in all.iter().enumerate() {
        all.iter().enumerate().for_each(|(j, b)| assert_eq!(a == b, i == j, "{a} and {b}"));
    }
}

#[test]
fn type_names_and_sharing_do_not_matter() {
    types! {
        struct Id(u64);
        struct List { id: u64, next: Option<Box<List>> }
        struct Even { id: Id, next: Option<Box<Odd>> }
        struct Odd { id: u64, next: Option<Box<Even>> }
    }
    assert_eq!(shape::<List>(), shape::<Even>());
    assert_eq!(shape::<(List, List)>(), shape::<(Odd, List)>());
    assert_eq!(shape::<Vec<Id>>(), shape::<BTreeSet<u64>>());
}

#[test]
fn generic_nested_and_recursive_types_are_traced() {
    types! {
        struct Cell<T> { value: T }
        enum Expr { Add(Box<Expr>, Box<Expr>), Neg { of: Box<Expr> }, Lit { of: Result<u8, Option<char>> } }
        #[serde(transparent)]
        struct Forest(Vec<Forest>);
        enum Never {}
    }
    assert_eq!(text::<(Cell<u8>, Cell<Cell<i8>>)>(), "({ value: u8 }, { value: { value: i8 } })");
    assert_eq!(
        text::<(Expr, u8)>(),
        "(enum { Add(^2, ^2), Neg { of: ^2 }, Lit { of: enum { Ok(u8), Err(Option<char>) } } }, u8)"
    );
    assert_eq!(text::<Forest>(), "Vec<Self>");
    assert_eq!(text::<(Option<Never>, u8)>(), "(Option<enum {}>, u8)");
}

#[test]
fn validating_types_are_traced() {
    types! {
        #[serde(try_from = "(u8, u8)")]
        struct Span(u8, u8);
        struct Order { id: OrderId, lines: BTreeMap<OrderId, u8>, last: (Option<OrderId>, Vec<OrderId>, OrderId) }
    }
    impl TryFrom<(u8, u8)> for Span {
        type Error = &'static str;
        fn try_from((start, end): (u8, u8)) -> Result<Self, Self::Error> {
            if 0 < start && start < end { Ok(Self(start, end)) } else { Err("empty") }
        }
    }
    assert_eq!(text::<([NonZero<u8>; 32], Span, bool)>(), "([u8; 32], (u8, u8), bool)");
    assert_eq!(
        text::<(Duration, SystemTime, IpAddr)>(),
        "({ secs: u64, nanos: u32 }, { secs_since_epoch: u64, nanos_since_epoch: u32 }, \
         enum { V4([u8; 4]), V6([u8; 16]) })"
    );
    shape::<(SocketAddr, std::ops::Range<u8>, std::ops::Bound<u8>, std::ffi::CString, std::path::PathBuf, u8)>();
    assert_eq!(text::<Order>(), "{ id: String, lines: Map<String, u8>, last: (Option<String>, Vec<String>, String) }");
    assert_fails(Shape::of::<(OrderId, u8)>(), "(at `1`) because no sample input leads there (not an order)");
}

#[test]
fn attributes_that_round_trip_are_accepted() {
    fn to_text<S: Serializer>(number: &u32, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }
    fn from_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        Ok(String::deserialize(deserializer)?.parse().unwrap())
    }
    types! {
        #[serde(deny_unknown_fields)]
        struct Fields {
            #[serde(alias = "z", alias = "a")] m: u8,
            #[serde(skip)] cache: u64,
            #[serde(serialize_with = "to_text", deserialize_with = "from_text")] n: u32,
            #[serde(default, alias = "p")] o: i8,
        }
        #[serde(rename_all(serialize = "UPPERCASE"))]
        struct OneWay { a: u8, b: Option<String> }
        enum Variants { #[serde(alias = "Z")] A(u8), B { #[serde(alias = "y")] x: i8, w: u8 }, #[serde(other)] C }
        enum SkipsLast { A, #[serde(skip)] B }
    }
    assert_eq!(text::<Fields>(), "{ a|m|z: u8, n: String, o|p: i8 }");
    assert_eq!(text::<OneWay>(), "{ a: u8, b: Option<String> }");
    assert_eq!(text::<Variants>(), "enum { A|Z(u8), B { x|y: i8, w: u8 }, C }");
    assert_eq!(text::<SkipsLast>(), "enum { A }");
}

#[test]
fn a_struct_that_takes_only_positions_is_traced() {
    #[derive(Serialize)]
    struct Point {
        x: u8,
        y: Option<i8>,
    }
    struct Positional;
    impl<'de> Visitor<'de> for Positional {
        type Value = Point;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a point")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Point, A::Error> {
            let short = || A::Error::custom("short");
            Ok(Point { x: seq.next_element()?.ok_or_else(short)?, y: seq.next_element()?.ok_or_else(short)? })
        }
    }
    impl<'de> Deserialize<'de> for Point {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_struct("Point", &["x", "y"], Positional)
        }
    }
    assert_eq!(text::<Point>(), "{ x: u8, y: Option<i8> }");
}

/// A stored node: kind, labels and children.
type RawNode = (u8, Vec<Vec<String>>, Vec<usize>);

fn load(nodes: &[RawNode]) -> Result<Shape, impl std::fmt::Debug + use<>> {
    postcard::from_bytes(&postcard::to_vec(nodes).unwrap())
}

#[test]
fn malformed_shapes_do_not_load() {
    assert!(load(&[]).is_err());
    for node in [(18, vec![], vec![1]), (18, vec![], vec![]), (22, vec![], vec![0]), (0, vec![vec![]], vec![])] {
        assert!(load(&[node]).is_err());
    }
    assert!(load(&[(99, vec![], vec![])]).is_err());
}

#[test]
fn any_graph_prints_and_compares_within_bounds() {
    // Each node doubles the unfolded tree.
    let doubling = |len: usize| load(&Vec::from_iter((1..=len).map(|next| (21, vec![], vec![next % len; 2])))).unwrap();
    assert_eq!(doubling(20_000), doubling(19_999));
    assert!(doubling(20_000).to_string().len() < 5000);

    let node = (0..24u8, vec(0..4usize, 0..4)).prop_map(|(kind, mut children)| {
        children.resize([0, 1, 1, 2, children.len()][usize::from(kind.clamp(17, 21) - 17)], 0);
        let labels = if kind == 0 { 1 } else { usize::from(kind >= 22) * children.len() };
        (kind, vec![vec!["\n".to_string()]; labels], children)
    });
    for_all((vec(node.clone(), 4), vec(node, 4)), |(a, b)| {
        let (a, b) = (load(&a).unwrap(), load(&b).unwrap());
        assert_eq!(a, a.clone());
        assert_eq!(a == b, b == a);
        assert!(!a.to_string().contains('\n'));
    });
}
