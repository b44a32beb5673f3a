//! Compaction, in small steps that are paced by the bytes flushed.
//!
//! Every rewritten byte is uploaded again, so the aim is to rewrite little and evenly. Three activities share one
//! kind of step, which merges adjacent runs within a span of positions:
//!
//! - *Tier merges* keep the number of runs low. They join runs of similar size.
//! - The *sweep* keeps garbage low. It circles through all positions and merges every run into the oldest. It runs
//!   faster as garbage grows, and not at all while there is little.
//! - *Cleanup* removes what has expired, been dropped or moved to another store, and goes on when nothing is written.
//!   It also compresses what merges had no time for.

mod cleanup;
mod crowding;
mod dictionaries;
mod planner;

use std::sync::Arc;
use std::sync::atomic::Ordering;

pub(super) use cleanup::holds_expired;
pub(super) use crowding::Crowding;
pub(super) use dictionaries::Dictionaries;
pub(super) use planner::{Demand, Inbox, Planner, RUNS_MAX, excess_garbage_bytes};

use super::catalog::Catalog;
use super::files::{Run, RunId, RunWriter, Version, WorkDir, Written, merge_rows};
use crate::error::Result;
use crate::sst::Span;

pub(super) enum Step {
    /// Merges the adjacent runs at `inputs` into the run `output`, which is the oldest of them or a new one.
    Merge { inputs: Vec<RunId>, output: RunId, span: Span, payer: planner::Payer },
    /// Removes a slice of which nothing is needed, without reading it.
    Remove { run: RunId, slice: usize, expired_entries: u64 },
}

impl Step {
    pub(super) fn run(
        &self,
        dir: &Arc<WorkDir>,
        version: &Version,
        catalog: &Catalog,
        now_ms: i64,
        dictionaries: &mut Dictionaries,
    ) -> Result<Written> {
        match self {
            Self::Remove { expired_entries, .. } => {
                Ok(Written { expired_entries: *expired_entries, ..Written::default() })
            }
            Self::Merge { inputs, span, .. } => {
                let start = version.position_of(inputs[0]).expect("the step was planned on this version");
                let (inputs, older) = version.runs[start..].split_at(inputs.len());
                let compression = dictionaries.choose(dir, version, catalog, (inputs, *span))?;
                let buffer_bytes = if compression.is_empty() { 0 } else { 4 * dir.buffer_bytes() };
                let _buffers = dir.budget.lease(buffer_bytes);
                let mut writer = RunWriter::new(dir, catalog, now_ms, older, *span).compress(compression);
                merge_rows(inputs, *span, |id| catalog.get(id), |state, row, it| writer.write(state, row, it, false))?;
                let written = writer.finish()?;
                let postpones = written.passed_over && dictionaries::is_behind(version);
                written.slices.iter().for_each(|slice| slice.file.owes_compression.store(postpones, Ordering::Relaxed));
                Ok(written)
            }
        }
    }

    /// About how much [`Self::run`] reads.
    pub(super) fn input_bytes(&self, version: &Version) -> u64 {
        let Self::Merge { inputs, span, .. } = self else { return 0 };
        let slices = version.runs.iter().filter(|run| inputs.contains(&run.id)).flat_map(|run| run.overlapping(*span));
        slices.filter_map(|slice| Some(slice.table().bytes_in(slice.span.intersect(*span)?))).sum()
    }

    /// `version` may have gained newer runs since the step was planned.
    pub(super) fn install(&self, version: &mut Version, written: Written) {
        match self {
            Self::Remove { run, slice, .. } => version.remove_slice(*run, *slice),
            Self::Merge { inputs, output, span, payer } => {
                version.note_shrinking(inputs[0], written.saved_bytes);
                version.replace(inputs, *span, Run { id: *output, slices: written.slices });
                if payer.is_sweep() {
                    version.sweep_from = span.last + 1;
                }
            }
        }
    }

    /// Whether the step exists to remove what has expired or been dropped, or was asked for.
    pub(super) fn is_cleanup(&self) -> bool {
        !matches!(
            self,
            Self::Merge { payer: planner::Payer::Tier(_) | planner::Payer::Sweep | planner::Payer::IdleSweep, .. }
        )
    }
}
