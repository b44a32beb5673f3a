//! The writer of a checkpoint location: it claims an epoch, restores, commits and cleans up.

use std::collections::{HashMap, HashSet};

use super::commit::{Commit, Contents};
use super::location::{Folder, Location};
use super::name::{Attempt, CheckpointId, Name};
use super::report::Tally;
use crate::engine::{FileId, KeyGroups, Restore, Snapshot};
use crate::error::{Error, Result};

pub(crate) struct Owner {
    location: Location,
    epoch: u64,
    retain: usize,
    newest: Option<Commit>,
    /// The data files of each older checkpoint that is retained, once they have been looked up.
    older_data: HashMap<Attempt, Vec<Name>>,
}

impl Owner {
    /// Claims the next epoch, and only then looks for the newest checkpoint. An earlier writer that commits after
    /// this look finds the claim before it acknowledges anything.
    pub(crate) fn claim(location: Location, retain: usize) -> Result<Self> {
        location.prepare()?;
        let epoch = loop {
            let names = location.list(Folder::Epochs)?.into_iter().chain(location.list(Folder::Commits)?);
            let epoch = names.map(|name| name.attempt().epoch).max().unwrap_or(0).saturating_add(1);
            // Old claims are deleted, so being first to a number is not enough: it must still be the highest.
            if location.mark(Name::Epoch(epoch))? && highest_epoch(&location)? == epoch {
                break epoch;
            }
            if epoch == u64::MAX {
                return Err(Error::corrupt(&location.path(Name::Epoch(epoch)), 0, "no later epoch can be claimed"));
            }
        };
        // Synced before any name carries the epoch, or a power cut could let it be claimed twice.
        location.sync(Folder::Epochs)?;
        let completed = location.list(Folder::Commits)?.into_iter().filter(|name| !matches!(name, Name::Draft(_)));
        let newest = completed.map(Name::attempt).max().map(|attempt| Commit::read(&location, attempt)).transpose()?;
        Ok(Self { location, epoch, retain, newest, older_data: HashMap::new() })
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    pub(crate) fn newest(&self) -> Option<(CheckpointId, &Contents)> {
        self.newest.as_ref().map(|commit| (commit.attempt.id, &commit.contents))
    }

    /// The key groups that the newest checkpoint holds.
    pub(crate) fn key_groups(&self) -> Option<KeyGroups> {
        self.newest.as_ref().map(|commit| commit.manifest.key_groups())
    }

    /// The attempt that uploaded each file of the newest checkpoint.
    fn uploads(&self) -> HashMap<FileId, Attempt> {
        let files = self.newest.iter().flat_map(|commit| commit.manifest.files().iter().zip(&commit.uploads));
        files.map(|(file, attempt)| (file.id, *attempt)).collect()
    }

    /// Gives `restore` the newest checkpoint, and downloads the files that it lacks.
    pub(crate) fn restore(&self, restore: &mut Restore) -> Result<()> {
        let manifests = self.newest.as_ref().map_or(&[][..], |commit| std::slice::from_ref(&commit.manifest));
        let uploads = self.uploads();
        restore.adopt(manifests)?.into_iter().try_for_each(|file| {
            let name = Name::Data(uploads[&file.id], file.id);
            restore.supply(file, &self.location.path(name), self.location.open(name)?)
        })
    }

    fn check_epoch(&self) -> Result<()> {
        match highest_epoch(&self.location)? {
            newer if newer > self.epoch => {
                Err(Error::Fenced { location: self.location.root().to_owned(), epoch: self.epoch, newer })
            }
            _ => Ok(()),
        }
    }

    /// Completes a checkpoint. Returns the files that it uploaded, those that it reused, and the record's length.
    pub(super) fn commit(
        &mut self,
        id: CheckpointId,
        snapshot: &Snapshot,
        contents: Contents,
    ) -> Result<(Tally, Tally, u64)> {
        let attempt = Attempt { epoch: self.epoch, id };
        let (known, files) = (self.uploads(), snapshot.manifest().files());
        let (reused, new): (Vec<_>, Vec<_>) = files.iter().copied().partition(|file| known.contains_key(&file.id));
        let uploaded = self.check_epoch().and_then(|()| {
            for file in &new {
                self.location.write(Name::Data(attempt, file.id), |sink| snapshot.read_file(*file, sink))?;
            }
            // Synced before the record, or a power cut could leave a checkpoint without its files.
            if new.is_empty() { Ok(()) } else { self.location.sync(Folder::Data) }?;
            self.check_epoch()
        });
        if let Err(error) = uploaded {
            // No record names these. A failed sync cannot be retried, so the next attempt writes them afresh.
            new.iter().for_each(|file| _ = self.location.remove(Name::Data(attempt, file.id)));
            return Err(error);
        }

        let older = self.newest.iter().flat_map(|commit| [&commit.attempt].into_iter().chain(&commit.retained));
        let commit = Commit {
            attempt,
            retained: older.copied().take(self.retain - 1).collect(),
            contents,
            manifest: snapshot.manifest().clone(),
            uploads: files.iter().map(|file| known.get(&file.id).copied().unwrap_or(attempt)).collect(),
        };
        let record = commit.to_bytes();
        let committed = self.location.commit(attempt, &record);
        // A newer writer may have chosen its checkpoint without seeing this one, or failed it by removing the draft.
        match self.check_epoch() {
            Err(fenced @ Error::Fenced { .. }) => return Err(fenced),
            checked => committed.and(checked)?,
        }
        if let Some(older) = self.newest.replace(commit) {
            self.older_data.insert(older.attempt, older.data().collect());
        }
        Ok((Tally::of(&new), Tally::of(&reused), record.len() as u64))
    }

    /// Deletes what the retained checkpoints do not need. It runs only after a commit of this epoch: until then, an
    /// earlier writer's late record could still become the newest.
    pub(super) fn clean_up(&mut self) -> Result<()> {
        let Some(newest) = &self.newest else { return Ok(()) };
        self.location.mark(Name::Witness(newest.attempt))?;
        self.older_data.retain(|attempt, _| newest.retained.contains(attempt));
        for attempt in &newest.retained {
            if !self.older_data.contains_key(attempt) {
                // If it is unreadable, nobody knows what it needs, and so nothing is deleted.
                self.older_data.insert(*attempt, Commit::read(&self.location, *attempt)?.data().collect());
            }
        }
        let records = newest.retained.iter().chain([&newest.attempt]).map(|attempt| Name::Record(*attempt));
        let mut needed: HashSet<Name> = newest.data().chain(records).collect();
        needed.extend(
            self.older_data.values().flatten().chain(&[Name::Witness(newest.attempt), Name::Epoch(self.epoch)]),
        );

        // Records go before data, so that a crash in between leaves orphans and no record without its files.
        let mut garbage = Vec::new();
        for folder in [Folder::Commits, Folder::Data, Folder::Epochs] {
            let listed = self.location.list(folder)?.into_iter();
            garbage.extend(listed.filter(|name| name.attempt() <= newest.attempt && !needed.contains(name)));
        }
        self.check_epoch()?;
        garbage.into_iter().try_for_each(|name| self.location.remove(name))
    }
}

fn highest_epoch(location: &Location) -> Result<u64> {
    Ok(location.list(Folder::Epochs)?.into_iter().map(|name| name.attempt().epoch).max().unwrap_or(0))
}
