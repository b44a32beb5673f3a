//! Where an encoder writes: a vector, or a pair of registers.

use crate::cpu::load_short;

pub(super) trait Out {
    fn extend_from_slice(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.extend_from_slice(&[byte]);
    }

    #[inline(always)]
    fn extend(&mut self, bytes: impl Iterator<Item = u8>) {
        bytes.for_each(|byte| self.push(byte));
    }

    /// For a few bytes of known number, which were just written one by one.
    #[inline(always)]
    fn extend_from_array(&mut self, bytes: &[u8]) {
        self.extend(bytes.iter().copied());
    }

    fn len(&self) -> usize;

    fn truncate(&mut self, len: usize);

    /// Moves the last `count` bytes to `start`.
    fn rotate_to(&mut self, start: usize, count: usize);
}

impl Out for Vec<u8> {
    #[inline(always)]
    fn extend_from_slice(&mut self, bytes: &[u8]) {
        Vec::extend_from_slice(self, bytes);
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        Vec::push(self, byte);
    }

    #[inline(always)]
    fn extend(&mut self, bytes: impl Iterator<Item = u8>) {
        Extend::extend(self, bytes);
    }

    #[inline(always)]
    fn extend_from_array(&mut self, bytes: &[u8]) {
        Vec::extend_from_slice(self, bytes);
    }

    #[inline(always)]
    fn len(&self) -> usize {
        Vec::len(self)
    }

    #[inline(always)]
    fn truncate(&mut self, len: usize) {
        Vec::truncate(self, len);
    }

    fn rotate_to(&mut self, start: usize, count: usize) {
        self[start..].rotate_right(count);
    }
}

/// An encoding of up to 16 bytes as a zero-padded little-endian number. A longer one only leaves `len` above 16.
///
/// A key that is written to memory and hashed at once stalls the processor: a load that spans two pending stores waits
/// until all earlier work has finished, the previous lookup's cache misses included. A key that is built in registers
/// lets successive lookups overlap.
#[derive(Default)]
pub(super) struct Short {
    pub(super) padded: u128,
    pub(super) len: usize,
}

impl Short {
    pub(super) const BYTES_MAX: usize = size_of::<u128>();
}

impl Out for Short {
    #[inline(always)]
    fn extend_from_slice(&mut self, bytes: &[u8]) {
        if self.len < Self::BYTES_MAX {
            self.padded |= load_short(bytes).unwrap_or(0) << (8 * self.len);
        }
        self.len += bytes.len();
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.len
    }

    /// Editing is left to a second try with a vector.
    #[inline(always)]
    fn truncate(&mut self, _: usize) {
        self.len = Self::BYTES_MAX + 1;
    }

    fn rotate_to(&mut self, _: usize, _: usize) {
        self.truncate(0);
    }
}
