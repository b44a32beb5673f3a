//! Figures as a struct and through the `metrics` facade, and events through `tracing`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use siltstone::engine::Tuning;
use siltstone::{Budget, ManualClock, Store, ValueState};
use tracing::span::{Attributes, Id, Record};

use crate::site::{Medium, Site};
use crate::{TTL, restart};

const SMALL: ValueState<u8> = ValueState::new("small").ttl(TTL);
const LARGE: ValueState<String> = ValueState::new("large");

fn fill(store: &mut Store<str>) {
    let (small, large) = (store.register(SMALL).unwrap(), store.register(LARGE).unwrap());
    for key in (0..100).map(|key| key.to_string()) {
        store.key(&key).state(small).set(&1).unwrap();
        store.key(&key).state(large).set(&"x".repeat(1000)).unwrap();
    }
}

#[test]
fn the_struct_says_what_happened() {
    let (site, clock) = (Site::new(Medium::Disk), ManualClock::new(0));
    let mut store: Store<str> = site.builder().clock(clock.clone()).open().unwrap();
    fill(&mut store);
    let report = store.checkpoint(&()).unwrap().wait().unwrap();
    let metrics = store.metrics();
    let checkpoints = metrics.checkpoints;
    assert_eq!((checkpoints.completed, checkpoints.failed, metrics.restore), (1, 0, None));
    assert_eq!((checkpoints.uploaded_bytes, checkpoints.last_total_bytes), (report.new.bytes, report.total().bytes));
    let [small, large] = &metrics.states[..] else { panic!("{metrics:?}") };
    assert_eq!((&*small.name, &*large.name), ("small", "large"));
    assert!((1_000..3_000).contains(&small.file_bytes) && (100_000..103_000).contains(&large.file_bytes));

    let copy = site.copy_to(Medium::Disk);
    let mut store: Store<str> = copy.builder().clock(clock.clone()).open().unwrap();
    let small = store.register(SMALL).unwrap();
    (0..3).for_each(|_| assert_eq!(store.key("7").state(small).get().unwrap(), Some(1)));
    clock.set(100);
    store.compact().unwrap();
    let metrics = store.metrics();
    let totals = metrics.engine.totals;
    assert_eq!((totals.cache_hits, totals.cache_misses, totals.expired_entries), (2, 1, 100));
    assert_eq!((metrics.states[0].file_bytes, metrics.restore.unwrap().downloaded), (0, report.total()));
}

#[test]
fn debt_rises_with_overwrites_and_is_paid_by_compaction() {
    let (site, budget) = (Site::new(Medium::Disk), Budget::simulated(64 << 20));
    let mut tuning = Tuning::default();
    tuning.step_bytes = 4 << 10;
    let mut store: Store<str> = site.builder().budget(&budget).tuning(tuning).open().unwrap();
    fill(&mut store);
    let (large, mut debts) = (store.register(LARGE).unwrap(), Vec::new());
    // Flushes pay for compaction, so it falls behind only if they are small.
    for round in 0..10 {
        store.checkpoint(&()).unwrap().wait().unwrap();
        debts.push(store.stats().compaction_debt_bytes);
        for key in round * 10..round * 10 + 10 {
            store.key(&key.to_string()).state(large).set(&"y".repeat(1000)).unwrap();
        }
    }
    store.compact().unwrap();
    assert!(debts[0] == 0 && debts.iter().any(|debt| *debt > 0), "{debts:?}");
    assert_eq!(store.stats().compaction_debt_bytes, 0);
}

#[derive(Default)]
struct Figures(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Figures {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels = Vec::from_iter(key.labels().map(|label| format!(" {}={}", label.key(), label.value())));
        self.0.lock().unwrap().entry(format!("{}{}", key.name(), labels.concat())).or_default().clone()
    }

    fn get(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[name].load(Ordering::Relaxed)
    }
}

impl Recorder for Figures {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn the_facade_gets_the_documented_figures() {
    let (site, budget, figures) = (Site::new(Medium::Disk), Budget::simulated(64 << 20), Figures::default());
    let builder = || site.builder().budget(&budget).uid("op");
    let large_bytes = || f64::from_bits(figures.get("siltstone_state_file_bytes uid=op subtask=0 state=large"));
    metrics::with_local_recorder(&figures, || {
        let mut store = builder().open().unwrap();
        fill(&mut store);
        let mut store = restart(store, builder());
        store.checkpoint(&()).unwrap().wait().unwrap();
        budget.fire_timers();
        assert_eq!(large_bytes(), store.metrics().states[1].file_bytes as f64);
        assert_eq!(figures.get("siltstone_checkpoints_completed_total uid=op subtask=0"), 2);
    });
    assert_eq!(large_bytes(), 0.0);
    let manual = include_str!("../../docs/metrics.md");
    for name in figures.0.lock().unwrap().keys().filter_map(|key| key.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not documented");
    }
}

static EVENTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl tracing::Subscriber for Collector {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        *metadata.level() <= tracing::Level::INFO
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        EVENTS.lock().unwrap().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn checkpoints_and_restores_are_events() {
    tracing::subscriber::set_global_default(Collector).unwrap();
    let (site, taken) = (Site::new(Medium::Disk), tempfile::tempdir().unwrap());
    let builder = || site.builder().uid("traced");
    let mut store = restart(builder().open().unwrap(), builder());
    store.savepoint(&(), taken.path()).unwrap().wait().unwrap();
    store.savepoint(&(), taken.path()).unwrap().wait().unwrap_err();
    assert_eq!(store.metrics().checkpoints.failed, 1);

    let events = EVENTS.lock().unwrap().clone();
    let own = Vec::from_iter(events.iter().filter_map(|line| Some(line.split_once(" uid=\"traced\" subtask=0")?.0)));
    let completed = "INFO message=completed a checkpoint";
    assert_eq!(own, [completed, "INFO message=restored a checkpoint", completed, "WARN message=a checkpoint failed"]);
}
