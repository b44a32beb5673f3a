//! What the store should hold, in plain maps. Expired items are removed as soon as time moves.

use std::collections::{BTreeMap, BTreeSet};

use siltstone::engine::KeyGroup;

/// Indexes into [`Model::states`].
pub const VALUE: usize = 0;
pub const LIST: usize = 1;
pub const MAP: usize = 2;
pub const REDUCING: usize = 3;
pub const AGGREGATING: usize = 4;

/// Indexes into [`Model::timers`].
pub const EVENT: usize = 0;
pub const PROCESSING: usize = 1;

/// A key and a namespace.
pub type Name = (String, u8);

/// Items with their stamps, by map key or by position. A single value is at 0, and an accumulator's count at 1.
pub type Row = BTreeMap<i32, (i64, i64)>;

#[derive(Clone, Copy, PartialEq)]
pub struct Expiry {
    pub ttl_ms: i64,
    pub on_access: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub rows: BTreeMap<Name, Row>,
    pub expiry: Option<Expiry>,
    has_had_ttl: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Model {
    pub states: [State; 5],
    /// In firing order.
    pub timers: [BTreeSet<(i64, KeyGroup, Name)>; 2],
    /// The split list and the union list.
    pub lists: [Vec<i64>; 2],
    pub broadcast: BTreeMap<i32, i64>,
    /// The time of TTL, which is `i64::MIN` until its clock starts.
    pub now_ms: i64,
}

/// Not commutative, so that the order of operands shows.
pub fn reduce(first: i64, second: i64) -> i64 {
    first.wrapping_mul(31).wrapping_add(second)
}

impl State {
    fn restamp(&mut self, now_ms: i64) {
        self.rows.values_mut().flat_map(Row::values_mut).for_each(|(_, stamp_ms)| *stamp_ms = now_ms);
    }

    fn expire(&mut self, now_ms: i64) {
        let Some(Expiry { ttl_ms, .. }) = self.expiry else { return };
        self.rows.values_mut().for_each(|row| row.retain(|_, (_, stamp_ms)| *stamp_ms + ttl_ms > now_ms));
    }
}

impl Model {
    pub fn empty() -> Self {
        Self { now_ms: i64::MIN, ..Self::default() }
    }

    /// What subtask `index` of `parallelism` restores from the `parts` of a checkpoint.
    pub fn share(parts: &[Self], index: usize, parallelism: usize, owns: impl Fn(&str) -> bool) -> Self {
        let mut share = parts[index % parts.len()].clone();
        let all = |list: usize| parts.iter().flat_map(move |part| part.lists[list].iter().copied());
        share.lists[1] = all(1).collect();
        if parallelism != parts.len() {
            share.lists[0] = all(0).skip(index).step_by(parallelism).collect();
            for (kind, state) in share.states.iter_mut().enumerate() {
                let rows = parts.iter().flat_map(|part| part.states[kind].rows.clone());
                state.rows = rows.filter(|((key, _), _)| owns(key)).collect();
            }
            for (domain, timers) in share.timers.iter_mut().enumerate() {
                let all = parts.iter().flat_map(|part| part.timers[domain].clone());
                *timers = all.filter(|(_, _, (key, _))| owns(key)).collect();
            }
        }
        share
    }

    pub fn advance(&mut self, now_ms: i64) {
        if now_ms > self.now_ms {
            for state in &mut self.states {
                if self.now_ms == i64::MIN {
                    state.restamp(now_ms);
                }
                state.expire(now_ms);
            }
            self.now_ms = now_ms;
        }
    }

    pub fn set_expiry(&mut self, kind: usize, expiry: Option<Expiry>) {
        let state = &mut self.states[kind];
        if expiry.is_some() && !std::mem::replace(&mut state.has_had_ttl, true) {
            state.restamp(self.now_ms);
        }
        state.expiry = expiry;
        state.expire(self.now_ms);
    }

    pub fn cell(&mut self, kind: usize, name: &Name) -> Cell<'_> {
        let state = &mut self.states[kind];
        let refreshes = state.expiry.is_some_and(|expiry| expiry.on_access);
        Cell { row: state.rows.entry(name.clone()).or_default(), now_ms: self.now_ms, refreshes }
    }

    pub fn merge(&mut self, kind: usize, target: &Name, sources: &[u8]) {
        let sources = sources.iter().filter(|source| **source != target.1);
        let taken = sources.filter_map(|source| self.states[kind].rows.remove(&(target.0.clone(), *source)));
        let mut operands: Vec<Row> = taken.collect();
        let mut cell = self.cell(kind, target);
        if kind == LIST {
            return operands.into_iter().flat_map(Row::into_values).for_each(|item| cell.push(item));
        }
        operands.push(std::mem::take(cell.row));
        let join = if kind == REDUCING { reduce } else { i64::wrapping_add };
        let merged = operands.into_iter().filter(|row| !row.is_empty()).reduce(|first, second| {
            first.into_iter().map(|(at, (value, _))| (at, (join(value, second[&at].0), cell.now_ms))).collect()
        });
        *cell.row = merged.unwrap_or_default();
    }
}

pub struct Cell<'m> {
    pub row: &'m mut Row,
    now_ms: i64,
    refreshes: bool,
}

impl Cell<'_> {
    pub fn get(&mut self, at: i32) -> Option<i64> {
        let (value, stamp_ms) = self.row.get_mut(&at)?;
        if self.refreshes {
            *stamp_ms = self.now_ms;
        }
        Some(*value)
    }

    pub fn get_all(&mut self) -> Vec<i64> {
        let places: Vec<_> = self.row.keys().copied().collect();
        places.into_iter().filter_map(|at| self.get(at)).collect()
    }

    pub fn put(&mut self, at: i32, value: i64) {
        self.row.insert(at, (value, self.now_ms));
    }

    /// Folds `value` into the item at `at`, and returns the result.
    pub fn fold(&mut self, at: i32, value: i64, join: fn(i64, i64) -> i64) -> i64 {
        let folded = self.get(at).map_or(value, |stored| join(stored, value));
        self.put(at, folded);
        folded
    }

    pub fn append(&mut self, values: &[i64]) {
        values.iter().for_each(|value| self.push((*value, self.now_ms)));
    }

    fn push(&mut self, item: (i64, i64)) {
        self.row.insert(self.row.last_key_value().map_or(0, |(at, _)| at + 1), item);
    }
}
