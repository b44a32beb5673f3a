//! Entries: the values, list elements and map entries that rows are made of.
//!
//! A row's *body* is its entries back to back. Memory and files use the same encoding.

use super::varint;

const TOMBSTONE: usize = 0;
const STAMPED: usize = 1;
/// Comes before the tag of an entry whose value is compressed. Only files have those.
const COMPRESSED: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry<'a> {
    /// Present exactly in maps.
    pub(crate) key: Option<&'a [u8]>,
    /// Absent in a tombstone, which only maps have.
    pub(crate) value: Option<&'a [u8]>,
    /// When the entry was written, in a state that has ever had a TTL.
    pub(crate) stamp_ms: Option<i64>,
}

impl<'a> Entry<'a> {
    pub(crate) fn tombstone(key: &'a [u8]) -> Self {
        Self { key: Some(key), value: None, stamp_ms: None }
    }

    #[inline(always)]
    pub(crate) fn map_key(&self) -> &'a [u8] {
        self.key.unwrap_or_default()
    }

    /// The length of its key and its value.
    #[inline(always)]
    pub(crate) fn payload_len(&self) -> usize {
        self.map_key().len() + self.value.map_or(0, <[u8]>::len)
    }

    /// Takes an entry off the front of `body`, or returns `None` if it is malformed or compressed.
    #[inline(always)]
    pub(crate) fn take(body: &mut &'a [u8], keyed: bool) -> Option<Self> {
        let key = Self::take_key(body, keyed)?;
        let tag = varint::take(body)?;
        if tag == TOMBSTONE {
            return key.map(Self::tombstone);
        }
        Self::take_value(body, key, tag)
    }

    /// Like [`Self::take`], for an entry that is compressed.
    #[inline]
    pub(super) fn take_compressed(body: &mut &'a [u8], keyed: bool) -> Option<Self> {
        let key = Self::take_key(body, keyed)?;
        let tag = varint::take(body).filter(|mark| *mark == COMPRESSED).and_then(|_| varint::take(body))?;
        Self::take_value(body, key, tag)
    }

    #[inline(always)]
    fn take_key(body: &mut &'a [u8], keyed: bool) -> Option<Option<&'a [u8]>> {
        Some(if keyed { Some(varint::take_bytes(body)?) } else { None })
    }

    #[inline(always)]
    fn take_value(body: &mut &'a [u8], key: Option<&'a [u8]>, tag: usize) -> Option<Self> {
        let mut stamp_ms = None;
        if tag & STAMPED != 0 {
            let (stamp, rest) = body.split_first_chunk()?;
            (stamp_ms, *body) = (Some(i64::from_le_bytes(*stamp)), rest);
        }
        Some(Self { key, value: Some(body.split_off(..(tag >> 1).checked_sub(1)?)?), stamp_ms })
    }

    /// Steps over a map entry whose two lengths take a byte each, and returns its key. Searches spend their time here.
    #[inline(always)]
    pub(crate) fn skip_short(body: &mut &'a [u8]) -> Option<&'a [u8]> {
        let key_len = usize::from(*body.first()?);
        let tag = usize::from(*body.get(1 + key_len)?);
        if key_len | tag >= 0x80 {
            return None;
        }
        let key = &body[1..1 + key_len];
        *body = body.get(2 + key_len + (tag >> 1).saturating_sub(1) + 8 * (tag & STAMPED)..)?;
        Some(key)
    }

    #[inline(always)]
    fn tag(&self) -> usize {
        self.value.map_or(TOMBSTONE, |value| (value.len() + 1) << 1 | usize::from(self.stamp_ms.is_some()))
    }

    #[inline(always)]
    pub(crate) fn encoded_len(&self) -> usize {
        let key = self.key.map_or(0, |key| varint::len(key.len()) + key.len());
        key + varint::len(self.tag()) + self.stamp_ms.map_or(0, |_| 8) + self.value.map_or(0, <[u8]>::len)
    }

    /// Fills `out`, which is exactly [`Self::encoded_len`] long.
    #[inline(always)]
    pub(crate) fn put(&self, mut out: &mut [u8]) {
        if let Some(key) = self.key {
            out = put_bytes(key, varint::put(key.len(), out));
        }
        out = varint::put(self.tag(), out);
        if let Some(stamp) = self.stamp_ms {
            out = put_bytes(&stamp.to_le_bytes(), out);
        }
        copy(self.value.unwrap_or_default(), out);
    }

    /// Appends everything but the value.
    #[inline(always)]
    pub(super) fn push_head(&self, compressed: bool, out: &mut Vec<u8>) {
        if let Some(key) = self.key {
            varint::push(key.len(), out);
            out.extend_from_slice(key);
        }
        if compressed {
            varint::push(COMPRESSED, out);
        }
        varint::push(self.tag(), out);
        if let Some(stamp) = self.stamp_ms {
            out.extend_from_slice(&stamp.to_le_bytes());
        }
    }

    #[inline(always)]
    pub(crate) fn push(&self, out: &mut Vec<u8>) {
        self.push_as(false, out);
    }

    #[inline(always)]
    pub(super) fn push_as(&self, compressed: bool, out: &mut Vec<u8>) {
        self.push_head(compressed, out);
        out.extend_from_slice(self.value.unwrap_or_default());
    }
}

#[inline(always)]
fn put_bytes<'a>(bytes: &[u8], out: &'a mut [u8]) -> &'a mut [u8] {
    let (front, rest) = out.split_at_mut(bytes.len());
    copy(bytes, front);
    rest
}

/// Without a call to `memcpy` for the lengths that numbers and short keys have.
#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    match from.len() {
        len @ 8..=16 if to.len() == len => {
            to[..8].copy_from_slice(&from[..8]);
            to[len - 8..].copy_from_slice(&from[len - 8..]);
        }
        _ => to.copy_from_slice(from),
    }
}
