//! One store is loaded, and then alternates a round of rewrites and a checkpoint.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::values::{self, Values};
use super::{Outcome, Records, Row, Uploaded, outcome, percentile_microseconds, scaled};
use crate::args::Args;
use crate::data::{Checksum, Data};
use crate::engine::{Key, Setup, States};
use crate::system;

// At the default `--keys`.
const RECORDS: u32 = 4_000_000;
const WRITES: u32 = RECORDS / 100;
const WRITES_LARGE: u32 = 500_000;
const READS: u32 = 1_000_000;

/// The writes that are timed one by one, right after a checkpoint has started.
const FOLLOWING_WRITES: usize = 1000;
/// Long enough for work that a store starts by the clock, once a second.
const IDLE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
pub enum Plan {
    Uniform,
    Json,
    Skew,
    Large,
}

/// The rewrites between two checkpoints.
#[derive(Default)]
struct Round {
    writes: Vec<(Key, Vec<u8>)>,
    /// Counts each key once.
    changed_bytes: u64,
}

struct Sample {
    changed_bytes: u64,
    uploaded: Uploaded,
    pause: Duration,
    slowest_following: Duration,
}

struct Writer {
    plan: Plan,
    data: Data,
    values: Values,
    writes_per_round: u32,
    /// For each record, the last round that wrote it. The load is round zero.
    written_in: Vec<u32>,
}

impl Writer {
    fn records(&self) -> u32 {
        self.written_in.len() as u32
    }

    /// Returns the bytes of live data.
    fn load(&self, store: &mut impl Records) -> Result<u64> {
        let mut live_bytes = 0;
        for index in 0..self.records() {
            let value = (self.values)(&self.data, index, 0);
            live_bytes += record_bytes(&value);
            store.put(&self.data.key(index.into()), &value)?;
        }
        store.settle_and_checkpoint()?;
        Ok(live_bytes)
    }

    fn draw(&mut self, number: u32) -> Result<Round> {
        let indexes = match self.plan {
            Plan::Skew => self.data.zipf(self.writes_per_round, self.records(), 0.99)?,
            _ => self.data.uniform(self.writes_per_round, self.records()),
        };
        let mut round = Round::default();
        for index in indexes {
            let value = (self.values)(&self.data, index, number);
            if std::mem::replace(&mut self.written_in[index as usize], number) != number {
                round.changed_bytes += record_bytes(&value);
            }
            round.writes.push((self.data.key(index.into()), value));
        }
        Ok(round)
    }

    /// Ends with a checkpoint that holds every write.
    fn run(&mut self, store: &mut impl Records, rounds: u32) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        let (mut round, mut written) = (self.draw(1)?, 0);
        for number in 1..=rounds {
            let next = if number < rounds { self.draw(number + 1)? } else { Round::default() };
            round.writes[written..].iter().try_for_each(|(key, value)| store.put(key, value))?;
            let pause = timed(|| store.checkpoint())?;
            written = next.writes.len().min(FOLLOWING_WRITES);
            let mut slowest_following = Duration::ZERO;
            for (key, value) in &next.writes[..written] {
                slowest_following = slowest_following.max(timed(|| store.put(key, value))?);
            }
            store.wait()?;
            let uploaded = store.uploaded()?;
            store.catch_up()?;
            samples.push(Sample { changed_bytes: round.changed_bytes, uploaded, pause, slowest_following });
            round = next;
        }
        Ok(samples)
    }

    /// Checks that `count` records have the value that was last written.
    fn verify(&mut self, store: &mut impl Records, count: u32, checksum: &mut Checksum) -> Result<()> {
        for index in self.data.uniform(count, self.records()) {
            let key = self.data.key(index.into());
            let value = store.get(&key)?.with_context(|| format!("lost key {index}"))?;
            let expected = (self.values)(&self.data, index, self.written_in[index as usize]);
            ensure!(value.as_ref() == expected, "key {index} has the wrong value");
            checksum.add_slice(value.as_ref());
        }
        Ok(())
    }

    /// Nanoseconds per read of a key that is present, and of one that is absent.
    fn time_reads(&mut self, store: &mut impl Records, count: u32, checksum: &mut Checksum) -> Result<[f64; 2]> {
        let indexes = self.data.uniform(count, self.records());
        let get = timed(|| {
            for &index in &indexes {
                let key = self.data.key(index.into());
                let value = store.get(&key)?.with_context(|| format!("lost key {index}"))?;
                checksum.add_slice(value.as_ref());
            }
            Ok(())
        })?;
        let miss = timed(|| {
            for index in (u64::from(self.records())..).take(count as usize) {
                ensure!(store.get(&self.data.key(index))?.is_none(), "found key {index}, which was never written");
            }
            Ok(())
        })?;
        Ok([get, miss].map(|elapsed| elapsed.as_nanos() as f64 / f64::from(count)))
    }
}

pub fn run<R: Records>(plan: Plan, root: &Path, args: &Args) -> Result<Outcome> {
    let (writes, rounds, scored) = if plan == Plan::Large { (WRITES_LARGE, 40, 40) } else { (WRITES, 600, 400) };
    let mut writer = Writer {
        plan,
        data: Data::new(args.seed, plan as u64),
        values: if plan == Plan::Json { values::json } else { values::incompressible },
        writes_per_round: scaled(writes, args)?,
        written_in: vec![0; scaled(RECORDS, args)? as usize],
    };
    let setup = Setup::create(root, args.memory_bytes(), States::Values)?;
    let mut store = R::open(&setup)?;
    let live_bytes = writer.load(&mut store)?;
    system::write_back(root)?;
    let samples = writer.run(&mut store, rounds)?;
    let samples = &samples[samples.len() - scored..];

    let sent = |sample: &Sample| (sample.uploaded.data_bytes + sample.uploaded.metadata_bytes) as f64;
    let mean = samples.iter().map(sent).sum::<f64>() / samples.iter().map(|it| it.changed_bytes as f64).sum::<f64>();
    let pause = percentile_microseconds(samples.iter().map(|sample| sample.pause), 0.99);
    let (reads, mut checksum) = (scaled(READS, args)?, Checksum::default());
    // Before timed reads, this also warms the caches.
    writer.verify(&mut store, if plan == Plan::Uniform { reads } else { reads.div_ceil(10) }, &mut checksum)?;
    let rows = match plan {
        Plan::Json => vec![(Row::UploadJson, mean)],
        Plan::Skew => vec![(Row::UploadSkew, mean)],
        Plan::Large => vec![(Row::PauseLarge, pause)],
        Plan::Uniform => {
            system::write_back(root)?;
            let [steady_get, steady_miss] = writer.time_reads(&mut store, reads, &mut checksum)?;
            drop(store);
            let mut store = R::open(&setup).context("reopening the store")?;
            store.catch_up()?;
            system::write_back(root)?;
            let [reopened_get, reopened_miss] = writer.time_reads(&mut store, reads, &mut checksum)?;
            let largest = |figure: &dyn Fn(&Sample) -> f64| samples.iter().map(figure).fold(0.0, f64::max);
            vec![
                (Row::UploadMean, mean),
                (Row::UploadWorst, largest(&|sample| sent(sample) / sample.changed_bytes as f64)),
                (Row::UploadSize, largest(&|sample| sample.uploaded.total_bytes as f64 / live_bytes as f64)),
                (Row::Pause, pause),
                (Row::PauseNext, percentile_microseconds(samples.iter().map(|it| it.slowest_following), 0.99)),
                (Row::SteadyGet, steady_get),
                (Row::SteadyMiss, steady_miss),
                (Row::ReopenedGet, reopened_get),
                (Row::ReopenedMiss, reopened_miss),
                (Row::UploadIdle, idle_upload(&mut store)?.data_bytes as f64),
            ]
        }
    };
    Ok(outcome(rows, checksum))
}

fn idle_upload(store: &mut impl Records) -> Result<Uploaded> {
    store.settle_and_checkpoint()?;
    thread::sleep(IDLE);
    store.checkpoint()?;
    store.wait()?;
    store.uploaded()
}

fn record_bytes(value: &[u8]) -> u64 {
    (size_of::<Key>() + value.len()) as u64
}

fn timed(body: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    body()?;
    Ok(start.elapsed())
}
