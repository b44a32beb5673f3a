//! A data file in a checkpoint location.

use std::io::Read;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::name::{Attempt, Name};
use crate::budget::Budget;
use crate::engine::Snapshot;
use crate::error::Result;
use crate::sst::{FileInfo, Packed, Unpacker};

/// What a commit record knows of a data file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) attempt: Attempt,
    pub(super) subtask: u16,
    pub(super) packed: Packed,
}

impl Stored {
    /// Packs a file of `snapshot` into `folder`, or leaves nothing there. `advance` is told of progress, and may cancel.
    pub(super) fn upload(
        folder: &Folder,
        (attempt, subtask): (Attempt, u16),
        snapshot: &Snapshot,
        file: FileInfo,
        budget: &Budget,
        advance: impl Fn(u64) -> Result<()>,
    ) -> Result<Self> {
        let (name, mut packed) = (Name::Data(attempt, subtask, file.id), None);
        let written = folder.0.write(&name.key(), budget, &mut |sink| {
            packed = Some(snapshot.pack(file, |bytes, covered| advance(covered).and_then(|()| sink(bytes)))?);
            Ok(())
        });
        written.inspect_err(|_| _ = folder.remove([name]))?;
        Ok(Self { attempt, subtask, packed: packed.expect("a write that succeeds has produced its bytes") })
    }

    pub(super) fn name(&self) -> Name {
        Name::Data(self.attempt, self.subtask, self.packed.file)
    }

    pub(super) fn ranges(&self, folder: &Folder) -> impl Fn(Range<u64>) -> Result<Box<dyn Read + Send>> {
        let key = self.name().key();
        move |range| folder.0.open(&key, Some(range))
    }

    /// Checks every stored byte. They passed their file's digest when they were packed, so none is decompressed.
    pub(super) fn verify(&self, folder: &Folder, budget: &Budget, advance: impl Fn(u64)) -> Result<()> {
        let path = folder.path(self.name());
        let unpacker = Unpacker::open(&self.packed, &path, self.ranges(folder))?;
        let _buffers = budget.lease(unpacker.buffer_bytes());
        unpacker.copy(|bytes| {
            advance(bytes.len() as u64);
            Ok(())
        })
    }

    pub(super) fn copy(&self, source: &Folder, target: &Folder, budget: &Budget, advance: impl Fn(u64)) -> Result<()> {
        let path = source.path(self.name());
        let unpacker = Unpacker::open(&self.packed, &path, self.ranges(source))?;
        let _buffers = budget.lease(unpacker.buffer_bytes());
        target.0.write(&self.name().key(), budget, &mut |sink| {
            unpacker.copy(|bytes| sink(bytes).map(|()| advance(bytes.len() as u64)))
        })
    }
}
