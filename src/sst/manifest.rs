//! Manifests: which files make up a store at one moment, in what order, and what their states mean.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::per_group::PerGroup;
use super::row::{KeyGroups, RowKind, Span};
use super::seal::{self, Magic};
use crate::error::{Error, Result};

const MAGIC: Magic = *b"SILT.MAN";

/// Names one SST file's content, across all stores and for all time. It displays as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId([u8; 16]);

impl FileId {
    /// `writer` is drawn afresh each time a store opens; `number` counts its files.
    pub(crate) fn new(writer: u64, number: u64) -> Self {
        Self((u128::from(writer) << 64 | u128::from(number)).to_be_bytes())
    }

    /// Accepts only what `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let id = Self(u128::from_str_radix(text, 16).ok()?.to_be_bytes());
        (id.to_string() == text).then_some(id)
    }

    /// The name of the file in a working directory.
    pub fn file_name(self) -> String {
        format!("silt-{self}.sst")
    }

    /// The reverse of [`Self::file_name`].
    pub fn of_file_name(name: &str) -> Option<Self> {
        Self::parse(name.strip_prefix("silt-")?.strip_suffix(".sst")?)
    }

    /// Seeds the checksums in the file.
    pub(super) fn seed(self) -> u64 {
        xxh3_64(&self.0)
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An SST file as a manifest knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its identity.
    pub id: FileId,
    /// Its length.
    pub bytes: u64,
    /// The XXH3-128 of all its bytes.
    #[serde(with = "postcard::fixint::le")]
    pub digest: u128,
}

/// Which entries of a state have expired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Horizon {
    /// Entries stamped earlier have expired. It never decreases, whatever happens to the TTL.
    pub(crate) live_from_ms: i64,
    /// When the state first had a TTL. Older entries have no stamp, and count as written then.
    pub(crate) ttl_since_ms: Option<i64>,
}

impl Horizon {
    /// That of a state which has never had a TTL.
    pub(crate) const NONE: Self = Self { live_from_ms: i64::MIN, ttl_since_ms: None };

    /// The time from which an entry's TTL counts. `i64::MIN` stands for a clock that has not started.
    #[inline]
    pub(crate) fn stamp(self, stamp_ms: Option<i64>) -> Option<i64> {
        stamp_ms.or(self.ttl_since_ms.filter(|since| *since != i64::MIN))
    }

    #[inline]
    pub(crate) fn expired(self, stamp_ms: Option<i64>) -> bool {
        self.stamp(stamp_ms).is_some_and(|stamp| stamp < self.live_from_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StateRecord {
    pub(crate) name: String,
    pub(crate) kind: RowKind,
    /// The host's description of the state's types. The engine only compares it.
    pub(crate) schema: Vec<u8>,
    /// The TTL that was last registered. It is kept for people to read; expiry follows `horizon`.
    pub(crate) ttl_ms: Option<i64>,
    pub(crate) horizon: PerGroup<Horizon>,
}

/// The rows of a file within a span.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SliceRecord {
    /// An index into the manifest's files.
    pub(crate) file: u32,
    pub(crate) span: Span,
    /// For each state of the file, an index into the manifest's states; `None` where it has been dropped. A name
    /// that comes back is a new state, which older files do not map to.
    pub(crate) states: Vec<Option<u32>>,
    /// An estimate of the bytes in older runs that the whole file supersedes. It steers compaction.
    pub(crate) supersedes_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ManifestData {
    pub(crate) groups: KeyGroups,
    pub(crate) time_ms: PerGroup<i64>,
    /// The position at which compaction resumes its sweep.
    pub(crate) sweep_from: u64,
    pub(crate) states: Vec<StateRecord>,
    pub(crate) files: Vec<FileInfo>,
    /// Newest first. Within a run, slices ascend; where two overlap, the later one is the newer.
    pub(crate) runs: Vec<Vec<SliceRecord>>,
}

impl ManifestData {
    fn check(&self) -> Result<(), &'static str> {
        let groups = KeyGroups::new(self.groups.first().0, self.groups.last().0).map_err(|_| "bad key groups")?;
        let (mut names, mut ids) = (HashSet::new(), HashSet::new());
        if !self.states.iter().all(|state| names.insert(&state.name)) || !self.files.iter().all(|f| ids.insert(f.id)) {
            return Err("a state or a file is listed twice");
        }
        if !self.time_ms.is_sorted() || !self.states.iter().all(|s| s.horizon.is_sorted()) {
            return Err("key groups are out of order");
        }
        for run in &self.runs {
            if !run.is_sorted_by(|a, b| a.span.first <= b.span.first && a.span.last <= b.span.last) {
                return Err("the slices of a run are out of order");
            }
            for slice in run {
                let mut seen = HashSet::new();
                let known = |state: &u32| (*state as usize) < self.states.len() && seen.insert(*state);
                if slice.file as usize >= self.files.len() || !slice.states.iter().flatten().all(known) {
                    return Err("a slice names an unknown file or state");
                }
                if slice.span.intersect(groups.span()) != Some(slice.span) {
                    return Err("a slice lies outside the key groups");
                }
            }
        }
        Ok(())
    }
}

/// Describes a snapshot. With the files that it lists, it is all that a restore needs.
///
/// Through serde it is the bytes of [`Self::to_bytes`], so it keeps its version and checks wherever it is embedded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<u8>", try_from = "Vec<u8>")]
pub struct Manifest(pub(crate) ManifestData);

impl From<Manifest> for Vec<u8> {
    fn from(manifest: Manifest) -> Self {
        manifest.to_bytes()
    }
}

impl TryFrom<Vec<u8>> for Manifest {
    type Error = Error;

    fn try_from(bytes: Vec<u8>) -> Result<Self> {
        Self::from_bytes(&bytes, "the manifest")
    }
}

impl Manifest {
    /// The key groups that the snapshot covers.
    pub fn key_groups(&self) -> KeyGroups {
        self.0.groups
    }

    /// The snapshot's files.
    pub fn files(&self) -> &[FileInfo] {
        &self.0.files
    }

    /// The manifest as versioned, checksummed bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        seal::seal(MAGIC, &self.0)
    }

    /// Reads what [`Self::to_bytes`] wrote. Errors name `origin` as the file.
    pub fn from_bytes(bytes: &[u8], origin: impl AsRef<Path>) -> Result<Self> {
        let data: ManifestData = seal::unseal(MAGIC, bytes, origin.as_ref())?;
        data.check().map_err(|check| Error::corrupt(origin.as_ref(), 0, check))?;
        Ok(Self(data))
    }
}
