//! Finds and deletes the files that no retained checkpoint needs.
//!
//! If a retained record is unreadable, nobody knows what it needs, and so nothing is deleted.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::commit::Commit;
use super::folder::Folder;
use super::name::{Attempt, COMMITS, DATA, EPOCHS, Name};
use crate::error::Result;

/// What [`Location::clean_up`](super::Location::clean_up) deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// Nothing: it only reports.
    DryRun,
    /// The orphans. This is safe beside a running job.
    Orphans,
    /// The uncommitted files too. It is for a job that has stopped: if there are any, one that has not is fenced.
    TakeOver,
}

/// The files of ours in a location that no retained checkpoint needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CleanupReport {
    /// Those that no later checkpoint can need either.
    pub orphans: Vec<PathBuf>,
    /// Those that a running job may yet commit.
    pub uncommitted: Vec<PathBuf>,
}

/// Our files that are not `needed`. Records come before data, so that a crash while deleting them in this order
/// leaves orphans and no record without its files.
fn unneeded(folder: &Folder, needed: &HashSet<Name>) -> Result<Vec<Name>> {
    let mut names = Vec::new();
    for subfolder in [COMMITS, DATA, EPOCHS] {
        names.extend(folder.list(subfolder)?.into_iter().filter(|name| !needed.contains(name)));
    }
    names.sort_unstable();
    Ok(names)
}

/// What `newest` and the checkpoints that it retains need. `known` spares reading their records again.
fn needed(folder: &Folder, newest: &Commit, known: &mut HashMap<Attempt, Vec<Name>>) -> Result<HashSet<Name>> {
    known.retain(|attempt, _| newest.retained.contains(attempt));
    for attempt in &newest.retained {
        if !known.contains_key(attempt) {
            known.insert(*attempt, folder.read(*attempt)?.names());
        }
    }
    let own = newest.names().into_iter().chain([Name::Witness(newest.attempt), Name::Claim(newest.attempt.epoch)]);
    Ok(own.chain(known.values().flatten().copied()).collect())
}

/// A writer cleans up only after a commit of its own: until then, an earlier writer's late record could still become
/// the newest.
pub(super) fn after_commit(folder: &Folder, newest: &Commit, known: &mut HashMap<Attempt, Vec<Name>>) -> Result<()> {
    folder.0.mark(&Name::Witness(newest.attempt).key())?;
    let names = unneeded(folder, &needed(folder, newest, known)?)?;
    folder.check_epoch(newest.attempt.epoch)?;
    folder.remove(names.into_iter().filter(|name| name.attempt() <= newest.attempt))
}

pub(super) fn from_outside(folder: &Folder, mode: Cleanup) -> Result<CleanupReport> {
    let newest = folder.newest()?;
    folder.refuse_savepoint(newest.as_ref())?;
    let claim = folder.highest_claim()?;
    let mut needed =
        newest.as_ref().map_or(Ok(HashSet::new()), |newest| needed(folder, newest, &mut HashMap::new()))?;
    needed.extend(claim.map(Name::Claim));
    let newest = newest.map(|newest| newest.attempt);
    let names = unneeded(folder, &needed)?;

    // A run that has not committed yet may have started from any record that is here.
    let mut reserved = HashSet::new();
    if claim > newest.map(|newest| newest.epoch) {
        for name in &names {
            if let Name::Record(attempt) = name {
                reserved.extend(folder.read(*attempt)?.names());
            }
        }
    }
    let (orphans, uncommitted): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| Some(name.attempt()) <= newest && !reserved.contains(name));
    let paths = |names: &[Name]| names.iter().map(|name| folder.path(*name)).collect();
    let report = CleanupReport { orphans: paths(&orphans), uncommitted: paths(&uncommitted) };
    match mode {
        Cleanup::DryRun => {}
        Cleanup::TakeOver if !uncommitted.is_empty() => take_over(folder)?,
        Cleanup::Orphans | Cleanup::TakeOver => {
            if !orphans.is_empty() {
                // The record that makes them orphans must not be lost in a power cut that their deletion survives.
                folder.0.sync(COMMITS)?;
            }
            folder.remove(orphans)?;
        }
    }
    Ok(report)
}

/// Commits the newest checkpoint again under a new epoch, which makes orphans of all that was uncommitted.
fn take_over(folder: &Folder) -> Result<()> {
    let epoch = folder.claim()?;
    let Some(newest) = folder.newest()? else {
        let older = unneeded(folder, &HashSet::new())?.into_iter().filter(|name| name.attempt().epoch < epoch);
        return folder.check_epoch(epoch).and_then(|()| folder.remove(older));
    };
    let again = Commit { attempt: Attempt { epoch, ..newest.attempt }, ..newest };
    folder.publish(&again)?;
    after_commit(folder, &again, &mut HashMap::new())
}
