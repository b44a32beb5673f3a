//! Does the same to engines and to the model, and compares every answer.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use fastrand::Rng;
use siltstone::Budget;
use siltstone::engine::{KeyGroup, ListCursor, Manifest, PendingSnapshot, RowKey, RowKind, Tuning};

use crate::job::{GROUPS, Job};
use crate::model::{Bytes, Model, Name};

#[derive(Clone, Copy)]
pub struct Shape {
    pub keys: u32,
    pub map_keys: u32,
    pub value_bytes_max: usize,
    pub compressible: bool,
    /// Out of 10,000 steps, how many do something to the whole job.
    pub events: u32,
}

pub struct History {
    rng: Rng,
    shape: Shape,
    job: Job,
    model: Model,
    pending: Vec<(Vec<PendingSnapshot>, Model)>,
    checkpoints: Vec<(Vec<Manifest>, Model)>,
    /// A list that is read some time after its cursor was opened.
    held: Option<(ListCursor, Vec<Bytes>)>,
}

fn row_key(name: &Name) -> RowKey<'_> {
    RowKey::new(KeyGroup(name.group), &name.key, &name.namespace).unwrap()
}

fn drain(cursor: &mut ListCursor) -> Vec<Bytes> {
    std::iter::from_fn(|| cursor.next_item().unwrap().map(|item| item.bytes.to_vec())).collect()
}

/// Zero is the empty string, and the order of the strings is not that of the numbers.
fn text(number: u32) -> Bytes {
    if number == 0 { Vec::new() } else { number.to_string().repeat(1 + number as usize % 4).into_bytes() }
}

impl History {
    /// The first seed sets the job up. Each of the others decides one step, so a fuzzer can move steps around.
    pub fn run(mut seeds: impl Iterator<Item = u64>, shape: Shape, budget: Budget, tuning: Tuning) {
        let mut rng = Rng::with_seed(seeds.next().unwrap_or(0));
        let now_ms = rng.i64(-2000..2000);
        let (mut job, model) = (Job::new(budget.clone(), tuning, now_ms), Model::new(now_ms));
        job.start(rng.u16(1..=3), &[], &model);
        let mut history = Self { rng, shape, job, model, pending: Vec::new(), checkpoints: Vec::new(), held: None };
        for seed in seeds {
            history.rng.seed(seed);
            history.step();
        }
        history.check_everything();
        history.job.engines.iter_mut().for_each(|(engine, _)| engine.compact().unwrap());
        history.check_everything();
    }

    fn step(&mut self) {
        if self.rng.u32(..10_000) < self.shape.events {
            return self.event();
        }
        if self.rng.u32(..3) == 0 {
            self.job.budget.run_job(self.rng.usize(..));
        }
        // Low keys are picked far more often, so that some rows grow large and others go cold.
        let keys = 1 + self.rng.u32(..self.shape.keys) / [1, 1, 30, 1000][self.rng.usize(..4)];
        let key = self.rng.u32(..keys);
        let name =
            Name { group: (key % u32::from(GROUPS)) as u16, key: text(key / 2), namespace: text(self.rng.u32(..2)) };
        let state = self.rng.usize(..self.model.states.len());
        if self.rng.u32(..4) == 0 { self.read(state, &name) } else { self.write(state, &name) }
    }

    fn value(&mut self) -> Bytes {
        let len = match self.rng.u32(..200) {
            0 => self.rng.usize(..=self.shape.value_bytes_max),
            1..10 => self.rng.usize(..=self.shape.value_bytes_max / 50),
            _ => self.rng.usize(..24),
        };
        let mut value = vec![0; len];
        let random_bytes = if self.shape.compressible && self.rng.u8(..8) > 0 { len.min(3 + len / 8) } else { len };
        self.rng.fill(&mut value[..random_bytes]);
        value
    }

    fn write(&mut self, state: usize, name: &Name) {
        let (value, map_key, dice) = (self.value(), text(self.rng.u32(..self.shape.map_keys)), self.rng.u32(..200));
        let (engine, id) = self.job.owner(name.group, state);
        let (mut writer, key, model) = (engine.writer(), row_key(name), &mut self.model);
        match (model.states[state].kind, dice) {
            (RowKind::Value, ..50) | (_, ..3) => {
                writer.clear(id, &key).unwrap();
                model.row(state, name).clear();
            }
            (RowKind::Value, _) => {
                writer.put(id, &key, &value).unwrap();
                model.put(state, name, &[], value);
            }
            (RowKind::List, _) => {
                writer.append(id, &key, &value).unwrap();
                model.append(state, name, value);
            }
            (RowKind::Map, ..6) => {
                writer.map_remove_below(id, &key, &map_key).unwrap();
                model.row(state, name).retain(|other, _| *other >= map_key);
            }
            (RowKind::Map, ..8) => {
                // As a queue would, which leaves a dead prefix for the next scan.
                for _ in 0..12 {
                    let Some((first, _)) = model.row(state, name).pop_first() else { break };
                    writer.map_remove(id, &key, &first).unwrap();
                }
            }
            (RowKind::Map, ..50) => {
                writer.map_remove(id, &key, &map_key).unwrap();
                model.row(state, name).remove(&map_key);
            }
            (RowKind::Map, _) => {
                writer.map_put(id, &key, &map_key, &value).unwrap();
                model.put(state, name, &map_key, value);
            }
        }
    }

    fn read(&mut self, state: usize, name: &Name) {
        let map_key = text(self.rng.u32(..self.shape.map_keys));
        match (self.model.states[state].kind, self.rng.u32(..4)) {
            (RowKind::Map, 0 | 1) => {
                let (engine, id) = self.job.owner(name.group, state);
                let found = engine.writer().map_get(id, &row_key(name), &map_key).unwrap().map(|it| it.bytes.to_vec());
                assert_eq!(found.as_ref(), self.model.row(state, name).get(&map_key).map(|it| &it.0), "{name:?}");
            }
            (RowKind::Map, 2) => {
                let from = if self.rng.bool() { Vec::new() } else { map_key };
                self.check_map(state, name, &from, 3);
            }
            (RowKind::List, 0) => {
                let (mut cursor, expected) = self.held.take().unwrap_or_default();
                assert_eq!(drain(&mut cursor), expected, "a cursor that was held");
                let (engine, id) = self.job.owner(name.group, state);
                engine.writer().read_list(id, &row_key(name), &mut cursor).unwrap();
                self.held = Some((cursor, self.model.values(state, name)));
            }
            _ => self.check_row(state, name),
        }
    }

    fn check_map(&mut self, state: usize, name: &Name, from: &[u8], limit: usize) {
        let (engine, id) = self.job.owner(name.group, state);
        let mut found = Vec::new();
        let visit = |map_key: &[u8], item: siltstone::engine::Item<'_>| {
            found.push((map_key.to_vec(), item.bytes.to_vec()));
            if found.len() == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        engine.writer().map_scan(id, &row_key(name), from, visit).unwrap();
        let expected = self.model.row(state, name).range(from.to_vec()..).take(limit);
        assert_eq!(found, Vec::from_iter(expected.map(|(key, (value, _))| (key.clone(), value.clone()))), "{name:?}");
    }

    fn check_row(&mut self, state: usize, name: &Name) {
        let (engine, id) = self.job.owner(name.group, state);
        let found = match self.model.states[state].kind {
            RowKind::Value => {
                Vec::from_iter(engine.writer().get(id, &row_key(name)).unwrap().map(|it| it.bytes.to_vec()))
            }
            RowKind::List => {
                let mut cursor = ListCursor::new();
                engine.writer().read_list(id, &row_key(name), &mut cursor).unwrap();
                drain(&mut cursor)
            }
            RowKind::Map => return self.check_map(state, name, &[], usize::MAX),
        };
        assert_eq!(found, self.model.values(state, name), "state {state}, {name:?}");
    }

    fn check_everything(&mut self) {
        for state in 0..self.model.states.len() {
            let mut listed = BTreeSet::new();
            for (engine, ids) in &mut self.job.engines {
                let mut rows = engine.rows(ids[state]).unwrap();
                while let Some(row) = rows.next_row().unwrap() {
                    let name = Name { group: row.group().0, key: row.key().into(), namespace: row.namespace().into() };
                    assert!(listed.insert(name), "a row was listed twice");
                }
            }
            let rows = self.model.states[state].rows.clone();
            assert_eq!(listed, rows.iter().filter(|(_, row)| !row.is_empty()).map(|(name, _)| name.clone()).collect());
            rows.keys().for_each(|name| self.check_row(state, name));
        }
    }

    fn event(&mut self) {
        let state = self.rng.usize(..self.model.states.len());
        let engine = self.rng.usize(..self.job.engines.len());
        match self.rng.u32(..100) {
            ..35 => {
                let now_ms = self.model.now_ms + if self.rng.u32(..20) == 0 { 300 } else { self.rng.i64(1..25) };
                self.job.clock.set(now_ms);
                self.model.advance(now_ms);
            }
            35..38 => {
                // Registering makes every engine read the clock before it jumps back.
                self.job.register(state, &self.model.states[state]);
                self.job.clock.set(if self.rng.bool() { i64::MAX } else { self.model.now_ms - 500 });
            }
            38..58 => {
                let snapshots = self.job.engines.iter_mut().map(|(engine, _)| engine.snapshot().unwrap()).collect();
                self.pending.push((snapshots, self.model.clone()));
            }
            58..68 => self.upload(),
            68..75 => self.restore(),
            75..79 if state % 2 == 1 || self.rng.u32(..4) == 0 => {
                self.model.set_ttl(state, [None, Some(40), Some(200), Some(1000)][self.rng.usize(..4)]);
                self.job.register(state, &self.model.states[state]);
            }
            79 => {
                let dropped = &mut self.model.states[state];
                (dropped.ever_had_ttl, dropped.rows) = (dropped.ttl_ms.is_some(), Default::default());
                self.job.engines.iter_mut().for_each(|(engine, _)| assert!(engine.drop_state(&dropped.name)));
                self.job.register(state, dropped);
            }
            80..84 => self.job.engines[engine].0.settle().unwrap(),
            84 => self.job.engines[engine].0.compact().unwrap(),
            85 => self.check_everything(),
            _ => self.job.budget.fire_timers(),
        }
    }

    fn upload(&mut self) {
        for (snapshots, model) in std::mem::take(&mut self.pending) {
            self.checkpoints.push((self.job.upload(snapshots), model));
        }
        self.checkpoints.drain(..self.checkpoints.len().saturating_sub(4));
    }

    /// Goes back to a checkpoint, and often to its time or before, as a replay would.
    fn restore(&mut self) {
        self.upload();
        let Some((manifests, model)) = self.rng.choice(&self.checkpoints) else { return };
        self.job.engines.clear();
        let now_ms = model.now_ms + [-1000, 0, 30][self.rng.usize(..3)];
        self.job.clock.set(now_ms);
        self.model = model.clone();
        self.model.advance(now_ms);
        self.job.start(self.rng.u16(1..=4), manifests, &self.model);
        if self.rng.u32(..3) == 0 {
            self.check_everything();
        }
    }
}
