//! The commit record: the one file whose appearance completes a checkpoint.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::location::Location;
use super::name::{Attempt, Name};
use super::operator::OperatorState;
use crate::codec::Shape;
use crate::error::{Error, Result};
use crate::sst::Manifest;
use crate::sst::seal::{self, Magic};

const MAGIC: Magic = *b"SILT.CHK";

/// Where the source stood, as the application encoded it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) shape: Shape,
    pub(crate) bytes: Vec<u8>,
}

/// What a checkpoint holds beside the engine's snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// The number of key groups of the whole job, on which each key's group depends.
    pub(crate) max_parallelism: u16,
    pub(crate) position: Position,
    pub(crate) operator_states: Vec<Arc<OperatorState>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Commit {
    pub(super) attempt: Attempt,
    /// The older checkpoints that stay, newest first.
    pub(super) retained: Vec<Attempt>,
    pub(super) contents: Contents,
    pub(super) manifest: Manifest,
    /// For each file of the manifest, the attempt that uploaded it.
    pub(super) uploads: Vec<Attempt>,
}

impl Commit {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        seal::seal(MAGIC, self)
    }

    pub(super) fn read(location: &Location, attempt: Attempt) -> Result<Self> {
        let path = location.path(Name::Record(attempt));
        let commit: Self = seal::unseal(MAGIC, &location.read(Name::Record(attempt))?, &path)?;
        if commit.attempt != attempt {
            return Err(Error::corrupt(&path, 0, "it is the record of another checkpoint"));
        }
        if commit.uploads.len() != commit.manifest.files().len() {
            return Err(Error::corrupt(&path, 0, "its uploads are not the files of its manifest"));
        }
        Ok(commit)
    }

    pub(super) fn data(&self) -> impl Iterator<Item = Name> {
        self.uploads.iter().zip(self.manifest.files()).map(|(attempt, file)| Name::Data(*attempt, file.id))
    }
}
