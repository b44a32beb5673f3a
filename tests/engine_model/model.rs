//! What the engine should hold, in plain maps.

use std::collections::BTreeMap;

use siltstone::engine::RowKind;

pub type Bytes = Vec<u8>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub group: u16,
    pub key: Bytes,
    pub namespace: Bytes,
}

/// Every kind of row is a map here: a value has the empty key, and a list counts its keys up.
pub type Row = BTreeMap<Bytes, (Bytes, i64)>;

#[derive(Clone)]
pub struct State {
    pub name: String,
    pub kind: RowKind,
    pub ttl_ms: Option<i64>,
    pub ever_had_ttl: bool,
    pub rows: BTreeMap<Name, Row>,
}

#[derive(Clone)]
pub struct Model {
    pub now_ms: i64,
    pub states: Vec<State>,
    appended: u64,
}

impl Model {
    pub fn new(now_ms: i64) -> Self {
        let mut states = Vec::new();
        for kind in [RowKind::Value, RowKind::List, RowKind::Map] {
            for ttl_ms in [None, Some(200)] {
                let name = format!("{kind}/{}", states.len());
                states.push(State { name, kind, ttl_ms, ever_had_ttl: ttl_ms.is_some(), rows: BTreeMap::new() });
            }
        }
        Self { now_ms, states, appended: 0 }
    }

    pub fn advance(&mut self, now_ms: i64) {
        self.now_ms = self.now_ms.max(now_ms);
        for state in &mut self.states {
            let Some(ttl_ms) = state.ttl_ms else { continue };
            state.rows.values_mut().for_each(|row| row.retain(|_, (_, stamp)| *stamp + ttl_ms > self.now_ms));
        }
    }

    pub fn set_ttl(&mut self, state: usize, ttl_ms: Option<i64>) {
        let state = &mut self.states[state];
        if ttl_ms.is_some() && !std::mem::replace(&mut state.ever_had_ttl, true) {
            state.rows.values_mut().flat_map(|row| row.values_mut()).for_each(|entry| entry.1 = self.now_ms);
        }
        state.ttl_ms = ttl_ms;
        self.advance(self.now_ms);
    }

    pub fn row(&mut self, state: usize, name: &Name) -> &mut Row {
        self.states[state].rows.entry(name.clone()).or_default()
    }

    pub fn put(&mut self, state: usize, name: &Name, map_key: &[u8], value: Bytes) {
        let entry = (value, self.now_ms);
        self.row(state, name).insert(map_key.to_vec(), entry);
    }

    pub fn append(&mut self, state: usize, name: &Name, element: Bytes) {
        self.appended += 1;
        self.put(state, name, &self.appended.to_be_bytes(), element);
    }

    pub fn values(&mut self, state: usize, name: &Name) -> Vec<Bytes> {
        self.row(state, name).values().map(|(value, _)| value.clone()).collect()
    }
}
