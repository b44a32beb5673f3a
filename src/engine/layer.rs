//! Layers: the versions of one row, each from a memtable or a file, and how they add up.
//!
//! Reads, flushes and compactions all combine versions here. Layers are always listed newest first.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::btree_map;
use std::slice;

use bytes::Bytes;
use smallvec::SmallVec;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::error::Result;
use crate::sst::{Entry, Hides, Piece, PieceCursor, RowKind, Stored};

pub(super) type Layers<'a> = SmallVec<Layer<'a>, 4>;

/// An owned map key. One that is short enough needs no allocation.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct MapKey(pub(super) SmallVec<u8, 32>);

/// A borrowed map key, for lookups. Both order by [`compare`].
#[derive(PartialEq, Eq, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct MapKeyRef([u8]);

impl MapKeyRef {
    #[inline(always)]
    pub(super) fn new(bytes: &[u8]) -> &Self {
        Self::ref_from_bytes(bytes).expect("any bytes are a map key")
    }
}

impl Borrow<MapKeyRef> for MapKey {
    #[inline(always)]
    fn borrow(&self) -> &MapKeyRef {
        MapKeyRef::new(&self.0)
    }
}

macro_rules! order_by_compare {
    ($($key:ty),*) => {$(
        impl Ord for $key {
            #[inline(always)]
            fn cmp(&self, other: &Self) -> Ordering {
                compare(&self.0, &other.0)
            }
        }

        impl PartialOrd for $key {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
    )*};
}

order_by_compare!(MapKey, MapKeyRef);

/// One version of a row: what it hides in older ones, and its own entries in order.
pub(super) struct Layer<'a> {
    pub(super) hides: Hides<'a>,
    /// The entries at hand.
    pub(super) body: &'a [u8],
    pub(super) more: More<'a>,
    /// The next entry of a map, once a merge has looked at it.
    head: Option<Stored<'a>>,
}

/// Where a layer's entries go on after those at hand.
pub(super) enum More<'a> {
    Nothing,
    /// An entry that is too large to be encoded in memory.
    Entry(Entry<'a>),
    Chunks {
        sealed: slice::Iter<'a, Bytes>,
        tail: &'a [u8],
    },
    Leaves(btree_map::Range<'a, MapKey, Vec<u8>>),
    File {
        pieces: PieceCursor<'a>,
        continues: bool,
    },
}

impl<'a> Layer<'a> {
    #[inline]
    pub(super) fn new(hides: Hides<'a>, body: &'a [u8], more: More<'a>) -> Self {
        Self { hides, body, more, head: None }
    }

    #[inline]
    pub(super) fn of_piece(piece: Piece<'a>, pieces: PieceCursor<'a>) -> Self {
        Self::new(piece.hides, piece.body, More::File { pieces, continues: piece.continues })
    }

    pub(super) fn of_entry(hides: Hides<'a>, entry: Entry<'a>) -> Self {
        Self::new(hides, &[], More::Entry(entry))
    }

    #[inline(always)]
    pub(super) fn next(&mut self, keyed: bool) -> Result<Option<Stored<'a>>> {
        if self.body.is_empty() && !self.refill()? {
            let More::Entry(entry) = self.more else { return Ok(None) };
            self.more = More::Nothing;
            return Ok(Some(entry.into()));
        }
        match &self.more {
            More::File { pieces, .. } => pieces.table().take_entry(pieces.state(), &mut self.body, keyed).map(Some),
            _ => Ok(Some(take_own(&mut self.body, keyed).into())),
        }
    }

    #[inline]
    fn refill(&mut self) -> Result<bool> {
        while self.body.is_empty() {
            self.body = match &mut self.more {
                More::Nothing | More::Entry(_) | More::File { continues: false, .. } => return Ok(false),
                More::Chunks { sealed, tail } => match sealed.next() {
                    Some(chunk) => chunk,
                    None if tail.is_empty() => return Ok(false),
                    None => std::mem::take(tail),
                },
                More::Leaves(leaves) => match leaves.next() {
                    Some((_, leaf)) => leaf,
                    None => return Ok(false),
                },
                More::File { pieces, continues } => {
                    let piece = pieces.continuation()?;
                    *continues = piece.continues;
                    piece.body
                }
            };
        }
        Ok(true)
    }

    /// The entry or tombstone for `map_key`, given a layer that was opened at that key.
    #[inline]
    pub(super) fn find(&mut self, map_key: &[u8]) -> Result<Option<Stored<'a>>> {
        while !self.body.is_empty() {
            let Some(entry) = self.next(true)? else { break };
            match compare(entry.map_key(), map_key) {
                Ordering::Less => {}
                order => return Ok(order.is_eq().then_some(entry)),
            }
        }
        Ok(None)
    }

    /// Visits all entries and tombstones.
    pub(super) fn for_each(&mut self, keyed: bool, mut visit: impl FnMut(Stored<'a>) -> Result<()>) -> Result<()> {
        while let Some(entry) = if keyed { self.advance().map(|()| self.head)? } else { self.next(false)? } {
            visit(entry)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let next = self.next(true)?;
        if let (More::File { pieces, .. }, Some(last), Some(next)) = (&self.more, self.head, next)
            && compare(next.map_key(), last.map_key()).is_le()
        {
            return Err(pieces.table().corrupt(next.map_key(), "map entries are out of order"));
        }
        self.head = next;
        Ok(())
    }
}

/// Takes an entry from a body that this process encoded.
#[inline(always)]
pub(super) fn take_own<'a>(body: &mut &'a [u8], keyed: bool) -> Entry<'a> {
    Entry::take(body, keyed).expect("bodies in memory are well formed")
}

/// Steps over a map entry that this process encoded, and returns its key.
#[inline(always)]
pub(super) fn skip_own<'a>(body: &mut &'a [u8]) -> &'a [u8] {
    Entry::skip_short(body).unwrap_or_else(|| take_own(body, true).map_key())
}

/// Byte order. Most map keys differ within eight bytes, which spares the call to `memcmp`.
#[inline(always)]
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (a.split_first_chunk(), b.split_first_chunk()) {
        (Some((x, [])), Some((y, []))) => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        (Some((x, _)), Some((y, _))) if x != y => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        // Timers of one window share their first eight bytes.
        (Some((_, a)), Some((_, b))) => match (a.first_chunk(), b.first_chunk()) {
            (Some(x), Some(y)) if x != y => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
            _ => a.cmp(b),
        },
        _ => a.cmp(b),
    }
}

/// Visits what `layers` add up to, in order. A map's tombstones are among it.
#[inline]
pub(super) fn for_each_entry<'a>(
    kind: RowKind,
    layers: &mut [Layer<'a>],
    mut visit: impl FnMut(Stored<'a>) -> Result<()>,
) -> Result<()> {
    if kind != RowKind::Map {
        let visible = if kind == RowKind::Value { layers.len().min(1) } else { layers.len() };
        return layers[..visible].iter_mut().rev().try_for_each(|layer| layer.for_each(false, &mut visit));
    }
    let mut merge = MapMerge::new(layers, &[])?;
    while let Some(entry) = merge.next()? {
        visit(entry)?;
    }
    Ok(())
}

/// What all of `layers` together hide in anything older.
pub(super) fn combined_hides<'a>(layers: &[Layer<'a>]) -> Hides<'a> {
    layers.iter().map(|layer| layer.hides).max().unwrap_or(Hides::Nothing)
}

type Leader<'a> = (usize, Option<&'a [u8]>);

/// Yields the newest entry or tombstone for each key of a map, in key order.
pub(super) struct MapMerge<'l, 'a> {
    layers: &'l mut [Layer<'a>],
    /// The layer that gave the last entry, and the least key in all others. A large map lies in many files, one after
    /// the other, and this spares comparing them all for each entry.
    leader: Option<Leader<'a>>,
}

impl<'l, 'a> MapMerge<'l, 'a> {
    /// Starts at the first key that is at least `from`.
    pub(super) fn new(layers: &'l mut [Layer<'a>], from: &[u8]) -> Result<Self> {
        let mut hidden = if from.is_empty() { Hides::Nothing } else { Hides::Below(from) };
        for layer in layers.iter_mut() {
            if hidden != Hides::All {
                layer.advance()?;
                while layer.head.is_some_and(|entry| hidden.covers(entry.map_key())) {
                    layer.advance()?;
                }
            }
            hidden = hidden.max(layer.hides);
        }
        Ok(Self { layers, leader: None })
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Stored<'a>>> {
        let leads = |(at, rival): &Leader<'_>| {
            self.layers[*at].head.is_some_and(|head| rival.is_none_or(|rival| compare(head.map_key(), rival).is_lt()))
        };
        if !self.leader.as_ref().is_some_and(leads) {
            self.leader = self.elect()?;
        }
        let Some((at, _)) = self.leader else { return Ok(None) };
        let entry = self.layers[at].head;
        self.layers[at].advance()?;
        Ok(entry)
    }

    fn elect(&mut self) -> Result<Option<Leader<'a>>> {
        let mut least: Option<(usize, &'a [u8])> = None;
        let mut rival = None;
        for (at, layer) in self.layers.iter_mut().enumerate() {
            // A newer layer has this key, so this entry can never win.
            if layer.head.zip(least).is_some_and(|(head, (_, least))| compare(head.map_key(), least).is_eq()) {
                layer.advance()?;
            }
            let Some(key) = layer.head.map(|head| head.map_key()) else { continue };
            if least.is_none_or(|(_, least)| compare(key, least).is_lt()) {
                rival = least.replace((at, key)).map(|(_, former)| former);
            } else if rival.is_none_or(|rival| compare(key, rival).is_lt()) {
                rival = Some(key);
            }
        }
        Ok(least.map(|(at, _)| (at, rival)))
    }
}
