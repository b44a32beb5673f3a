//! The commit record: the one file whose appearance completes a checkpoint of a whole job.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::name::{Attempt, Name};
use super::operator::OperatorState;
use super::report::Tally;
use super::stored::Stored;
use crate::codec::Shape;
use crate::error::{Error, Result};
use crate::sst::seal::{self, Magic};
use crate::sst::{KeyGroups, Manifest};

const MAGIC: Magic = *b"SILT.CHK";

/// Where the source stood, as the application encoded it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) shape: Shape,
    pub(crate) bytes: Vec<u8>,
}

/// One store's place in a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subtask {
    /// Names the operator.
    pub(crate) uid: String,
    pub(crate) max_parallelism: u16,
    pub(crate) parallelism: u16,
    pub(crate) index: u16,
}

impl Subtask {
    pub(crate) fn key_groups(&self) -> Result<KeyGroups> {
        KeyGroups::of_subtask(self.index, self.parallelism, self.max_parallelism)
    }
}

/// What a store checkpoints beside its engine's snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) position: Position,
    pub(crate) operator_states: Vec<Arc<OperatorState>>,
    pub(crate) reading: Arc<Reading>,
}

/// What a reader needs to know beyond the manifest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// The names of the states that may be served.
    pub(crate) queryable: BTreeSet<String>,
    /// If so, the wall clock says nothing about what has expired.
    pub(crate) ttl_in_event_time: bool,
}

/// One store's part of a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) subtask: Subtask,
    pub(crate) contents: Contents,
    pub(crate) manifest: Manifest,
    /// One for each file of the manifest.
    pub(super) stored: Vec<Stored>,
}

impl Part {
    /// The states that are marked as queryable in each of `parts`.
    pub(crate) fn queryable(parts: &[Self]) -> BTreeSet<String> {
        let marks = parts.iter().map(|part| part.contents.reading.queryable.clone());
        marks.reduce(|all, marked| &all & &marked).unwrap_or_default()
    }

    /// Each data file once, although subtasks share files after a rescale.
    pub(super) fn stored_once(parts: &[Self]) -> Vec<Stored> {
        let mut all: Vec<_> = parts.iter().flat_map(|part| &part.stored).copied().collect();
        all.sort_unstable_by_key(Stored::name);
        all.dedup_by_key(|stored| stored.name());
        all
    }

    pub(super) fn is_sound(&self) -> bool {
        self.subtask.key_groups().is_ok_and(|groups| groups == self.manifest.key_groups())
            && self.stored.iter().map(|stored| stored.packed.file).eq(self.manifest.files().iter().map(|file| file.id))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Origin {
    /// Of its record.
    #[serde(with = "postcard::fixint::le")]
    pub(super) digest: u128,
    /// Where it was then.
    pub(super) location: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) attempt: Attempt,
    pub(super) is_savepoint: bool,
    /// The wall clock, for people to read.
    pub(super) completed_at_ms: i64,
    /// The savepoint that the job last started from.
    pub(super) origin: Option<Origin>,
    /// The older checkpoints that stay, newest first.
    pub(super) retained: Vec<Attempt>,
    /// By uid, then by subtask.
    pub(super) parts: Vec<Part>,
}

impl Commit {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        seal::seal(MAGIC, self)
    }

    pub(super) fn digest(&self) -> u128 {
        xxh3_128(&self.to_bytes())
    }

    pub(super) fn from_bytes(bytes: &[u8], attempt: Attempt, path: &Path) -> Result<Self> {
        let commit: Self = seal::unseal(MAGIC, bytes, path)?;
        if commit.attempt != attempt {
            return Err(Error::corrupt(path, 0, "it is the record of another checkpoint"));
        }
        if !commit.parts.iter().all(Part::is_sound) {
            return Err(Error::corrupt(path, 0, "a subtask does not match its manifest"));
        }
        Ok(commit)
    }

    /// The parts of each operator.
    pub(super) fn operators(&self) -> impl Iterator<Item = &[Part]> {
        self.parts.chunk_by(|a, b| a.subtask.uid == b.subtask.uid)
    }

    pub(super) fn stored(&self) -> Vec<Stored> {
        Part::stored_once(&self.parts)
    }

    /// The record and its data.
    pub(super) fn names(&self) -> Vec<Name> {
        self.stored().iter().map(Stored::name).chain([Name::Record(self.attempt)]).collect()
    }

    /// The files that were uploaded after `previous`, and the others.
    pub(super) fn tallies(&self, previous: Option<Attempt>) -> (Tally, Tally) {
        let (new, reused): (Vec<_>, Vec<_>) = self.stored().into_iter().partition(|it| Some(it.attempt) > previous);
        (Tally::of(new.iter().map(|it| it.packed.bytes)), Tally::of(reused.iter().map(|it| it.packed.bytes)))
    }
}
