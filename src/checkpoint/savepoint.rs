//! Savepoints: copies of a checkpoint that belong to the user.
//!
//! A savepoint has the layout of a checkpoint location, with one record that is marked as such and no claim. All its
//! names are relative, so it can be moved.

use std::collections::HashSet;

use super::commit::{Commit, Contents, Part, Subtask};
use super::folder::Folder;
use super::location::CheckpointInfo;
use super::name::{COMMITS, DATA, EPOCHS, Name};
use super::stored::Stored;
use super::transfer::Transfers;
use crate::engine::Snapshot;
use crate::error::{Error, Result};

pub(super) fn check_vacant(target: &Folder) -> Result<()> {
    if !target.list(EPOCHS)?.is_empty() || target.list(COMMITS)?.iter().any(|name| !matches!(name, Name::Draft(_))) {
        let root = target.root();
        return Err(Error::Invalid(format!("{} holds a savepoint or checkpoints already", root.display())));
    }
    Ok(())
}

pub(super) fn write(
    source: &Folder,
    commit: &Commit,
    target: &Folder,
    transfers: &Transfers,
) -> Result<CheckpointInfo> {
    let mut writer = SavepointWriter::new(target.clone(), commit, transfers.clone())?;
    writer.copy(source, commit.parts.clone())?;
    writer.finish()
}

/// Builds a savepoint a few parts at a time. Unless it gets as far as the record, it removes its files again.
pub(crate) struct SavepointWriter {
    target: Folder,
    savepoint: Commit,
    transfers: Transfers,
    written: Vec<Name>,
}

impl SavepointWriter {
    pub(super) fn new(target: Folder, of: &Commit, transfers: Transfers) -> Result<Self> {
        check_vacant(&target)?;
        target.0.prepare(&[EPOCHS, COMMITS, DATA])?;
        let (retained, parts) = Default::default();
        let savepoint = Commit { is_savepoint: true, origin: None, retained, parts, ..*of };
        Ok(Self { target, savepoint, transfers, written: Vec::new() })
    }

    /// Adds parts whose files are in `source`.
    pub(super) fn copy(&mut self, source: &Folder, parts: Vec<Part>) -> Result<()> {
        let (stored, target, transfers) = (Part::stored_once(&parts), &self.target, &self.transfers);
        let names = HashSet::<_>::from_iter(stored.iter().map(Stored::name));
        // What an earlier try at this same savepoint left may be cut short.
        target.remove(target.list(DATA)?.into_iter().filter(|name| names.contains(name)))?;
        let advance = transfers.meter(self.savepoint.attempt.id, false, stored.iter().map(|it| it.packed.bytes).sum());
        self.written.extend(names);
        transfers.each(&stored, |stored| stored.copy(source, target, &transfers.budget, &advance))?;
        self.savepoint.parts.extend(parts);
        Ok(())
    }

    /// Adds a part with the files of `snapshot`.
    pub(crate) fn upload(&mut self, subtask: Subtask, contents: Contents, snapshot: &Snapshot) -> Result<()> {
        let (manifest, at, mut stored) = (snapshot.manifest().clone(), (self.savepoint.attempt, subtask.index), vec![]);
        let advance = self.transfers.meter(at.0.id, false, manifest.files().iter().map(|file| file.bytes).sum());
        for file in manifest.files() {
            let advance = |bytes| Ok::<_, Error>(bytes).map(&advance);
            stored.push(Stored::upload(&self.target, at, snapshot, *file, &self.transfers.budget, advance)?);
            self.written.extend(stored.last().map(Stored::name));
        }
        self.savepoint.parts.push(Part { subtask, contents, manifest, stored });
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<CheckpointInfo> {
        let Self { target, savepoint, written, .. } = &mut self;
        savepoint.parts.sort_by(|a, b| (&a.subtask.uid, a.subtask.index).cmp(&(&b.subtask.uid, b.subtask.index)));
        target.remove([Name::Draft(savepoint.attempt)])?;
        // Synced before the record, or a power cut could leave a savepoint without its files.
        target.0.sync(DATA)?;
        // The record may appear even if publishing it fails.
        written.clear();
        target.publish(savepoint)?;
        // Without it, a savepoint that loses its record looks like one that was deleted on purpose.
        target.0.mark(&Name::Witness(savepoint.attempt).key())?;
        Ok(CheckpointInfo::of(savepoint))
    }
}

impl Drop for SavepointWriter {
    fn drop(&mut self) {
        if !self.written.is_empty() {
            let _ = self.target.remove(self.written.drain(..));
        }
    }
}
