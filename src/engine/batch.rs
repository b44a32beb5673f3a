//! Writes many elements or entries to one row, which is then found once for each few kilobytes.

use std::mem;

use super::catalog::StateId;
use super::key::{Item, MAP_KEY_BYTES_MAX, RowKey, VALUE_BYTES_MAX, check_len};
use super::memory::{CACHED_BYTES_MAX, Change};
use super::writer::Writer;
use crate::error::Result;
use crate::sst::{Entry, RowKind};

/// If these calls fail, they may have written some of the items.
impl Writer {
    /// Adds elements to the end of a list. With `replace`, they take the place of those that it has.
    #[inline]
    pub fn extend<'a>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        replace: bool,
        elements: impl IntoIterator<Item = Result<Item<'a>>>,
    ) -> Result<()> {
        self.write_all(state, key, RowKind::List, replace, elements.into_iter().map(|it| Ok((None, it?))))
    }

    /// Adds or replaces entries of a map. Of two with one key, the later wins.
    #[inline]
    pub fn map_put_all<'a>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        entries: impl IntoIterator<Item = Result<(&'a [u8], Item<'a>)>>,
    ) -> Result<()> {
        let entries = entries.into_iter().map(|it| it.map(|(map_key, item)| (Some(map_key), item)));
        self.write_all(state, key, RowKind::Map, false, entries)
    }

    #[inline(always)]
    fn write_all<'a>(
        &mut self,
        state: StateId,
        key: &RowKey<'_>,
        kind: RowKind,
        mut replaces: bool,
        items: impl Iterator<Item = Result<(Option<&'a [u8]>, Item<'a>)>>,
    ) -> Result<()> {
        let (stamps, mut now_ms) = (self.state(state, Some(kind), key)?.stamps, None);
        let mut body = mem::take(&mut self.batch);
        body.resize(CACHED_BYTES_MAX, 0);
        let mut send = |writer: &mut Self, body: &[u8]| match (mem::take(&mut replaces), kind) {
            (false, _) if body.is_empty() => Ok(()),
            (true, _) if body.is_empty() => writer.write(state, key, Change::Clear),
            (_, RowKind::Map) => writer.write(state, key, Change::PutAll(body)),
            (replaces, _) => writer.write(state, key, Change::Extend { body, replaces }),
        };
        let mut len = 0;
        for item in items {
            let (map_key, item) = item?;
            let now = || *now_ms.get_or_insert_with(|| self.time_ms(key));
            let entry = Entry { key: map_key, ..item.entry(stamps, now) };
            let entry_len = entry.encoded_len();
            if len + entry_len > CACHED_BYTES_MAX {
                check_len("the map key", entry.map_key().len(), MAP_KEY_BYTES_MAX)?;
                check_len("the value", item.bytes.len(), VALUE_BYTES_MAX)?;
                send(self, &body[..mem::take(&mut len)])?;
                if entry_len > CACHED_BYTES_MAX {
                    self.write(state, key, if map_key.is_some() { Change::Put(entry) } else { Change::Append(entry) })?;
                    continue;
                }
            }
            entry.put(&mut body[len..len + entry_len]);
            len += entry_len;
        }
        let sent = send(self, &body[..len]);
        self.batch = body;
        sent
    }
}
