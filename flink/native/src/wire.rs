//! The bytes that cross the boundary. Numbers are big-endian, as Java's `DataOutput` writes them.

use siltstone::{Error, Result};

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

#[cold]
pub(crate) fn malformed() -> Error {
    Error::Invalid("a command is malformed; the jar's Java and native halves do not match".to_owned())
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline(always)]
    pub(crate) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// A length, and that many bytes.
    #[inline(always)]
    pub(crate) fn field(&mut self) -> Result<&'a [u8]> {
        let len = self.u32()? as usize;
        self.0.split_off(..len).ok_or_else(malformed)
    }
}

/// Appends what `content` appends, after its length.
#[inline(always)]
pub(crate) fn push_framed(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    content(out);
    let len = out.len() - at - 4;
    set_u32(out, at, len);
}

#[inline(always)]
pub(crate) fn push_field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

#[inline(always)]
pub(crate) fn set_u32(out: &mut [u8], at: usize, number: usize) {
    out[at..at + 4].copy_from_slice(&(number as u32).to_be_bytes());
}
