//! What all views share: one row of the engine, and conversions whose errors name the state.

use std::fmt;

use crate::codec::{Codec, CodecError};
use crate::engine::{RowKey, StateId, Writer};
use crate::error::{Error, Result};

/// A buffer that has held a larger value is given back, so that one huge write does not stay in memory.
const BUFFER_BYTES_KEPT: usize = 256 << 10;

/// One state of one key in one namespace. It is public only because a sealed trait takes it.
pub struct Cell<'k> {
    pub(super) writer: &'k mut Writer,
    pub(super) state: StateId,
    /// A key that could not be encoded fails the first call that needs it.
    pub(super) key: Result<RowKey<'k>, Box<Error>>,
    pub(super) buffer: &'k mut Vec<u8>,
}

impl<'k> Cell<'k> {
    #[inline(always)]
    pub(super) fn key(&self) -> Result<RowKey<'k>> {
        self.key.as_ref().copied().map_err(|error| Error::clone(error))
    }

    #[cold]
    pub(super) fn failed(&self, action: &str, source: CodecError) -> Error {
        let subject = format!("cannot {action} of state {:?}", self.writer.state_name(self.state).unwrap_or_default());
        Error::Codec { subject, source }
    }

    /// Encodes `value` and passes its bytes to `write`.
    #[inline(always)]
    pub(super) fn write<T>(
        &mut self,
        codec: &impl Codec<T>,
        value: &T,
        write: impl FnOnce(&mut Writer, StateId, &RowKey<'_>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let key = self.key()?;
        self.buffer.clear();
        codec.encode(value, self.buffer).map_err(|error| self.failed("encode a value", error))?;
        let written = write(self.writer, self.state, &key, self.buffer);
        if self.buffer.capacity() > BUFFER_BYTES_KEPT {
            *self.buffer = Vec::new();
        }
        written
    }

    #[inline]
    pub(super) fn clear(&mut self) -> Result<()> {
        self.writer.clear(self.state, &self.key()?)
    }
}

impl fmt::Debug for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cell").field("state", &self.writer.state_name(self.state)).field("key", &self.key).finish()
    }
}
