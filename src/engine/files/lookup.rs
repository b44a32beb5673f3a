//! Finds one row in runs.

use std::sync::Arc;

use smallvec::SmallVec;

use super::version::Run;
use crate::engine::catalog::State;
use crate::engine::layer::{Layer, Layers};
use crate::error::Result;
use crate::sst::{Hides, Probe, Row, Span, Stored, Table};

pub(in crate::engine) struct Lookup<'a, 'r> {
    row: Row<'r>,
    probe: Probe,
    /// The files that cover the row and hold its state, newest first, with the state's index there.
    files: SmallVec<(&'a Table, u32), 32>,
}

impl<'a, 'r> Lookup<'a, 'r> {
    /// Starts loading every filter line at once, so that twenty files cost about one cache miss.
    #[inline]
    pub(in crate::engine) fn new(runs: &'a [Arc<Run>], state: &State, row: Row<'r>) -> Self {
        let mut lookup = Self { row, probe: Probe::row(state.salt, &row), files: SmallVec::new() };
        let position = Span { first: row.position(), last: row.position() };
        for run in runs {
            for slice in run.overlapping(position).iter().rev() {
                if let Some(index) = slice.index_of(state.id) {
                    slice.table().prefetch(lookup.probe);
                    lookup.files.push((slice.table(), index));
                }
            }
        }
        lookup
    }

    /// Drops the files whose filters rule the row out.
    pub(in crate::engine) fn narrow(&mut self) -> Result<()> {
        let mut kept = 0;
        for at in 0..self.files.len() {
            self.files[kept] = self.files[at];
            kept += usize::from(self.files[at].0.may_contain(self.probe)?);
        }
        self.files.truncate(kept);
        Ok(())
    }

    /// After [`Self::narrow`], `false` is certain.
    pub(in crate::engine) fn may_hold_row(&self) -> bool {
        !self.files.is_empty()
    }

    /// `false` is certain.
    pub(in crate::engine) fn may_hold_entry(&self, map_key: &[u8]) -> Result<bool> {
        let probe = self.probe.entry(map_key);
        self.files.iter().try_fold(false, |found, (table, _)| Ok(found || table.may_contain(probe)?))
    }

    #[inline]
    fn layer(&self, (table, state): (&'a Table, u32), map_key: Option<&[u8]>) -> Result<Option<Layer<'a>>> {
        Ok(table.find(state, &self.row, map_key)?.map(|(piece, pieces)| Layer::of_piece(piece, pieces)))
    }

    /// The newest version of the row.
    #[inline]
    pub(in crate::engine) fn newest(&self) -> Result<Option<Layer<'a>>> {
        for file in &self.files {
            if file.0.may_contain(self.probe)?
                && let Some(layer) = self.layer(*file, None)?
            {
                return Ok(Some(layer));
            }
        }
        Ok(None)
    }

    /// Starts reading the row's block in each file that may have it, or only in the `newest`.
    pub(in crate::engine) fn read_ahead(&self, newest: bool) -> Result<()> {
        for (table, state) in &self.files {
            if table.may_contain(self.probe)? {
                table.read_ahead(*state, &self.row)?;
                if newest {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Adds the versions of the row that `layers` do not hide. For a map, each starts at or before the first key
    /// that is at least `from` and not hidden.
    pub(in crate::engine) fn add_layers(&self, layers: &mut Layers<'a>, from: &[u8]) -> Result<()> {
        let mut hidden = layers.iter().map(|layer| layer.hides).fold(Hides::Below(from), Ord::max);
        for file in &self.files {
            let Hides::Below(start) = hidden else { break };
            if file.0.may_contain(self.probe)?
                && let Some(layer) = self.layer(*file, Some(start).filter(|start| !start.is_empty()))?
            {
                hidden = hidden.max(layer.hides);
                layers.push(layer);
            }
        }
        Ok(())
    }

    /// The newest entry or tombstone for `map_key` that is not hidden.
    pub(in crate::engine) fn entry(&self, map_key: &[u8]) -> Result<Option<Stored<'a>>> {
        let (entry, marker) = (self.probe.entry(map_key), self.probe.marker());
        self.files.iter().for_each(|(table, _)| table.prefetch(entry));
        for file in &self.files {
            if (file.0.may_contain(entry)? || file.0.may_contain(marker)?)
                && let Some(mut layer) = self.layer(*file, Some(map_key))?
            {
                let found = layer.find(map_key)?;
                if found.is_some() || layer.hides.covers(map_key) {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }

    /// Estimates the bytes that are visible now and that a newer version with `hides` would hide.
    pub(in crate::engine) fn bytes_hidden_by(&self, hides: Hides<'_>) -> Result<u64> {
        let (mut bytes, mut hidden) = (0, Hides::Nothing);
        for (table, state) in &self.files {
            if hidden >= hides {
                break;
            }
            if let Some((piece, _)) = table.find(*state, &self.row, None)? {
                let end_of = |hides| table.end_of(*state, &self.row, &piece, hides);
                bytes += end_of(hides)?.saturating_sub(end_of(hidden)?) as u64;
                hidden = hidden.max(piece.hides);
            }
        }
        Ok(bytes)
    }
}
