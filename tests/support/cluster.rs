//! A job of several operators and subtasks with every kind of state, and a model of what it should hold.
#![allow(dead_code, reason = "each test binary uses a part of it")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use siltstone::engine::Tuning;
use siltstone::*;

use crate::rig::{REMOTE, Rig, WORK, noise};

pub const GROUPS: u16 = 128;
const TTL_MS: i64 = 1000;

/// Each operator's uid and parallelism.
pub type Topology<'a> = &'a [(&'static str, u16)];

/// As if it were sent to another process.
pub fn through_json<T: Serialize + DeserializeOwned>(message: &T) -> Result<T> {
    Ok(serde_json::from_value(serde_json::from_str(&serde_json::to_string(message)?)?)?)
}

#[derive(Clone, Copy)]
struct Count;

impl Aggregate for Count {
    type Input = ();
    type Accumulator = u32;
    type Output = u32;

    fn create(&self) -> u32 {
        0
    }

    fn add(&self, count: &mut u32, (): ()) {
        *count += 1;
    }

    fn merge(&self, first: u32, second: u32) -> u32 {
        first + second
    }

    fn result(&self, count: u32) -> u32 {
        count
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Row {
    text: Option<String>,
    list: Vec<String>,
    map: BTreeMap<u8, String>,
    sum: Option<u64>,
    count: Option<u32>,
    /// It has a TTL, and holds the time of its write.
    seen_ms: Option<i64>,
}

#[derive(Clone, Default)]
struct OperatorModel {
    rows: BTreeMap<u32, Row>,
    timers: BTreeSet<(i64, u32)>,
    split: BTreeSet<u64>,
    union: BTreeSet<u64>,
    rules: BTreeMap<u8, u64>,
}

#[derive(Clone, Default)]
pub struct Model {
    operators: BTreeMap<&'static str, OperatorModel>,
    pub position: u64,
    now_ms: i64,
}

pub struct Task {
    pub store: Store<u32>,
    text: ValueHandle<String>,
    list: ListHandle<String>,
    map: MapHandle<u8, String>,
    sum: ReducingHandle<u64>,
    count: AggregatingHandle<Count>,
    seen: ValueHandle<i64>,
    timers: TimerHandle,
    split: OperatorListHandle<u64>,
    union: OperatorListHandle<u64>,
    rules: BroadcastHandle<u8, u64>,
}

impl Task {
    fn open(builder: Builder<u32>) -> siltstone::Result<Self> {
        let mut store = builder.open()?;
        let ttl = Ttl::after_write(Duration::from_millis(TTL_MS as u64));
        Ok(Self {
            text: store.register(ValueState::new("text"))?,
            list: store.register(ListState::new("list"))?,
            map: store.register(MapState::new("map"))?,
            sum: store.register(ReducingState::new("sum", |a, b| a + b))?,
            count: store.register(AggregatingState::new("count", Count))?,
            seen: store.register(ValueState::new("seen").ttl(ttl))?,
            timers: store.register(TimerState::event_time("timers"))?,
            split: store.register_list(OperatorListState::split("split"))?,
            union: store.register_list(OperatorListState::union("union"))?,
            rules: store.register_broadcast(BroadcastState::new("rules"))?,
            store,
        })
    }

    fn apply(&mut self, model: &mut OperatorModel, key: u32, event: u64, now_ms: i64) -> Result<()> {
        let (mut rng, text) = (fastrand::Rng::with_seed(!event), noise(event, 120));
        let (mut keyed, row, map_key) = (self.store.key(&key), model.rows.entry(key).or_default(), rng.u8(..3));
        match rng.u8(..9) {
            0 | 1 => keyed.state(self.text).set(row.text.insert(text))?,
            2 | 3 => {
                keyed.state(self.list).add(&text)?;
                row.list.push(text);
            }
            4 | 5 => {
                keyed.state(self.map).put(&map_key, &text)?;
                row.map.insert(map_key, text);
            }
            6 => {
                keyed.state(self.sum).add(event)?;
                keyed.state(self.count).add(())?;
                keyed.state(self.seen).set(row.seen_ms.insert(now_ms))?;
                *row.sum.get_or_insert(0) += event;
                *row.count.get_or_insert(0) += 1;
            }
            7 => {
                let time_ms = now_ms + rng.i64(0..3 * TTL_MS);
                keyed.state(self.timers).set(time_ms)?;
                model.timers.insert((time_ms, key));
            }
            _ => {
                keyed.state(self.text).clear()?;
                keyed.state(self.list).clear()?;
                keyed.state(self.map).remove(&map_key)?;
                (row.text, row.list) = (None, Vec::new());
                row.map.remove(&map_key);
            }
        }
        Ok(())
    }

    fn row(&mut self, key: u32) -> Result<Row> {
        let mut keyed = self.store.key(&key);
        let text = keyed.state(self.text).get()?;
        let list = keyed.state(self.list).to_vec()?;
        let map = keyed.state(self.map).iter().collect::<siltstone::Result<_>>()?;
        let sum = keyed.state(self.sum).get()?;
        let count = keyed.state(self.count).get()?;
        let seen_ms = keyed.state(self.seen).get()?;
        Ok(Row { text, list, map, sum, count, seen_ms })
    }
}

fn owner(tasks: &mut [Task], key: u32) -> Result<&mut Task> {
    Ok(&mut tasks[usize::from(key_group(&key, GROUPS)?.subtask(tasks.len() as u16, GROUPS))])
}

fn fire(tasks: &mut [Task], model: &mut OperatorModel, watermark_ms: i64) -> Result<()> {
    let mut fired = Vec::new();
    for task in tasks {
        task.store.advance_watermark(watermark_ms)?;
        while let Some(timer) = task.store.fire(task.timers)? {
            fired.push((timer.time_ms, timer.key));
        }
    }
    fired.sort_unstable();
    let due = Vec::from_iter(model.timers.extract_if(.., |(time_ms, _)| *time_ms <= watermark_ms));
    ensure!(fired == due, "{} timers fired, and {} were due", fired.len(), due.len());
    Ok(())
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}

pub fn coordinator(rig: &Rig, topology: Topology<'_>) -> CoordinatorBuilder {
    topology.iter().fold(Coordinator::builder(rig.location(REMOTE)), |job, (uid, _)| job.operator(*uid, GROUPS))
}

pub struct Cluster {
    pub coordinator: Coordinator,
    pub model: Model,
    operators: BTreeMap<&'static str, Vec<Task>>,
    last_id: u64,
    rig: Rig,
}

impl Cluster {
    /// `model` is what it should restore. It retains two checkpoints.
    pub fn open(rig: &Rig, topology: Topology<'_>, start: Start, model: &Model) -> Result<Self> {
        rig.clock.set(model.now_ms);
        let coordinator = coordinator(rig, topology).retain(2).start(start.clone()).open()?;
        let (ticket, mut operators) = (through_json(coordinator.ticket())?, BTreeMap::new());
        for &(uid, parallelism) in topology {
            let open = |index| {
                let builder = rig.builder_in(&format!("{WORK}/{uid}-{index}")).tuning(Tuning::default());
                Task::open(builder.uid(uid).subtask(index, parallelism).join(&ticket).start(start.clone()))
            };
            operators.insert(uid, (0..parallelism).map(open).collect::<siltstone::Result<_>>()?);
        }
        Ok(Self { coordinator, model: model.clone(), operators, last_id: ticket.last_id().0, rig: rig.clone() })
    }

    pub fn empty(rig: &Rig, topology: Topology<'_>) -> Result<Self> {
        Self::open(rig, topology, Start::Newest, &Model::default())
    }

    pub fn stores(&mut self) -> impl Iterator<Item = &mut Store<u32>> {
        self.operators.values_mut().flatten().map(|task| &mut task.store)
    }

    /// Moves time on, fires the timers that are due, and gives each operator `events` over half as many keys.
    pub fn run(&mut self, events: u32) -> Result<()> {
        let Model { operators, position, now_ms } = &mut self.model;
        *now_ms += TTL_MS * 2 / 5;
        self.rig.clock.set(*now_ms);
        for (uid, tasks) in &mut self.operators {
            let model = operators.entry(uid).or_default();
            fire(tasks, model, *now_ms)?;
            for _ in 0..events {
                *position += 1;
                let key = fastrand::Rng::with_seed(*position).u32(..events / 2);
                owner(tasks, key)?.apply(model, key, *position, *now_ms)?;
            }
            model.rules.insert(*position as u8, *position);
            model.union.clear();
            for (task, token) in tasks.iter_mut().zip(*position * 100..) {
                task.store.list(task.split).add(&token)?;
                task.store.list(task.union).set([token])?;
                task.store.broadcast_mut(task.rules).put(&(*position as u8), position)?;
                model.split.insert(token);
                model.union.insert(token);
            }
        }
        Ok(())
    }

    pub fn prepare(&mut self) -> Result<Vec<Prepared>> {
        self.last_id += 1;
        let (id, position) = (CheckpointId(self.last_id), self.model.position);
        let running = self.stores().map(|store| store.prepare(id, &position)).collect::<siltstone::Result<Vec<_>>>()?;
        running.iter().map(|preparation| through_json(&preparation.wait()?)).collect()
    }

    pub fn checkpoint(&mut self) -> Result<CheckpointReport> {
        let parts = self.prepare()?;
        Ok(self.coordinator.commit(parts)?)
    }

    /// Compares a cluster that has just been opened with its model, which fires all timers.
    pub fn verify(mut self) -> Result<()> {
        for (uid, tasks) in &mut self.operators {
            let model = self.model.operators.entry(uid).or_default();
            for (key, row) in &model.rows {
                let seen_ms = row.seen_ms.filter(|seen_ms| seen_ms + TTL_MS > self.model.now_ms);
                let (found, expected) = (owner(tasks, *key)?.row(*key)?, Row { seen_ms, ..row.clone() });
                ensure!(found == expected, "key {key} of {uid} is {found:?}, not {expected:?}");
            }
            let (mut keys, mut split) = (Vec::new(), Vec::new());
            for task in tasks.iter_mut() {
                keys.extend(task.store.keys(task.text)?.collect::<siltstone::Result<Vec<_>>>()?);
                split.extend(task.store.list(task.split).to_vec()?);
                // A restore multiplies a union list, until the next events replace it.
                ensure!(BTreeSet::from_iter(task.store.list(task.union).to_vec()?) == model.union);
                ensure!(task.store.broadcast(task.rules).to_vec()? == Vec::from_iter(model.rules.clone()));
                ensure!(task.store.position::<u64>()?.is_none_or(|position| position == self.model.position));
            }
            let with_text = model.rows.iter().filter(|(_, row)| row.text.is_some()).map(|(key, _)| key);
            ensure!(sorted(keys).iter().eq(with_text), "{uid} lists other keys than it should");
            ensure!(sorted(split).iter().eq(&model.split), "the split list of {uid} has lost or gained elements");
            fire(tasks, model, i64::MAX)?;
        }
        Ok(())
    }
}

/// Checks what a copy of the checkpoints restores on another machine.
pub fn restores(rig: &Rig, topology: Topology<'_>, start: Start, model: &Model) -> Result<()> {
    Cluster::open(&rig.elsewhere(), topology, start, model)?.verify()
}
