//! One store's side of a job: it restores its share of a checkpoint, and uploads its part of each new one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::commit::{Contents, Part, Position, Subtask};
use super::coordinator::{Source, Ticket};
use super::folder::Folder;
use super::location::Location;
use super::name::{Attempt, COMMITS, CheckpointId, DATA, Epoch, Name};
use super::opened::{download, stored_by_file};
use super::operator::OperatorState;
use super::report::RestoreReport;
use super::share::share_out;
use super::stored::Stored;
use super::transfer::Transfers;
use crate::engine::{FileId, FileInfo, Restore, Snapshot};
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sync::Mutex;

/// One store's part of a checkpoint, with its files uploaded. Send it to the [`Coordinator`](super::Coordinator),
/// through any serde format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub(super) attempt: Attempt,
    pub(super) part: Part,
}

impl Prepared {
    /// The checkpoint that it belongs to.
    pub fn id(&self) -> CheckpointId {
        self.attempt.id
    }

    /// The length of the files that were uploaded for it, and of all that it needs.
    pub(super) fn bytes(&self) -> (u64, u64) {
        let own = self.part.stored.iter().filter(|stored| stored.attempt == self.attempt);
        (own.map(|it| it.packed.bytes).sum(), self.part.stored.iter().map(|it| it.packed.bytes).sum())
    }
}

/// What a store starts with, beside its files.
#[derive(Default)]
pub(crate) struct Restored {
    pub(crate) report: Option<RestoreReport>,
    /// Those of all the operator's former subtasks.
    pub(crate) positions: Vec<Position>,
    /// Which of them is this store's own, if it was not rescaled.
    pub(crate) own_position: Option<usize>,
    pub(crate) operator_states: Vec<Arc<OperatorState>>,
    /// The marks of states stay until those are registered.
    pub(crate) queryable: BTreeSet<String>,
}

pub(crate) struct Uploader {
    folder: Folder,
    epoch: Epoch,
    pub(super) subtask: Subtask,
    pub(super) transfers: Transfers,
    /// The files of the last snapshot that are durable in the location, committed or not.
    uploaded: HashMap<FileId, Stored>,
}

impl Uploader {
    /// Gives `restore` this subtask's share of what `ticket` starts from. `savepoint` is where that is, if it is one.
    pub(crate) fn restore(
        location: &Location,
        savepoint: Option<&Location>,
        ticket: &Ticket,
        subtask: Subtask,
        transfers: Transfers,
        restore: &mut Restore,
    ) -> Result<(Self, Restored)> {
        let (started, folder) = (monotonic_now(), location.folder()?);
        ticket.admit(&subtask)?;
        folder.check_epoch(ticket.epoch)?;
        if folder.highest_claim()? != Some(ticket.epoch) {
            return Err(Error::Invalid(format!("the ticket is not for the location {}", folder.root().display())));
        }
        if folder.list(COMMITS)?.iter().any(|name| matches!(name, Name::Record(it) if it.epoch == ticket.epoch)) {
            return Err(Error::Invalid("the job has checkpointed since this ticket; restart it as a whole".to_owned()));
        }
        let mut uploader = Self { folder, epoch: ticket.epoch, subtask, transfers, uploaded: HashMap::new() };
        let (from, commit) = match ticket.source {
            Source::Nothing => (None, None),
            Source::Checkpoint(attempt) => (None, Some(uploader.folder.read(attempt)?)),
            Source::Savepoint(digest) => {
                let missing =
                    || Error::Invalid("the job starts from a savepoint; give each store the same `Start`".to_owned());
                let from = savepoint.ok_or_else(missing)?.folder()?;
                let commit = from.newest()?.filter(|commit| commit.digest() == digest).ok_or_else(missing)?;
                (Some(from), Some(commit))
            }
        };
        let parts =
            commit.iter().flat_map(|commit| commit.operators()).find(|it| it[0].subtask.uid == uploader.subtask.uid);
        let Some((parts, id)) = parts.zip(commit.as_ref().map(|commit| commit.attempt.id)) else {
            restore.adopt(&[])?;
            return Ok((uploader, Restored::default()));
        };
        uploader.check_coverage(parts)?;

        let stored = stored_by_file(parts);
        let downloaded = download(from.as_ref().unwrap_or(&uploader.folder), id, parts, &uploader.transfers, restore)?;
        if from.is_none() {
            // A savepoint's files are not ours to rely on, so the first checkpoint uploads its own.
            uploader.uploaded = stored;
        }
        let restored = Restored {
            report: Some(RestoreReport { id, downloaded, duration: monotonic_now() - started }),
            positions: parts.iter().map(|part| part.contents.position.clone()).collect(),
            own_position: parts.iter().position(|part| part.subtask == uploader.subtask),
            queryable: Part::queryable(parts),
            operator_states: share_out(parts, &uploader.subtask)?,
        };
        let Subtask { uid, index, .. } = &uploader.subtask;
        let duration = monotonic_now() - started;
        tracing::info!(uid, subtask = index, id = id.0, bytes = downloaded.bytes, ?duration, "restored a checkpoint");
        Ok((uploader, restored))
    }

    pub(super) fn has_uploaded(&self, file: FileInfo) -> bool {
        self.uploaded.contains_key(&file.id)
    }

    pub(super) fn sees_checkpoint(&self) -> bool {
        self.folder.newest_attempt().is_ok_and(|newest| newest.is_some())
    }

    fn check_coverage(&self, parts: &[Part]) -> Result<()> {
        let own = self.subtask.key_groups()?;
        let covered = parts.iter().filter_map(|part| part.manifest.key_groups().intersect(own));
        if covered.map(|groups| groups.iter().count()).sum::<usize>() != own.iter().count() {
            let uid = &self.subtask.uid;
            let stored = Vec::from_iter(parts.iter().map(|part| part.manifest.key_groups().to_string())).join(", ");
            return Err(Error::Incompatible(format!(
                "operator {uid:?} is stored with key groups {stored}, and this store needs {own}"
            )));
        }
        Ok(())
    }

    /// Uploads the files that the location lacks. `check` may cancel.
    ///
    /// Files that were finished before a failure are reused, so a checkpoint that keeps timing out still converges.
    pub(super) fn prepare(
        &mut self,
        id: CheckpointId,
        snapshot: &Snapshot,
        contents: Contents,
        check: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Prepared> {
        let (attempt, files) = (Attempt { epoch: self.epoch, id }, snapshot.manifest().files());
        self.uploaded =
            files.iter().filter_map(|file| self.uploaded.get(&file.id)).map(|it| (it.packed.file, *it)).collect();
        let new: Vec<_> = files.iter().copied().filter(|file| !self.has_uploaded(*file)).collect();
        self.folder.check_epoch(self.epoch)?;

        let (finished, meter) =
            (Mutex::new(Vec::new()), self.transfers.meter(id, false, new.iter().map(|it| it.bytes).sum()));
        let advance = |bytes| check().map(|()| meter(bytes));
        let outcome = self.transfers.each(&new, |file| {
            let at = (attempt, self.subtask.index);
            let stored = Stored::upload(&self.folder, at, snapshot, *file, &self.transfers.budget, advance)?;
            finished.lock().push(stored);
            Ok(())
        });
        let finished = finished.into_inner();
        // Synced before the record, or a power cut could leave a checkpoint without its files. A failed sync cannot
        // be retried, so the next attempt writes them afresh.
        let synced = if finished.is_empty() { Ok(()) } else { self.folder.0.sync(DATA) };
        match synced {
            Ok(()) => self.uploaded.extend(finished.into_iter().map(|stored| (stored.packed.file, stored))),
            Err(_) => finished.iter().for_each(|stored| _ = self.folder.remove([stored.name()])),
        }
        outcome.and(synced)?;

        let stored = files.iter().map(|file| self.uploaded[&file.id]).collect();
        Ok(Prepared {
            attempt,
            part: Part { subtask: self.subtask.clone(), contents, manifest: snapshot.manifest().clone(), stored },
        })
    }
}
