//! The process that is killed: one to three subtasks on real files, with overlapping two-phase checkpoints.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use siltstone::{
    Budget, CheckpointId, Coordinator, ListHandle, ListState, ManualClock, MapHandle, MapState, Preparation, Store,
    TimerHandle, TimerState, Ttl, ValueHandle, ValueState, key_group,
};

use crate::events::{BATCH, Contents, Event, Position, Scale, digest};

const KEY_GROUPS: u16 = 128;
const EVENTS_PER_SECOND: u32 = 25_000;
const BATCHES_PER_CHECKPOINT: u32 = 16;

#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub dir: PathBuf,
    pub scale: Scale,
    pub parallelism: u16,
    /// Whether to read all state after the restore.
    pub audit: bool,
}

/// A line of the job's output.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Restored(Position),
    Audited(u64),
    Committed(Position),
}

fn report(report: Report) -> Result<()> {
    println!("\n{}", serde_json::to_string(&report)?);
    Ok(())
}

struct Subtask {
    store: Store<u32>,
    text: ValueHandle<String>,
    list: ListHandle<i64>,
    counts: MapHandle<u8, u64>,
    timers: TimerHandle<()>,
}

impl Subtask {
    fn process(&mut self, key: u32, event: Event, position: &mut Position) -> Result<()> {
        let mut keyed = self.store.key(&key);
        match event {
            Event::Replace(text) => {
                position.emit(key, keyed.state(self.text).get()?);
                keyed.state(self.text).set(&text)?;
            }
            Event::Append { clear_at_ms } => {
                keyed.state(self.list).add(&position.offset)?;
                keyed.state(self.timers).set(clear_at_ms)?;
            }
            Event::Count(slot) => position.emit(key, keyed.state(self.counts).update(&slot, |it| it.unwrap_or(0) + 1)?),
            Event::Forget(slot) => keyed.state(self.counts).remove(&slot)?,
        }
        Ok(())
    }

    fn fire(&mut self, position: &mut Position) -> Result<()> {
        self.store.advance_watermark(position.offset)?;
        while let Some(timer) = self.store.fire(self.timers)? {
            let mut keyed = self.store.key(&timer.key);
            position.emit(timer.key, (timer.time_ms, keyed.state(self.list).to_vec()?));
            keyed.state(self.list).clear()?;
        }
        Ok(())
    }

    fn contents(&mut self, key: u32) -> Result<Contents> {
        let mut keyed = self.store.key(&key);
        let counts = keyed.state(self.counts).iter().collect::<siltstone::Result<_>>()?;
        Ok((keyed.state(self.text).get()?, keyed.state(self.list).to_vec()?, counts))
    }
}

/// Runs until it is killed.
pub fn run(Orders { dir, scale, parallelism, audit }: Orders) -> Result<()> {
    let (location, budget, clock) = (dir.join("checkpoints"), Budget::new(scale.budget_bytes), ManualClock::new(0));
    let mut coordinator = Coordinator::builder(&location).operator("main", KEY_GROUPS).retain(2).open()?;
    let mut subtasks = Vec::new();
    for index in 0..parallelism {
        let builder = Store::builder(dir.join(format!("work/{index}"))).checkpoints(&location).budget(&budget);
        let mut store = builder.clock(clock.clone()).subtask(index, parallelism).join(coordinator.ticket()).open()?;
        let ttl = Ttl::after_write(Duration::from_millis(scale.ttl_ms().unsigned_abs()));
        subtasks.push(Subtask {
            text: store.register(ValueState::new("text").ttl(ttl))?,
            list: store.register(ListState::new("list"))?,
            counts: store.register(MapState::new("counts"))?,
            timers: store.register(TimerState::event_time("timers"))?,
            store,
        });
    }
    let owner = |key: u32| key_group(&key, KEY_GROUPS).map(|it| usize::from(it.subtask(parallelism, KEY_GROUPS)));
    let mut position: Position = subtasks[0].store.position()?.unwrap_or_default();
    clock.set(position.offset);
    report(Report::Restored(position))?;
    if audit {
        let digests = (0..scale.keys).map(|key| Ok(digest((key, subtasks[owner(key)?].contents(key)?))));
        report(Report::Audited(digests.into_iter().try_fold(0, |all, it: Result<u64>| it.map(|it| all ^ it))?))?;
    }

    let (mut id, mut pending) = (coordinator.ticket().last_id(), VecDeque::<(Position, Vec<Preparation>)>::new());
    let start = Instant::now();
    for batch in 1.. {
        for _ in 0..BATCH {
            let (key, event) = scale.event(position.offset);
            subtasks[owner(key)?].process(key, event, &mut position)?;
            position.offset += 1;
            clock.set(position.offset);
        }
        subtasks.iter_mut().try_for_each(|subtask| subtask.fire(&mut position))?;
        if batch % BATCHES_PER_CHECKPOINT == 0 {
            id = CheckpointId(id.0 + 1);
            let parts = subtasks.iter_mut().map(|subtask| subtask.store.prepare(id, &position));
            pending.push_back((position, parts.collect::<Result<_, _>>()?));
        }
        while let Some((at, parts)) = pending.pop_front_if(|(_, parts)| parts.iter().all(Preparation::is_finished)) {
            let committed = coordinator.commit(parts.iter().map(Preparation::wait).collect::<Result<Vec<_>, _>>()?)?;
            committed.cleanup_failure.map_or(Ok(()), Err)?;
            report(Report::Committed(at))?;
        }
        let due = Duration::from_secs(BATCH.unsigned_abs()) * batch / EVENTS_PER_SECOND;
        thread::sleep(due.saturating_sub(start.elapsed()));
    }
    Ok(())
}
