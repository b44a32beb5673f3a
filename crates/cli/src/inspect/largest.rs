//! Finds the largest keys of a scan in bounded memory.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::AddAssign;

use serde::Serialize;
use siltstone::inspect::Entry;

/// What the keys of one key group's timers may take.
const TIMER_KEY_BYTES_MAX: usize = 16 << 20;
const SLOT_BYTES: usize = size_of::<(Vec<u8>, Size)>();

/// Ordered by bytes first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size {
    pub bytes: u64,
    pub entries: u64,
    pub rows: u64,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        (self.bytes, self.entries, self.rows) =
            (self.bytes + other.bytes, self.entries + other.entries, self.rows + other.rows);
    }
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub size: Size,
    pub state: usize,
    pub group: u16,
    pub key: Vec<u8>,
}

#[derive(Default)]
pub struct Largest {
    count: usize,
    /// The least is on top.
    best: BinaryHeap<Reverse<Key>>,
    /// The key that the scan is at. In timers, only its state and group count.
    current: Key,
    /// Timers come by time, so their keys are summed up until the scan leaves the key group.
    timers: HashMap<Vec<u8>, Size>,
    timer_key_bytes: usize,
}

impl Largest {
    pub fn new(count: usize) -> Self {
        Self { count, ..Self::default() }
    }

    /// Returns whether the entry is the first of its key.
    pub fn add(&mut self, entry: &Entry<'_>, size: Size) -> bool {
        let is_new = self.move_to(entry, entry.key);
        self.current.size += size;
        is_new
    }

    pub fn add_timer(&mut self, entry: &Entry<'_>, size: Size) {
        self.move_to(entry, &[]);
        if let Some(sum) = self.timers.get_mut(entry.key) {
            return *sum += size;
        }
        if self.timer_key_bytes > TIMER_KEY_BYTES_MAX {
            self.forget_lighter_half();
        }
        self.timer_key_bytes += SLOT_BYTES + entry.key.len();
        self.timers.insert(entry.key.to_vec(), size);
    }

    /// A key that stands out survives this. One that comes back is counted from zero, so sums never overstate.
    fn forget_lighter_half(&mut self) {
        let mut sizes = Vec::from_iter(self.timers.values().copied());
        let (_, &mut median, _) = sizes.select_nth_unstable(self.timers.len() / 2);
        self.timers.retain(|_, size| *size > median);
        self.timer_key_bytes = self.timers.keys().map(|key| SLOT_BYTES + key.len()).sum();
    }

    fn move_to(&mut self, entry: &Entry<'_>, key: &[u8]) -> bool {
        let Key { size, state, group, key: current } = &self.current;
        let is_open = size.entries > 0 || !self.timers.is_empty();
        let moves = !is_open || (*state, *group) != (entry.state, entry.group.0) || current != key;
        if moves {
            self.close();
            (self.current.state, self.current.group) = (entry.state, entry.group.0);
            key.clone_into(&mut self.current.key);
        }
        moves
    }

    fn close(&mut self) {
        let Self { count, best, current: Key { size, state, group, key }, timers, .. } = self;
        let mut offer = |key: &[u8], size: Size| {
            if size.entries > 0 && (best.len() < *count || best.peek().is_some_and(|least| size > least.0.size)) {
                best.push(Reverse(Key { size, state: *state, group: *group, key: key.to_vec() }));
                if best.len() > *count {
                    best.pop();
                }
            }
        };
        offer(key, std::mem::take(size));
        if !timers.is_empty() {
            timers.drain().for_each(|(key, size)| offer(&key, size));
            self.timer_key_bytes = 0;
        }
    }

    /// The largest comes first.
    pub fn finish(mut self) -> impl Iterator<Item = Key> {
        self.close();
        self.best.into_sorted_vec().into_iter().map(|Reverse(key)| key)
    }
}
