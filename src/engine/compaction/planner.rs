//! Chooses the next step. Each activity earns credit from flushed bytes and pays for the bytes that it writes.

use super::Step;
use super::cleanup::Survey;
use crate::engine::catalog::Catalog;
use crate::engine::config::Tuning;
use crate::engine::files::{Run, RunId, Version, span_holding};
use crate::sst::Span;

/// Writers wait for compaction at this many runs.
pub(in crate::engine) const RUNS_MAX: usize = 80;
/// From this many runs on, merges are smaller and ignore their pace.
const RUNS_URGENT: usize = 64;
/// A tier merge ends in half the time that its inputs took to arrive.
const TIER_PACE: f64 = 2.0;
/// Merges that run at once share this pace, but each must stay faster than its inputs arrive.
const TIER_PACE_SHARED: f64 = 4.0;
const TIER_PACE_MIN: f64 = 1.1;
/// Smaller runs count as this size, since merging them costs next to nothing.
const RUN_BYTES_MIN: u64 = 32 << 10;
const STEP_BYTES_FLOOR: u64 = 128 << 10;
/// The sweep starts when garbage is this share of the live data.
const GARBAGE_TOLERATED: f64 = 0.5;
/// The sweep's pace for each further unit of garbage. Under uniform updates it settles at a pace of about 0.7.
const SWEEP_GAIN: f64 = 2.1;
const SWEEP_PACE_MAX: f64 = 1.5;
/// With this much garbage the sweep goes on although nothing is written.
const GARBAGE_URGENT: f64 = 1.5;
/// Once the disk is full, the sweep ignores its pace until garbage is down to this.
const GARBAGE_WHEN_FULL: f64 = 0.05;
/// Runs that together were written over more than this share of their TTL are not merged. Each will soon go whole, at
/// no cost, where a larger one would hold expired entries until it is rewritten.
const TTL_SHARE_MAX: f64 = 0.25;
/// With this many runs, they are merged whatever their TTL.
const RUNS_KEPT_APART_MAX: usize = 40;
/// Files adopted in a rescale are left alone this long, so that the first checkpoints after it stay small.
const CLIP_DELAY_TICKS: u64 = 60;

/// How far compaction should go beyond its pace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Demand {
    #[default]
    Paced,
    /// Finish the merges that have begun, and all cleanup that is due.
    Settle,
    /// Also rewrite everything once.
    Full,
}

/// What has happened since the planner last looked.
#[derive(Default)]
pub(in crate::engine) struct Inbox {
    pub(in crate::engine) flushed_bytes: u64,
    pub(in crate::engine) ticks: u64,
    pub(in crate::engine) demand: Demand,
    /// The disk is full, or nearly.
    pub(in crate::engine) out_of_space: bool,
}

#[derive(Clone, Copy)]
pub(in crate::engine) enum Payer {
    /// The merge with this output.
    Tier(RunId),
    Sweep,
    /// The sweep, paid for by cleanup's allowance.
    IdleSweep,
    Cleanup,
    Nobody,
}

impl Payer {
    pub(super) fn is_sweep(self) -> bool {
        matches!(self, Self::Sweep | Self::IdleSweep)
    }
}

/// A run, as far as it decides a tier merge.
struct Candidate {
    id: RunId,
    bytes: u64,
    ttl_share: f64,
}

struct TierMerge {
    inputs: Vec<RunId>,
    output: RunId,
    credit: f64,
}

pub(in crate::engine) struct Planner {
    owned: Span,
    tuning: Tuning,
    merges: Vec<TierMerge>,
    /// Output runs count down from the top, so that their ids never meet those of flushed runs.
    next_run: RunId,
    last_flush_bytes: f64,
    sweep_credit: f64,
    cleanup_credit: f64,
    ticks: u64,
    settling: bool,
    out_of_space: bool,
    /// What a full compaction has yet to rewrite.
    full: Option<Span>,
    /// The inputs of the merges that have begun, as of the last plan.
    pub(in crate::engine) merging_bytes: u64,
}

/// An estimate of the live bytes, and the garbage as a share of them.
fn live_and_garbage(version: &Version, owned: Span) -> (f64, f64) {
    let total: u64 = version.runs.iter().map(|run| run.bytes()).sum();
    let superseded: f64 = version.slices().map(|slice| slice.supersedes_bytes as f64 * slice.share()).sum();
    let live = (total as f64 - superseded).max(1.0);
    // What slices no longer cover is garbage too, for as long as their files stay. Other stores' rows are not.
    let stored: u64 = version.files().iter().map(|file| file.table.bytes_in(owned)).sum();
    (live, (stored as f64 - live) / live)
}

/// The garbage that the sweep has yet to remove.
pub(in crate::engine) fn excess_garbage_bytes(version: &Version, owned: Span) -> u64 {
    let (live, garbage) = live_and_garbage(version, owned);
    ((garbage - GARBAGE_TOLERATED) * live) as u64
}

/// The time over which a run was written, as a share of its TTL. It is zero if the run has a state that never expires.
fn ttl_share(run: &Run, catalog: &Catalog) -> f64 {
    let states = run.slices.iter().flat_map(|slice| slice.states.iter().map(move |state| (slice, state)));
    let shares = states.filter_map(|(slice, (id, index))| {
        let (state, stored) = (catalog.get(*id)?, &slice.table().states()[*index as usize]);
        let ttl_ms = state.ttl_ms.filter(|_| state.clean_up && stored.stamped > 0);
        Some(
            ttl_ms
                .map_or(0.0, |ttl_ms| stored.stamp_max_ms.abs_diff(stored.stamp_min_ms) as f64 / ttl_ms.max(1) as f64),
        )
    });
    shares.reduce(f64::min).unwrap_or(0.0)
}

impl Planner {
    pub(in crate::engine) fn new(owned: Span, tuning: Tuning) -> Self {
        Self {
            owned,
            tuning,
            merges: Vec::new(),
            next_run: RunId::MAX,
            last_flush_bytes: 0.0,
            sweep_credit: 0.0,
            cleanup_credit: 0.0,
            ticks: 0,
            settling: false,
            out_of_space: false,
            full: None,
            merging_bytes: 0,
        }
    }

    pub(in crate::engine) fn plan(
        &mut self,
        inbox: Inbox,
        version: &Version,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Option<Step> {
        let total: u64 = version.runs.iter().map(|run| run.bytes()).sum();
        let step_bytes = self.step_bytes(total, inbox.flushed_bytes);
        let (_, garbage) = live_and_garbage(version, self.owned);
        let sweep_pace = ((garbage - GARBAGE_TOLERATED) * SWEEP_GAIN).clamp(0.0, SWEEP_PACE_MAX);
        let idle_step_bytes = step_bytes.max(self.tuning.step_bytes as u64);
        self.earn(inbox, sweep_pace, idle_step_bytes as f64);

        let clips = self.settling || self.ticks >= CLIP_DELAY_TICKS;
        let survey = Survey::new(version, catalog, now_ms, clips.then_some(self.owned));
        let may_clean = self.settling || self.cleanup_credit > 0.0;
        self.out_of_space &= garbage > GARBAGE_WHEN_FULL;
        let step = survey
            .removal()
            .or_else(|| self.out_of_space.then(|| self.sweep_step(version, step_bytes, Payer::IdleSweep))?)
            .or_else(|| self.full_step(version, idle_step_bytes))
            .or_else(|| self.tier_step(version, catalog, step_bytes))
            .or_else(|| survey.rewrite(may_clean, idle_step_bytes))
            .or_else(|| {
                let paced = (sweep_pace > 0.0 && self.sweep_credit > 0.0).then_some(Payer::Sweep);
                let payer = paced.or((garbage > GARBAGE_URGENT && may_clean).then_some(Payer::IdleSweep))?;
                // About half of what a step of the sweep reads is garbage.
                self.sweep_step(version, 2 * step_bytes, payer)
            });
        self.settling &= step.is_some();
        let merging = version.runs.iter().filter(|run| self.merges.iter().any(|merge| merge.inputs.contains(&run.id)));
        self.merging_bytes = merging.map(|run| run.bytes()).sum();
        step
    }

    pub(in crate::engine) fn pay(&mut self, step: &Step, written_bytes: u64) {
        let Step::Merge { payer, .. } = step else { return };
        let credit = match payer {
            Payer::Tier(output) => self.merges.iter_mut().find(|it| it.output == *output).map(|it| &mut it.credit),
            Payer::Sweep => Some(&mut self.sweep_credit),
            Payer::IdleSweep | Payer::Cleanup => Some(&mut self.cleanup_credit),
            Payer::Nobody => None,
        };
        if let Some(credit) = credit.filter(|_| !self.settling && !self.out_of_space) {
            *credit -= written_bytes as f64;
        }
    }

    /// Steps grow with the store, which bounds the number of its files. In a small store they shrink with its flushes,
    /// so that one step is never a spike.
    fn step_bytes(&mut self, total: u64, flushed_bytes: u64) -> u64 {
        if flushed_bytes > 0 {
            self.last_flush_bytes = flushed_bytes as f64;
        }
        let paced = (self.last_flush_bytes as u64).max(STEP_BYTES_FLOOR).min(self.tuning.step_bytes as u64);
        (total / 256).min(self.tuning.file_bytes_max as u64 / 2).max(paced)
    }

    fn earn(&mut self, inbox: Inbox, sweep_pace: f64, step_bytes: f64) {
        let flushed = inbox.flushed_bytes as f64;
        let tier_pace = (TIER_PACE_SHARED / self.merges.len() as f64).clamp(TIER_PACE_MIN, TIER_PACE);
        self.merges.iter_mut().for_each(|merge| merge.credit += tier_pace * flushed);
        self.sweep_credit = if sweep_pace > 0.0 { self.sweep_credit + sweep_pace * flushed } else { 0.0 };
        let earned = TIER_PACE * flushed + inbox.ticks.min(1) as f64 * step_bytes;
        if earned > 0.0 {
            // Credit that was not needed is not saved up: spending it all at once would be a spike.
            self.cleanup_credit = self.cleanup_credit.min(0.0) + earned;
        }
        self.ticks += inbox.ticks;
        self.out_of_space |= inbox.out_of_space;
        self.settling |= inbox.demand >= Demand::Settle;
        if inbox.demand == Demand::Full {
            self.full = Some(self.owned);
        }
    }

    fn full_step(&mut self, version: &Version, step_bytes: u64) -> Option<Step> {
        let rest = self.full.take().filter(|_| !version.runs.is_empty())?;
        let span = span_holding(&version.runs, rest, 2 * step_bytes);
        self.full = rest.without(span).next();
        Some(Self::merge_all(version, span, Payer::Nobody))
    }

    fn sweep_step(&self, version: &Version, bytes: u64, payer: Payer) -> Option<Step> {
        let rest = Span { first: version.sweep_from, last: u64::MAX }.intersect(self.owned).unwrap_or(self.owned);
        (!version.runs.is_empty()).then(|| Self::merge_all(version, span_holding(&version.runs, rest, bytes), payer))
    }

    fn merge_all(version: &Version, span: Span, payer: Payer) -> Step {
        let inputs: Vec<_> = version.runs.iter().map(|run| run.id).collect();
        Step::Merge { output: inputs[inputs.len() - 1], inputs, span, payer }
    }

    fn tier_step(&mut self, version: &Version, catalog: &Catalog, step_bytes: u64) -> Option<Step> {
        let urgent = version.runs.len() >= RUNS_URGENT;
        self.merges.iter_mut().for_each(|merge| merge.inputs.retain(|id| version.position_of(*id).is_some()));
        self.merges.retain(|merge| !merge.inputs.is_empty());
        let fanouts = [Some(self.tuning.fanout.max(2) as f64), (urgent && self.merges.is_empty()).then_some(1.5)];
        if let Some(inputs) =
            fanouts.into_iter().flatten().find_map(|fanout| self.similar_runs(version, catalog, fanout))
        {
            self.next_run -= 1;
            self.merges.push(TierMerge { inputs, output: self.next_run, credit: TIER_PACE * self.last_flush_bytes });
        }

        // The newest merge is the smallest, and removes runs soonest.
        let ready = self.merges.iter().filter(|merge| merge.credit > 0.0 || urgent || self.settling);
        let (start, merge) =
            ready.filter_map(|it| Some((version.position_of(it.inputs[0])?, it))).min_by_key(|it| it.0)?;
        let runs = &version.runs[start..start + merge.inputs.len()];
        let first = runs.iter().map(|run| run.slices[0].span.first).min()?;
        let span = span_holding(runs, Span { first, last: self.owned.last }, step_bytes);
        // The output is an input too: the sweep may have put rows in it ahead of this merge.
        let begun = version.position_of(merge.output).map(|_| merge.output);
        let inputs = merge.inputs.iter().copied().chain(begun).collect();
        Some(Step::Merge { inputs, output: merge.output, span, payer: Payer::Tier(merge.output) })
    }

    /// The smallest stretch of idle runs that together are `fanout` times their largest. Each byte is therefore
    /// merged once for each factor of `fanout` in the store's size.
    fn similar_runs(&self, version: &Version, catalog: &Catalog, fanout: f64) -> Option<Vec<RunId>> {
        let keeps_apart = version.runs.len() < RUNS_KEPT_APART_MAX;
        let floor = RUN_BYTES_MIN.min(self.tuning.step_bytes as u64 / 8).max(1);
        let runs = Vec::from_iter(version.runs.iter().map(|run| Candidate {
            id: run.id,
            bytes: run.bytes().max(floor),
            ttl_share: if keeps_apart { ttl_share(run, catalog) } else { 0.0 },
        }));
        let busy = |run: &Candidate| self.merges.iter().any(|it| it.output == run.id || it.inputs.contains(&run.id));
        let expire_together = |runs: &&[Candidate]| runs.iter().map(|run| run.ttl_share).sum::<f64>() <= TTL_SHARE_MAX;
        let mut best: Option<(u64, &[Candidate])> = None;
        for idle in runs.split(busy) {
            for start in 0..idle.len() {
                let (mut total, mut largest) = (0, 0);
                let Some(end) = (start..idle.len()).find(|at| {
                    (total, largest) = (total + idle[*at].bytes, largest.max(idle[*at].bytes));
                    total as f64 >= fanout * largest as f64
                }) else {
                    continue;
                };
                if best.is_none_or(|(least, _)| total < least) {
                    // Neighbours of the same class come along, or they would be stranded between larger runs.
                    let small = |run: &&Candidate| run.bytes <= largest + largest / 2;
                    let newer = idle[..start].iter().rev().take_while(small).count();
                    let older = idle[end + 1..].iter().take_while(small).count();
                    let stretches = [&idle[start - newer..=end + older], &idle[start..=end]];
                    best = stretches.into_iter().find(expire_together).map(|runs| (total, runs)).or(best);
                }
            }
        }
        best.map(|(_, runs)| runs.iter().map(|run| run.id).collect())
    }
}
