//! Timers and maps that are filled at one end and drained at the other.
//!
//! A pop can step only over what is stored, and seeks once in each run. So its work is measured as the bytes stored,
//! the runs, and the bytes written for it.

use std::ops::Bound;

use anyhow::{Result, ensure};
use siltstone::{Budget, MapHandle, MapState, Store, TimerHandle, TimerState};

use crate::MIB;
use crate::job::{Machine, written_bytes};

const LIVE: i64 = 1000;
const FLUSHES: i64 = 200;

#[derive(Clone, Copy, Debug)]
enum Queue {
    Timers,
    /// Each timer comes with one in the far future that is cancelled, as for the time-out of a session.
    TimersWithTimeouts,
    MapWithRemove,
    MapWithRemoveBelow,
}

struct Rig {
    queue: Queue,
    store: Store<u32>,
    timers: TimerHandle,
    map: MapHandle<i64, u32>,
}

impl Rig {
    fn new(queue: Queue, mut store: Store<u32>) -> Result<Self> {
        let (timers, map) = (store.register(TimerState::event_time("timers"))?, store.register(MapState::new("map"))?);
        store.advance_watermark(i64::MAX)?;
        Ok(Self { queue, store, timers, map })
    }

    fn push(&mut self, at: i64) -> Result<()> {
        match self.queue {
            Queue::Timers | Queue::TimersWithTimeouts => self.store.key(&(at as u32)).state(self.timers).set(at)?,
            _ => self.store.key(&0).state(self.map).put(&at, &(at as u32))?,
        }
        if let Queue::TimersWithTimeouts = self.queue {
            self.store.key(&(at as u32)).state(self.timers).set(at + (1 << 40))?;
        }
        Ok(())
    }

    fn pop(&mut self) -> Result<Option<i64>> {
        let first = match self.queue {
            Queue::Timers | Queue::TimersWithTimeouts => self.store.fire(self.timers)?.map(|it| (it.time_ms, it.key)),
            _ => self.store.key(&0).state(self.map).first()?,
        };
        let Some((at, value)) = first else { return Ok(None) };
        ensure!(value == at as u32);
        match self.queue {
            Queue::Timers => {}
            Queue::TimersWithTimeouts => self.store.key(&value).state(self.timers).cancel(at + (1 << 40))?,
            Queue::MapWithRemove => self.store.key(&0).state(self.map).remove(&at)?,
            Queue::MapWithRemoveBelow => self.store.key(&0).state(self.map).remove_below(&(at + 1))?,
        }
        Ok(Some(at))
    }
}

fn drain(queue: Queue, pops: i64) -> Result<()> {
    let machine = Machine::new(Budget::simulated(64 * MIB))?;
    let mut rig = Rig::new(queue, machine.open()?)?;
    (0..LIVE).try_for_each(|at| rig.push(at))?;
    // The cache knows nothing of a restored queue, so pops go to the files.
    rig = Rig::new(queue, machine.restore(rig.store)?)?;
    let (mut work, batch) = (Vec::new(), pops / FLUSHES);
    for first in (0..pops).step_by(batch as usize) {
        let before = written_bytes(&rig.store);
        for at in first..first + batch {
            rig.push(at + LIVE)?;
            ensure!(rig.pop()? == Some(at));
        }
        // Flushes, and leaves compaction at its own pace.
        drop(rig.store.keys(rig.map)?);
        machine.idle(1);
        let stats = rig.store.stats();
        work.push([stats.file_bytes, stats.runs as u64, written_bytes(&rig.store) - before]);
    }
    let tenth = work.len() / 10;
    let mean = |part: &[[u64; 3]]| [0, 1, 2].map(|at| part.iter().map(|it| it[at]).sum::<u64>() as f64 / tenth as f64);
    let (start, end) = (mean(&work[..tenth]), mean(&work[work.len() - tenth..]));
    println!("{queue:?}: stored bytes, runs and written bytes go from {start:?} to {end:?}");
    ensure!(start.iter().zip(end).all(|(start, end)| end <= 2.0 * start), "{queue:?}: {start:?}, then {end:?}");

    // What is added behind the head, where everything has been removed, comes first. So it does after a restore.
    rig.push(7)?;
    ensure!(rig.pop()? == Some(7));
    rig.push(5)?;
    rig = Rig::new(queue, machine.restore(rig.store)?)?;
    for at in [5].into_iter().chain(pops..pops + LIVE) {
        ensure!(rig.pop()? == Some(at));
    }
    ensure!(rig.pop()?.is_none() && rig.store.key(&0).state(rig.map).is_empty()?);
    rig.store.settle()?;
    ensure!(rig.store.stats().file_bytes < end[0] as u64 / 2, "{queue:?} is drained: {:?}", rig.store.stats());
    Ok(())
}

#[test]
fn timers() -> Result<()> {
    drain(Queue::Timers, 40_000)
}

#[test]
fn timers_with_cancelled_timeouts() -> Result<()> {
    drain(Queue::TimersWithTimeouts, 40_000)
}

#[test]
fn a_map_drained_entry_by_entry() -> Result<()> {
    drain(Queue::MapWithRemove, 40_000)
}

#[test]
fn a_map_drained_by_markers() -> Result<()> {
    drain(Queue::MapWithRemoveBelow, 40_000)
}

/// A flush writes the tombstones that no marker covers, and those are what the next pop would step over.
#[test]
fn a_backlog_leaves_no_trail_of_tombstones_wherever_its_scans_start() -> Result<()> {
    const MAP: MapState<u32, u32> = MapState::new("map");
    for from in [None, Some(0), Some(100)] {
        let machine = Machine::new(Budget::simulated(64 * MIB))?;
        let mut store = machine.open::<u32>()?;
        let map = store.register(MAP)?;
        store.key(&0).state(map).put_all((100..5000).map(|at| (at, at)))?;
        store.key(&1).state(map).put_all((0..5000).map(|at| (at, at)))?;
        let mut store = machine.restore(store)?;
        let map = store.register(MAP)?;
        let range = (from.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded);
        for at in 100..4000 {
            ensure!(store.key(&0).state(map).range::<u32>(range)?.next().transpose()? == Some((at, at)));
            store.key(&0).state(map).remove(&at)?;
        }
        store.settle()?;
        ensure!(store.stats().totals.flushed_bytes < 1000, "from {from:?}: {:?}", store.stats());

        // Live entries before the start of a scan stay.
        let mut key = store.key(&1);
        (20..150).try_for_each(|at| key.state(map).remove(&at))?;
        ensure!(key.state(map).range(100..)?.next().transpose()? == Some((150, 150)));
        ensure!(key.state(map).iter().map(|entry| entry.unwrap().0).eq((0..20).chain(150..5000)));
    }
    Ok(())
}

#[test]
#[ignore = "full size"]
fn ten_million_timers() -> Result<()> {
    drain(Queue::Timers, 10_000_000)
}

#[test]
#[ignore = "full size"]
fn ten_million_entries_through_one_map() -> Result<()> {
    drain(Queue::MapWithRemove, 10_000_000)
}
