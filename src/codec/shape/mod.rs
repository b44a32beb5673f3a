//! The structure of a stored type, as a graph that is kept in checkpoints.
//!
//! A `Shape` always has a root and no dangling index; deserializing checks both. It may have any cycles, so nothing
//! here recurses without a bound.

mod access;
mod display;
mod from_json;
pub(super) mod order;
mod probe;
mod search;
mod symmetry;
mod to_json;
mod trace;

use std::any::type_name;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

use super::compact::Compact;
use super::error::{CodecError, Result};
use super::format::Format;
use trace::Tracer;

/// The structure of a stored type: its fields, variants and scalars, with their names and in their order.
///
/// State is reopened only with a type of equal shape. The names of the types themselves are no part of it, and a
/// newtype has the shape of what it wraps. The names of fields and variants are, and so are their serde aliases.
///
/// It displays like a Rust type, such as `{ flights: u32, worst: Option<i32> }`. Compare shapes with `==`: equal ones
/// may differ in their text and in their serialized bytes.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Shape {
    /// The root comes first.
    nodes: Vec<Node>,
}

/// One type. Its layout is part of the checkpoint format.
#[derive(Clone, Serialize, Deserialize)]
struct Node {
    kind: Kind,
    /// For each field or variant, the names it answers to, sorted. An opaque node has its one name here.
    labels: Vec<Vec<String>>,
    /// The indices of the types it contains.
    children: Vec<usize>,
}

/// Stored by position: add new kinds at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Kind {
    Opaque,
    Unit,
    Bool,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Char,
    String,
    Bytes,
    Option,
    Seq,
    Map,
    Tuple,
    Struct,
    Enum,
}

impl Shape {
    /// Traces the shape of `T` by running its `Deserialize` on made-up input.
    ///
    /// # Errors
    ///
    /// If `T` needs a self-describing format, or if what it reads depends on the data. Also if a tuple element rejects
    /// every sample value, since that hides the elements after it; named fields have no such limit.
    pub fn of<T: DeserializeOwned>() -> Result<Shape, CodecError> {
        Tracer::default().trace::<T>().map_err(refusal::<Compact, T>)
    }

    /// The shape of an encoding that only its [`Codec`](super::Codec) understands. Equal names mean equal shapes.
    pub fn opaque(name: impl Into<String>) -> Shape {
        Shape { nodes: vec![Node { kind: Kind::Opaque, labels: vec![vec![name.into()]], children: Vec::new() }] }
    }
}

/// The shape of `T`, provided that its sample values survive a round trip through the format, and pass `also`.
pub(super) fn checked<F: Format, T: Serialize + DeserializeOwned>(also: fn(&T) -> Result<()>) -> Result<Shape> {
    let mut tracer = Tracer::default();
    let shape = tracer.trace::<T>().map_err(refusal::<F, T>)?;
    symmetry::check::<F, T>(&mut tracer, &shape, also).map_err(refusal::<F, T>)?;
    Ok(shape)
}

fn refusal<F: Format, T>(reason: CodecError) -> CodecError {
    CodecError::new(format_args!("cannot store `{}`: {reason}; {}", type_name::<T>(), F::REMEDY))
}

impl Node {
    fn is_valid(&self, node_count: usize) -> bool {
        let (labels, children) = match self.kind {
            Kind::Opaque => (1, 0),
            Kind::Option | Kind::Seq => (0, 1),
            Kind::Map => (0, 2),
            Kind::Tuple => (0, self.children.len()),
            Kind::Struct | Kind::Enum => (self.children.len(), self.children.len()),
            _ => (0, 0),
        };
        (self.labels.len(), self.children.len()) == (labels, children)
            && self.labels.iter().all(|names| !names.is_empty())
            && self.children.iter().all(|&child| child < node_count)
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let nodes = Vec::<Node>::deserialize(deserializer)?;
        if nodes.is_empty() || !nodes.iter().all(|node| node.is_valid(nodes.len())) {
            return Err(D::Error::custom("malformed shape"));
        }
        Ok(Shape { nodes })
    }
}

/// Two shapes are equal if they unfold to the same, possibly infinite, tree.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        // Nodes assumed equal are merged in a union-find, so there are fewer comparisons than nodes.
        let mut leaders: Vec<usize> = (0..self.nodes.len() + other.nodes.len()).collect();
        let mut pairs = vec![(0, 0)];
        while let Some((ours, theirs)) = pairs.pop() {
            let (our_leader, their_leader) = (find(&mut leaders, ours), find(&mut leaders, self.nodes.len() + theirs));
            if our_leader == their_leader {
                continue;
            }
            leaders[our_leader] = their_leader;
            let (ours, theirs) = (&self.nodes[ours], &other.nodes[theirs]);
            if ours.kind != theirs.kind || ours.labels != theirs.labels || ours.children.len() != theirs.children.len()
            {
                return false;
            }
            pairs.extend(ours.children.iter().copied().zip(theirs.children.iter().copied()));
        }
        true
    }
}

impl Eq for Shape {}

fn find(leaders: &mut [usize], mut node: usize) -> usize {
    while leaders[node] != node {
        leaders[node] = leaders[leaders[node]];
        node = leaders[node];
    }
    node
}
