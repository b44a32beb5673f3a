//! Decides when a store rewrites all its files to have fewer, because its budget is short of mappings.

use crate::engine::files::{Version, WorkDir};

/// A rewrite leaves no more files than this, since its steps grow with the store.
const REWRITTEN_FILES_MAX: u64 = 128;

#[derive(Default)]
pub(in crate::engine) struct Crowding {
    rewriting: bool,
    /// What the last rewrite left, and from how many bytes.
    left: Option<(u64, u64)>,
}

impl Crowding {
    /// Whether to begin a rewrite. It must promise to halve the files, so one never follows straight on another.
    pub(in crate::engine) fn begins(&mut self, dir: &WorkDir, version: &Version) -> bool {
        if self.rewriting {
            return false;
        }
        let (files, bytes) = measure(version);
        let by_steps = (bytes / (2 * dir.tuning.step_bytes as u64).max(1)).min(REWRITTEN_FILES_MAX) + 1;
        let as_before = self.left.filter(|(_, bytes_then)| bytes >= bytes_then / 2).map_or(0, |(files, _)| files);
        self.rewriting = files >= 2 * by_steps.max(as_before);
        self.rewriting
    }

    /// Compaction has nothing left to do.
    pub(in crate::engine) fn rest(&mut self, version: &Version) {
        if std::mem::take(&mut self.rewriting) {
            self.left = Some(measure(version));
        }
    }
}

fn measure(version: &Version) -> (u64, u64) {
    (version.files().len() as u64, version.runs.iter().map(|run| run.bytes()).sum())
}
