//! Map state.

use std::borrow::Borrow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow, RangeBounds};

use super::cell::{AfterRead, Cell, Scratch, parts};
use super::descriptor::{Descriptor, Handle, Key, Kind, sealed};
use super::schema::Role;
use crate::codec::{Codec, CodecError, Serde, Shape, decode_key, encode_key, map_key_shape};
use crate::engine::{Item, MAP_KEY_BYTES_MAX, VALUE_BYTES_MAX, check_len};
use crate::error::Result;

/// An iterator reads this many entries ahead at first, and four times as many each time after that.
const BATCH_ENTRIES_MIN: usize = 16;
const BATCH_BYTES_MAX: usize = 64 << 10;

/// Declares a map from `M` to `T` for each key, in each namespace of type `N`. A map may be larger than memory.
///
/// Entries are kept in the order of their keys: the derived `Ord` of integers, strings, tuples, structs and enums.
/// Registering fails if sample keys show that `M` sorts otherwise, as [`Reverse`](std::cmp::Reverse) does. For
/// descending integers, store `!n`.
pub type MapState<M, T, N = (), C = Serde> = Descriptor<MapKind<M>, T, N, C>;

/// A registered [`MapState`].
pub type MapHandle<M, T, N = (), C = Serde> = Handle<MapKind<M>, T, N, C>;

impl<M: ?Sized, T, N: ?Sized> MapState<M, T, N> {
    /// Map state under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self::of(name, MapKind(PhantomData))
    }
}

/// The kind of a [`MapState`].
pub struct MapKind<M: ?Sized>(PhantomData<fn(&M)>);

impl<M: ?Sized> Clone for MapKind<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M: ?Sized> Copy for MapKind<M> {}

impl<M: ?Sized> fmt::Debug for MapKind<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MapKind")
    }
}

impl<M: Key + ?Sized, T, C: Codec<T>> Kind<T, C> for MapKind<M> {
    type View<'k> = Map<'k, M, T, C>;
}

impl<M: Key + ?Sized> sealed::Kind for MapKind<M> {
    fn role(&self) -> Role {
        Role::Map
    }

    fn map_key() -> Result<Option<Shape>, CodecError> {
        map_key_shape::<M>().map(Some)
    }
}

/// The map of one key.
#[derive(Debug)]
pub struct Map<'k, M: ?Sized, T, C = Serde> {
    codec: C,
    cell: Cell<'k>,
    entry: PhantomData<fn(&M, T) -> T>,
}

impl<'k, M: ?Sized, T, C> sealed::View<'k, MapKind<M>, C> for Map<'k, M, T, C> {
    #[inline(always)]
    fn new(_: MapKind<M>, codec: C, cell: Cell<'k>) -> Self {
        Self { codec, cell, entry: PhantomData }
    }
}

impl<'k, M: Key + ?Sized, T, C: Codec<T>> Map<'k, M, T, C> {
    /// Puts `map_key` in the scratch buffer.
    #[inline(always)]
    fn select(&mut self, map_key: &M) -> Result<()> {
        let buffer = &mut self.cell.scratch.map_key;
        buffer.clear();
        encode_key(map_key, buffer).map_err(|error| self.cell.failed("encode a map key", error))
    }

    /// Reads the selected entry, and applies the TTL rules if `by_rules`.
    #[inline(always)]
    fn read<R>(
        &mut self,
        by_rules: bool,
        decode: impl FnOnce(&C, &[u8]) -> Result<R, CodecError>,
    ) -> Result<Option<R>> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        let Some(Item { bytes, stamp_ms }) = cell.writer.map_get(cell.state, &key, &cell.scratch.map_key)? else {
            return Ok(None);
        };
        let decoded = decode(&self.codec, bytes);
        if decoded.is_ok() && by_rules && cell.rules.may_write() {
            bytes.clone_into(&mut cell.scratch.value);
            let after = cell.after_read(stamp_ms)?;
            let Scratch { map_key, value, .. } = &*cell.scratch;
            match after {
                AfterRead::Keep => {}
                AfterRead::Refresh => cell.writer.map_put(cell.state, &key, map_key, value)?,
                AfterRead::Remove => cell.writer.map_remove(cell.state, &key, map_key)?,
            }
        }
        decoded.map(Some).map_err(|error| cell.failed("decode a value", error))
    }

    #[inline(always)]
    fn write(&mut self, value: &T) -> Result<()> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        cell.scratch.value.clear();
        cell.encode(&self.codec, value)?;
        let written = cell.writer.map_put(cell.state, &key, &cell.scratch.map_key, &cell.scratch.value);
        cell.scratch.trim();
        written
    }

    /// The value for `map_key`.
    #[inline]
    pub fn get(&mut self, map_key: &M) -> Result<Option<T>> {
        self.select(map_key)?;
        self.read(true, C::decode)
    }

    /// Whether there is an entry for `map_key`. For TTL it counts as a read of that entry.
    #[inline]
    pub fn contains(&mut self, map_key: &M) -> Result<bool> {
        self.select(map_key)?;
        Ok(self.read(true, |_, _| Ok(()))?.is_some())
    }

    /// Adds or replaces an entry, without reading the map.
    #[inline]
    pub fn put(&mut self, map_key: &M, value: &T) -> Result<()> {
        self.select(map_key)?;
        self.write(value)
    }

    /// Replaces the value for `map_key` with what `change` makes of it, and returns the new one.
    #[inline]
    pub fn update(&mut self, map_key: &M, change: impl FnOnce(Option<T>) -> T) -> Result<T> {
        self.select(map_key)?;
        let value = change(self.read(false, C::decode)?);
        self.write(&value)?;
        Ok(value)
    }

    /// Adds or replaces entries. They are all encoded first, so if one cannot be, the map stays as it is.
    pub fn put_all(&mut self, entries: impl IntoIterator<Item = (impl Borrow<M>, impl Borrow<T>)>) -> Result<()> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        cell.scratch.value.clear();
        cell.scratch.ends.clear();
        for (map_key, value) in entries {
            let start = cell.scratch.value.len();
            encode_key(map_key.borrow(), &mut cell.scratch.value).map_err(|it| cell.failed("encode a map key", it))?;
            let middle = cell.scratch.value.len();
            cell.encode(&self.codec, value.borrow())?;
            check_len("the map key", middle - start, MAP_KEY_BYTES_MAX)?;
            check_len("the value", cell.scratch.value.len() - middle, VALUE_BYTES_MAX)?;
            cell.scratch.ends.extend([middle, cell.scratch.value.len()]);
        }
        cell.together(|Cell { writer, state, scratch, .. }| {
            let mut parts = parts(&scratch.value, &scratch.ends);
            writer.map_put_all(*state, &key, std::iter::from_fn(|| Some(Ok((parts.next()?, parts.next()?.into())))))
        })
    }

    /// Removes an entry, without reading the map.
    #[inline]
    pub fn remove(&mut self, map_key: &M) -> Result<()> {
        self.select(map_key)?;
        self.cell.writer.map_remove(self.cell.state, &self.cell.key()?, &self.cell.scratch.map_key)
    }

    /// Removes all entries whose keys are less than `end`, with one marker on disk.
    pub fn remove_below(&mut self, end: &M) -> Result<()> {
        self.select(end)?;
        self.cell.writer.map_remove_below(self.cell.state, &self.cell.key()?, &self.cell.scratch.map_key)
    }

    /// Whether a read would find no entry. It refreshes and removes nothing.
    #[inline]
    pub fn is_empty(&mut self) -> Result<bool> {
        let found =
            self.cell.writer.map_scan(self.cell.state, &self.cell.key()?, &[], |_, _| ControlFlow::Break(()))?;
        Ok(found.is_none())
    }

    /// The entry with the least key.
    #[inline]
    pub fn first(&mut self) -> Result<Option<(M::Owned, T)>> {
        self.iterator(None, 1).next().transpose()
    }

    /// Streams the entries in key order, however many there are. For TTL it reads those that it yields.
    #[inline]
    pub fn iter(&mut self) -> MapIter<'_, 'k, M, T, C> {
        self.iterator(None, BATCH_ENTRIES_MIN)
    }

    /// Streams the entries whose keys are in `range`, in key order.
    pub fn range<Q: Borrow<M>>(&mut self, range: impl RangeBounds<Q>) -> Result<MapIter<'_, 'k, M, T, C>> {
        // No key's encoding is a prefix of another's, so a zero byte after it makes its successor.
        let mut bound = |map_key: &Q, after: bool| -> Result<Vec<u8>> {
            self.select(map_key.borrow())?;
            Ok([&self.cell.scratch.map_key[..], if after { &[0] } else { &[] }].concat())
        };
        let start = match range.start_bound() {
            Bound::Included(start) => bound(start, false)?,
            Bound::Excluded(start) => bound(start, true)?,
            Bound::Unbounded => Vec::new(),
        };
        let end = match range.end_bound() {
            Bound::Included(end) => Some(bound(end, true)?),
            Bound::Excluded(end) => Some(bound(end, false)?),
            Bound::Unbounded => None,
        };
        let iterator = self.iterator(end, BATCH_ENTRIES_MIN);
        iterator.map.cell.scratch.map_key = start;
        Ok(iterator)
    }

    #[inline]
    fn iterator(&mut self, end: Option<Vec<u8>>, batch_entries: usize) -> MapIter<'_, 'k, M, T, C> {
        self.cell.scratch.map_key.clear();
        self.cell.scratch.ends.clear();
        MapIter { map: self, end, batch_entries, yielded: 0, has_more: true }
    }

    /// Removes the entries for which `keep` returns `false`.
    pub fn retain(&mut self, mut keep: impl FnMut(&M::Owned, &T) -> bool) -> Result<()> {
        let mut entries = self.iter();
        while let Some((map_key, value)) = entries.next().transpose()? {
            if !keep(&map_key, &value) {
                entries.remove()?;
            }
        }
        Ok(())
    }

    /// Removes all entries, at a cost that does not depend on their number.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}

/// The entries of a [`Map`], in key order. It ends after a failure to read.
// It reads a batch at a time and holds nothing of the engine in between. In the scratch buffers, `batch` has each
// entry's key, stamp and value, `ends` has where each key and each value ends, and `map_key` is where to resume.
#[derive(Debug)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct MapIter<'m, 'k, M: ?Sized, T, C = Serde> {
    map: &'m mut Map<'k, M, T, C>,
    end: Option<Vec<u8>>,
    batch_entries: usize,
    /// Of the current batch.
    yielded: usize,
    has_more: bool,
}

/// The key, the stamp and the value of an entry in the batch.
#[inline(always)]
fn batched(scratch: &Scratch, at: usize) -> (&[u8], i64, &[u8]) {
    let start = at.checked_sub(1).map_or(0, |before| scratch.ends[2 * before + 1]);
    let (middle, end) = (scratch.ends[2 * at], scratch.ends[2 * at + 1]);
    let (stamp, value) = scratch.batch[middle..end].split_first_chunk().expect("a stamp was pushed");
    (&scratch.batch[start..middle], i64::from_ne_bytes(*stamp), value)
}

impl<M: Key + ?Sized, T, C: Codec<T>> MapIter<'_, '_, M, T, C> {
    #[inline]
    fn read_batch(&mut self) -> Result<()> {
        self.has_more = false;
        let (key, Cell { writer, state, scratch, .. }) = (self.map.cell.key()?, &mut self.map.cell);
        let Scratch { map_key: from, batch, ends, .. } = scratch;
        batch.clear();
        ends.clear();
        self.yielded = 0;
        let stopped = writer.map_range(*state, &key, from, self.end.as_deref(), |map_key, item| {
            batch.extend_from_slice(map_key);
            ends.push(batch.len());
            batch.extend_from_slice(&item.stamp_ms.unwrap_or(i64::MAX).to_ne_bytes());
            batch.extend_from_slice(item.bytes);
            ends.push(batch.len());
            let full = ends.len() >= 2 * self.batch_entries || batch.len() >= BATCH_BYTES_MAX;
            if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if stopped.inspect_err(|_| ends.clear())?.is_some() {
            let start = ends.len().checked_sub(3).map_or(0, |at| ends[at]);
            batch[start..ends[ends.len() - 2]].clone_into(from);
            from.push(0);
            (self.has_more, self.batch_entries) = (true, self.batch_entries.saturating_mul(4).min(BATCH_BYTES_MAX));
        }
        Ok(())
    }

    #[inline]
    fn advance(&mut self) -> Result<Option<(M::Owned, T)>> {
        if 2 * self.yielded == self.map.cell.scratch.ends.len() && self.has_more {
            self.read_batch()?;
        }
        let Map { codec, cell, .. } = &mut *self.map;
        if 2 * self.yielded == cell.scratch.ends.len() {
            cell.scratch.ends.clear();
            cell.scratch.trim();
            self.yielded = 0;
            return Ok(None);
        }
        let (map_key, stamp_ms, value) = batched(cell.scratch, self.yielded);
        self.yielded += 1;
        let decoded_key = decode_key(map_key).map_err(|error| cell.failed("decode a map key", error))?;
        let decoded = codec.decode(value).map_err(|error| cell.failed("decode a value", error))?;
        if cell.rules.may_write() {
            match (cell.after_read(Some(stamp_ms))?, cell.key()?) {
                (AfterRead::Keep, _) => {}
                (AfterRead::Refresh, key) => cell.writer.map_put(cell.state, &key, map_key, value)?,
                (AfterRead::Remove, key) => cell.writer.map_remove(cell.state, &key, map_key)?,
            }
        }
        Ok(Some((decoded_key, decoded)))
    }

    /// Removes the entry that was yielded last. Before the first entry and after the end it does nothing.
    pub fn remove(&mut self) -> Result<()> {
        let (cell, Some(last)) = (&mut self.map.cell, self.yielded.checked_sub(1)) else { return Ok(()) };
        cell.writer.map_remove(cell.state, &cell.key()?, batched(cell.scratch, last).0)
    }
}

impl<M: Key + ?Sized, T, C: Codec<T>> Iterator for MapIter<'_, '_, M, T, C> {
    type Item = Result<(M::Owned, T)>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
