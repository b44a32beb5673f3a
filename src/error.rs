//! The crate's one error type.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::codec::CodecError;

/// The result of a Siltstone call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each variant says what the caller can do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file system or the checkpoint storage failed. Nothing is lost: remove the cause and try again.
    #[error("cannot {action} {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was being done, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the system reported.
        source: Arc<io::Error>,
    },

    /// Stored bytes failed a check. Reopening repairs a working file; a checkpoint file needs a backup.
    #[error("{} is damaged at byte {offset}: {check}", path.display())]
    #[non_exhaustive]
    Corrupt {
        /// The damaged file.
        path: PathBuf,
        /// Where the bytes that failed begin.
        offset: u64,
        /// The check that failed.
        check: &'static str,
    },

    /// A file is in a format that this release does not know. Upgrade Siltstone.
    #[error("{} has format version {found}, but this release of Siltstone reads version {supported}", path.display())]
    #[non_exhaustive]
    UnknownVersion {
        /// The file.
        path: PathBuf,
        /// The version in the file.
        found: u32,
        /// The version that this release reads.
        supported: u32,
    },

    /// Another open store uses the working directory. Close it, or choose another directory.
    #[error("the working directory {} is in use by another open store", path.display())]
    #[non_exhaustive]
    Locked {
        /// The working directory.
        path: PathBuf,
    },

    /// A newer writer has taken over the checkpoint location. Stop this one.
    #[error("a newer writer (epoch {newer}) has taken over {} from this one (epoch {epoch})", location.display())]
    #[non_exhaustive]
    Fenced {
        /// The checkpoint location.
        location: PathBuf,
        /// This writer's epoch.
        epoch: u64,
        /// The epoch of the writer that replaced it.
        newer: u64,
    },

    /// What is stored does not match what the program declares. Change the program back, or migrate.
    #[error("{0}")]
    Incompatible(String),

    /// An argument is invalid or past a limit. The call changed nothing and the store stays usable.
    #[error("{0}")]
    Invalid(String),

    /// A key or value could not be encoded or decoded. The store stays usable.
    #[error("{subject}: {source}")]
    #[non_exhaustive]
    Codec {
        /// What was being converted.
        subject: String,
        /// The codec's reason.
        source: CodecError,
    },

    /// A checkpoint was aborted or timed out. The store runs on, and the last completed checkpoint is still good.
    #[error("checkpoint {id} {reason}")]
    #[non_exhaustive]
    Cancelled {
        /// The number in its [`CheckpointId`](crate::CheckpointId).
        id: u64,
        /// What happened to it.
        reason: &'static str,
    },

    /// A call that makes several writes failed between them. Reopen the store to resume from its last checkpoint.
    #[error("the store must be reopened, since a change stopped halfway: {0}")]
    Abandoned(#[source] Box<Error>),

    /// A reader has nothing to answer from yet. Ask again after the next checkpoint.
    #[error("{0}")]
    Unavailable(String),

    /// The store was closed before the work finished.
    #[error("the store was closed before the work finished")]
    Closed,

    /// Background work panicked, which is a bug. Reopen the store to resume from its last checkpoint.
    #[error("background work panicked: {0}")]
    Panicked(String),
}

impl Error {
    /// An [`Error::Io`] that reads "cannot `action` `path`".
    pub fn io(action: &'static str, path: impl Into<PathBuf>, source: io::Error) -> Self {
        Self::Io { action, path: path.into(), source: Arc::new(source) }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        let full = |kind| matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        matches!(self, Self::Io { source, .. } if full(source.kind()))
    }

    #[cold]
    pub(crate) fn corrupt(path: &Path, offset: usize, check: &'static str) -> Self {
        Self::Corrupt { path: path.to_owned(), offset: offset as u64, check }
    }
}

/// Names the action and the path in an I/O error.
pub(crate) trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::io(action, path, source))
    }
}
