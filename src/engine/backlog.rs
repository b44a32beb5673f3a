//! Map entries that are put in order only once somebody reads that far.
//!
//! Most timers are flushed long before they are due. Appending one touches a single cache line, where filing it in a
//! tree misses several, and the flush sorts them on another thread.

use std::ops::Range;
use std::sync::OnceLock;

use super::body::{compare, skip_own};
use crate::sst::Entry;

/// A longer backlog would keep the writer sorting for milliseconds.
const BYTES_MAX: usize = 256 << 10;
/// Reading into a backlog takes this many entries out of it, or a quarter of them.
const TAKEN_MIN: usize = 128;

#[derive(Default)]
pub(super) struct Backlog {
    /// Entries and tombstones, oldest first.
    body: Vec<u8>,
    count: usize,
    /// Where the newest entry with the least key is.
    least: Range<usize>,
    /// The newest entry of each key, in key order.
    sorted: OnceLock<Vec<Place>>,
}

#[derive(Clone, Copy)]
struct Place {
    /// The first bytes of the key, which mostly decide.
    prefix: u64,
    start: u32,
    end: u32,
}

impl Backlog {
    /// With what sorting takes.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.body.capacity() + self.count * size_of::<Place>()
    }

    #[inline]
    fn key_at(&self, start: usize) -> &[u8] {
        skip_own(&mut &self.body[start..])
    }

    #[inline]
    pub(super) fn least_key(&self) -> Option<&[u8]> {
        (self.count > 0).then(|| self.key_at(self.least.start))
    }

    /// Whether [`Self::take_front`] has to come before the next change.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        self.sorted.get().is_some() || self.body.len() >= BYTES_MAX
    }

    #[inline]
    pub(super) fn push(&mut self, entry: &Entry<'_>) {
        debug_assert!(!self.is_due());
        let (start, is_least) =
            (self.body.len(), self.least_key().is_none_or(|it| compare(entry.map_key(), it).is_le()));
        entry.push(&mut self.body);
        self.count += 1;
        if is_least {
            self.least = start..self.body.len();
        }
    }

    fn sorted(&self) -> &[Place] {
        self.sorted.get_or_init(|| {
            let (mut places, mut rest) = (Vec::with_capacity(self.count), &self.body[..]);
            while !rest.is_empty() {
                let (start, key, mut prefix) = ((self.body.len() - rest.len()) as u32, skip_own(&mut rest), [0; 8]);
                prefix.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
                places.push(Place {
                    prefix: u64::from_be_bytes(prefix),
                    start,
                    end: (self.body.len() - rest.len()) as u32,
                });
            }
            let key = |place: &Place| self.key_at(place.start as usize);
            places.sort_unstable_by_key(|place| place.prefix);
            for tied in places.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|tied| tied.len() > 1) {
                tied.sort_unstable_by(|a, b| compare(key(a), key(b)).then(b.start.cmp(&a.start)));
            }
            places.dedup_by(|older, newer| older.prefix == newer.prefix && key(older) == key(newer));
            places
        })
    }

    /// The entry at `rank` in key order, encoded. A merge looks at the first of each layer, so that needs no sorting.
    #[inline]
    pub(super) fn get(&self, rank: usize) -> Option<&[u8]> {
        match rank {
            _ if rank >= self.count => None,
            0 => Some(&self.body[self.least.clone()]),
            _ => self.sorted().get(rank).map(|place| &self.body[place.start as usize..place.end as usize]),
        }
    }

    /// Passes its first entries to `take`, encoded and in key order, and keeps the others.
    pub(super) fn take_front(&mut self, take: impl FnMut(&[u8])) {
        let old = std::mem::take(self);
        let (count, share) = (old.sorted().len(), if old.body.len() >= BYTES_MAX { 1 } else { 4 });
        let mut entries = (0..count).filter_map(|rank| old.get(rank));
        entries.by_ref().take((count / share).max(TAKEN_MIN)).for_each(take);
        for entry in entries {
            if self.count == 0 {
                self.least = 0..entry.len();
            }
            self.body.extend_from_slice(entry);
            self.count += 1;
        }
    }
}
