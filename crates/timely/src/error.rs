//! Why a job stops.

/// What the code in an operator may fail with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a job has stopped. Its last committed checkpoint is still good: start all workers again to resume from it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A checkpoint could not be restored, uploaded or committed.
    #[error(transparent)]
    Store(#[from] siltstone::Error),

    /// An operator's code or its store failed on this worker.
    #[error("operator {uid:?} failed: {source}")]
    #[non_exhaustive]
    Operator {
        /// The operator.
        uid: String,
        /// What it returned.
        source: BoxError,
    },

    /// A worker has stopped the job.
    #[error("worker {worker} stopped the job: {reason}")]
    #[non_exhaustive]
    Stopped {
        /// Its index.
        worker: usize,
        /// Its error.
        reason: String,
    },

    /// The program broke a rule of [`Job`](crate::Job).
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    pub(crate) fn in_operator(uid: &str) -> impl FnOnce(BoxError) -> Self {
        move |source| Self::Operator { uid: uid.to_owned(), source }
    }
}
