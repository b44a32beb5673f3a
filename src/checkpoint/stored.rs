//! A data file in a checkpoint location.

use std::io::Read;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::name::{Attempt, Name};
use crate::budget::Budget;
use crate::error::Result;
use crate::sst::{KeyGroups, Packed, Unpacker};

/// What a commit record knows of a data file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) attempt: Attempt,
    pub(super) subtask: u16,
    pub(super) packed: Packed,
}

impl Stored {
    pub(super) fn name(&self) -> Name {
        Name::Data(self.attempt, self.subtask, self.packed.file)
    }

    pub(super) fn ranges(&self, folder: &Folder) -> impl Fn(Range<u64>) -> Result<Box<dyn Read + Send>> {
        let key = self.name().key();
        move |range| folder.0.open(&key, Some(range))
    }

    pub(super) fn verify(&self, folder: &Folder, budget: &Budget) -> Result<()> {
        let path = folder.path(self.name());
        let unpacker = Unpacker::open(&self.packed, &path, self.ranges(folder))?;
        let _buffers = budget.lease(unpacker.buffer_bytes());
        unpacker.unpack(KeyGroups::ALL, |_, _, _| Ok(()))
    }

    pub(super) fn copy(&self, source: &Folder, target: &Folder, budget: &Budget) -> Result<()> {
        let path = source.path(self.name());
        let unpacker = Unpacker::open(&self.packed, &path, self.ranges(source))?;
        let _buffers = budget.lease(unpacker.buffer_bytes());
        target.0.write(&self.name().key(), budget, &mut |sink| unpacker.copy(sink))
    }
}
