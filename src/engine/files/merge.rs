//! Walks the rows of several runs in file order.

use std::sync::Arc;

use super::version::Run;
use crate::engine::catalog::{State, StateIndex};
use crate::engine::layer::Layer;
use crate::error::{Error, Result};
use crate::sst::{Hides, Row, RowCursor, Section, Span, Table};

/// Calls `visit` for each row in `span`, with the versions of it that are not wholly hidden. `state_of` selects
/// the states. The first error ends the walk.
pub(in crate::engine) fn merge_rows<'a, E: From<Error>>(
    runs: &'a [Arc<Run>],
    span: Span,
    state_of: impl Fn(StateIndex) -> Option<&'a State>,
    mut visit: impl FnMut(&'a State, &Row<'a>, &mut [Layer<'a>]) -> Result<(), E>,
) -> Result<(), E> {
    let mut inputs: Vec<(&State, &Table, &Section, Span)> = Vec::new();
    for slice in runs.iter().flat_map(|run| run.overlapping(span).iter().rev()) {
        let Some(span) = slice.span.intersect(span) else { continue };
        let ids = slice.state_ids();
        let sections = slice.table().sections_in(span).iter();
        inputs.extend(sections.filter_map(|it| Some((state_of(ids[it.state as usize]?)?, slice.table(), it, span))));
    }
    // Stable, so the inputs of one section stay newest first.
    inputs.sort_by_key(|(state, _, section, _)| (section.group, state.id));

    let (mut cursors, mut hashes, mut tied, mut layers) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for inputs in inputs.chunk_by(|a, b| (a.2.group, a.0.id) == (b.2.group, b.0.id)) {
        for (_, table, section, span) in inputs {
            cursors.extend(RowCursor::first(table, section, *span)?);
        }
        // With a few dozen inputs, scanning their hashes beats a heap: it has no branch to mispredict.
        hashes.extend(cursors.iter().map(|cursor| cursor.row.order_hash()));
        while let Some(least) = hashes.iter().copied().min() {
            tied.resize(hashes.len(), 0);
            let mut count = 0;
            for (at, hash) in hashes.iter().enumerate() {
                tied[count] = at;
                count += usize::from(*hash == least);
            }
            tied.truncate(count);
            let mut row = cursors[tied[0]].row;
            if count > 1 {
                row = tied.iter().map(|at| cursors[*at].row).min_by(Row::order).unwrap_or(row);
                tied.retain(|at| cursors[*at].row.order(&row).is_eq());
            }

            layers.clear();
            for cursor in tied.iter().map(|at| &cursors[*at]) {
                layers.push(Layer::of_piece(cursor.piece, cursor.pieces.clone()));
                if cursor.piece.hides == Hides::All {
                    break;
                }
            }
            visit(inputs[0].0, &row, &mut layers)?;

            for at in tied.iter().rev().copied() {
                if cursors[at].advance()? {
                    hashes[at] = cursors[at].row.order_hash();
                } else {
                    cursors.remove(at);
                    hashes.remove(at);
                }
            }
        }
    }
    Ok(())
}
