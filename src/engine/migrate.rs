//! Rewrites a state under a new schema.
//!
//! The items are copied to a new state that has no name yet. Only when all are there does it take the old one's
//! place, so a failure changes nothing, and no snapshot ever holds items of two schemas under one name.

use std::ops::ControlFlow;

use super::Engine;
use super::catalog::{StateId, StateSpec};
use super::key::{Item, RowKey};
use super::list::ListCursor;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::sst::RowKind;

/// How much of a map is converted between two scans.
const BATCH_BYTES: usize = 256 << 10;

/// It is not generic, or each state that a program registers would compile the whole migration again.
type Convert<'a> = &'a mut dyn FnMut(Item<'_>, &mut Vec<u8>) -> Result<Option<i64>>;

impl Engine {
    /// Like [`Self::register`], for a state that is stored with another schema: `convert` appends the new form of
    /// each value, list element and map value. It returns the item's stamp. Ids from before stop working.
    pub fn migrate(
        &mut self,
        spec: &StateSpec,
        mut convert: impl FnMut(Item<'_>, &mut Vec<u8>) -> Result<Option<i64>>,
    ) -> Result<StateId> {
        self.migrate_with(spec, &mut convert)
    }

    fn migrate_with(&mut self, spec: &StateSpec, convert: Convert<'_>) -> Result<StateId> {
        let (old, new) = self.change_catalog(|catalog, _| catalog.begin_migration(spec))?;
        let engine = self.writer().engine;
        let [old, new] = [old, new].map(|index| StateId { engine, index });
        let copied = self.rows(old).and_then(|mut rows| {
            while let Some(row) = rows.next_row()? {
                copy_row(&mut self.writer(), spec.kind, (old, new), &row, convert)?;
            }
            Ok::<_, Error>(())
        });
        self.change_catalog(|catalog, _| catalog.end_migration(new.index, copied.is_ok()));
        self.writer().timers.remove(old.index);
        copied.and_then(|()| self.register(spec))
    }
}

fn copy_row(
    writer: &mut Writer,
    kind: RowKind,
    (old, new): (StateId, StateId),
    row: &RowKey<'_>,
    convert: Convert<'_>,
) -> Result<()> {
    let mut converted = |item: Item<'_>| {
        let mut bytes = Vec::new();
        convert(item, &mut bytes).map(|stamp_ms| (bytes, stamp_ms))
    };
    match kind {
        RowKind::Value => {
            if let Some((bytes, stamp_ms)) = writer.get(old, row)?.map(converted).transpose()? {
                writer.put(new, row, Item { bytes: &bytes, stamp_ms })?;
            }
        }
        RowKind::List => {
            let mut cursor = ListCursor::new();
            writer.read_list(old, row, &mut cursor)?;
            while let Some((bytes, stamp_ms)) = cursor.next_item()?.map(&mut converted).transpose()? {
                writer.append(new, row, Item { bytes: &bytes, stamp_ms })?;
            }
        }
        RowKind::Map => {
            let mut from = Some(Vec::new());
            while let Some(start) = from {
                let (mut batch, mut batch_bytes) = (Vec::new(), 0);
                from = writer.map_scan(old, row, &start, |map_key, item| {
                    if batch_bytes >= BATCH_BYTES {
                        return ControlFlow::Break(map_key.to_vec());
                    }
                    batch_bytes += map_key.len() + item.bytes.len() + 128;
                    batch.push(converted(item).map(|item| (map_key.to_vec(), item)));
                    ControlFlow::Continue(())
                })?;
                for entry in batch {
                    let (map_key, (bytes, stamp_ms)) = entry?;
                    writer.map_put(new, row, &map_key, Item { bytes: &bytes, stamp_ms })?;
                }
            }
        }
    }
    Ok(())
}
