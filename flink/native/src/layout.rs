//! How Flink's bytes map to the engine's items and timers.

use std::time::Duration;

use siltstone::engine::{Item, RowKind, StateSpec, TimerRef};
use siltstone::{Error, Result};

use crate::wire::malformed;

/// The engine stores it as a state's schema, so files are never read under another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Plain,
    /// Flink begins each item with the time of its last access. That becomes the engine's stamp, so compaction
    /// expires items without knowing their serializer.
    Stamped,
    Timers,
}

impl Layout {
    /// In the order of `StoredState.Layout`.
    const ALL: [Self; 3] = [Self::Plain, Self::Stamped, Self::Timers];

    fn schema(self) -> &'static [u8] {
        match self {
            Self::Plain => b"flink",
            Self::Stamped => b"flink ttl",
            Self::Timers => b"flink timers",
        }
    }

    pub(crate) fn of_ordinal(ordinal: i32) -> Result<Self> {
        Self::ALL.get(ordinal as usize).copied().ok_or_else(malformed)
    }

    pub(crate) fn of(spec: &StateSpec) -> Result<Self> {
        let foreign = || Error::Incompatible(format!("state {:?} was not written by the Flink backend", spec.name));
        Self::ALL.into_iter().find(|layout| layout.schema() == spec.schema).ok_or_else(foreign)
    }

    /// Items are dropped `ttl_ms` after their stamp, and never if that is `i64::MAX`. Flink hides them itself.
    pub(crate) fn spec(self, name: String, kind: RowKind, ttl_ms: i64) -> StateSpec {
        let ttl = (self == Self::Stamped).then(|| Duration::from_millis(ttl_ms.unsigned_abs()));
        let mut spec = StateSpec::new(name, kind).ttl(ttl);
        (spec.schema, spec.hide_expired, spec.clean_up) = (self.schema().to_vec(), false, ttl_ms != i64::MAX);
        spec
    }

    #[inline(always)]
    pub(crate) fn item(self, bytes: &[u8]) -> Result<Item<'_>> {
        if self != Self::Stamped {
            return Ok(bytes.into());
        }
        let unstamped = || Error::Invalid("a value of a state with a TTL has no timestamp".to_owned());
        let (stamp, bytes) = bytes.split_first_chunk().ok_or_else(unstamped)?;
        Ok(Item { bytes, stamp_ms: Some(i64::from_be_bytes(*stamp)) })
    }

    /// The reverse of [`Self::item`].
    #[inline(always)]
    pub(crate) fn push(self, out: &mut Vec<u8>, item: Item<'_>) {
        if self == Self::Stamped {
            out.extend_from_slice(&item.stamp_ms.unwrap_or(i64::MIN).to_be_bytes());
        }
        out.extend_from_slice(item.bytes);
    }
}

/// Appends a timer as Flink's `TimerSerializer` writes it.
#[inline]
pub(crate) fn push_timer(out: &mut Vec<u8>, timer: TimerRef<'_>) {
    out.extend_from_slice(&(timer.time_ms ^ i64::MIN).to_be_bytes());
    out.extend_from_slice(timer.key);
    out.extend_from_slice(timer.namespace);
}
