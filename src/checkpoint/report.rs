//! What a checkpoint cost.

use std::fmt;
use std::time::Duration;

use super::name::CheckpointId;
use crate::engine::FileInfo;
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
    pub(super) fn of(files: &[FileInfo]) -> Self {
        Self { files: files.len(), bytes: files.iter().map(|file| file.bytes).sum() }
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
    /// The SST files that it uploaded.
    pub new: Tally,
    /// The SST files that it shares with earlier checkpoints.
    pub reused: Tally,
    /// The length of its commit record, which holds the manifest.
    pub record_bytes: u64,
    /// How long the call that started it took.
    pub pause: Duration,
    /// From that call until the commit was durable.
    pub duration: Duration,
    /// Why older files could not be deleted, if so. The checkpoint is sound, and the next one tries again.
    pub cleanup_failure: Option<Error>,
}

impl CheckpointReport {
    /// All the SST files that a restore needs.
    pub fn total(&self) -> Tally {
        Tally { files: self.new.files + self.reused.files, bytes: self.new.bytes + self.reused.bytes }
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
