//! The names of files in a checkpoint location. Parsing accepts only what formatting produces, which is how our
//! files are told from anyone else's.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sst::FileId;

/// Numbers a store's checkpoints from 1. After a restore it goes on from the checkpoint that was restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckpointId(pub u64);

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One writer's try at one checkpoint. The greater of two is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) epoch: u64,
    pub(super) id: CheckpointId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Name {
    /// An empty file by which a writer claims an epoch.
    Epoch(u64),
    /// A commit record.
    Record(Attempt),
    /// A commit record that is still being written.
    Draft(Attempt),
    /// An empty file that says that a record was there, so that its loss is noticed.
    Witness(Attempt),
    /// An SST file, and the attempt that uploaded it.
    Data(Attempt, FileId),
}

impl Name {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.split_once('.')?;
        let mut parts = stem.split('-');
        let epoch = parts.next()?.parse().ok()?;
        let mut attempt = || Some(Attempt { epoch, id: CheckpointId(parts.next()?.parse().ok()?) });
        let name = match extension {
            "epoch" => Self::Epoch(epoch),
            "checkpoint" => Self::Record(attempt()?),
            "draft" => Self::Draft(attempt()?),
            "witness" => Self::Witness(attempt()?),
            _ => Self::Data(attempt()?, FileId::parse(parts.next()?)?),
        };
        (name.to_string() == text).then_some(name)
    }

    pub(super) fn attempt(self) -> Attempt {
        match self {
            Self::Epoch(epoch) => Attempt { epoch, id: CheckpointId(0) },
            Self::Record(attempt) | Self::Draft(attempt) | Self::Witness(attempt) | Self::Data(attempt, _) => attempt,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attempt { epoch, id: CheckpointId(id) } = self.attempt();
        match self {
            Self::Epoch(_) => write!(f, "{epoch:06}.epoch"),
            Self::Record(_) => write!(f, "{epoch:06}-{id:010}.checkpoint"),
            Self::Draft(_) => write!(f, "{epoch:06}-{id:010}.draft"),
            Self::Witness(_) => write!(f, "{epoch:06}-{id:010}.witness"),
            Self::Data(_, file) => write!(f, "{epoch:06}-{id:010}-{file}.sst"),
        }
    }
}
