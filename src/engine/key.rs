//! How callers name a row, and what they store in it.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

use crate::error::{Error, Result};
use crate::sst::{KeyGroup, Row};

/// The longest key and namespace together, and the longest map key: 65,535 bytes.
pub const KEY_BYTES_MAX: usize = u16::MAX as usize;

/// The longest value, list element or map value: 2 GiB.
pub const VALUE_BYTES_MAX: usize = 1 << 31;

/// A key in its key group, with a namespace. It is hashed once, and serves any number of calls on any state.
#[derive(Clone, Copy, Debug)]
pub struct RowKey<'a> {
    pub(super) group: u16,
    pub(super) key: &'a [u8],
    pub(super) namespace: &'a [u8],
    /// For tables in memory. Unlike the hash in files it is seeded at random, so keys cannot be built to collide.
    pub(super) hash: u64,
}

impl<'a> RowKey<'a> {
    /// Fails if the key and the namespace together are longer than [`KEY_BYTES_MAX`].
    #[inline]
    pub fn new(group: KeyGroup, key: &'a [u8], namespace: &'a [u8]) -> Result<Self> {
        check_len("the key with its namespace", key.len() + namespace.len(), KEY_BYTES_MAX)?;
        Ok(Self::unchecked(group.0, key, namespace))
    }

    #[inline]
    pub(super) fn unchecked(group: u16, key: &'a [u8], namespace: &'a [u8]) -> Self {
        let seed = u64::from(group) << 48 | (key.len() as u64) << 32 | (namespace.len() as u64) << 16;
        let mut hasher = FoldHasher::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15), SharedSeed::global_random());
        hasher.write(key);
        if !namespace.is_empty() {
            hasher.write(namespace);
        }
        Self { group, key, namespace, hash: hasher.finish() }
    }

    /// The key group.
    pub fn group(&self) -> KeyGroup {
        KeyGroup(self.group)
    }

    /// The key.
    pub fn key(&self) -> &'a [u8] {
        self.key
    }

    /// The namespace.
    pub fn namespace(&self) -> &'a [u8] {
        self.namespace
    }

    /// The same key in another namespace.
    #[inline]
    pub fn in_namespace(self, namespace: &'a [u8]) -> Result<Self> {
        Self::new(self.group(), self.key, namespace)
    }

    #[inline]
    pub(super) fn row(&self) -> Row<'a> {
        Row::new(self.group, self.key, self.namespace)
    }
}

#[inline]
pub(crate) fn check_len(what: &str, len: usize, max: usize) -> Result<()> {
    #[cold]
    fn too_long(what: &str, len: usize, max: usize) -> Error {
        Error::Invalid(format!("{what} is {len} bytes long, and the limit is {max}"))
    }
    if len > max { Err(too_long(what, len, max)) } else { Ok(()) }
}

/// A value, list element or map value, with the time from which its TTL counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a> {
    /// The stored bytes.
    pub bytes: &'a [u8],
    /// On a write, `None` means the store's time. On a read it means that the state has never had a TTL, or that its
    /// clock has not started.
    pub stamp_ms: Option<i64>,
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Item<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self { bytes: bytes.as_ref(), stamp_ms: None }
    }
}
