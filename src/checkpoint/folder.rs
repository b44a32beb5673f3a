//! A location's files by our names for them: claims, records, and the rules for which of them counts.

use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use super::commit::Commit;
use super::name::{Attempt, COMMITS, CheckpointId, DATA, EPOCHS, Epoch, Name};
use super::storage::Storage;
use crate::error::{Error, IoContext, Result};

#[derive(Clone)]
pub(super) struct Folder(pub(super) Arc<dyn Storage>);

impl Folder {
    pub(super) fn root(&self) -> PathBuf {
        self.0.path("")
    }

    pub(super) fn path(&self, name: Name) -> PathBuf {
        self.0.path(&name.key())
    }

    /// Our files in one of the three folders.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<Name>> {
        Ok(self
            .0
            .list(folder)?
            .iter()
            .filter_map(|name| Name::parse(name))
            .filter(|it| it.folder() == folder)
            .collect())
    }

    pub(super) fn remove(&self, names: impl IntoIterator<Item = Name>) -> Result<()> {
        self.0.remove(&Vec::from_iter(names.into_iter().map(Name::key)))
    }

    pub(super) fn read(&self, attempt: Attempt) -> Result<Commit> {
        let (name, mut bytes) = (Name::Record(attempt), Vec::new());
        self.0.open(&name.key(), None)?.read_to_end(&mut bytes).during("read", &self.path(name))?;
        Commit::from_bytes(&bytes, attempt, &self.path(name))
    }

    pub(super) fn newest_attempt(&self) -> Result<Option<Attempt>> {
        let names = self.list(EPOCHS)?.into_iter().chain(self.list(COMMITS)?);
        Ok(names.filter(|name| matches!(name, Name::Witness(_) | Name::Record(_))).map(Name::attempt).max())
    }

    /// The newest record. One that is damaged or gone is an error, never a reason to take an older one.
    pub(super) fn newest(&self) -> Result<Option<Commit>> {
        let mut attempt = self.newest_attempt()?;
        loop {
            let read = attempt.map(|attempt| self.read(attempt)).transpose();
            // A running job may have replaced it since the listing.
            match if read.is_err() { self.newest_attempt()? } else { attempt } {
                newer if newer > attempt => attempt = newer,
                _ => return read,
            }
        }
    }

    /// The same, but if it is lost, the record that the user has named stands in for it. Which others were retained is
    /// then unknown.
    pub(super) fn newest_or(&self, id: CheckpointId) -> Result<Option<Commit>> {
        let is_lost = |error: &Error| match error {
            Error::Io { source, .. } => source.kind() == ErrorKind::NotFound,
            error => matches!(error, Error::Corrupt { .. }),
        };
        match self.newest() {
            Err(error) if is_lost(&error) => {
                let records = self.list(COMMITS)?.into_iter().filter(|name| matches!(name, Name::Record(_)));
                let named = records.map(Name::attempt).filter(|attempt| attempt.id == id).max().ok_or(error)?;
                Ok(Some(Commit { retained: Vec::new(), ..self.read(named)? }))
            }
            newest => newest,
        }
    }

    /// Makes `commit` durable, and returns its length. After a failure it may be there or not.
    pub(super) fn publish(&self, commit: &Commit) -> Result<u64> {
        let bytes = commit.to_bytes();
        self.0.publish(&Name::Draft(commit.attempt).key(), &Name::Record(commit.attempt).key(), &bytes)?;
        // Synced before anyone is told, and before the checkpoint that this one replaces is deleted.
        self.0.sync(COMMITS)?;
        Ok(bytes.len() as u64)
    }

    pub(super) fn highest_claim(&self) -> Result<Option<Epoch>> {
        let claims = self.list(EPOCHS)?.into_iter().filter(|name| matches!(name, Name::Claim(_)));
        Ok(claims.map(|name| name.attempt().epoch).max())
    }

    pub(super) fn check_epoch(&self, epoch: Epoch) -> Result<()> {
        match self.highest_claim()?.filter(|newer| *newer > epoch) {
            Some(newer) => Err(Error::Fenced { location: self.root(), epoch: epoch.number, newer: newer.number }),
            None => Ok(()),
        }
    }

    pub(super) fn refuse_savepoint(&self, newest: Option<&Commit>) -> Result<()> {
        match newest.filter(|commit| commit.is_savepoint) {
            Some(_) => Err(Error::Invalid(format!(
                "{} is a savepoint, which is never changed; start from it with `Start::Savepoint`, and keep checkpoints \
                 elsewhere",
                self.root().display()
            ))),
            None => Ok(()),
        }
    }

    /// Claims the next epoch. Choose a checkpoint only afterwards: an earlier writer that commits after that look
    /// finds the claim before it acknowledges anything.
    pub(super) fn claim(&self) -> Result<Epoch> {
        self.0.prepare(&[EPOCHS, COMMITS, DATA])?;
        let epoch = loop {
            let highest = self.highest_claim()?.max(self.newest_attempt()?.map(|attempt| attempt.epoch));
            let number = highest.map_or(Some(1), |highest| highest.number.checked_add(1));
            let number = number.ok_or_else(|| Error::corrupt(&self.root(), 0, "no later epoch can be claimed"))?;
            let epoch = Epoch { number, random: self.0.unique_id()? as u32 };
            self.0.mark(&Name::Claim(epoch).key())?;
            if self.highest_claim()? <= Some(epoch) {
                break epoch;
            }
        };
        // Synced before any name carries the epoch, or a power cut could let a writer that was fenced go on.
        self.0.sync(EPOCHS)?;
        // A writer that was killed before this sync left a record that a power cut could still take back.
        self.0.sync(COMMITS)?;
        Ok(epoch)
    }
}
