//! Timers: a map in each key group, ordered by time, with the front of each held in memory.
//!
//! A timer is the map key *time, key, namespace, key length*, in the row with the empty key. Firing one leaves a
//! single "removed below" marker however many have fired, so the cost of the next does not grow. That marker hides
//! only older layers, so a timer that is set behind it still fires.
//!
//! The fronts are only a cache: a queue can be dropped between any two calls, and is then read again.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::background::Shared;
use super::body::compare;
use super::catalog::{StateId, StateIndex};
use super::key::{KEY_BYTES_MAX, RowKey, check_len};
use super::memory::Change;
use super::writer::Writer;
use crate::budget::{Pinned, PinnedLease};
use crate::error::{Error, Result};
use crate::sst::{Entry, KeyGroup, RowKind};

const FRAMING_BYTES: usize = 10;
/// Reading a front from files costs a seek in each run, which this many timers share.
const FRONT_TIMERS_MAX: usize = 128;
/// What a queue needs for each key group, however short its fronts are.
const FRONT_BYTES_MIN: usize = 2 * size_of::<Front>() + size_of::<Timer>();
/// This many queues are kept whatever the budget. Each further stretch of this many has shorter fronts.
const QUEUES_MIN: usize = 4;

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

impl<'a> TimerRef<'a> {
    /// The timer that an entry of a timer state stands for, as a [scan](super::Snapshot::scan) finds it.
    #[inline]
    pub fn of_map_key(group: KeyGroup, map_key: &'a [u8]) -> Option<Self> {
        let (time, name) = map_key.split_first_chunk()?;
        let (both, key_len) = name.split_last_chunk()?;
        let (key, namespace) = both.split_at_checked(u16::from_be_bytes(*key_len).into())?;
        Some(Self { time_ms: i64::from_be_bytes(*time) ^ i64::MIN, group, key, namespace })
    }
}

/// The derived order is that of the map keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    time_ms: i64,
    map_key: SmallVec<u8, 40>,
}

impl Timer {
    fn parse(map_key: &[u8]) -> Option<Self> {
        let time_ms = TimerRef::of_map_key(KeyGroup(0), map_key)?.time_ms;
        Some(Self { time_ms, map_key: map_key.into() })
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + if self.map_key.spilled() { self.map_key.len() } else { 0 }
    }
}

#[inline]
fn encode(key: &RowKey<'_>, time_ms: i64, map_key: &mut Vec<u8>) -> Result<()> {
    check_len("the timer's key with its namespace", key.key.len() + key.namespace.len(), TIMER_KEY_BYTES_MAX)?;
    map_key.clear();
    map_key.extend_from_slice(&(time_ms ^ i64::MIN).to_be_bytes());
    map_key.extend_from_slice(key.key);
    if !key.namespace.is_empty() {
        map_key.extend_from_slice(key.namespace);
    }
    map_key.extend_from_slice(&(key.key.len() as u16).to_be_bytes());
    Ok(())
}

/// The earliest timers of one key group, with none missing in between.
struct Front {
    row: RowKey<'static>,
    timers: VecDeque<Timer>,
    bytes: usize,
    /// The group has no others. A front that is empty and not complete is waiting to be read.
    complete: bool,
}

impl Front {
    fn new(group: KeyGroup) -> Self {
        Self { row: RowKey::stored(group.0, &[], &[]), timers: VecDeque::new(), bytes: 0, complete: false }
    }
}

struct TimerQueue {
    state: StateIndex,
    first_group: u16,
    fronts: Vec<Front>,
    /// A tournament over the fronts: node `n` holds the least of `2n` and `2n + 1`, and the leaves come last. An
    /// empty front ranks first if it has yet to be read, and last if it is complete.
    winners: Vec<i128>,
    front_bytes_max: usize,
    _lease: PinnedLease,
}

impl TimerQueue {
    /// Fronts shrink with the square of the queue's `place`, so all queues' fronts together stay under 3% of the budget.
    fn new(shared: &Shared, state: StateIndex, place: usize) -> Self {
        let (groups, budget) = (shared.groups, shared.budget());
        let count = groups.iter().count();
        let share_bytes = budget.limit_bytes() / 256 / (1 + place / QUEUES_MIN).saturating_pow(2);
        let front_bytes_max = (share_bytes / count).min(FRONT_TIMERS_MAX * size_of::<Timer>());
        let mut queue = Self {
            state,
            first_group: groups.first().0,
            fronts: groups.iter().map(Front::new).collect(),
            winners: vec![i128::MAX; 2 * count],
            front_bytes_max,
            _lease: budget.pin(Pinned::TimerQueues, count * (front_bytes_max + FRONT_BYTES_MIN)),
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
        let mut least = self.winners[node];
        while node > 1 {
            let other = self.winners[node ^ 1];
            least = std::hint::select_unpredictable(other < least, other, least);
            node /= 2;
            self.winners[node] = least;
        }
    }

    #[inline]
    fn winner(&self) -> usize {
        usize::from(self.winners[1] as u16)
    }

    /// Where a timer is in its group's front, or would go. It is `None` beyond the front's end.
    #[inline]
    fn search(&self, at: usize, time_ms: i64, map_key: &[u8]) -> Option<Result<usize, usize>> {
        let Front { timers, complete, .. } = &self.fronts[at];
        let order = |timer: &Timer| timer.time_ms.cmp(&time_ms).then_with(|| compare(&timer.map_key, map_key));
        match timers.back() {
            Some(last) if order(last).is_ge() => Some(timers.binary_search_by(order)),
            _ => complete.then_some(Err(timers.len())),
        }
    }

    #[inline]
    fn insert(&mut self, at: usize, place: usize, timer: Timer) {
        let front = &mut self.fronts[at];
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

/// The queues that are in memory: as many as fit, with those of other stores, in a quarter of the budget.
#[derive(Default)]
pub(super) struct TimerQueues {
    queues: Vec<TimerQueue>,
    /// By state id, where its queue was last put. Another may be there by now.
    places: Vec<usize>,
    evictions: u64,
}

impl TimerQueues {
    #[inline(always)]
    fn place_of(&mut self, shared: &Shared, state: StateIndex) -> usize {
        match self.places.get(state.0 as usize) {
            Some(place) if self.queues.get(*place).is_some_and(|queue| queue.state == state) => *place,
            _ => self.add(shared, state),
        }
    }

    #[cold]
    fn add(&mut self, shared: &Shared, state: StateIndex) -> usize {
        let (budget, mut place) = (shared.budget(), self.queues.len());
        if place < QUEUES_MIN || budget.pinned_bytes(Pinned::TimerQueues) < budget.limit_bytes() / 4 {
            self.queues.push(TimerQueue::new(shared, state, place));
        } else {
            // Scattered, since a host that polls its states in turn would always miss if the oldest went.
            self.evictions += 1;
            place = (self.evictions.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % place;
            self.queues[place] = TimerQueue::new(shared, state, place);
        }
        self.places.resize(self.places.len().max(state.0 as usize + 1), 0);
        self.places[state.0 as usize] = place;
        place
    }

    /// Frees the queue of a state that has been dropped.
    pub(super) fn remove(&mut self, state: StateIndex) {
        let Some(place) = self.queues.iter().position(|queue| queue.state == state) else { return };
        self.queues.swap_remove(place);
        if let Some(moved) = self.queues.get(place) {
            self.places[moved.state.0 as usize] = place;
        }
    }
}

/// These calls treat a map state without a TTL as a set of timers. Use no map calls on it.
impl Writer {
    /// Checks the state, and returns where its queue is.
    #[inline(always)]
    fn timer_queue(&mut self, state: StateId) -> Result<usize> {
        self.own_state(state, Some(RowKind::Map))?;
        Ok(self.timers.place_of(&self.shared, state.index))
    }

    /// Sets or cancels a timer.
    #[cfg_attr(not(debug_assertions), inline)]
    fn write_timer(&mut self, state: StateId, key: &RowKey<'_>, time_ms: i64, set: bool) -> Result<()> {
        let queue = self.timer_queue(state)?;
        self.reserve(state, key)?;
        encode(key, time_ms, &mut self.scratch)?;
        let (queue, map_key) = (&mut self.timers.queues[queue], &self.scratch[..]);
        let at = usize::from(key.group - queue.first_group);
        let found = queue.search(at, time_ms, map_key);
        // Windows set the same timer for each of their events.
        if found.is_some_and(|found| found.is_ok() == set) {
            return Ok(());
        }
        let change = Change::Defer(Entry { key: Some(map_key), value: set.then_some(&[]), stamp_ms: None });
        // The fronts are all the cache that timers need.
        self.cache.write_around(&mut self.sources.active, state.index, &queue.fronts[at].row, change);
        match found {
            Some(Err(place)) => queue.insert(at, place, Timer { time_ms, map_key: map_key.into() }),
            Some(Ok(place)) => queue.remove(at, place),
            None => {}
        }
        Ok(())
    }

    /// Sets a timer for a key and namespace. Setting it again changes nothing.
    #[inline]
    pub fn set_timer(&mut self, state: StateId, key: &RowKey<'_>, time_ms: i64) -> Result<()> {
        self.write_timer(state, key, time_ms, true)
    }

    /// Cancels a timer, if it is set.
    #[inline]
    pub fn cancel_timer(&mut self, state: StateId, key: &RowKey<'_>, time_ms: i64) -> Result<()> {
        self.write_timer(state, key, time_ms, false)
    }

    /// The queue, and the front in it that has the earliest timer if there is any.
    #[inline(always)]
    fn first_front(&mut self, state: StateId) -> Result<(usize, usize)> {
        let queue = self.timer_queue(state)?;
        loop {
            let at = self.timers.queues[queue].winner();
            let front = &self.timers.queues[queue].fronts[at];
            if !front.timers.is_empty() || front.complete {
                return Ok((queue, at));
            }
            self.read_front(state, queue, at)?;
        }
    }

    /// The earliest timer. Those of equal time come by key group, then by the bytes of key and namespace.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn first_timer(&mut self, state: StateId) -> Result<Option<TimerRef<'_>>> {
        let (queue, at) = self.first_front(state)?;
        let Front { row, timers, .. } = &self.timers.queues[queue].fronts[at];
        Ok(timers.front().and_then(|timer| TimerRef::of_map_key(row.group(), &timer.map_key)))
    }

    /// Removes the timer that [`Self::first_timer`] gives.
    #[cfg_attr(not(debug_assertions), inline)]
    pub fn remove_first_timer(&mut self, state: StateId) -> Result<()> {
        let (queue, at) = self.first_front(state)?;
        self.shared.check_sound()?;
        self.make_room()?;
        let queue = &mut self.timers.queues[queue];
        let Front { row, timers, .. } = &queue.fronts[at];
        let Some(first) = timers.front() else { return Ok(()) };
        first.map_key[..].clone_into(&mut self.scratch);
        self.scratch.push(0);
        self.cache.write_around(&mut self.sources.active, state.index, row, Change::RemoveBelow(&self.scratch));
        queue.remove(at, 0);
        Ok(())
    }

    #[inline(never)]
    fn read_front(&mut self, state: StateId, queue: usize, at: usize) -> Result<()> {
        let TimerQueue { fronts, front_bytes_max: bytes_max, .. } = &mut self.timers.queues[queue];
        let (row, bytes_max) = (fronts[at].row, *bytes_max);
        let mut front = std::mem::replace(&mut fronts[at], Front::new(row.group()));
        let stopped = self.map_scan(state, &row, &[], |map_key, _| {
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
        let queue = &mut self.timers.queues[queue];
        queue.fronts[at] = Front { complete: stopped.is_none(), ..front };
        queue.rank(at);
        Ok(())
    }
}
