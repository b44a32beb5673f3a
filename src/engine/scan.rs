//! Goes through everything that a snapshot holds.

use super::catalog::StateSpec;
use super::files::merge_rows;
use super::key::Item;
use super::layer::for_each_entry;
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::sst::{KeyGroup, Span, Stored};

/// Mapped pages are given back after about this much has been read.
const SWEEP_BYTES: usize = 1 << 20;

/// A value, list element or map entry that [`Snapshot::scan`] has found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scanned<'a> {
    /// An index into [`Snapshot::states`].
    pub state: usize,
    /// The key group of its row.
    pub group: KeyGroup,
    /// The key of its row.
    pub key: &'a [u8],
    /// The namespace of its row.
    pub namespace: &'a [u8],
    /// Whether it is the first of its row.
    pub starts_row: bool,
    /// Its key, if the row is a map.
    pub map_key: Option<&'a [u8]>,
    /// Its bytes and its stamp.
    pub item: Item<'a>,
    /// Whether it had expired when the snapshot was taken, and only awaits compaction.
    pub expired: bool,
}

impl Snapshot {
    /// Its states, in the order in which they were first registered.
    pub fn states(&self) -> Vec<StateSpec> {
        self.catalog.iter().map(|state| state.spec()).collect()
    }

    /// Visits all items of the states that `wanted` selects by index, in constant memory. They come by key group,
    /// then by state, and then row by row.
    pub fn scan<E: From<crate::Error>>(
        &self,
        wanted: impl Fn(usize) -> bool,
        mut visit: impl FnMut(Scanned<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let ids = Vec::from_iter(self.catalog.iter().map(|state| state.id));
        let index_of = |id| ids.binary_search(&id).ok().filter(|index| wanted(*index));
        let (mut read_bytes, mut buffer) = (0, Vec::new());
        for group in self.manifest().key_groups().iter() {
            let (span, state_of) = (Span::of_groups(group.0, group.0), |id| index_of(id).and(self.catalog.get(id)));
            merge_rows(&self.version.runs, span, state_of, |state, row, layers| {
                let (index, horizon) =
                    (index_of(state.id).unwrap_or_default(), self.catalog.reader_horizon(state, group.0, self.now_ms));
                let mut starts_row = true;
                let mut found = |stored: Stored<'_>| -> Result<(), E> {
                    read_bytes += stored.entry.encoded_len() + row.key.len();
                    if read_bytes >= SWEEP_BYTES {
                        self.dir.swept(&self.version, std::mem::take(&mut read_bytes) as u64);
                    }
                    let entry = stored.open(&mut buffer)?;
                    let Some(bytes) = entry.value else { return Ok(()) };
                    let scanned = Scanned {
                        state: index,
                        group,
                        key: row.key,
                        namespace: row.namespace,
                        starts_row: std::mem::take(&mut starts_row),
                        map_key: entry.key,
                        item: Item { bytes, stamp_ms: horizon.stamp(entry.stamp_ms) },
                        expired: horizon.expired(entry.stamp_ms),
                    };
                    visit(scanned)
                };
                for_each_entry(state.kind(), layers, &mut found)
            })?;
        }
        Ok(())
    }
}
