//! Where checkpoints or a savepoint are, and what can be done there without a running job.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::cleanup::{self, Cleanup, CleanupReport};
use super::commit::Commit;
use super::folder::Folder;
use super::name::{Attempt, CheckpointId};
use super::opened::Opened;
use super::report::Tally;
use super::storage::{Directory, Storage};
use crate::error::{Error, Result};
use crate::fs::{DiskFs, Fs};

/// A place for a job's checkpoints, or for one savepoint.
///
/// Make one from a path, or from a URL: `file://`, and with the `object-store` feature `s3://`, `gs://` and `az://`,
/// which take their credentials from the environment.
#[derive(Clone)]
pub struct Location {
    /// A URL that cannot be used fails the first call that needs it.
    storage: Result<Arc<dyn Storage>>,
    /// A plain path, whose file system a store's backend may replace.
    path: Option<PathBuf>,
}

impl Location {
    /// A directory on a file system of your own.
    pub fn on(fs: impl Fs, dir: impl Into<PathBuf>) -> Self {
        Self { storage: Ok(Arc::new(Directory { fs: Arc::new(fs), root: dir.into() })), path: None }
    }

    /// The objects under `prefix` in a store that you have configured yourself.
    #[cfg(feature = "object-store")]
    pub fn object_store(store: Arc<dyn object_store::ObjectStore>, prefix: &str) -> Self {
        Self { storage: super::storage::Bucket::new(store, prefix).map(|it| Arc::new(it) as _), path: None }
    }

    fn from_path(path: &Path) -> Self {
        let is_scheme =
            |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'+');
        match path.to_str().and_then(|text| text.split_once("://")).filter(|(scheme, _)| is_scheme(scheme)) {
            None => Self { path: Some(path.to_owned()), ..Self::on(DiskFs, path) },
            Some(("file", dir)) if dir.starts_with('/') => Self::from_path(dir.as_ref()),
            Some(_) => Self { storage: Self::from_url(&path.to_string_lossy()), path: None },
        }
    }

    #[cfg(feature = "object-store")]
    fn from_url(url: &str) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(super::storage::Bucket::from_url(url)?))
    }

    #[cfg(not(feature = "object-store"))]
    fn from_url(url: &str) -> Result<Arc<dyn Storage>> {
        // The rest of the URL may hold a secret.
        let scheme = url.split(':').next().unwrap_or_default();
        Err(Error::Invalid(format!(
            "{scheme}:// is not a directory; s3://, gs:// and az:// need the `object-store` feature"
        )))
    }

    /// Puts a plain path on `fs`.
    pub(crate) fn or_on(self, fs: &Arc<dyn Fs>) -> Self {
        match self.path {
            Some(root) => Self { storage: Ok(Arc::new(Directory { fs: fs.clone(), root })), path: None },
            None => self,
        }
    }

    pub(super) fn folder(&self) -> Result<Folder> {
        self.storage.clone().map(Folder)
    }

    /// The checkpoints that are retained, newest first. Like all reading here, it is safe beside a running job.
    pub fn list(&self) -> Result<Vec<CheckpointInfo>> {
        let folder = self.folder()?;
        let mut newest = folder.newest()?;
        loop {
            let Some(commit) = &newest else { return Ok(Vec::new()) };
            let older = commit.retained.iter().map(|attempt| folder.read(*attempt).map(|it| CheckpointInfo::of(&it)));
            let listed: Result<_> = [Ok(CheckpointInfo::of(commit))].into_iter().chain(older).collect();
            // The job may have retired one meanwhile.
            match if listed.is_err() { folder.newest()? } else { None } {
                Some(newer) if newer.attempt > commit.attempt => newest = Some(newer),
                _ => return listed,
            }
        }
    }

    /// Reads all of a checkpoint, and fails with the name of a file that is missing or damaged.
    pub fn verify(&self, id: CheckpointId) -> Result<()> {
        Opened::new(self, Some(id))?.verify().into_iter().next().map_or(Ok(()), Err)
    }

    /// Copies a checkpoint to `target` as a savepoint. It fails if a running job retires the checkpoint meanwhile.
    pub fn savepoint(&self, id: CheckpointId, target: impl Into<Self>) -> Result<CheckpointInfo> {
        Opened::new(self, Some(id))?.savepoint(&target.into())
    }

    /// Finds the files that no retained checkpoint needs. A job deletes its own after each checkpoint, so this is
    /// for what a crash left behind. If a retained record is unreadable, it fails and deletes nothing.
    pub fn clean_up(&self, mode: Cleanup) -> Result<CleanupReport> {
        cleanup::from_outside(&self.folder()?, mode)
    }

    /// How many requests through this location and its clones were repeated, after throttling or another passing
    /// failure.
    pub fn retries(&self) -> u64 {
        self.storage.as_ref().map_or(0, |storage| storage.retries())
    }
}

impl<P: AsRef<Path>> From<P> for Location {
    fn from(path: P) -> Self {
        Self::from_path(path.as_ref())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.storage {
            Ok(storage) => storage.path("").display().fmt(f),
            Err(error) => Error::fmt(error, f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}

/// A completed checkpoint or a savepoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its id.
    pub id: CheckpointId,
    /// Whether it is a savepoint.
    pub is_savepoint: bool,
    /// When it was committed.
    pub completed_at: SystemTime,
    /// The data files that it needs, as they are stored.
    pub total: Tally,
    /// Those of them that were uploaded for it.
    pub new: Tally,
    /// Its operators, by uid.
    pub operators: Vec<OperatorInfo>,
}

/// An operator in a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// Its uid.
    pub uid: String,
    /// How many subtasks it had.
    pub parallelism: u16,
    /// Its number of key groups.
    pub max_parallelism: u16,
}

impl CheckpointInfo {
    pub(super) fn of(commit: &Commit) -> Self {
        let id = commit.attempt.id;
        let (new, reused) =
            commit.tallies(Some(Attempt { id: CheckpointId(id.0.saturating_sub(1)), ..commit.attempt }));
        let operators = commit.operators().map(|parts| &parts[0].subtask).map(|subtask| OperatorInfo {
            uid: subtask.uid.clone(),
            parallelism: subtask.parallelism,
            max_parallelism: subtask.max_parallelism,
        });
        let completed_at = SystemTime::UNIX_EPOCH + Duration::from_millis(commit.completed_at_ms.max(0).unsigned_abs());
        Self {
            id,
            is_savepoint: commit.is_savepoint,
            completed_at,
            total: new + reused,
            new,
            operators: operators.collect(),
        }
    }
}
