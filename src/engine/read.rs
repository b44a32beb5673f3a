//! Reads single rows of a snapshot. It takes no lock, so any number of threads can do so beside the writer.

use super::files::Lookup;
use super::key::{Item, RowKey};
use super::layer::{Layers, for_each_entry};
use super::snapshot::Snapshot;
use crate::error::{Error, Result};
use crate::sst::{RowKind, Stored};

impl Snapshot {
    /// Visits the live items of a row in order, each with its key if the row is a map. With `map_key`, it visits only
    /// that entry. Expiry is judged at `now_ms`, or at the snapshot's own time if that is later.
    pub(crate) fn read_row<E: From<Error>>(
        &self,
        state: &str,
        key: &RowKey<'_>,
        map_key: Option<&[u8]>,
        now_ms: i64,
        mut visit: impl FnMut(Option<&[u8]>, Item<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let state = self.catalog.find(state).ok_or_else(|| Error::Invalid(format!("there is no state {state:?}")))?;
        let (name, kind, groups) = (&state.record.name, state.kind(), self.manifest().key_groups());
        if !groups.contains(key.group()) {
            return Err(
                Error::Invalid(format!("the key is in key group {}, and this store owns {groups}", key.group)).into()
            );
        }
        let horizon = self.catalog.reader_horizon(state, key.group, now_ms.max(self.now_ms));
        let mut buffer = Vec::new();
        let mut found = |stored: Stored<'_>| -> Result<(), E> {
            let entry = stored.open(&mut buffer)?;
            Item::live(entry, horizon).map_or(Ok(()), |item| visit(entry.key, item))
        };
        let (lookup, mut layers) = (Lookup::new(&self.version.runs, state, key.row()), Layers::new());
        match (map_key, kind) {
            (Some(map_key), RowKind::Map) => return lookup.entry(map_key)?.map_or(Ok(()), found),
            (Some(_), _) => {
                return Err(Error::Invalid(format!("state {name:?} is a {kind}, so it has no map keys")).into());
            }
            (None, RowKind::Value) => layers.extend(lookup.newest()?),
            (None, _) => lookup.add_layers(&mut layers, &[])?,
        }
        for_each_entry(kind, &mut layers, &mut found)
    }

    /// The earliest time among its key groups.
    pub(crate) fn time_ms(&self) -> i64 {
        self.manifest().0.time_ms.values().min().unwrap_or(i64::MIN)
    }
}
