//! Reading the bodies that this process encoded, and ordering their map keys.

use std::borrow::Borrow;
use std::cmp::Ordering;

use smallvec::SmallVec;
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::sst::Entry;

/// Takes an entry from a body that this process encoded.
#[inline(always)]
pub(super) fn take_own<'a>(body: &mut &'a [u8], keyed: bool) -> Entry<'a> {
    Entry::take(body, keyed).expect("bodies in memory are well formed")
}

/// Steps over a map entry that this process encoded, and returns its key.
#[inline(always)]
pub(super) fn skip_own<'a>(body: &mut &'a [u8]) -> &'a [u8] {
    Entry::skip_short(body).unwrap_or_else(|| take_own(body, true).map_key())
}

/// Byte order. Most map keys differ within eight bytes, which spares the call to `memcmp`.
#[inline(always)]
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (a.split_first_chunk(), b.split_first_chunk()) {
        (Some((x, [])), Some((y, []))) => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        (Some((x, _)), Some((y, _))) if x != y => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
        // Timers of one window share their first eight bytes.
        (Some((_, a)), Some((_, b))) => match (a.first_chunk(), b.first_chunk()) {
            (Some(x), Some(y)) if x != y => u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)),
            _ => a.cmp(b),
        },
        _ => a.cmp(b),
    }
}

/// An owned map key. One that is short enough needs no allocation.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct MapKey(pub(super) SmallVec<u8, 16>);

/// A borrowed map key, for lookups. Both order by [`compare`].
#[derive(PartialEq, Eq, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct MapKeyRef([u8]);

impl MapKeyRef {
    #[inline(always)]
    pub(super) fn new(bytes: &[u8]) -> &Self {
        Self::ref_from_bytes(bytes).expect("any bytes are a map key")
    }
}

impl Borrow<MapKeyRef> for MapKey {
    #[inline(always)]
    fn borrow(&self) -> &MapKeyRef {
        MapKeyRef::new(&self.0)
    }
}

macro_rules! order_by_compare {
    ($($key:ty),*) => {$(
        impl Ord for $key {
            #[inline(always)]
            fn cmp(&self, other: &Self) -> Ordering {
                compare(&self.0, &other.0)
            }
        }

        impl PartialOrd for $key {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }
    )*};
}

order_by_compare!(MapKey, MapKeyRef);
