//! A completed checkpoint as a reader has it: its record, and the files that it can fetch. Reading claims no epoch.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use super::commit::{Commit, Part};
use super::folder::Folder;
use super::location::{CheckpointInfo, Location};
use super::name::{Attempt, CheckpointId, Name};
use super::report::Tally;
use super::savepoint::{self, SavepointWriter};
use super::stored::Stored;
use super::transfer::Transfers;
use crate::engine::{FileId, Restore};
use crate::error::{Error, Result};
use crate::sync::Mutex;

#[derive(Clone)]
pub(crate) struct Opened {
    folder: Folder,
    commit: Commit,
    pub(crate) transfers: Transfers,
}

impl Opened {
    /// Without an id, the newest.
    pub(crate) fn new(location: &Location, id: Option<CheckpointId>) -> Result<Self> {
        let folder = location.folder()?;
        let commit = match (id.map_or_else(|| folder.newest(), |id| folder.newest_or(id))?, id) {
            (None, _) => return Err(Error::Invalid(format!("{location} holds no checkpoint or savepoint"))),
            (Some(newest), None) => newest,
            (newest, Some(id)) => Commit::retained(&folder, newest, id)?,
        };
        Ok(Self { folder, commit, transfers: Transfers::default() })
    }

    pub(crate) fn info(&self) -> CheckpointInfo {
        CheckpointInfo::of(&self.commit)
    }

    /// The parts of each operator.
    pub(crate) fn operators(&self) -> impl Iterator<Item = &[Part]> {
        self.commit.operators()
    }

    /// Whether the location has since dropped it.
    pub(crate) fn is_retired(&self) -> Result<bool> {
        Ok(self.folder.newest()?.is_some_and(|newest| has_retired(&newest, self.commit.attempt)))
    }

    pub(crate) fn download(&self, parts: &[Part], restore: &mut Restore) -> Result<Tally> {
        download(&self.folder, self.commit.attempt.id, parts, &self.transfers, restore)
    }

    /// Reads all data files, and returns an error for each that is missing or damaged.
    pub(crate) fn verify(&self) -> Vec<Error> {
        self.damage(&self.commit.stored()).map_or_else(|error| vec![error], |it| it.into_values().collect())
    }

    /// The same for it and each older checkpoint, leaving out a faulty one that has been retired meanwhile.
    pub(crate) fn verify_retained(&self) -> Result<Vec<(CheckpointId, Vec<Error>)>> {
        let older = self.commit.retained.iter().map(|attempt| (*attempt, self.folder.read(*attempt)));
        let commits = [(self.commit.attempt, Ok(self.commit.clone()))].into_iter().chain(older);
        let needs = Vec::from_iter(commits.map(|(attempt, commit)| (attempt, commit.map(|it| it.stored()))));
        let all = needs.iter().flat_map(|(_, stored)| stored.iter().flatten()).map(|it| (it.name(), *it));
        let damage = self.damage(&Vec::from_iter(BTreeMap::from_iter(all).into_values()))?;
        let (newest, mut verdicts) = (self.folder.newest()?, Vec::new());
        for (attempt, stored) in needs {
            let errors = match stored {
                Ok(stored) => stored.iter().filter_map(|it| damage.get(&it.name())).cloned().collect(),
                Err(error) => vec![error],
            };
            if errors.is_empty() || !newest.as_ref().is_some_and(|newest| has_retired(newest, attempt)) {
                verdicts.push((attempt.id, errors));
            }
        }
        Ok(verdicts)
    }

    fn damage(&self, stored: &[Stored]) -> Result<BTreeMap<Name, Error>> {
        let errors = Mutex::new(BTreeMap::new());
        let advance = self.transfers.meter(self.commit.attempt.id, true, stored.iter().map(|it| it.packed.bytes).sum());
        self.transfers.each(stored, |stored| {
            let failure = stored.verify(&self.folder, &self.transfers.budget, &advance).err();
            errors.lock().extend(failure.map(|error| (stored.name(), error)));
            Ok(())
        })?;
        Ok(errors.into_inner())
    }

    pub(crate) fn savepoint(&self, target: &Location) -> Result<CheckpointInfo> {
        savepoint::write(&self.folder, &self.commit, &target.folder()?, &self.transfers)
    }

    /// Begins a savepoint with this checkpoint's id, and no parts yet.
    pub(crate) fn writer(&self, target: &Location) -> Result<SavepointWriter> {
        SavepointWriter::new(target.folder()?, &self.commit, self.transfers.clone())
    }

    /// Adds parts that have this checkpoint's files.
    pub(crate) fn copy(&self, parts: Vec<Part>, writer: &mut SavepointWriter) -> Result<()> {
        writer.copy(&self.folder, parts)
    }
}

fn has_retired(newest: &Commit, attempt: Attempt) -> bool {
    newest.attempt != attempt && !newest.retained.contains(&attempt)
}

pub(super) fn stored_by_file(parts: &[Part]) -> HashMap<FileId, Stored> {
    parts.iter().flat_map(|part| &part.stored).map(|it| (it.packed.file, *it)).collect()
}

/// Gives `restore` its key groups of `parts`, whose files are in `folder`.
pub(super) fn download(
    folder: &Folder,
    id: CheckpointId,
    parts: &[Part],
    transfers: &Transfers,
    restore: &mut Restore,
) -> Result<Tally> {
    let files = restore.adopt(&Vec::from_iter(parts.iter().map(|part| part.manifest.clone())))?;
    let (stored, bytes) = (stored_by_file(parts), AtomicU64::new(0));
    let advance = transfers.meter(id, true, files.iter().map(|file| file.bytes).sum());
    transfers.each(&files, |file| {
        let stored = &stored[&file.id];
        let read = restore.unpack(&stored.packed, &folder.path(stored.name()), stored.ranges(folder), &advance)?;
        bytes.fetch_add(read, Ordering::Relaxed);
        Ok(())
    })?;
    Ok(Tally { files: files.len(), bytes: bytes.into_inner() })
}
