//! Turns a file that was fetched in part into a whole one, which can be uploaded.

use std::sync::Arc;

use super::dir::WorkDir;
use super::file::LocalFile;
use crate::engine::layer::Layer;
use crate::error::{IoContext, Result};
use crate::sst::{FileId, FileInfo, Probe, RowCursor, RowKind, Span, Table, TableState, TableWriter};

/// A copy of a file's rows in the store's own key groups, with nothing merged or filtered.
#[derive(Clone)]
pub(in crate::engine) struct Clip {
    pub(super) file: Arc<LocalFile>,
    /// For each of its states, the index in the original.
    pub(super) states: Vec<u32>,
}

impl Clip {
    pub(super) fn write(dir: &Arc<WorkDir>, table: &Table, owned: Span) -> Result<Self> {
        let id = dir.new_id();
        let clip = copy(dir, id, table, owned)
            .and_then(|(info, states)| Ok(Self { file: LocalFile::open(dir, info, true)?, states }));
        // If this fails too, the next open removes the file.
        clip.inspect_err(|_| _ = dir.remove(id))
    }
}

fn copy(dir: &WorkDir, id: FileId, table: &Table, owned: Span) -> Result<(FileInfo, Vec<u32>)> {
    let (path, mut lease) = (dir.path_of(id), dir.budget.lease(0));
    let mut writer = TableWriter::new(dir.create(id)?, id, dir.tuning.block_bytes, dir.buffer_bytes());
    for section in table.sections_in(owned) {
        lease.resize(writer.memory_bytes() + 2 * dir.buffer_bytes());
        let stored = &table.states()[section.state as usize];
        let (name, kind) = (&stored.name, stored.kind);
        let state = TableState { id: section.state, name, salt: Probe::salt(name), kind };
        let Some(mut cursor) = RowCursor::first(table, section, owned)? else { continue };
        loop {
            let mut layer = Layer::of_piece(cursor.piece, cursor.pieces.clone());
            let mut row = writer.row(state, &cursor.row, layer.hides).during("write", &path)?;
            layer.for_each(kind == RowKind::Map, |entry| row.push(entry.as_it_is()).during("write", &path))?;
            row.finish().during("write", &path)?;
            if !cursor.advance()? {
                break;
            }
        }
    }
    let states = writer.state_ids();
    Ok((writer.finish().during("write", &path)?, states))
}
