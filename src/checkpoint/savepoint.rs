//! Savepoints: copies of a checkpoint that belong to the user.
//!
//! A savepoint has the layout of a checkpoint location, with one record that is marked as such and no claim. All its
//! names are relative, so it can be moved.

use super::commit::Commit;
use super::folder::Folder;
use super::location::CheckpointInfo;
use super::name::{COMMITS, DATA, EPOCHS, Name};
use super::transfer::Transfers;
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
    check_vacant(target)?;
    target.0.prepare(&[COMMITS, DATA])?;
    let savepoint = Commit { is_savepoint: true, origin: None, retained: Vec::new(), ..commit.clone() };
    // What an earlier try at this same savepoint left may be cut short.
    let names = savepoint.names();
    let left = target.list(DATA)?.into_iter().filter(|name| names.contains(name));
    target.remove(left.chain([Name::Draft(commit.attempt)]))?;

    let copied = transfers.each(&savepoint.stored(), |stored| stored.copy(source, target, &transfers.budget));
    // Synced before the record, or a power cut could leave a savepoint without its files.
    copied.and_then(|()| target.0.sync(DATA)).inspect_err(|_| _ = target.remove(names))?;
    target.publish(&savepoint)?;
    // Without it, a savepoint that loses its record looks like one that was deleted on purpose.
    target.0.mark(&Name::Witness(commit.attempt).key())?;
    Ok(CheckpointInfo::of(&savepoint))
}
