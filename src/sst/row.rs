//! How rows are named and ordered.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::cpu::Loaded;
use crate::error::{Error, Result};

/// What the rows of a state hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowKind {
    /// One value.
    Value,
    /// Elements in the order in which they were appended.
    List,
    /// Entries in the byte order of their keys.
    Map,
}

impl fmt::Display for RowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "value",
            Self::List => "list",
            Self::Map => "map",
        })
    }
}

/// The unit in which keys move between stores when a job is rescaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyGroup(pub u16);

impl KeyGroup {
    /// The subtask that owns this group: the inverse of [`KeyGroups::of_subtask`].
    pub fn subtask(self, parallelism: u16, max_parallelism: u16) -> u16 {
        (u32::from(self.0) * u32::from(parallelism) / u32::from(max_parallelism.max(1))) as u16
    }
}

/// An inclusive range of key groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyGroups {
    first: u16,
    last: u16,
}

impl KeyGroups {
    pub(crate) const ALL: Self = Self { first: 0, last: Self::COUNT_MAX - 1 };

    /// The most key groups that a job can have.
    pub const COUNT_MAX: u16 = 32_768;

    /// The groups from `first` to `last`.
    pub fn new(first: u16, last: u16) -> Result<Self> {
        if first > last || last >= Self::COUNT_MAX {
            let max = Self::COUNT_MAX - 1;
            return Err(Error::Invalid(format!("key groups {first} to {last} are not a range within 0 to {max}")));
        }
        Ok(Self { first, last })
    }

    /// The groups of subtask `index` of `parallelism`, in a job with `max_parallelism` groups. They are Flink's.
    pub fn of_subtask(index: u16, parallelism: u16, max_parallelism: u16) -> Result<Self> {
        if !(1..=Self::COUNT_MAX).contains(&max_parallelism) {
            return Err(Error::Invalid(format!("the maximum parallelism is {max_parallelism}, not 1 to 32768")));
        }
        if index >= parallelism || parallelism > max_parallelism {
            return Err(Error::Invalid(format!(
                "there is no subtask {index} of {parallelism} with a maximum parallelism of {max_parallelism}"
            )));
        }
        let start = |index: u16| (u32::from(index) * u32::from(max_parallelism)).div_ceil(parallelism.into()) as u16;
        Self::new(start(index), start(index + 1) - 1)
    }

    /// The lowest group.
    pub fn first(self) -> KeyGroup {
        KeyGroup(self.first)
    }

    /// The highest group.
    pub fn last(self) -> KeyGroup {
        KeyGroup(self.last)
    }

    /// Whether `group` is in the range.
    #[inline]
    pub fn contains(self, group: KeyGroup) -> bool {
        (self.first..=self.last).contains(&group.0)
    }

    /// The groups in both ranges.
    pub fn intersect(self, other: Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }

    /// The groups in ascending order.
    pub fn iter(self) -> impl Iterator<Item = KeyGroup> {
        (self.first..=self.last).map(KeyGroup)
    }

    pub(crate) fn span(self) -> Span {
        Span::of_groups(self.first, self.last)
    }
}

impl fmt::Display for KeyGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.first, self.last)
    }
}

/// The hash that orders rows. The format fixes it.
#[inline(always)]
pub(crate) fn key_hash(key: Loaded<'_>) -> u64 {
    match key.short {
        Some(padded) => xxh3_64_with_seed(&padded.to_le_bytes(), key.bytes.len() as u64),
        None => long_key_hash(key.bytes),
    }
}

#[inline(never)]
fn long_key_hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// The name of a row within its state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row<'a> {
    pub(crate) group: u16,
    pub(crate) key: &'a [u8],
    pub(crate) namespace: &'a [u8],
    pub(crate) key_hash: u64,
}

impl<'a> Row<'a> {
    #[inline]
    pub(crate) fn new(group: u16, key: &'a [u8], namespace: &'a [u8]) -> Self {
        Self { group, key, namespace, key_hash: key_hash(Loaded::new(key)) }
    }

    /// The part of the key's hash that orders rows within a section.
    #[inline]
    pub(crate) fn order_hash(&self) -> u32 {
        (self.key_hash >> 32) as u32
    }

    /// Where the row lies in the space that slices divide. It does not depend on the state, so stores that
    /// number their states differently agree on it.
    #[inline]
    pub(crate) fn position(&self) -> u64 {
        u64::from(self.group) << 32 | u64::from(self.order_hash())
    }

    /// The order of two rows of one section.
    #[inline]
    pub(crate) fn order(&self, other: &Row<'_>) -> Ordering {
        (self.order_hash(), self.key, self.namespace).cmp(&(other.order_hash(), other.key, other.namespace))
    }
}

/// An inclusive range of positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl Span {
    pub(crate) fn of_groups(first: u16, last: u16) -> Self {
        Self { first: u64::from(first) << 32, last: u64::from(last) << 32 | u64::from(u32::MAX) }
    }

    pub(crate) fn first_group(self) -> u16 {
        (self.first >> 32) as u16
    }

    pub(crate) fn last_group(self) -> u16 {
        (self.last >> 32) as u16
    }

    pub(crate) fn intersect(self, other: Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }

    /// What is left below and above `hole`.
    pub(crate) fn without(self, hole: Self) -> impl Iterator<Item = Self> {
        let below = (self.first < hole.first).then(|| Self { first: self.first, last: self.last.min(hole.first - 1) });
        let above = (self.last > hole.last).then(|| Self { first: self.first.max(hole.last + 1), last: self.last });
        below.into_iter().chain(above)
    }

    pub(crate) fn width(self) -> u64 {
        self.last - self.first + 1
    }
}
