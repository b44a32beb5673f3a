//! Bodies that have outgrown their record.

use std::collections::BTreeMap;
use std::mem;
use std::ops::{Bound, Range};

use bytes::Bytes;

use crate::cpu::prefetch;
use crate::engine::backlog::Backlog;
use crate::engine::body::{MapKey, MapKeyRef, compare, skip_own, take_own};
use crate::engine::layer::{Layer, More};
use crate::sst::{Entry, Hides};

/// Maps of small entries are searched linearly up to this size, in a record or in a leaf.
pub(super) const LEAF_BYTES_MAX: usize = 448;
/// The largest body that stays in its record.
pub(super) const INLINE_BYTES_MAX: usize = 4 << 10;
const CHUNK_BYTES: usize = 16 << 10;
/// What a leaf or chunk costs beyond its bytes: its place in the tree, and the allocator's header.
const OVERHEAD_BYTES: usize = 96;

/// The size of a record or leaf with entries of this length. A search costs by their number, and a leaf for every few
/// long entries would keep the allocator busy.
#[inline(always)]
pub(super) fn leaf_bytes_max(entry_len: usize) -> usize {
    entry_len.saturating_mul(12).clamp(LEAF_BYTES_MAX, INLINE_BYTES_MAX)
}

pub(super) enum Spill {
    Chunks(Chunks),
    Tree(Tree),
}

impl Spill {
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Chunks(chunks) => chunks.sealed_bytes + chunks.tail.capacity() + OVERHEAD_BYTES,
            Self::Tree(tree) => {
                let backlog = tree.backlog.as_ref().map_or(0, |it| it.0.bytes() + it.1.capacity() + 2 * OVERHEAD_BYTES);
                tree.bytes + tree.floor.capacity() + backlog + 8 * OVERHEAD_BYTES
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Chunks(chunks) => chunks.sealed.is_empty() && chunks.tail.is_empty(),
            Self::Tree(tree) => {
                tree.leaves.is_empty() && tree.backlog.as_ref().is_none_or(|it| it.0.least_key().is_none())
            }
        }
    }

    /// For a map, the layer starts in the leaf where `from` belongs.
    #[inline]
    pub(super) fn layer(&self, hides_all: bool, from: &[u8]) -> Layer<'_> {
        let hides = |otherwise| if hides_all { Hides::All } else { otherwise };
        match self {
            Self::Chunks(Chunks { sealed, tail, .. }) => {
                Layer::new(hides(Hides::Nothing), &[], More::Chunks { sealed: sealed.iter(), tail })
            }
            Self::Tree(tree) => {
                let floor = if tree.floor.is_empty() { Hides::Nothing } else { Hides::Below(&tree.floor) };
                let leaves =
                    tree.leaves.range::<MapKeyRef, _>((Bound::Excluded(MapKeyRef::new(from)), Bound::Unbounded));
                let backlog = tree.backlog.as_ref().map(|it| (&it.0, 0));
                Layer::new(hides(floor), tree.leaf(from), More::Tree { leaves, backlog })
            }
        }
    }
}

/// A list or a large value. Sealed chunks are shared with cursors, which therefore copy only the tail.
pub(super) struct Chunks {
    sealed: Vec<Bytes>,
    sealed_bytes: usize,
    tail: Vec<u8>,
}

impl Chunks {
    pub(super) fn new(body: &[u8]) -> Self {
        Self { sealed: Vec::new(), sealed_bytes: 0, tail: body.to_vec() }
    }

    pub(super) fn push(&mut self, entry: &Entry<'_>) {
        let len = entry.encoded_len();
        if self.tail.len() + len > CHUNK_BYTES {
            self.seal();
            self.tail.reserve_exact(len.max(CHUNK_BYTES));
        }
        self.tail.reserve(len);
        entry.push(&mut self.tail);
        if self.tail.len() >= CHUNK_BYTES {
            self.seal();
        }
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.sealed_bytes += self.tail.len() + OVERHEAD_BYTES;
            self.sealed.push(mem::take(&mut self.tail).into_boxed_slice().into());
        }
    }
}

/// A map as small sorted leaves. Each is filed under a key no greater than its first, and none is empty.
#[derive(Default)]
pub(super) struct Tree {
    leaves: BTreeMap<MapKey, Vec<u8>>,
    /// Hides smaller keys in older layers. Empty hides nothing.
    floor: Vec<u8>,
    /// Entries whose keys are above all in the leaves, and the least key that may join them.
    backlog: Option<Box<(Backlog, Vec<u8>)>>,
    bytes: usize,
}

/// A search learns where each entry starts only from the one before, so it would otherwise miss line after line.
#[inline(always)]
fn prefetch_all(leaf: &[u8]) -> &[u8] {
    (0..leaf.len().min(LEAF_BYTES_MAX) + 63).step_by(64).for_each(|at| prefetch(leaf, at));
    leaf
}

/// Where the entry for `map_key` is in `body`; an empty range is where it would go.
#[inline]
pub(super) fn locate(body: &[u8], map_key: &[u8]) -> Range<usize> {
    let mut rest = body;
    while !rest.is_empty() {
        let start = body.len() - rest.len();
        match compare(skip_own(&mut rest), map_key) {
            std::cmp::Ordering::Less => {}
            std::cmp::Ordering::Equal => return start..body.len() - rest.len(),
            std::cmp::Ordering::Greater => return start..start,
        }
    }
    body.len()..body.len()
}

impl Tree {
    pub(super) fn new(mut body: &[u8]) -> Self {
        let mut tree = Self::default();
        while !body.is_empty() {
            let entry = take_own(&mut body, true);
            tree.set(entry.map_key(), Some(&entry));
        }
        tree
    }

    fn up_to(map_key: &[u8]) -> (Bound<&MapKeyRef>, Bound<&MapKeyRef>) {
        (Bound::Unbounded, Bound::Included(MapKeyRef::new(map_key)))
    }

    #[inline]
    pub(super) fn leaf(&self, map_key: &[u8]) -> &[u8] {
        self.leaves.range::<MapKeyRef, _>(Self::up_to(map_key)).next_back().map_or(&[], |(_, leaf)| prefetch_all(leaf))
    }

    fn cost(key: &MapKey, leaf: &Vec<u8>) -> usize {
        key.0.len() + leaf.capacity() + OVERHEAD_BYTES
    }

    fn insert(&mut self, key: MapKey, leaf: Vec<u8>) {
        self.bytes += Self::cost(&key, &leaf);
        self.leaves.insert(key, leaf);
    }

    fn remove(&mut self, key: &MapKey) -> Vec<u8> {
        let leaf = self.leaves.remove(key).expect("the leaf was just seen");
        self.bytes -= Self::cost(key, &leaf);
        leaf
    }

    /// Replaces the entry for `map_key`, or removes it.
    pub(super) fn set(&mut self, map_key: &[u8], entry: Option<&Entry<'_>>) {
        let Some((key, leaf)) = self.leaves.range_mut::<MapKeyRef, _>(Self::up_to(map_key)).next_back() else {
            if entry.is_some() {
                // The key is below every leaf, so the first one becomes that of all smaller keys.
                let first = self.leaves.keys().next().cloned().map(|key| self.remove(&key));
                self.insert(MapKey::default(), first.unwrap_or_default());
                self.set(map_key, entry);
            }
            return;
        };
        prefetch_all(leaf);
        let (range, len, old_len) = (locate(leaf, map_key), entry.map_or(0, Entry::encoded_len), leaf.len());
        let (new_len, bytes_max) = (old_len - range.len() + len, leaf_bytes_max(len));
        self.bytes -= leaf.capacity();
        if new_len > leaf.capacity() {
            leaf.reserve_exact(new_len.max(bytes_max + len.max(64).min(bytes_max / 4)) - old_len);
        }
        leaf.resize(new_len.max(old_len), 0);
        leaf.copy_within(range.end..old_len, range.start + len);
        leaf.truncate(new_len);
        entry.inspect(|entry| entry.put(&mut leaf[range.start..range.start + len]));

        // A leaf that grows at its end is cut there, so that ascending keys leave full leaves behind.
        let split = match new_len > bytes_max.max(old_len) {
            true if range.start == old_len => Some(range.start).filter(|at| *at > 0),
            true => middle(leaf),
            false => None,
        };
        let upper = split.map(|at| {
            // Room for a full leaf, so that all of one map's allocations have one size and none grows.
            let mut upper = Vec::with_capacity(leaf.capacity().min(2 * bytes_max).max(leaf.len() - at));
            upper.extend_from_slice(&leaf[at..]);
            leaf.truncate(at);
            (separator(leaf, &upper), upper)
        });
        if leaf.capacity() > 2 * leaf.len().max(leaf_bytes_max(len.max(range.len()))) {
            leaf.shrink_to_fit();
        }
        self.bytes += leaf.capacity();
        if let Some((key, upper)) = upper {
            self.insert(key, upper);
        } else if new_len == 0 {
            let key = key.clone();
            self.remove(&key);
        }
    }

    /// Whether entries have to come through [`Self::defer`].
    pub(super) fn has_backlog(&self) -> bool {
        self.backlog.is_some()
    }

    /// Like [`Self::set`], but cheaper for a key that is not read soon. [`Self::leaf`] does not find such an entry.
    #[inline]
    pub(super) fn defer(&mut self, entry: &Entry<'_>) {
        self.take_backlog_while(Backlog::is_due);
        let Some((backlog, boundary)) = self.backlog.as_deref_mut() else { return self.begin_backlog(entry) };
        if compare(entry.map_key(), boundary).is_ge() {
            backlog.push(entry);
        } else {
            self.set(entry.map_key(), Some(entry));
        }
    }

    /// Takes in the leaves, of which there is mostly one: all keys below theirs would otherwise have to join them.
    #[cold]
    fn begin_backlog(&mut self, entry: &Entry<'_>) {
        let leaves = mem::take(&mut self.leaves);
        (self.bytes, self.backlog) = (0, Some(Box::default()));
        for mut leaf in leaves.values().map(Vec::as_slice) {
            while !leaf.is_empty() {
                self.defer(&take_own(&mut leaf, true));
            }
        }
        self.defer(entry);
    }

    #[inline]
    fn take_backlog_while(&mut self, needed: impl Fn(&Backlog) -> bool) {
        while let Some(mut both) = self.backlog.take_if(|it| needed(&it.0)) {
            let (backlog, boundary) = &mut *both;
            backlog.take_front(|mut encoded| {
                let entry = take_own(&mut encoded, true);
                self.set(entry.map_key(), Some(&entry));
                entry.map_key().clone_into(boundary);
            });
            boundary.push(0);
            self.backlog = Some(both);
        }
    }

    /// Removes the entries below `floor`. With `hide`, it also hides those of older layers.
    pub(super) fn remove_below(&mut self, floor: &[u8], hide: bool) {
        if hide && compare(floor, &self.floor).is_gt() {
            floor.clone_into(&mut self.floor);
        }
        self.take_backlog_while(|backlog| backlog.least_key().is_some_and(|least| compare(least, floor).is_lt()));
        while let Some(mut first) = self.leaves.first_entry() {
            let end = locate(first.get(), floor).start;
            if end < first.get().len() {
                if end > 0 {
                    first.get_mut().drain(..end);
                }
                break;
            }
            self.bytes -= Self::cost(first.key(), first.get());
            first.remove();
        }
    }
}

/// A short key that is above all of `lower` and not above any of `upper`. It usually needs no allocation, and has the
/// eight bytes that make [`compare`] quick.
fn separator(lower: &[u8], mut upper: &[u8]) -> MapKey {
    let (last, first) = (last_key(lower), skip_own(&mut upper));
    let common = last.iter().zip(first).take_while(|(a, b)| a == b).count();
    MapKey(first[..(common + 1).max(8).min(first.len())].into())
}

fn last_key(mut leaf: &[u8]) -> &[u8] {
    std::iter::from_fn(|| (!leaf.is_empty()).then(|| skip_own(&mut leaf))).last().unwrap_or_default()
}

/// The boundary between two entries that is nearest above the middle, or else the last one.
fn middle(leaf: &[u8]) -> Option<usize> {
    let (mut rest, mut boundary) = (leaf, None);
    while boundary.is_none_or(|at| at < leaf.len() / 2) {
        take_own(&mut rest, true);
        if rest.is_empty() {
            break;
        }
        boundary = Some(leaf.len() - rest.len());
    }
    boundary
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_with_a_backlog_reads_as_a_map() {
        for seed in 0..12 {
            let (mut rng, mut model, mut spill) =
                (fastrand::Rng::with_seed(seed), BTreeMap::new(), Spill::Tree(Tree::default()));
            // Long values fill the backlog, and long keys tie in their first eight bytes.
            let (value_bytes, key_start, reads) =
                ([1, 400][seed as usize % 2], seed as usize % 3 * 7, [20, 1500][seed as usize / 6]);
            for step in 0..4000_u32 {
                let Spill::Tree(tree) = &mut spill else { unreachable!() };
                let key = [&[0; 14][..key_start], &(step + rng.u32(..3000)).to_be_bytes()[2..]].concat();
                let value = (rng.u8(..5) > 0).then(|| vec![step as u8; value_bytes]);
                let entry = Entry { key: Some(&key), value: value.as_deref(), stamp_ms: None };
                if step < 50 * (seed as u32 % 4) {
                    tree.set(&key, Some(&entry))
                } else {
                    tree.defer(&entry)
                }
                model.insert(key.clone(), value);
                if rng.u32(..reads) == 0 {
                    let floor = [&[0; 14][..key_start], &step.to_be_bytes()[2..]].concat();
                    tree.remove_below(&floor, true);
                    model = model.split_off(&floor);
                }
                if rng.u32(..reads) == 0 || step == 3999 {
                    let found = spill.layer(false, &key).find(&key).unwrap().map(|it| it.entry.value);
                    assert_eq!(found, model.get(&key).map(Option::as_deref), "seed {seed}, step {step}");
                    let (mut layer, count) =
                        (spill.layer(false, &[]), if step == 3999 { usize::MAX } else { rng.usize(..200) });
                    let read =
                        std::iter::from_fn(|| layer.next(true).unwrap()).map(|it| (it.map_key(), it.entry.value));
                    let expected = model.iter().map(|(key, value)| (&key[..], value.as_deref()));
                    assert!(read.take(count).eq(expected.take(count)), "seed {seed}, step {step}");
                }
            }
        }
    }
}
