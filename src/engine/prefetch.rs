//! Starts loading rows that are about to be read, so that their waits for memory and for the disk overlap.

use super::catalog::StateId;
use super::files::Lookup;
use super::key::RowKey;
use super::writer::Writer;
use crate::sst::RowKind;

impl Writer {
    /// Says that these rows are about to be read. It is only a hint: it changes no answer, and a mistake or a damaged
    /// file is left for the read to report. It waits for the disk only for filters and indexes.
    pub fn prefetch(&mut self, state: StateId, keys: &[RowKey<'_>]) {
        let Ok(state) = self.own_state(state, None) else { return };
        keys.iter().for_each(|key| self.cache.prefetch_index(state.id, key));
        keys.iter().for_each(|key| _ = self.cache.prefetch_record(state.id, key));
        for key in keys.iter().filter(|key| !self.cache.knows(state.id, key)) {
            let _ =
                Lookup::new(&self.sources.version.runs, state, key.row()).read_ahead(state.kind() == RowKind::Value);
        }
    }
}
