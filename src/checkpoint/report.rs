//! What a checkpoint cost.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

use super::name::CheckpointId;
use crate::error::Error;

/// A number of files, and their length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub files: usize,
    /// How long, together.
    pub bytes: u64,
}

impl Tally {
    pub(super) fn of(lengths: impl ExactSizeIterator<Item = u64>) -> Self {
        Self { files: lengths.len(), bytes: lengths.fold(0, u64::saturating_add) }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { files: self.files + other.files, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.files == 1 { "" } else { "s" };
        let power = (self.bytes.max(1).ilog2() / 10).min(4);
        let (size, unit) =
            (self.bytes as f64 / 1024_f64.powi(power as i32), ["B", "KiB", "MiB", "GiB", "TiB"][power as usize]);
        write!(f, "{} file{plural} ({size:.*} {unit})", self.files, usize::from(power > 0))
    }
}

/// A completed checkpoint. It displays as one line, for a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckpointReport {
    /// Which checkpoint.
    pub id: CheckpointId,
    /// The data files that were uploaded for it, with their compressed length.
    pub new: Tally,
    /// Those that it shares with earlier checkpoints.
    pub reused: Tally,
    /// The length of its commit record, which holds the manifest.
    pub record_bytes: u64,
    /// How long the call that started it took. It is zero in a coordinator's report.
    pub pause: Duration,
    /// From that call until the commit was durable.
    pub duration: Duration,
    /// Why older files could not be deleted, if so. The checkpoint is sound, and the next one tries again.
    pub cleanup_failure: Option<Error>,
}

impl CheckpointReport {
    /// All the data files that a restore needs.
    pub fn total(&self) -> Tally {
        self.new + self.reused
    }
}

impl fmt::Display for CheckpointReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, new, reused, pause, duration, .. } = self;
        write!(f, "checkpoint {id}: new {new}, reused {reused}, total {}", self.total())?;
        write!(f, ", pause {pause:.1?}, duration {duration:.1?}")?;
        self.cleanup_failure.iter().try_for_each(|error| write!(f, "; cleanup failed: {error}"))
    }
}

/// What a store's checkpoints have cost since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointTotals {
    /// Those that were committed, or prepared in a store that has joined a coordinator.
    pub completed: u64,
    /// Those that failed or were cancelled.
    pub failed: u64,
    /// The compressed bytes of the data files that were uploaded for completed ones.
    pub uploaded_bytes: u64,
    /// The same for all files that the last completed one needs.
    pub last_total_bytes: u64,
    /// How long the call that started it took.
    pub last_pause: Duration,
    /// From that call until it completed.
    pub last_duration: Duration,
}

/// What it took to open a store at a checkpoint or savepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestoreReport {
    /// Which checkpoint.
    pub id: CheckpointId,
    /// The files that the working directory lacked, and the bytes that were read of them.
    pub downloaded: Tally,
    /// How long checking and fetching files took.
    pub duration: Duration,
}
