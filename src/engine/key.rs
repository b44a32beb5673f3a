//! How callers name a row, and what they store in it.

use std::hash::{BuildHasher, Hasher};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;

use crate::cpu::Loaded;
use crate::error::{Error, Result};
use crate::sst::{Entry, Horizon, KeyGroup, Row};

/// The longest key and namespace together: 65,535 bytes.
pub const KEY_BYTES_MAX: usize = u16::MAX as usize;

/// The longest map key: 16 MiB. SQL joins use whole records as map keys.
pub const MAP_KEY_BYTES_MAX: usize = 16 << 20;

/// The longest value, list element or map value: 2 GiB.
pub const VALUE_BYTES_MAX: usize = 1 << 31;

/// Both halves of a short key are mixed with something secret, or a chosen half could cancel the other.
static RANDOM: LazyLock<(u64, &SharedSeed)> =
    LazyLock::new(|| (foldhash::fast::RandomState::default().hash_one(0), SharedSeed::global_random()));

/// A key in its key group, with a namespace. It is hashed once, and serves any number of calls on any state.
#[derive(Clone, Copy, Debug)]
pub struct RowKey<'a> {
    pub(super) group: u16,
    pub(super) key: &'a [u8],
    pub(super) namespace: &'a [u8],
    /// For tables in memory. Unlike the hash in files it is seeded at random, so keys cannot be built to collide.
    pub(super) hash: u64,
    /// The same without the namespace.
    key_hash: u64,
}

impl<'a> RowKey<'a> {
    /// Fills a place where there is no key. It is never looked up.
    pub(crate) const NONE: Self = Self { group: 0, key: &[], namespace: &[], hash: 0, key_hash: 0 };

    /// Fails if the key and the namespace together are longer than [`KEY_BYTES_MAX`].
    #[inline]
    pub fn new(group: KeyGroup, key: &'a [u8], namespace: &'a [u8]) -> Result<Self> {
        Self::of_loaded(group, Loaded::new(key))?.in_namespace(namespace)
    }

    #[inline(always)]
    pub(crate) fn of_loaded(group: KeyGroup, key: Loaded<'a>) -> Result<Self> {
        check_len("the key", key.bytes.len(), KEY_BYTES_MAX)?;
        let key_hash = absorb(group.0.into(), key);
        Ok(Self { group: group.0, key: key.bytes, namespace: &[], key_hash, hash: key_hash })
    }

    /// For a name that has been stored, and is therefore within the limit.
    #[inline]
    pub(super) fn stored(group: u16, key: &'a [u8], namespace: &'a [u8]) -> Self {
        Self::new(KeyGroup(group), key, namespace).expect("stored names are within the limit")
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
        self.in_loaded_namespace(Loaded::new(namespace))
    }

    #[inline(always)]
    pub(crate) fn in_loaded_namespace(self, namespace: Loaded<'a>) -> Result<Self> {
        check_len("the key with its namespace", self.key.len() + namespace.bytes.len(), KEY_BYTES_MAX)?;
        let hash = if namespace.bytes.is_empty() { self.key_hash } else { absorb(self.key_hash, namespace) };
        Ok(Self { namespace: namespace.bytes, hash, ..self })
    }

    /// The same row, with copies of its key and namespace.
    #[inline(always)]
    pub(super) fn with_bytes<'b>(&self, key: &'b [u8], namespace: &'b [u8]) -> RowKey<'b> {
        RowKey { group: self.group, key, namespace, hash: self.hash, key_hash: self.key_hash }
    }

    #[inline]
    pub(super) fn row(&self) -> Row<'a> {
        Row::new(self.group, self.key, self.namespace)
    }
}

#[inline(always)]
fn absorb(hash: u64, Loaded { bytes, short }: Loaded<'_>) -> u64 {
    let random = &*RANDOM;
    let seed = (hash ^ (bytes.len() as u64) << 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut hasher = FoldHasher::with_seed(seed ^ random.0, random.1);
    match short {
        Some(padded) => hasher.write_u128(padded),
        None => hasher.write(bytes),
    }
    hasher.finish()
}

#[inline(always)]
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

impl<'a> Item<'a> {
    /// What a read sees of `entry`.
    #[inline(always)]
    pub(super) fn live(Entry { value, stamp_ms, .. }: Entry<'a>, horizon: Horizon) -> Option<Self> {
        let bytes = value.filter(|_| !horizon.expired(stamp_ms))?;
        Some(Self { bytes, stamp_ms: horizon.stamp(stamp_ms) })
    }

    /// The entry that a write stores, in a state that `stamps` or does not.
    #[inline(always)]
    pub(super) fn entry(self, stamps: bool, now_ms: impl FnOnce() -> i64) -> Entry<'a> {
        // Until the clock has started there is no time to stamp.
        let stamp_ms = stamps.then(|| self.stamp_ms.unwrap_or_else(now_ms)).filter(|stamp| *stamp != i64::MIN);
        Entry { key: None, value: Some(self.bytes), stamp_ms }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Item<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self { bytes: bytes.as_ref(), stamp_ms: None }
    }
}
