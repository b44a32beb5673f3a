//! Finds the slices that hold expired entries, dropped states or another store's key groups, or that await
//! compression, from metadata alone.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::Step;
use super::dictionaries::is_behind;
use super::planner::Payer;
use crate::engine::catalog::{Catalog, StateIndex};
use crate::engine::files::{Slice, Version, span_holding};
use crate::sst::{FOREIGN_SHARE_MIN, Horizon, Span, StateMeta, Table};

/// A slice is worth rewriting from this dead share on, if that much of the whole store is dead too. A rewrite then
/// costs at most three bytes for each that it frees. Below it, waiting often lets a whole file go for nothing.
const DEAD_SHARE_MIN: f64 = 0.25;
/// A slice that is this dead is rewritten at once, since little of it is written again.
const DEAD_SHARE_FREE: f64 = 0.9;
/// However little has expired, it goes after this long or a quarter of its TTL, whichever is longer.
const OVERDUE_MS_MIN: i64 = 3_600_000;

pub(super) struct Survey<'a> {
    version: &'a Version,
    /// Oldest first, so that removing one entry rarely leaves a tombstone for an older one.
    findings: Vec<Finding>,
    /// By run and slice.
    dead_shares: Vec<Vec<f64>>,
    dead_share: f64,
}

struct Finding {
    run: usize,
    slice: usize,
    dead_share: f64,
    /// It is due whatever the share of the whole store.
    urgent: bool,
    /// No entry in it is live. It may still hide older ones.
    lifeless: bool,
    expired_entries: f64,
}

/// Estimates how many entries have expired. It is exact where that is none or all.
fn expired_entries(state: &StateMeta, horizon: Horizon) -> f64 {
    let quantiles = &state.stamp_quantiles_ms;
    let share = match (horizon.expired(Some(state.stamp_min_ms)), horizon.expired(Some(state.stamp_max_ms))) {
        (false, _) => 0.0,
        (_, true) => 1.0,
        _ => (quantiles.partition_point(|it| horizon.expired(Some(*it))) as f64 + 0.5) / (quantiles.len() + 1) as f64,
    };
    share * state.stamped as f64 + if horizon.expired(None) { state.unstamped as f64 } else { 0.0 }
}

/// Whether a file may hold an entry that cleanup would drop at `now_ms`.
pub(in crate::engine) fn holds_expired(table: &Table, catalog: &Catalog, now_ms: i64) -> bool {
    table.states().iter().any(|stored| {
        let state = catalog.find(&stored.name).filter(|state| state.clean_up && state.stamps);
        state
            .is_some_and(|it| catalog.record(it, now_ms).horizon.values().any(|due| expired_entries(stored, due) > 0.0))
    })
}

impl<'a> Survey<'a> {
    /// With `owned`, rows outside it count as dead.
    pub(super) fn new(version: &'a Version, catalog: &Catalog, now_ms: i64, owned: Option<Span>) -> Self {
        let horizons: HashMap<StateIndex, (Horizon, Horizon)> = catalog
            .iter()
            .filter(|state| state.clean_up && state.stamps)
            .map(|state| {
                // Where key groups differ, only what has expired in all of them counts.
                let due = catalog.record(state, now_ms).horizon.values().reduce(|a, b| Horizon {
                    live_from_ms: a.live_from_ms.min(b.live_from_ms),
                    ttl_since_ms: a.ttl_since_ms.max(b.ttl_since_ms),
                });
                let due = due.unwrap_or(Horizon::NONE);
                let grace_ms = state.ttl_ms.map_or(0, |ttl_ms| (ttl_ms / 4).max(OVERDUE_MS_MIN));
                (state.id, (due, Horizon { live_from_ms: due.live_from_ms.saturating_sub(grace_ms), ..due }))
            })
            .collect();

        let (mut findings, mut total_bytes, mut dead_bytes) = (Vec::new(), 0.0, 0.0);
        let mut dead_shares = vec![Vec::new(); version.runs.len()];
        for (run_at, run) in version.runs.iter().enumerate().rev() {
            for (slice_at, slice) in run.slices.iter().enumerate() {
                let table = slice.table();
                let (mut live_bytes, mut expired_sum, mut urgent, mut lifeless) = (0.0, 0.0, false, true);
                for (id, index) in slice.states.iter().filter(|(id, _)| catalog.get(*id).is_some()) {
                    let state = &table.states()[*index as usize];
                    let (due, overdue) = horizons.get(id).copied().unwrap_or((Horizon::NONE, Horizon::NONE));
                    let (entries, expired) =
                        (state.stamped as f64 + state.unstamped as f64, expired_entries(state, due));
                    live_bytes += state.bytes as f64 * (1.0 - expired / (entries + state.tombstones as f64).max(1.0));
                    expired_sum += expired;
                    urgent |= expired_entries(state, overdue) > 0.0;
                    lifeless &= expired >= entries;
                }
                let dead_share = 1.0 - live_bytes / table.data_bytes() as f64;
                dead_shares[run_at].push(dead_share);
                total_bytes += slice.bytes as f64;
                dead_bytes += slice.bytes as f64 * dead_share;
                let foreign =
                    |owned| 1.0 - table.bytes_in(owned) as f64 / table.data_bytes() as f64 >= FOREIGN_SHARE_MIN;
                urgent |= owned.is_some_and(foreign);
                urgent |= slice.file.owes_compression.load(Ordering::Relaxed) && !is_behind(version);
                if urgent || lifeless || dead_share >= DEAD_SHARE_MIN {
                    let expired_entries = expired_sum * slice.share();
                    findings.push(Finding {
                        run: run_at,
                        slice: slice_at,
                        dead_share,
                        urgent,
                        lifeless,
                        expired_entries,
                    });
                }
            }
        }
        findings.iter_mut().filter(|it| it.lifeless).for_each(|it| it.lifeless = !hides_older(version, catalog, it));
        Self { version, findings, dead_shares, dead_share: dead_bytes / total_bytes.max(1.0) }
    }

    pub(super) fn removal(&self) -> Option<Step> {
        let Finding { run, slice, expired_entries, .. } = *self.findings.iter().find(|finding| finding.lifeless)?;
        Some(Step::Remove { run: self.version.runs[run].id, slice, expired_entries: expired_entries.round() as u64 })
    }

    /// Rewrites part of one run. Without credit, only a step that writes next to nothing is offered.
    pub(super) fn rewrite(&self, has_credit: bool, step_bytes: u64) -> Option<Step> {
        let is_due = |finding: &Finding, dead_share: f64| {
            finding.urgent || dead_share >= DEAD_SHARE_FREE || dead_share.min(self.dead_share) >= DEAD_SHARE_MIN
        };
        let candidates = self.findings.iter().filter(|it| is_due(it, it.dead_share));
        let (finding, (span, dead_share)) =
            candidates.map(|it| (it, self.step_for(it, step_bytes))).find(|(it, (_, share))| is_due(it, *share))?;
        let run = self.version.runs[finding.run].id;
        let step = Step::Merge { inputs: vec![run], output: run, span, payer: Payer::Cleanup };
        (has_credit || dead_share >= DEAD_SHARE_FREE).then_some(step)
    }

    /// The span of the next step through a slice, and how much of it is dead.
    ///
    /// A step cannot end within a key. Where one key fills many files, the step rewrites them all, so they all count:
    /// otherwise a list whose front expires would be rewritten whole for each of its files.
    fn step_for(&self, finding: &Finding, step_bytes: u64) -> (Span, f64) {
        let runs = &self.version.runs[finding.run..=finding.run];
        let bytes = step_bytes as f64 / (1.0 - finding.dead_share).max(0.1);
        let span = span_holding(runs, runs[0].slices[finding.slice].span, bytes as u64);
        let (mut read_bytes, mut dead_bytes) = (0.0, 0.0);
        for (slice, dead_share) in runs[0].slices.iter().zip(&self.dead_shares[finding.run]) {
            let part_bytes = slice.bytes_in(span) as f64;
            (read_bytes, dead_bytes) = (read_bytes + part_bytes, dead_bytes + part_bytes * dead_share);
        }
        (span, if read_bytes > 2.0 * bytes { dead_bytes / read_bytes } else { finding.dead_share })
    }
}

/// Whether an older slice may hold a row of this one.
fn hides_older(version: &Version, catalog: &Catalog, finding: &Finding) -> bool {
    let (earlier, rest) = version.runs[finding.run].slices.split_at(finding.slice);
    let slice = &rest[0];
    let older_runs = version.runs[finding.run + 1..].iter().flat_map(|run| run.overlapping(slice.span));
    let mut older = earlier.iter().filter(|other| other.span.intersect(slice.span).is_some()).chain(older_runs);
    let shares_state =
        |other: &Slice| slice.states.iter().any(|(id, _)| catalog.get(*id).is_some() && other.index_of(*id).is_some());
    older.any(shares_state)
}
