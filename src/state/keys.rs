//! Iteration over the keys of a state.

use std::fmt;
use std::marker::PhantomData;

use super::descriptor::Key;
use crate::codec::decode_key;
use crate::engine::RowNames;
use crate::error::{Error, Result};

/// The keys that had a live item in a state when [`Store::keys`](super::Store::keys) was called, each once and in no
/// useful order. It does not borrow the store.
#[must_use = "an iterator does nothing until it is consumed"]
pub struct Keys<K: ?Sized> {
    /// `None` after an error.
    rows: Option<RowNames>,
    last: Option<Vec<u8>>,
    key: PhantomData<fn(&K)>,
}

impl<K: Key + ?Sized> Keys<K> {
    pub(super) fn new(rows: RowNames) -> Self {
        Self { rows: Some(rows), last: None, key: PhantomData }
    }

    fn next_key(&mut self) -> Result<Option<K::Owned>> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        while let Some(row) = rows.next_row()? {
            // The namespaces of one key come together.
            if self.last.as_deref() != Some(row.key()) {
                row.key().clone_into(self.last.get_or_insert_default());
                let failed = |source| Error::Codec { subject: "cannot decode a key".to_owned(), source };
                return decode_key(row.key()).map(Some).map_err(failed);
            }
        }
        Ok(None)
    }
}

impl<K: Key + ?Sized> Iterator for Keys<K> {
    type Item = Result<K::Owned>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_key().inspect_err(|_| self.rows = None).transpose()
    }
}

impl<K: ?Sized> fmt::Debug for Keys<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}
