//! Holds back a few blind writes, so that their cache misses overlap.
//!
//! A write to a row that was not just read waits for up to three misses in turn: the index, the cached record and the
//! memtable record. Nothing depends on its outcome, so several are collected and each kind of miss is started for all
//! of them at once. Every read and every freeze applies them first, so nobody can tell.

use super::cache::Cache;
use super::memtable::Memtable;
use super::rows::Change;
use crate::engine::catalog::StateIndex;
use crate::engine::key::RowKey;
use crate::sst::Entry;

const WRITES_MAX: usize = 16;
/// Copying more than this costs as much as a miss.
const WRITE_BYTES_MAX: usize = 2048;
/// A smaller cache stays in the processor's own.
const CACHE_BYTES_MIN: usize = 1 << 20;

#[derive(Default)]
pub(in crate::engine) struct Pending {
    writes: Vec<Write>,
    /// The key, the namespace, the map key and the value of each write, back to back.
    bytes: Vec<u8>,
    /// The row that was read last, and is therefore at hand.
    last_read: (u32, u64),
}

struct Write {
    state: StateIndex,
    /// The key and the change without their bytes.
    key: RowKey<'static>,
    change: Change<'static>,
    lens: [u16; 4],
}

/// `change` with other bytes for its map key and its value.
#[inline(always)]
fn with_bytes<'a>(change: Change<'_>, map_key: &'a [u8], value: &'a [u8]) -> Change<'a> {
    let entry = |it: Entry<'_>| Entry {
        key: it.key.and(Some(map_key)),
        value: it.value.and(Some(value)),
        stamp_ms: it.stamp_ms,
    };
    match change {
        Change::Set(it) => Change::Set(entry(it)),
        Change::Append(it) => Change::Append(entry(it)),
        Change::Put(it) | Change::Defer(it) => Change::Put(entry(it)),
        Change::Extend { replaces, .. } => Change::Extend { body: value, replaces },
        Change::PutAll(_) => Change::PutAll(value),
        Change::RemoveBelow(_) => Change::RemoveBelow(map_key),
        Change::Clear => Change::Clear,
    }
}

impl Pending {
    /// Applies `change` now or soon, after all earlier ones.
    #[inline(always)]
    pub(in crate::engine) fn write(
        &mut self,
        cache: &mut Cache,
        memtable: &mut Memtable,
        state: StateIndex,
        key: &RowKey<'_>,
        change: Change<'_>,
    ) {
        let (map_key, value) = match (change, change.entry()) {
            (Change::RemoveBelow(floor), _) => (floor, &[][..]),
            (Change::Extend { body, .. } | Change::PutAll(body), _) => (&[][..], body),
            (_, entry) => entry.map_or_else(Default::default, |it| (it.map_key(), it.value.unwrap_or_default())),
        };
        let parts = [key.key, key.namespace, map_key, value];
        if self.last_read == (state.0, key.hash)
            || cache.bytes() < CACHE_BYTES_MIN
            || parts.iter().map(|part| part.len()).sum::<usize>() > WRITE_BYTES_MAX
        {
            self.apply(cache, memtable);
            return cache.write(memtable, state, key, change);
        }
        cache.prefetch_index(state, key);
        parts.iter().filter(|part| !part.is_empty()).for_each(|part| self.bytes.extend_from_slice(part));
        let lens = parts.map(|part| part.len() as u16);
        self.writes.push(Write { state, key: key.with_bytes(&[], &[]), change: with_bytes(change, &[], &[]), lens });
        if self.writes.len() == WRITES_MAX {
            self.apply_all(cache, memtable);
        }
    }

    /// Comes before each read.
    #[inline(always)]
    pub(in crate::engine) fn before_read(
        &mut self,
        cache: &mut Cache,
        memtable: &mut Memtable,
        state: StateIndex,
        key: &RowKey<'_>,
    ) {
        self.last_read = (state.0, key.hash);
        if !self.writes.is_empty() {
            cache.prefetch_index(state, key);
            self.apply_all(cache, memtable);
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn apply(&mut self, cache: &mut Cache, memtable: &mut Memtable) {
        if !self.writes.is_empty() {
            self.apply_all(cache, memtable);
        }
    }

    #[inline(never)]
    fn apply_all(&mut self, cache: &mut Cache, memtable: &mut Memtable) {
        if self.writes.len() > 1 {
            let mut records = [None; WRITES_MAX];
            for (record, write) in records.iter_mut().zip(&self.writes) {
                *record = cache.prefetch_record(write.state, &write.key);
            }
            records.into_iter().flatten().for_each(|record| cache.prefetch_link(record, memtable));
        }
        let mut bytes = &self.bytes[..];
        for Write { state, key, change, lens } in &self.writes {
            let [own_key, namespace, map_key, value] =
                lens.map(|len| bytes.split_off(..len.into()).unwrap_or_default());
            cache.write(memtable, *state, &key.with_bytes(own_key, namespace), with_bytes(*change, map_key, value));
        }
        self.writes.clear();
        self.bytes.clear();
    }
}
