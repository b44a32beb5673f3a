//! A timer queue in sorted rows, built like Flink's.
//!
//! Every timer is a row with the key *key group, time, key*. Each group caches its earliest timers and knows where the
//! others begin, so a refill seeks past the tombstones of all that have fired.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::ControlFlow;

use anyhow::Result;
use foldhash::fast::FixedState;

use super::layout::{concat, decode};
use super::rows::{Access, Rows};
use crate::engine::Key;

pub const ACCESS: Access = Access::Queues { prefix_bytes: 1 };
const COLUMN: usize = 0;
/// The default of both Flink and Siltstone.
const KEY_GROUPS: usize = 128;
/// Flink's default.
const CACHED_TIMERS_MAX: usize = 128;

/// The derived order is that of a group's rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time_ms: i64,
    key: Key,
}

impl Timer {
    fn group(&self) -> usize {
        FixedState::default().hash_one(self.key) as usize % KEY_GROUPS
    }

    fn encode(&self, group: usize) -> [u8; 1 + size_of::<i64>() + size_of::<Key>()] {
        concat(&concat::<9>(&[group as u8], &(self.time_ms ^ i64::MIN).to_be_bytes()), &self.key)
    }

    fn decode(row_key: &[u8]) -> Result<Self> {
        let (time, key) = row_key[1..].split_at(size_of::<i64>());
        Ok(Self { time_ms: i64::from_be_bytes(decode(time)?) ^ i64::MIN, key: decode(key)? })
    }
}

#[derive(Clone, Default)]
struct Group {
    /// In order, all the timers before `seek_hint`. Between calls it is empty only if the group is.
    cached: VecDeque<Timer>,
    /// Absent if every timer is cached.
    seek_hint: Option<Timer>,
}

impl Group {
    /// Returns whether the cache was over its limit.
    fn trim(&mut self) -> bool {
        let over = self.cached.len() > CACHED_TIMERS_MAX;
        if over {
            self.seek_hint = self.cached.pop_back();
        }
        over
    }
}

pub struct TimerQueue {
    groups: Vec<Group>,
    /// A tournament of each group's first time and its number: node `n` is the least of `2n` and `2n + 1`.
    heads: Vec<(i64, usize)>,
}

/// The head of an empty group, which ranks last.
const NO_HEAD: (i64, usize) = (i64::MAX, KEY_GROUPS);

impl TimerQueue {
    pub fn new() -> Self {
        Self { groups: vec![Group::default(); KEY_GROUPS], heads: vec![NO_HEAD; 2 * KEY_GROUPS] }
    }

    pub fn set(&mut self, rows: &mut impl Rows, key: &Key, time_ms: i64) -> Result<()> {
        let timer = Timer { time_ms, key: *key };
        let number = timer.group();
        let group = &mut self.groups[number];
        if group.seek_hint.is_none_or(|hint| timer < hint) {
            let Err(at) = group.cached.binary_search(&timer) else { return Ok(()) };
            group.cached.insert(at, timer);
            group.trim();
            if at == 0 {
                self.rank(number);
            }
        }
        rows.put(COLUMN, &timer.encode(number), &[])
    }

    pub fn cancel(&mut self, rows: &mut impl Rows, key: &Key, time_ms: i64) -> Result<()> {
        let timer = Timer { time_ms, key: *key };
        let number = timer.group();
        rows.delete(COLUMN, &timer.encode(number))?;
        let cached = &mut self.groups[number].cached;
        if cached.back().is_some_and(|last| timer <= *last)
            && let Ok(at) = cached.binary_search(&timer)
        {
            cached.remove(at);
            self.refill_and_rank(rows, number)?;
        }
        Ok(())
    }

    pub fn fire(&mut self, rows: &mut impl Rows, watermark_ms: i64, mut visit: impl FnMut(i64, &Key)) -> Result<()> {
        while let head @ (time_ms, number) = self.heads[1]
            && head != NO_HEAD
            && time_ms <= watermark_ms
        {
            let timer = self.groups[number].cached.pop_front().expect("a group with a head has it cached");
            rows.delete(COLUMN, &timer.encode(number))?;
            self.refill_and_rank(rows, number)?;
            visit(time_ms, &timer.key);
        }
        Ok(())
    }

    fn refill_and_rank(&mut self, rows: &mut impl Rows, number: usize) -> Result<()> {
        let group = &mut self.groups[number];
        if group.cached.is_empty()
            && let Some(hint) = group.seek_hint.take()
        {
            rows.scan(COLUMN, &hint.encode(number), |row_key, _| {
                group.cached.push_back(Timer::decode(row_key)?);
                Ok(if group.trim() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
        }
        self.rank(number);
        Ok(())
    }

    fn rank(&mut self, number: usize) {
        let mut node = KEY_GROUPS + number;
        self.heads[node] = self.groups[number].cached.front().map_or(NO_HEAD, |timer| (timer.time_ms, number));
        while node > 1 {
            node /= 2;
            self.heads[node] = self.heads[2 * node].min(self.heads[2 * node + 1]);
        }
    }
}
