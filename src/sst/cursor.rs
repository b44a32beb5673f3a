//! Sequential reads of a section.

use std::ops::Range;

use super::meta::Section;
use super::piece::Piece;
use super::row::{Row, Span};
use super::table::Table;
use crate::error::Result;

/// Yields the pieces of a section, from some point on.
#[derive(Clone)]
pub(crate) struct PieceCursor<'a> {
    table: &'a Table,
    /// An index into its states.
    state: u32,
    /// The blocks not yet opened.
    blocks: Range<u32>,
    /// What is left of the open block.
    rest: &'a [u8],
}

impl<'a> PieceCursor<'a> {
    #[inline]
    pub(crate) fn new(table: &'a Table, state: u32, blocks: Range<u32>, rest: &'a [u8]) -> Self {
        Self { table, state, blocks, rest }
    }

    #[inline]
    pub(crate) fn state(&self) -> u32 {
        self.state
    }

    #[inline]
    pub(crate) fn table(&self) -> &'a Table {
        self.table
    }

    /// The blocks not yet opened. After a piece that continues, they are all that a cursor needs to resume.
    pub(crate) fn blocks(&self) -> Range<u32> {
        self.blocks.clone()
    }

    #[inline(always)]
    fn next(&mut self) -> Result<Option<Piece<'a>>> {
        if self.rest.is_empty() {
            let Some(number) = self.blocks.next() else { return Ok(None) };
            self.rest = self.table.following_block(number)?;
        }
        self.table.take_piece(&mut self.rest).map(Some)
    }

    /// The next piece of a row whose last piece said that it continues.
    pub(crate) fn continuation(&mut self) -> Result<Piece<'a>> {
        let at = self.rest;
        match self.next()? {
            Some(piece) if piece.continued && at.is_empty() => Ok(piece),
            _ => Err(self.table.corrupt(at, "a row does not continue in the next block")),
        }
    }
}

/// Yields the rows of a section that lie in a span, and checks their order.
pub(crate) struct RowCursor<'a> {
    /// The current row and its first piece.
    pub(crate) row: Row<'a>,
    pub(crate) piece: Piece<'a>,
    /// Stands after `piece`.
    pub(crate) pieces: PieceCursor<'a>,
    last_position: u64,
}

impl<'a> RowCursor<'a> {
    /// A cursor on the first such row, if there is one.
    pub(crate) fn first(table: &'a Table, section: &Section, span: Span) -> Result<Option<Self>> {
        let Some(span) = section.span().intersect(span) else { return Ok(None) };
        let mut pieces = table.cursor_before(section, span.first as u32)?;
        table.begin_walk(section, pieces.blocks.start)?;
        while let Some(piece) = pieces.next()? {
            let row = Row::new(section.group, piece.key, piece.namespace);
            if !piece.continued && row.position() >= span.first {
                return Ok((row.position() <= span.last).then_some(Self {
                    row,
                    piece,
                    pieces,
                    last_position: span.last,
                }));
            }
        }
        Ok(None)
    }

    /// Moves to the next row, or returns `false` at the end.
    #[inline]
    pub(crate) fn advance(&mut self) -> Result<bool> {
        while let Some(piece) = self.pieces.next()? {
            if piece.continued {
                continue;
            }
            let row = Row::new(self.row.group, piece.key, piece.namespace);
            if row.order(&self.row).is_le() {
                return Err(self.pieces.table.corrupt(piece.key, "rows are out of order"));
            }
            (self.row, self.piece) = (row, piece);
            return Ok(row.position() <= self.last_position);
        }
        Ok(false)
    }
}
