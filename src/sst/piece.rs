//! Pieces: a row's name and some of its entries. A block is pieces back to back, then a checksum.
//!
//! A small row is one piece. A larger one goes on in the following blocks, and each of its pieces repeats its name
//! and what it hides, so that any block can be read alone.

use super::varint;

const HIDES_ALL: u8 = 1;
const HIDES_BELOW: u8 = 2;
const HAS_NAMESPACE: u8 = 4;
const CONTINUED: u8 = 8;
const CONTINUES: u8 = 16;

pub(super) const CHECKSUM_BYTES: usize = 4;

/// What a version of a row hides in all older versions. It never hides its own entries.
///
/// The order is by strength, so the effect of several versions is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hides<'a> {
    Nothing,
    /// The map entries whose keys are less than this one.
    Below(&'a [u8]),
    All,
}

impl Hides<'_> {
    #[inline]
    pub(crate) fn covers(self, map_key: &[u8]) -> bool {
        match self {
            Self::Nothing => false,
            Self::Below(floor) => map_key < floor,
            Self::All => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) namespace: &'a [u8],
    pub(crate) hides: Hides<'a>,
    /// The row began in an earlier block.
    pub(crate) continued: bool,
    /// The row goes on in the next block.
    pub(crate) continues: bool,
    pub(crate) body: &'a [u8],
}

impl<'a> Piece<'a> {
    /// Takes a piece off the front of `block`, or returns `None` if there is no well-formed one.
    #[inline(always)]
    pub(super) fn take(block: &mut &'a [u8]) -> Option<Self> {
        let flags = *block.split_off_first()?;
        let key = varint::take_bytes(block)?;
        let namespace = if flags & HAS_NAMESPACE != 0 { varint::take_bytes(block)? } else { &key[..0] };
        let hides = match flags & !(HAS_NAMESPACE | CONTINUED | CONTINUES) {
            0 => Hides::Nothing,
            HIDES_ALL => Hides::All,
            HIDES_BELOW => Hides::Below(varint::take_bytes(block)?),
            _ => return None,
        };
        let (continued, continues) = (flags & CONTINUED != 0, flags & CONTINUES != 0);
        Some(Self { key, namespace, hides, continued, continues, body: varint::take_bytes(block)? })
    }

    /// Appends the piece. The body is `self.body` and `more_bytes` that the caller appends itself.
    #[inline(always)]
    pub(super) fn push(&self, more_bytes: usize, out: &mut Vec<u8>) {
        let flag = |set: bool, flag: u8| if set { flag } else { 0 };
        let push_bytes = |bytes: &[u8], out: &mut Vec<u8>| {
            varint::push(bytes.len(), out);
            out.extend_from_slice(bytes);
        };
        out.push(
            flag(matches!(self.hides, Hides::All), HIDES_ALL)
                | flag(matches!(self.hides, Hides::Below(_)), HIDES_BELOW)
                | flag(!self.namespace.is_empty(), HAS_NAMESPACE)
                | flag(self.continued, CONTINUED)
                | flag(self.continues, CONTINUES),
        );
        push_bytes(self.key, out);
        if !self.namespace.is_empty() {
            push_bytes(self.namespace, out);
        }
        if let Hides::Below(floor) = self.hides {
            push_bytes(floor, out);
        }
        varint::push(self.body.len() + more_bytes, out);
        if !self.body.is_empty() {
            out.extend_from_slice(self.body);
        }
    }
}

/// Starts the checksum of the block at `offset`. Seeding it catches a block that lands in the wrong place or file.
#[inline]
pub(super) fn block_checksum(file_seed: u64, offset: usize) -> crc32fast::Hasher {
    let seed = file_seed ^ offset as u64;
    crc32fast::Hasher::new_with_initial((seed >> 32) as u32 ^ seed as u32)
}
