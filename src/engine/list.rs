//! Streams a list, which may be larger than memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::body::take_own;
use super::files::{LocalFile, Version};
use super::key::Item;
use super::layer::{Layer, More};
use crate::error::Result;
use crate::sst::{Horizon, PieceCursor, Stored};

/// The elements of a list as they were when [`Writer::read_list`](super::Writer::read_list) was called.
///
/// It does not borrow the engine, so the list and any other row can be written while it is read. It keeps the files
/// that it has yet to read on disk.
pub struct ListCursor {
    /// A short list is copied here whole.
    copy: Vec<u8>,
    /// The part that is being read, unless that is `copy`.
    current: Option<Part>,
    offset: usize,
    /// Newest first.
    parts: Vec<Part>,
    horizon: Horizon,
    /// Holds the last element, if it was compressed.
    decompressed: Vec<u8>,
}

struct Part {
    body: Bytes,
    origin: Option<Origin>,
}

/// The file that a part lies in.
struct Origin {
    file: Arc<LocalFile>,
    state: u32,
    /// The blocks in which the row continues, if it does.
    rest: Option<Range<u32>>,
}

impl ListCursor {
    /// A cursor with no elements.
    pub fn new() -> Self {
        Self {
            copy: Vec::new(),
            current: None,
            offset: 0,
            parts: Vec::new(),
            horizon: Horizon::NONE,
            decompressed: Vec::new(),
        }
    }

    /// Skips the remaining elements, and lets go of their files.
    #[inline]
    pub fn clear(&mut self) {
        self.copy.clear();
        self.parts.clear();
        (self.current, self.offset) = (None, 0);
    }

    #[inline]
    pub(super) fn reset(&mut self, horizon: Horizon) {
        self.clear();
        self.horizon = horizon;
    }

    #[inline]
    pub(super) fn start_with(&mut self, body: &[u8]) {
        self.copy.extend_from_slice(body);
    }

    pub(super) fn pin(&mut self, version: &Version, layers: &[Layer<'_>]) {
        let owned = |body: Bytes| Part { body, origin: None };
        for layer in layers {
            match &layer.more {
                More::File { pieces, continues } => {
                    let slice = version.slices().find(|slice| std::ptr::eq(slice.table(), pieces.table()));
                    let file = slice.expect("the layer was read from this version").file.clone();
                    let body = file.table.share(layer.body);
                    let origin = Origin { file, state: pieces.state(), rest: continues.then(|| pieces.blocks()) };
                    self.parts.push(Part { body, origin: Some(origin) });
                }
                More::Chunks { sealed, tail } => {
                    self.parts.push(owned(Bytes::copy_from_slice(tail)));
                    self.parts.extend(sealed.clone().rev().cloned().map(owned));
                }
                _ => self.parts.push(owned(Bytes::copy_from_slice(layer.body))),
            }
        }
    }

    #[inline(always)]
    fn body(&self) -> &[u8] {
        self.current.as_ref().map_or(&self.copy, |part| &part.body)
    }

    /// Returns `false` at the end of the list.
    fn next_part(&mut self) -> Result<bool> {
        if let Some(Part { body, origin: Some(Origin { file, state, rest: rest @ Some(_) }) }) = &mut self.current {
            let mut pieces = PieceCursor::new(&file.table, *state, rest.clone().unwrap_or_default(), &[]);
            let piece = pieces.continuation()?;
            (*body, *rest) = (file.table.share(piece.body), piece.continues.then(|| pieces.blocks()));
        } else {
            self.copy.clear();
            self.current = self.parts.pop();
        }
        self.offset = 0;
        Ok(self.current.is_some())
    }

    /// The next element, oldest first.
    #[inline]
    pub fn next_item(&mut self) -> Result<Option<Item<'_>>> {
        let start = loop {
            while self.offset == self.body().len() {
                if !self.next_part()? {
                    return Ok(None);
                }
            }
            let start = self.offset;
            let (stored, end) = element_at(&self.current, &self.copy, start)?;
            let (len, stamp_ms) = (stored.entry.value.map_or(0, <[u8]>::len), stored.entry.stamp_ms);
            self.offset = end;
            match (self.horizon.expired(stamp_ms), stored.is_compressed()) {
                (true, _) => {}
                (_, true) => break start,
                _ => {
                    return Ok(Some(Item {
                        bytes: &self.body()[end - len..end],
                        stamp_ms: self.horizon.stamp(stamp_ms),
                    }));
                }
            }
        };
        let (stored, _) = element_at(&self.current, &self.copy, start)?;
        Ok(Item::live(stored.open(&mut self.decompressed)?, self.horizon))
    }
}

/// The element at `offset` in `part`, or else in `copy`, and where it ends.
#[inline(always)]
fn element_at<'a>(part: &'a Option<Part>, copy: &'a [u8], offset: usize) -> Result<(Stored<'a>, usize)> {
    let body = part.as_ref().map_or(copy, |part| &part.body);
    let mut rest = &body[offset..];
    let stored = match part {
        Some(Part { origin: Some(Origin { file, state, .. }), .. }) => {
            file.table.take_entry(*state, &mut rest, false)?
        }
        _ => take_own(&mut rest, false).into(),
    };
    Ok((stored, body.len() - rest.len()))
}

impl Default for ListCursor {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ListCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListCursor").finish_non_exhaustive()
    }
}
