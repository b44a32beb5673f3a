//! The names of files in a checkpoint location. Parsing accepts only what formatting produces, which is how our
//! files are told from anyone else's.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::sst::FileId;

pub(super) const EPOCHS: &str = "epochs";
pub(super) const COMMITS: &str = "commits";
pub(super) const DATA: &str = "data";

/// Numbers a job's checkpoints in ascending order. After a restore it goes on from the newest completed one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckpointId(pub u64);

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of a job, between two restores. The greater of two has replaced the lesser.
///
/// Two that start at once may take the same number. The random part then keeps their names apart and decides between
/// them, so the storage needs no conditional writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Epoch {
    pub(super) number: u64,
    pub(super) random: u32,
}

/// One run's try at one checkpoint. The greater of two is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub(super) epoch: Epoch,
    pub(super) id: CheckpointId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Name {
    /// An empty file that says that a record was there, so that its loss is noticed. It is in another folder, so that
    /// the loss of a whole folder is noticed too.
    Witness(Attempt),
    /// A commit record that is still being written.
    Draft(Attempt),
    /// A commit record.
    Record(Attempt),
    /// An SST file, with the attempt and the subtask that uploaded it.
    Data(Attempt, u16, FileId),
    /// An empty file by which a run claims the location.
    Claim(Epoch),
}

impl Name {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (stem, extension) = text.split_once('.')?;
        let mut parts = stem.split('-');
        let (number, random) = parts.next()?.split_once('_')?;
        let epoch = Epoch { number: number.parse().ok()?, random: u32::from_str_radix(random, 16).ok()? };
        let mut attempt = || Some(Attempt { epoch, id: CheckpointId(parts.next()?.parse().ok()?) });
        let name = match extension {
            "epoch" => Self::Claim(epoch),
            "checkpoint" => Self::Record(attempt()?),
            "draft" => Self::Draft(attempt()?),
            "witness" => Self::Witness(attempt()?),
            _ => Self::Data(attempt()?, parts.next()?.parse().ok()?, FileId::parse(parts.next()?)?),
        };
        (name.to_string() == text).then_some(name)
    }

    pub(super) fn attempt(self) -> Attempt {
        match self {
            Self::Claim(epoch) => Attempt { epoch, id: CheckpointId(0) },
            Self::Record(attempt) | Self::Draft(attempt) | Self::Witness(attempt) | Self::Data(attempt, ..) => attempt,
        }
    }

    pub(super) fn folder(self) -> &'static str {
        match self {
            Self::Claim(_) | Self::Witness(_) => EPOCHS,
            Self::Record(_) | Self::Draft(_) => COMMITS,
            Self::Data(..) => DATA,
        }
    }

    pub(super) fn key(self) -> String {
        format!("{}/{self}", self.folder())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Attempt { epoch: Epoch { number, random }, id: CheckpointId(id) } = self.attempt();
        write!(f, "{number:06}_{random:08x}")?;
        match self {
            Self::Claim(_) => write!(f, ".epoch"),
            Self::Record(_) => write!(f, "-{id:010}.checkpoint"),
            Self::Draft(_) => write!(f, "-{id:010}.draft"),
            Self::Witness(_) => write!(f, "-{id:010}.witness"),
            Self::Data(_, subtask, file) => write!(f, "-{id:010}-{subtask}-{file}.data"),
        }
    }
}
