//! Microbenchmarks of the public API: `cargo bench --bench micro`. `benches/peers` compares with other engines.
//!
//! Keys are 8 bytes and values 32. Files are in a temporary directory, and so normally in the page cache. Each benchmark
//! opens its store on its first call, so those that a filter leaves out cost nothing.
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the clock")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{BatchSize, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use siltstone::engine::{Config, Engine, KeyGroup, KeyGroups, RowKey, RowKind, StateId, StateSpec};
use siltstone::{Budget, ListState, MapState, Result, Store, TimerState, ValueHandle, ValueState};
use tempfile::TempDir;

type Value = [u8; 32];

const VALUES: ValueState<Value> = ValueState::new("values");
const VALUE: Value = [7; 32];
const HOT_KEYS: u64 = 1 << 14;
/// Their rows are some forty times the smallest budget.
const COLD_KEYS: u64 = 1 << 20;
const MAP_KEYS: u64 = 64;
const FLUSH_ROWS: u64 = 100_000;

/// A store with values under its first keys.
struct Fixture {
    store: Store<u64>,
    values: ValueHandle<Value>,
    dir: TempDir,
}

impl Fixture {
    fn open(dir: TempDir, budget_bytes: usize) -> Result<Self> {
        let mut store = Store::builder(dir.path()).budget(&Budget::new(budget_bytes)).open()?;
        Ok(Self { values: store.register(VALUES)?, store, dir })
    }

    fn in_memory(keys: u64) -> Result<Self> {
        let mut fixture = Self::open(TempDir::new().unwrap(), Budget::DEFAULT_BYTES)?;
        (0..keys).try_for_each(|key| fixture.store.key(&key).state(fixture.values).set(&VALUE))?;
        Ok(fixture)
    }

    /// Reopened with the smallest budget, so that nearly every read goes to a file.
    fn in_files() -> Result<Self> {
        let Self { mut store, dir, .. } = Self::in_memory(COLD_KEYS)?;
        store.settle()?;
        store.checkpoint(&())?.wait()?;
        store.close()?;
        Self::open(dir, Budget::BYTES_MIN)
    }

    fn get(&mut self, key: u64) -> Result<Option<Value>> {
        self.store.key(&key).state(self.values).get()
    }
}

/// Visits each number below `count`, a power of two, once in `count` steps and in no cache-friendly order.
fn scatter(step: u64, count: u64) -> u64 {
    step.wrapping_mul(0x9e37_79b9_7f4a_7c15) & (count - 1)
}

/// Measures `operation` on one long-lived `set_up`, with a step number that keeps rising across samples.
fn bench<S, R>(
    c: &mut Criterion,
    name: &str,
    set_up: impl Fn() -> Result<S>,
    operation: impl Fn(&mut S, u64) -> Result<R>,
) {
    let (mut subject, mut step) = (None, 0);
    c.bench_function(name, |b| {
        let subject = subject.get_or_insert_with(|| set_up().unwrap());
        b.iter(|| {
            step += 1;
            operation(subject, black_box(step)).unwrap()
        });
    });
}

fn values(c: &mut Criterion) {
    let hot = || Fixture::in_memory(HOT_KEYS);
    bench(c, "value/get_cached", hot, |it, step| Ok(it.get(scatter(step, HOT_KEYS))?.unwrap()));
    bench(c, "value/get_from_file", Fixture::in_files, |it, step| Ok(it.get(scatter(step, COLD_KEYS))?.unwrap()));
    bench(c, "value/miss", Fixture::in_files, |it, step| it.get(COLD_KEYS + step));
    bench(c, "value/set", hot, |it, step| it.store.key(&scatter(step, HOT_KEYS)).state(it.values).set(&VALUE));
    bench(c, "value/update", hot, |it, step| {
        it.store.key(&scatter(step, HOT_KEYS)).state(it.values).update(|old| old.unwrap().map(|byte| !byte))
    });
}

fn lists(c: &mut Criterion) {
    let set_up = || {
        let mut fixture = Fixture::in_memory(0)?;
        Ok((fixture.store.register(ListState::<Value>::new("lists"))?, fixture))
    };
    // Each list is cleared once in 64 rounds, like a window, so that the state stays bounded.
    bench(c, "list/add", set_up, |(lists, it), step| {
        let mut key = it.store.key(&scatter(step, HOT_KEYS));
        if (step / HOT_KEYS + step).is_multiple_of(64) {
            key.state(*lists).clear()?;
        }
        key.state(*lists).add(&VALUE)
    });
}

fn maps(c: &mut Criterion) {
    let entry = |step| (scatter(step, HOT_KEYS) / MAP_KEYS, scatter(step, HOT_KEYS) % MAP_KEYS);
    let set_up = || {
        let mut fixture = Fixture::in_memory(0)?;
        let maps = fixture.store.register(MapState::<u64, Value>::new("maps"))?;
        for (key, map_key) in (0..HOT_KEYS).map(entry) {
            fixture.store.key(&key).state(maps).put(&map_key, &VALUE)?;
        }
        Ok((maps, fixture))
    };
    bench(c, "map/put", set_up, |(maps, it), step| {
        let (key, map_key) = entry(step);
        it.store.key(&key).state(*maps).put(&map_key, &VALUE)
    });
    bench(c, "map/get", set_up, |(maps, it), step| {
        let (key, map_key) = entry(step);
        Ok(it.store.key(&key).state(*maps).get(&map_key)?.unwrap())
    });
}

fn timers(c: &mut Criterion) {
    let set_up = || {
        let mut fixture = Fixture::in_memory(0)?;
        let timers = fixture.store.register(TimerState::<()>::event_time("timers"))?;
        for step in 1..=HOT_KEYS {
            fixture.store.key(&scatter(step, HOT_KEYS)).state(timers).set(step as i64)?;
        }
        Ok((timers, fixture))
    };
    // One timer is set and one fires, so the number waiting stays the same.
    bench(c, "timer/set_and_fire", set_up, |(timers, it), step| {
        it.store.key(&scatter(step, HOT_KEYS)).state(*timers).set((step + HOT_KEYS) as i64)?;
        it.store.advance_watermark(step as i64)?;
        Ok(it.store.fire(*timers)?.unwrap())
    });
}

/// The byte-level engine, which can snapshot and flush without the syncs of a checkpoint.
struct Rows {
    engine: Engine,
    state: StateId,
    _dir: TempDir,
}

impl Rows {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let mut engine = Engine::new(Config::new(dir.path(), KeyGroups::new(0, 127).unwrap())).unwrap();
        Self { state: engine.register(&StateSpec::new("values", RowKind::Value)).unwrap(), engine, _dir: dir }
    }

    fn write(&mut self, keys: impl Iterator<Item = u64>) {
        for key in keys {
            let (group, bytes) = (KeyGroup((key % 128) as u16), key.to_be_bytes());
            self.engine.writer().put(self.state, &RowKey::new(group, &bytes, &[]).unwrap(), &VALUE).unwrap();
        }
    }
}

/// The pause should not depend on how much there is to flush.
fn snapshot_pause(c: &mut Criterion) {
    let mut group = c.benchmark_group("snapshot_pause");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for changed in [1_000, FLUSH_ROWS] {
        let mut rows = None;
        group.bench_function(format!("{changed}_changed_rows"), |b| {
            let rows = rows.get_or_insert_with(Rows::new);
            b.iter_custom(|count| {
                let mut paused = Duration::ZERO;
                for _ in 0..count {
                    rows.write(0..changed);
                    let started = Instant::now();
                    let pending = rows.engine.snapshot().unwrap();
                    paused += started.elapsed();
                    pending.wait().unwrap();
                }
                paused
            });
        });
    }
}

/// Throughput counts the bytes of keys and values.
fn background(c: &mut Criterion) {
    const RUNS: u64 = 4;
    let bytes = FLUSH_ROWS * (size_of::<u64>() + size_of::<Value>()) as u64;
    let mut group = c.benchmark_group("background");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);

    group.throughput(Throughput::Bytes(bytes)).bench_function("flush", |b| {
        let unflushed = || {
            let mut rows = Rows::new();
            rows.write(0..FLUSH_ROWS);
            rows
        };
        b.iter_batched_ref(unflushed, |rows| rows.engine.flush().unwrap(), BatchSize::PerIteration);
    });
    group.throughput(Throughput::Bytes(RUNS * bytes)).bench_function("compaction", |b| {
        let unmerged = || {
            let mut rows = Rows::new();
            for run in 0..RUNS {
                rows.write(run * FLUSH_ROWS..(run + 1) * FLUSH_ROWS);
                rows.engine.flush().unwrap();
            }
            rows
        };
        b.iter_batched_ref(unmerged, |rows| rows.engine.compact().unwrap(), BatchSize::PerIteration);
    });
}

criterion_group!(benches, values, lists, maps, timers, snapshot_pause, background);
criterion_main!(benches);
