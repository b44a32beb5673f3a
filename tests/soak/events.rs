//! The job's input, and a model that computes its results in plain maps.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

/// The sizes of a run. Time is the number of events.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scale {
    pub keys: u32,
    pub budget_bytes: usize,
}

impl Scale {
    pub fn ttl_ms(self) -> i64 {
        3 * i64::from(self.keys)
    }

    pub fn event(self, offset: i64) -> (u32, Event) {
        let mut rng = fastrand::Rng::with_seed(digest(offset));
        let key = if rng.u8(..8) == 0 { rng.u32(..self.keys / 100) } else { rng.u32(..self.keys) };
        let event = match rng.u8(..10) {
            0..4 => Event::Replace((0..rng.usize(..300)).map(|_| rng.alphanumeric()).collect()),
            4..6 => Event::Append { clear_at_ms: offset + rng.i64(1..self.ttl_ms()) },
            6..9 => Event::Count(rng.u8(..8)),
            _ => Event::Forget(rng.u8(..8)),
        };
        (key, event)
    }
}

pub enum Event {
    /// Replaces a value that has a TTL.
    Replace(String),
    /// Adds to a list, and sets a timer that drains it.
    Append { clear_at_ms: i64 },
    /// Increments a map entry.
    Count(u8),
    /// Removes one.
    Forget(u8),
}

/// Timers fire after each so many events.
pub const BATCH: i64 = 256;

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// How far the job is, and a sum over everything that it has read on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: i64,
    pub results: u64,
}

impl Position {
    pub fn emit(&mut self, key: u32, result: impl Hash) {
        self.results = self.results.wrapping_add(digest((self.offset, key, result)));
    }
}

/// A key's value, list and map.
pub type Contents = (Option<String>, Vec<i64>, Vec<(u8, u64)>);

#[derive(Default)]
struct Row {
    text: Option<(String, i64)>,
    list: Vec<i64>,
    counts: BTreeMap<u8, u64>,
}

pub struct Model {
    scale: Scale,
    pub position: Position,
    rows: Vec<Row>,
    timers: BTreeSet<(i64, u32)>,
}

impl Model {
    pub fn new(scale: Scale) -> Self {
        let rows = (0..scale.keys).map(|_| Row::default()).collect();
        Self { scale, position: Position::default(), rows, timers: BTreeSet::new() }
    }

    fn live(&self, text: Option<(String, i64)>) -> Option<String> {
        text.filter(|(_, written)| written + self.scale.ttl_ms() > self.position.offset).map(|(text, _)| text)
    }

    pub fn run_to(&mut self, end: i64) {
        while self.position.offset < end {
            let offset = self.position.offset;
            let (key, event) = self.scale.event(offset);
            let row = &mut self.rows[key as usize];
            match event {
                Event::Replace(text) => {
                    let old = row.text.replace((text, offset));
                    self.position.emit(key, self.live(old));
                }
                Event::Append { clear_at_ms } => {
                    row.list.push(offset);
                    self.timers.insert((clear_at_ms, key));
                }
                Event::Count(slot) => {
                    *row.counts.entry(slot).or_default() += 1;
                    self.position.emit(key, row.counts[&slot]);
                }
                Event::Forget(slot) => _ = row.counts.remove(&slot),
            }
            self.position.offset += 1;
            while self.position.offset % BATCH == 0
                && let Some((time_ms, key)) = self.timers.first().copied().filter(|it| it.0 <= self.position.offset)
            {
                self.timers.pop_first();
                self.position.emit(key, (time_ms, std::mem::take(&mut self.rows[key as usize].list)));
            }
        }
    }

    pub fn contents(&self, key: u32) -> Contents {
        let Row { text, list, counts } = &self.rows[key as usize];
        (self.live(text.clone()), list.clone(), counts.iter().map(|(slot, count)| (*slot, *count)).collect())
    }
}
