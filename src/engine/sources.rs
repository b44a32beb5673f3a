//! Reads a row that the cache does not know: from memtables, newest first, and then from files.

use std::collections::VecDeque;
use std::sync::Arc;

use super::catalog::State;
use super::files::{Lookup, Version};
use super::key::RowKey;
use super::layer::{Layer, Layers, MapMerge};
use super::memory::{CACHED_BYTES_MAX, Link, Memtable};
use crate::error::{Error, Result};
use crate::sst::{Hides, RowKind, Stored};

pub(super) struct Sources {
    pub(super) active: Memtable,
    /// The generations between `version.flushed` and the active one, oldest first.
    pub(super) frozen: VecDeque<Arc<Memtable>>,
    pub(super) version: Arc<Version>,
}

impl Sources {
    pub(super) fn memtable_bytes(&self) -> usize {
        self.active.bytes() + self.frozen.iter().map(|memtable| memtable.bytes()).sum::<usize>()
    }

    /// The row's layers in memtables. Those of a map start at or before `from`, or before the floor that hides it.
    #[inline]
    fn in_memory<'a>(&'a self, mut link: Link, from: &[u8]) -> Layers<'a> {
        let mut layers = Layers::new();
        let mut hidden = Hides::Below(from);
        while let (Hides::Below(start), Some(at)) = (hidden, link.generation.checked_sub(self.version.flushed + 1)) {
            let layer;
            (layer, link) = self.frozen.get(at as usize).map_or(&self.active, |memtable| memtable).layer(link, start);
            hidden = hidden.max(layer.hides);
            layers.push(layer);
        }
        layers
    }

    /// The newest version of a value.
    #[inline]
    pub(super) fn value(&self, state: &State, key: &RowKey<'_>, link: Link) -> Result<Option<Layer<'_>>> {
        if link.generation > self.version.flushed {
            return Ok(self.in_memory(link, &[]).pop());
        }
        Lookup::new(&self.version.runs, state, key.row()).newest()
    }

    /// The versions of a list or a map that are not wholly hidden.
    pub(super) fn layers(&self, state: &State, key: &RowKey<'_>, link: Link, from: &[u8]) -> Result<Layers<'_>> {
        let mut layers = self.in_memory(link, from);
        if layers.last().is_none_or(|layer| layer.hides != Hides::All) {
            Lookup::new(&self.version.runs, state, key.row()).add_layers(&mut layers, from)?;
        }
        Ok(layers)
    }

    /// The newest entry or tombstone for `map_key`, and whether the row may exist at all.
    pub(super) fn entry(
        &self,
        state: &State,
        key: &RowKey<'_>,
        link: Link,
        map_key: &[u8],
    ) -> Result<(Option<Stored<'_>>, bool)> {
        for mut layer in self.in_memory(link, map_key) {
            let found = layer.find(map_key)?;
            if found.is_some() || layer.hides.covers(map_key) {
                return Ok((found, true));
            }
        }
        let mut lookup = Lookup::new(&self.version.runs, state, key.row());
        lookup.narrow()?;
        Ok((lookup.entry(map_key)?, lookup.may_hold_row()))
    }
}

/// Writes the whole content of a list or a map to `body`. Returns `false` if it is too large for the cache.
pub(super) fn combine(kind: RowKind, layers: &mut [Layer<'_>], body: &mut Vec<u8>) -> Result<bool> {
    body.clear();
    // Tombstones count too, or a drained queue would be crawled in full.
    let (mut bytes, mut buffer) = (0, Vec::new());
    let mut add = |stored: Stored<'_>| {
        let entry = stored.open(&mut buffer)?;
        bytes += entry.encoded_len();
        if bytes <= CACHED_BYTES_MAX && entry.value.is_some() {
            entry.push(body);
        }
        Ok::<_, Error>(bytes <= CACHED_BYTES_MAX)
    };
    if kind == RowKind::Map {
        let mut merge = MapMerge::new(layers, &[])?;
        while let Some(entry) = merge.next()? {
            if !add(entry)? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    for layer in layers.iter_mut().rev() {
        while let Some(entry) = layer.next(false)? {
            if !add(entry)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
