//! A store's figures, as a struct and through the `metrics` facade.
//!
//! Reads and writes only count. A timer passes the counts on, so a slow recorder never slows a store.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use metrics::{Label, counter, gauge};

use crate::budget::Budget;
use crate::checkpoint::{CheckpointTotals, RestoreReport};
use crate::engine::{Observer, StateSize, Stats, Totals};
use crate::sync::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);

/// All figures about a store. `docs/metrics.md` has their names in the `metrics` facade.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Files, memory, the cache, compaction and stalls.
    pub engine: Stats,
    /// The size of each keyed state.
    pub states: Vec<StateSize>,
    /// What checkpoints have cost.
    pub checkpoints: CheckpointTotals,
    /// What opening it took, unless it began empty.
    pub restore: Option<RestoreReport>,
}

pub(super) struct Meter {
    labels: Vec<Label>,
    engine: Observer,
    checkpoints: Arc<Mutex<CheckpointTotals>>,
    restore: Option<RestoreReport>,
    budget: Budget,
    exported: Mutex<Exported>,
}

/// What the facade was last told.
#[derive(Default)]
struct Exported {
    totals: Totals,
    checkpoints: CheckpointTotals,
    states: Vec<StateSize>,
}

impl Meter {
    pub(super) fn start(
        budget: &Budget,
        (uid, subtask): &(String, u16),
        engine: Observer,
        checkpoints: Arc<Mutex<CheckpointTotals>>,
        restore: Option<RestoreReport>,
    ) -> Arc<Self> {
        let labels = vec![Label::new("uid", uid.clone()), Label::new("subtask", subtask.to_string())];
        let (budget, exported) = (budget.clone(), Mutex::default());
        let meter = Arc::new(Self { labels, engine, checkpoints, restore, budget, exported });
        meter.export_later();
        meter
    }

    pub(super) fn read(&self, engine: Stats) -> Metrics {
        let checkpoints = *self.checkpoints.lock();
        Metrics { engine, states: self.engine.state_sizes(), checkpoints, restore: self.restore }
    }

    fn export_later(self: &Arc<Self>) {
        let meter = Arc::downgrade(self);
        self.budget.workers().after(INTERVAL, move || {
            if let Some((meter, stats)) =
                Weak::upgrade(&meter).and_then(|it| it.engine.stats().map(|stats| (it, stats)))
            {
                meter.export(&mut meter.exported.lock(), meter.read(stats));
                meter.export_later();
            }
        });
    }

    /// Passes on the last counts, and says that the store holds nothing any more.
    pub(super) fn close(&self, stats: Stats) {
        let engine = Stats { totals: stats.totals, ..Stats::default() };
        self.export(&mut self.exported.lock(), Metrics { states: Vec::new(), ..self.read(engine) });
    }

    fn with(&self, label: &'static str, value: &str) -> Vec<Label> {
        self.labels.iter().cloned().chain([Label::new(label, value.to_owned())]).collect()
    }

    fn export(&self, last: &mut Exported, Metrics { engine, states, checkpoints, restore }: Metrics) {
        let gauges = [
            ("siltstone_files", engine.files as f64),
            ("siltstone_file_bytes", engine.file_bytes as f64),
            ("siltstone_runs", engine.runs as f64),
            ("siltstone_compaction_debt_bytes", engine.compaction_debt_bytes as f64),
            ("siltstone_memtable_bytes", engine.memtable_bytes as f64),
            ("siltstone_cache_bytes", engine.cache_bytes as f64),
            ("siltstone_budget_used_bytes", self.budget.used_bytes() as f64),
            ("siltstone_budget_limit_bytes", self.budget.limit_bytes() as f64),
            ("siltstone_checkpoint_total_bytes", checkpoints.last_total_bytes as f64),
            ("siltstone_checkpoint_pause_seconds", checkpoints.last_pause.as_secs_f64()),
            ("siltstone_checkpoint_duration_seconds", checkpoints.last_duration.as_secs_f64()),
            ("siltstone_restore_bytes", restore.map_or(0.0, |it| it.downloaded.bytes as f64)),
            ("siltstone_restore_duration_seconds", restore.map_or(0.0, |it| it.duration.as_secs_f64())),
        ];
        gauges.into_iter().for_each(|(name, value)| gauge!(name, self.labels.clone()).set(value));

        // By difference, so that a counter goes on rising when a store is reopened in the same process.
        let before = counters(&last.totals, &last.checkpoints);
        for ((name, reason, count), (.., before)) in counters(&engine.totals, &checkpoints).into_iter().zip(before) {
            let labels = reason.map_or_else(|| self.labels.clone(), |reason| self.with("reason", reason));
            counter!(name, labels).increment(count.saturating_sub(before));
        }

        let names = HashSet::<_>::from_iter(states.iter().map(|state| &state.name));
        let dropped = last.states.iter().filter(|state| !names.contains(&state.name)).map(|state| (&state.name, 0));
        for (name, bytes) in dropped.chain(states.iter().map(|state| (&state.name, state.file_bytes))) {
            gauge!("siltstone_state_file_bytes", self.with("state", name)).set(bytes as f64);
        }
        *last = Exported { totals: engine.totals, checkpoints, states };
    }
}

fn counters(totals: &Totals, checkpoints: &CheckpointTotals) -> [(&'static str, Option<&'static str>, u64); 12] {
    let stalled =
        |reason, time: Duration| ("siltstone_stalled_microseconds_total", Some(reason), time.as_micros() as u64);
    [
        ("siltstone_cache_hits_total", None, totals.cache_hits),
        ("siltstone_cache_misses_total", None, totals.cache_misses),
        ("siltstone_flushed_bytes_total", None, totals.flushed_bytes),
        ("siltstone_compacted_bytes_total", None, totals.compacted_bytes),
        ("siltstone_expired_entries_total", None, totals.expired_entries),
        ("siltstone_checkpoints_completed_total", None, checkpoints.completed),
        ("siltstone_checkpoints_failed_total", None, checkpoints.failed),
        ("siltstone_checkpoint_uploaded_bytes_total", None, checkpoints.uploaded_bytes),
        stalled("flush", totals.stalled_for_flush),
        stalled("compaction", totals.stalled_for_compaction),
        stalled("memory", totals.stalled_for_memory),
        stalled("maps", totals.stalled_for_maps),
    ]
}
