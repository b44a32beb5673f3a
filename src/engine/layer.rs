//! Layers: the versions of one row, each from a memtable or a file, and how they add up.
//!
//! Reads, flushes and compactions all combine versions here. Layers are always listed newest first.

use std::cmp::Ordering;
use std::collections::btree_map;
use std::slice;

use bytes::Bytes;
use smallvec::SmallVec;

use super::backlog::Backlog;
use super::body::{MapKey, compare, take_own};
use crate::error::{Error, Result};
use crate::sst::{Entry, Hides, Piece, PieceCursor, RowKind, Stored};

pub(super) type Layers<'a> = SmallVec<Layer<'a>, 4>;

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
    /// The leaves of a map, then its backlog from this rank on.
    Tree {
        leaves: btree_map::Range<'a, MapKey, Vec<u8>>,
        backlog: Option<(&'a Backlog, usize)>,
    },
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
                More::Tree { leaves, backlog } => match (leaves.next(), backlog) {
                    (Some((_, leaf)), _) => leaf,
                    (None, Some((backlog, rank))) if let Some(entry) = backlog.get(*rank) => {
                        *rank += 1;
                        entry
                    }
                    _ => return Ok(false),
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
        while !self.body.is_empty() || matches!(self.more, More::Tree { backlog: Some(_), .. }) {
            let Some(entry) = self.next(true)? else { break };
            match compare(entry.map_key(), map_key) {
                Ordering::Less => {}
                order => return Ok(order.is_eq().then_some(entry)),
            }
        }
        Ok(None)
    }

    /// Visits all entries and tombstones.
    pub(super) fn for_each<E: From<Error>>(
        &mut self,
        keyed: bool,
        mut visit: impl FnMut(Stored<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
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

/// Visits what `layers` add up to, in order. A map's tombstones are among it.
#[inline]
pub(super) fn for_each_entry<'a, E: From<Error>>(
    kind: RowKind,
    layers: &mut [Layer<'a>],
    mut visit: impl FnMut(Stored<'a>) -> Result<(), E>,
) -> Result<(), E> {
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
