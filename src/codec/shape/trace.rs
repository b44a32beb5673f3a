//! Discovers a type's shape by running its `Deserialize` many times.
//!
//! Each run follows a route to one place in the type, notes what is asked for there and aborts. A container is known
//! by the type of its visitor, which closes cycles and keeps two uses of one generic type apart. Those compiler-made
//! names never reach the [`Shape`].

use std::collections::HashMap;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::probe::Probe;
use super::search::{Search, Style};
use super::{Kind, Node, Shape};
use crate::codec::error::{CodecError, Result};

/// Bounds the search for acceptable input on one route.
const PASSES_MAX: usize = 2048;
const TUPLE_LEN_MAX: usize = 1 << 16;

/// A node and a position among its children. `None` is the place of the root.
pub(super) type Place = Option<(usize, usize)>;

/// What a `Deserialize` asked for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub(super) kind: Kind,
    /// Field or variant names, with aliases among them.
    pub(super) names: &'static [&'static str],
    /// The number of children, counting each alias as one.
    pub(super) len: usize,
}

/// The type names of a visitor and of what it returns.
pub(super) type Identity = (&'static str, &'static str);

/// A node under construction.
pub(super) struct Draft {
    pub(super) request: Request,
    pub(super) labels: Vec<&'static [&'static str]>,
    pub(super) children: Vec<Option<usize>>,
    /// Set for a struct whose visitor cannot be given a single field by name.
    pub(super) positional: bool,
    found_at: Place,
}

/// What to do at the end of a route.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Goal {
    /// Note the request and abort.
    #[default]
    Note,
    /// Learn which field or variant this name selects, and abort.
    Name(&'static str),
    /// Learn which field or variant this index selects, and abort.
    Index(u32),
    /// Carry on and build a whole value.
    Sample(Style),
}

/// The state of one run of `Deserialize`.
#[derive(Default)]
pub(super) struct Pass {
    pub(super) goal: Goal,
    pub(super) arrived: bool,
    /// The answer to [`Goal::Name`] or [`Goal::Index`]: equal for the same field or variant.
    pub(super) selected: Option<u64>,
    /// The containers being made up, outermost first.
    pub(super) open: Vec<usize>,
    /// The input so far, in the compact format.
    pub(super) input: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Tracer {
    pub(super) drafts: Vec<Draft>,
    pub(super) pass: Pass,
    pub(super) search: Search,
    known: HashMap<(Request, Identity), usize>,
    /// Kept here because a `Deserialize` may swallow the errors it is given.
    refusal: Option<CodecError>,
}

impl Tracer {
    pub(super) fn trace<T: DeserializeOwned>(&mut self) -> Result<Shape> {
        self.explore::<T>(None)?;
        let mut nodes = Vec::new();
        // A node is found after its parent, so every struct on its route already has its labels.
        while nodes.len() < self.drafts.len() {
            let index = nodes.len();
            let labels = self.group_aliases::<T>(index)?;
            let draft = &mut self.drafts[index];
            if !labels.is_empty() {
                draft.children.truncate(labels.len());
            }
            draft.labels = labels;
            // Backwards, since reaching the last element of a tuple reveals all the others.
            let positions = (0..draft.children.len()).rev();
            let mut children = positions.map(|at| self.explore::<T>(Some((index, at)))).collect::<Result<Vec<_>>>()?;
            children.reverse();
            let draft = &self.drafts[index];
            let labels = draft.labels.iter().map(|names| sorted(names)).collect();
            nodes.push(Node { kind: draft.request.kind, labels, children });
        }
        Ok(Shape { nodes })
    }

    /// The node at `place`, which is visited if it is not known yet.
    fn explore<T: DeserializeOwned>(&mut self, place: Place) -> Result<usize> {
        if let Some(node) = self.node_at(place) {
            return Ok(node);
        }
        let outcome = self.run::<T>(place, Goal::Note)?;
        self.node_at(place).ok_or_else(|| {
            let cause = outcome.err().map(|error| format!(" ({error})")).unwrap_or_default();
            CodecError::new(format_args!(
                "its shape cannot be traced{} because no sample input leads there{cause}; an element that validates \
                 its input hides those after it in a tuple, though not in a struct with named fields",
                self.describe(place)
            ))
        })
    }

    /// Splits a node's names by the field or variant they select. Serde lists aliases next to their owner, unmarked.
    fn group_aliases<T: DeserializeOwned>(&mut self, node: usize) -> Result<Vec<&'static [&'static str]>> {
        let Draft { request: Request { names, .. }, found_at, .. } = self.drafts[node];
        let mut select = |goal| self.run::<T>(found_at, goal).map(|_| self.pass.selected);
        // A handwritten visitor may read names into something that does not tell them apart.
        let first = if names.len() > 1 { select(Goal::Index(0))? } else { None };
        if first.is_none() || first == select(Goal::Index(1))? {
            return Ok(names.chunks(1).collect());
        }
        let selected = names.iter().map(|name| select(Goal::Name(name))).collect::<Result<Vec<_>>>()?;
        let mut rest = names;
        Ok(selected.chunk_by(|a, b| a.is_some() && a == b).filter_map(|group| rest.split_off(..group.len())).collect())
    }

    /// Runs passes towards `place` until one meets `goal` or the search ends. The outer error refuses the type; the
    /// inner result is that of the last pass.
    pub(super) fn run<T: DeserializeOwned>(&mut self, place: Place, goal: Goal) -> Result<Result<T>> {
        let mut route: Vec<usize> = self.ancestry(place).map(|(_, position)| position).collect();
        route.reverse();
        self.search = Search::default();
        let mut passes = 0;
        loop {
            self.pass = Pass { goal, ..Pass::default() };
            let outcome = Probe::run(self, &route, PhantomData::<T>);
            passes += 1;
            if let Some(refusal) = self.refusal.take() {
                return Err(refusal);
            }
            if outcome.is_ok() || self.pass.arrived || passes == PASSES_MAX || !self.search.retry() {
                return Ok(outcome);
            }
        }
    }

    pub(super) fn node_at(&self, place: Place) -> Option<usize> {
        match place {
            Some((parent, position)) => self.drafts[parent].children[position],
            None => (!self.drafts.is_empty()).then_some(0),
        }
    }

    /// Notes a request and returns its node. Requests with the same `identity` share one.
    pub(super) fn note(&mut self, place: Place, request: Request, identity: Option<Identity>) -> Result<usize> {
        if let Some(node) = self.node_at(place) {
            if self.drafts[node].request != request {
                return Err(self.refuse(place, CodecError::new("the types it reads depend on the data")));
            }
            return Ok(node);
        }
        if request.len > TUPLE_LEN_MAX {
            return Err(self.refuse(place, CodecError::new(format_args!("it has over {TUPLE_LEN_MAX} elements"))));
        }
        let fresh = self.drafts.len();
        let node = identity.map_or(fresh, |identity| *self.known.entry((request, identity)).or_insert(fresh));
        if node == fresh {
            let children = vec![None; request.len];
            self.drafts.push(Draft { request, labels: Vec::new(), children, positional: false, found_at: place });
        }
        if let Some((parent, position)) = place {
            self.drafts[parent].children[position] = Some(node);
        }
        Ok(node)
    }

    /// Ends the trace, whatever the `Deserialize` does with the error that is returned.
    pub(super) fn refuse(&mut self, place: Place, reason: CodecError) -> CodecError {
        let refusal = CodecError::new(format_args!("{reason}{}", self.describe(place)));
        self.refusal.get_or_insert(refusal).clone()
    }

    /// The steps that lead to `place`, last one first.
    fn ancestry(&self, place: Place) -> impl Iterator<Item = (usize, usize)> {
        std::iter::successors(place, |&(node, _)| self.drafts[node].found_at)
    }

    /// For messages: " (at `a.b.0`)", or nothing for the root.
    pub(super) fn describe(&self, place: Place) -> String {
        let step = |(node, position): (usize, usize)| {
            let draft = &self.drafts[node];
            let name = draft.labels.get(position).map(|names| &names[0]).or(draft.request.names.get(position));
            name.map(|name| name.to_string()).or((draft.request.kind == Kind::Tuple).then(|| position.to_string()))
        };
        let mut steps: Vec<String> = self.ancestry(place).filter_map(step).collect();
        steps.reverse();
        if steps.is_empty() { String::new() } else { format!(" (at `{}`)", steps.join(".")) }
    }
}

fn sorted(names: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    names.sort();
    names
}
