//! Timers: a map in each key group, ordered by time, with the front of each held in memory.
//!
//! A timer is the map key *time, key, namespace, key length*, in the row with the empty key. Firing one leaves a
//! single "removed below" marker however many have fired, so the cost of the next does not grow. That marker hides
//! only older layers, so a timer that is set behind it still fires.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::catalog::StateId;
use super::key::{KEY_BYTES_MAX, RowKey, check_len};
use super::memory::Change;
use super::writer::Writer;
use crate::budget::Lease;
use crate::error::{Error, Result};
use crate::sst::{Entry, KeyGroup, RowKind};

const FRAMING_BYTES: usize = 10;
/// Reading a front from files costs a seek in each run, which this many timers share.
const FRONT_TIMERS_MAX: usize = 128;

/// The longest key and namespace of a timer together: 65,525 bytes.
pub const TIMER_KEY_BYTES_MAX: usize = KEY_BYTES_MAX - FRAMING_BYTES;

/// A timer that is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimerRef<'a> {
    /// When it is due.
    pub time_ms: i64,
    /// The key group of its key.
    pub group: KeyGroup,
    /// Its key.
    pub key: &'a [u8],
    /// Its namespace.
    pub namespace: &'a [u8],
}

/// The derived order is that of the map keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time_ms: i64,
    /// The rest of the map key.
    name: SmallVec<[u8; 32]>,
}

impl Timer {
    #[inline]
    fn new(key: &RowKey<'_>, time_ms: i64) -> Result<Self> {
        check_len("the timer's key with its namespace", key.key.len() + key.namespace.len(), TIMER_KEY_BYTES_MAX)?;
        let mut name = SmallVec::from_slice(key.key);
        name.extend_from_slice(key.namespace);
        name.extend_from_slice(&(key.key.len() as u16).to_be_bytes());
        Ok(Self { time_ms, name })
    }

    fn parse(map_key: &[u8]) -> Option<Self> {
        let (time, name) = map_key.split_first_chunk()?;
        split_name(name)?;
        Some(Self { time_ms: i64::from_be_bytes(*time) ^ i64::MIN, name: SmallVec::from_slice(name) })
    }

    #[inline]
    fn map_key(&self) -> SmallVec<[u8; 64]> {
        let mut map_key = SmallVec::from_slice(&(self.time_ms ^ i64::MIN).to_be_bytes());
        map_key.extend_from_slice(&self.name);
        map_key
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + if self.name.spilled() { self.name.len() } else { 0 }
    }
}

#[inline]
fn split_name(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let (both, key_len) = name.split_last_chunk()?;
    both.split_at_checked(u16::from_be_bytes(*key_len).into())
}

/// The earliest timers of one key group, with none missing in between.
#[derive(Default)]
struct Front {
    timers: VecDeque<Timer>,
    bytes: usize,
    /// The group has no others. A front that is empty and not complete is waiting to be read.
    complete: bool,
}

pub(super) struct TimerQueue {
    first_group: u16,
    fronts: Vec<Front>,
    /// A tournament over the fronts: node `n` holds the least of `2n` and `2n + 1`, and the leaves come last. An
    /// empty front ranks first if it has yet to be read, and last if it is complete.
    winners: Vec<i128>,
    front_bytes_max: usize,
    _lease: Lease,
}

impl TimerQueue {
    fn new(writer: &Writer) -> Self {
        let (groups, budget) = (writer.shared.groups, writer.shared.budget());
        let count = groups.iter().count();
        let front_bytes_max = (budget.limit_bytes() / 256 / count).min(FRONT_TIMERS_MAX * size_of::<Timer>());
        let mut queue = Self {
            first_group: groups.first().0,
            fronts: groups.iter().map(|_| Front::default()).collect(),
            winners: vec![i128::MAX; 2 * count],
            front_bytes_max,
            _lease: budget.lease(count * (front_bytes_max + 2 * size_of::<Front>() + size_of::<Timer>())),
        };
        (0..count).for_each(|at| queue.rank(at));
        queue
    }

    #[inline]
    fn rank(&mut self, at: usize) {
        let front = &self.fronts[at];
        let unset = if front.complete { i128::from(i64::MAX) + 1 } else { i128::from(i64::MIN) - 1 };
        let mut node = self.fronts.len() + at;
        self.winners[node] = front.timers.front().map_or(unset, |timer| timer.time_ms.into()) << 16 | at as i128;
        while node > 1 {
            self.winners[node / 2] = self.winners[node].min(self.winners[node ^ 1]);
            node /= 2;
        }
    }

    #[inline]
    fn winner(&self) -> usize {
        usize::from(self.winners[1] as u16)
    }

    #[inline]
    fn insert(&mut self, group: u16, timer: Timer) {
        let at = usize::from(group - self.first_group);
        let front = &mut self.fronts[at];
        let place = match front.timers.back() {
            Some(last) if timer <= *last => front.timers.binary_search(&timer).err(),
            _ => front.complete.then_some(front.timers.len()),
        };
        let Some(place) = place else { return };
        front.bytes += timer.bytes();
        front.timers.insert(place, timer);
        while front.bytes > self.front_bytes_max && front.timers.len() > 1 {
            front.bytes -= front.timers.pop_back().map_or(0, |last| last.bytes());
            front.complete = false;
        }
        if place == 0 {
            self.rank(at);
        }
    }

    #[inline]
    fn remove(&mut self, at: usize, place: usize) {
        let front = &mut self.fronts[at];
        front.bytes -= front.timers.remove(place).map_or(0, |timer| timer.bytes());
        if place == 0 {
            self.rank(at);
        }
    }
}

/// These calls treat a map state without a TTL as a set of timers. Use no map calls on it.
impl Writer {
    #[inline]
    fn write_timer(&mut self, state: StateId, group: u16, change: Change<'_>) -> Result<&mut TimerQueue> {
        let row = RowKey::stored(group, &[], &[]);
        self.reserve(state, &row)?;
        self.own_state(state, Some(RowKind::Map))?;
        // The fronts are all the cache that timers need.
        self.cache.write_around(&mut self.sources.active, state.index, &row, change);
        Ok(self.timer_queue(state))
    }

    #[inline]
    fn timer_queue(&mut self, state: StateId) -> &mut TimerQueue {
        let at = self.timers.iter().position(|(other, _)| *other == state.index).unwrap_or_else(|| {
            self.timers.push((state.index, TimerQueue::new(self)));
            self.timers.len() - 1
        });
        &mut self.timers[at].1
    }

    /// Sets a timer for a key and namespace. Setting it again changes nothing.
    #[inline]
    pub fn set_timer(&mut self, state: StateId, key: &RowKey<'_>, time_ms: i64) -> Result<()> {
        let timer = Timer::new(key, time_ms)?;
        let change = Change::Put(Entry { key: Some(&timer.map_key()), value: Some(&[]), stamp_ms: None });
        self.write_timer(state, key.group, change)?.insert(key.group, timer);
        Ok(())
    }

    /// Cancels a timer, if it is set.
    #[inline]
    pub fn cancel_timer(&mut self, state: StateId, key: &RowKey<'_>, time_ms: i64) -> Result<()> {
        let timer = Timer::new(key, time_ms)?;
        let queue = self.write_timer(state, key.group, Change::Put(Entry::tombstone(&timer.map_key())))?;
        let at = usize::from(key.group - queue.first_group);
        let timers = &queue.fronts[at].timers;
        if timers.back().is_some_and(|last| timer <= *last)
            && let Ok(place) = timers.binary_search(&timer)
        {
            queue.remove(at, place);
        }
        Ok(())
    }

    /// The earliest timer. Those of equal time come by key group, then by the bytes of key and namespace.
    #[inline]
    pub fn first_timer(&mut self, state: StateId) -> Result<Option<TimerRef<'_>>> {
        self.own_state(state, Some(RowKind::Map))?;
        loop {
            let queue = self.timer_queue(state);
            let at = queue.winner();
            if queue.fronts[at].complete || !queue.fronts[at].timers.is_empty() {
                break;
            }
            self.read_front(state, at)?;
        }
        let queue = self.timer_queue(state);
        let group = KeyGroup(queue.first_group + queue.winner() as u16);
        Ok(queue.fronts[queue.winner()].timers.front().and_then(|timer| {
            let (key, namespace) = split_name(&timer.name)?;
            Some(TimerRef { time_ms: timer.time_ms, group, key, namespace })
        }))
    }

    /// Removes the timer that [`Self::first_timer`] gives.
    #[inline]
    pub fn remove_first_timer(&mut self, state: StateId) -> Result<()> {
        let Some(TimerRef { group, .. }) = self.first_timer(state)? else { return Ok(()) };
        let queue = self.timer_queue(state);
        let at = queue.winner();
        let mut successor = queue.fronts[at].timers[0].map_key();
        successor.push(0);
        self.write_timer(state, group.0, Change::RemoveBelow(&successor))?.remove(at, 0);
        Ok(())
    }

    #[inline(never)]
    fn read_front(&mut self, state: StateId, at: usize) -> Result<()> {
        let queue = self.timer_queue(state);
        let (group, bytes_max) = (queue.first_group + at as u16, queue.front_bytes_max);
        let mut front = std::mem::take(&mut queue.fronts[at]);
        let stopped = self.map_scan(state, &RowKey::stored(group, &[], &[]), &[], |map_key, _| {
            let Some(timer) = Timer::parse(map_key) else { return ControlFlow::Break(false) };
            if front.bytes + timer.bytes() > bytes_max && !front.timers.is_empty() {
                return ControlFlow::Break(true);
            }
            front.bytes += timer.bytes();
            front.timers.push_back(timer);
            ControlFlow::Continue(())
        })?;
        if stopped == Some(false) {
            let name = self.state_name(state).unwrap_or_default();
            return Err(Error::Incompatible(format!("state {name:?} holds map entries that are not timers")));
        }
        let queue = self.timer_queue(state);
        queue.fronts[at] = Front { complete: stopped.is_none(), ..front };
        queue.rank(at);
        Ok(())
    }
}
