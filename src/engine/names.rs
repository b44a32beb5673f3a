//! Lists the rows of a state.

use std::fmt;
use std::sync::Arc;

use super::catalog::{Catalog, StateIndex};
use super::files::{Version, WorkDir, merge_rows, span_holding};
use super::key::{Item, RowKey};
use super::layer::{Layer, MapMerge};
use crate::budget::Lease;
use crate::error::Result;
use crate::sst::{Horizon, KeyGroup, RowKind, Span, Stored};

/// A key group, where a key begins, and where it and its namespace end.
type Name = (u16, [usize; 3]);

/// The rows of a state that were not empty when [`Engine::rows`](super::Engine::rows) was called.
///
/// They come by key group, and the namespaces of one key come together; otherwise the order is arbitrary. It does
/// not borrow the engine, so rows can be read and written meanwhile.
pub struct RowNames {
    dir: Arc<WorkDir>,
    version: Arc<Version>,
    catalog: Arc<Catalog>,
    states: Vec<StateIndex>,
    now_ms: i64,
    unread: Option<Span>,
    /// Keys and namespaces, back to back.
    bytes: Vec<u8>,
    names: std::vec::IntoIter<Name>,
    lease: Lease,
}

impl RowNames {
    pub(super) fn new(
        dir: Arc<WorkDir>,
        version: Arc<Version>,
        catalog: Arc<Catalog>,
        states: Vec<StateIndex>,
        now_ms: i64,
        span: Span,
    ) -> Self {
        let (names, lease) = (Vec::new().into_iter(), dir.budget.lease(0));
        Self { dir, version, catalog, states, now_ms, unread: Some(span), bytes: Vec::new(), names, lease }
    }

    /// The next row.
    pub fn next_row(&mut self) -> Result<Option<RowKey<'_>>> {
        loop {
            if let Some((group, [start, key_end, end])) = self.names.next() {
                return RowKey::new(KeyGroup(group), &self.bytes[start..key_end], &self.bytes[key_end..end]).map(Some);
            }
            let Some(unread) = self.unread else { return Ok(None) };
            // Nobody can reclaim a batch, so hundreds of them have to fit in the budget.
            let batch_bytes = (self.dir.budget.limit_bytes() as u64 / 2048).clamp(4 << 10, 1 << 20);
            let span = span_holding(&self.version.runs, unread, batch_bytes);
            let (catalog, mut names) = (&self.catalog, Vec::new());
            self.bytes.clear();
            let wanted = |id| catalog.get(id).filter(|_| self.states.contains(&id));
            merge_rows(&self.version.runs, span, wanted, |state, row, layers| -> Result<()> {
                let horizon =
                    if state.hide_expired { catalog.horizon(state, row.group, self.now_ms) } else { Horizon::NONE };
                if has_live_entry(state.kind(), layers, horizon)? {
                    let start = self.bytes.len();
                    self.bytes.extend_from_slice(row.key);
                    self.bytes.extend_from_slice(row.namespace);
                    names.push((row.group, [start, start + row.key.len(), self.bytes.len()]));
                }
                Ok(())
            })?;
            if self.states.len() > 1 {
                // A batch ends between two positions, so it has a name's rows in all states.
                let name = |(group, [start, key_end, end]): &Name| {
                    (*group, &self.bytes[*start..*key_end], &self.bytes[*key_end..*end])
                };
                names.sort_unstable_by_key(name);
                names.dedup_by_key(|it| name(it));
            }
            self.lease.resize(self.bytes.capacity() + names.capacity() * size_of::<Name>());
            self.dir.swept(&self.version, batch_bytes);
            (self.names, self.unread) = (names.into_iter(), unread.without(span).next());
        }
    }
}

fn has_live_entry(kind: RowKind, layers: &mut [Layer<'_>], horizon: Horizon) -> Result<bool> {
    let is_live = |stored: Stored<'_>| Item::live(stored.entry, horizon).is_some();
    if kind == RowKind::Map {
        let mut merge = MapMerge::new(layers, &[])?;
        while let Some(entry) = merge.next()? {
            if is_live(entry) {
                return Ok(true);
            }
        }
        return Ok(false);
    }
    for layer in layers {
        while let Some(entry) = layer.next(false)? {
            if is_live(entry) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl fmt::Debug for RowNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowNames").field("states", &self.states).finish_non_exhaustive()
    }
}
