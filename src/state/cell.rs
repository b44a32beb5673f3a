//! What all views share: one row of the engine, the TTL rules of a read, and errors that name the state.

use std::fmt;

use super::ttl::ReadRules;
use crate::codec::{Codec, CodecError};
use crate::engine::{Item, ListCursor, RowKey, StateId, Writer};
use crate::error::{Error, Result};

/// A buffer that has grown past this is given back, so that one huge value does not stay in memory.
const BUFFER_BYTES_KEPT: usize = 256 << 10;

/// Buffers that a store lends to its views, so that they need not allocate.
#[derive(Debug, Default)]
pub(super) struct Scratch {
    pub(super) value: Vec<u8>,
    pub(super) map_key: Vec<u8>,
    /// Where each of several items in `value` or `batch` ends.
    pub(super) ends: Vec<usize>,
    /// The entries that a map iterator has read ahead.
    pub(super) batch: Vec<u8>,
    pub(super) cursor: ListCursor,
}

impl Scratch {
    #[inline(always)]
    pub(super) fn trim(&mut self) {
        if self.value.capacity() | self.batch.capacity() > BUFFER_BYTES_KEPT {
            (self.value, self.batch, self.ends) = Default::default();
        }
    }
}

/// The parts of `bytes` that end at `ends`.
pub(super) fn parts<'a>(bytes: &'a [u8], ends: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    ends.iter().scan(0, |start, end| Some(&bytes[std::mem::replace(start, *end)..*end]))
}

/// A key that could not be encoded fails the first call that needs it.
///
/// This is not a `Result`, whose payload the compiler would copy through memory. The hash is read right after it is
/// written, and that copy would make each lookup wait for the one before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Selected<'k> {
    /// It means nothing if there is an error.
    pub(super) row: RowKey<'k>,
    pub(super) error: Option<&'k Error>,
}

/// One state of one key in one namespace. It is public only because a sealed trait takes it.
pub struct Cell<'k> {
    pub(super) writer: &'k mut Writer,
    pub(super) state: StateId,
    pub(super) rules: ReadRules,
    pub(super) key: Selected<'k>,
    pub(super) scratch: &'k mut Scratch,
}

#[cold]
pub(super) fn failed(writer: &Writer, state: StateId, action: &str, source: CodecError) -> Error {
    let subject = format!("cannot {action} of state {:?}", writer.state_name(state).unwrap_or_default());
    Error::Codec { subject, source }
}

impl<'k> Cell<'k> {
    #[inline(always)]
    pub(super) fn key(&self) -> Result<RowKey<'k>> {
        match self.key.error {
            None => Ok(self.key.row),
            Some(error) => Err(error.clone()),
        }
    }

    #[inline(always)]
    pub(super) fn failed(&self, action: &str, source: CodecError) -> Error {
        failed(self.writer, self.state, action, source)
    }

    /// Appends `value` to the scratch buffer.
    #[inline(always)]
    pub(super) fn encode<T>(&mut self, codec: &impl Codec<T>, value: &T) -> Result<()> {
        codec.encode(value, &mut self.scratch.value).map_err(|error| self.failed("encode a value", error))
    }

    /// Replaces a single value. Without `stamp_ms` it is stamped now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn set<T>(&mut self, codec: &impl Codec<T>, value: &T, stamp_ms: Option<i64>) -> Result<()> {
        let key = self.key()?;
        self.scratch.value.clear();
        self.encode(codec, value)?;
        let written = self.writer.put(self.state, &key, Item { bytes: &self.scratch.value, stamp_ms });
        self.scratch.trim();
        written
    }

    /// Reads a single value with its stamp, and leaves it as it is.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn peek<T>(&mut self, codec: &impl Codec<T>, key: &RowKey<'_>) -> Result<Option<(T, Option<i64>)>> {
        let Some(Item { bytes, stamp_ms }) = self.writer.get(self.state, key)? else { return Ok(None) };
        codec.decode(bytes).map(|value| Some((value, stamp_ms))).map_err(|error| self.failed("decode a value", error))
    }

    /// Reads a single value by the rules of its TTL.
    #[inline(always)]
    pub(super) fn get<T>(&mut self, codec: &impl Codec<T>) -> Result<Option<T>> {
        let Some((value, stamp_ms)) = self.peek(codec, &self.key()?)? else { return Ok(None) };
        if self.rules.may_write() {
            return self.reborrow().after_get(codec, value, stamp_ms);
        }
        Ok(Some(value))
    }

    /// A copy for a call that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    fn reborrow(&mut self) -> Cell<'_> {
        Cell { writer: self.writer, state: self.state, rules: self.rules, key: self.key, scratch: self.scratch }
    }

    #[inline(never)]
    fn after_get<T>(mut self, codec: &impl Codec<T>, value: T, stamp_ms: Option<i64>) -> Result<Option<T>> {
        match self.after_read(stamp_ms)? {
            AfterRead::Keep => {}
            AfterRead::Refresh => self.set(codec, &value, None)?,
            AfterRead::Remove => self.clear()?,
        }
        Ok(Some(value))
    }

    /// What becomes of an item that has been read.
    pub(super) fn after_read(&self, stamp_ms: Option<i64>) -> Result<AfterRead> {
        Ok(if self.rules.returns_expired && self.writer.is_expired(self.state, self.key()?.group(), stamp_ms) {
            AfterRead::Remove
        } else if self.rules.refreshes {
            AfterRead::Refresh
        } else {
            AfterRead::Keep
        })
    }

    #[inline]
    pub(super) fn clear(&mut self) -> Result<()> {
        self.writer.clear(self.state, &self.key()?)
    }

    /// Runs writes that belong together. If they stop halfway, the store takes no further checkpoint.
    #[inline]
    pub(super) fn together(&mut self, writes: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.writer.reserve(self.state, &self.key()?)?;
        let written = writes(self).inspect_err(|error| self.writer.abandon(error.clone()));
        self.scratch.trim();
        written
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AfterRead {
    Keep,
    Refresh,
    Remove,
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell").field("state", &self.writer.state_name(self.state)).field("key", &self.key).finish()
    }
}
