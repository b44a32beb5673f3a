//! A job of two subtasks is loaded once, restored, rescaled to three and rescaled back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::values::incompressible;
use super::{Job, KEY_GROUPS, Outcome, Place, Record, Row, in_parallel, key_groups, outcome, scaled};
use crate::args::Args;
use crate::data::{Checksum, Data};
use crate::system;

/// 2 GiB of 110-byte records, at the default `--keys`.
const RECORDS: u32 = (2 << 30) / 110;
/// How many of them are checked after each start.
const SAMPLE: u32 = 20_000;

struct Scenario<'a> {
    root: &'a Path,
    checkpoints: PathBuf,
    memory_bytes: usize,
    data: Data,
    sample: Vec<Record>,
}

struct Started<J: Job> {
    job: J,
    subtasks: Vec<J::Subtask>,
    places: Vec<Place>,
    elapsed_ms: f64,
    /// The most that a subtask fetched, divided by the fraction of the key groups that it owns.
    download_bytes_scaled: f64,
    // Declared last, so that the stores close before their files are deleted.
    _directory: TempDir,
}

fn record(data: &Data, index: u32) -> Result<Record> {
    let key = data.key(index.into());
    Ok(Record { group: siltstone::key_group(&key, KEY_GROUPS.into())?.0.try_into()?, key, index })
}

fn owned<'a>(records: &'a [Record], place: &Place) -> impl Iterator<Item = &'a Record> + use<'a> {
    let groups = key_groups(place.index, place.parallelism);
    records.iter().filter(move |record| groups.contains(&record.group))
}

impl Scenario<'_> {
    /// Times a start into empty directories, until every subtask has answered a read.
    fn start<J: Job>(&self, parallelism: usize) -> Result<Started<J>> {
        let directory = TempDir::new_in(self.root)?;
        let place = |index| {
            let [work, staging] = ["work", "staging"].map(|name| directory.path().join(format!("{name}-{index}")));
            fs::create_dir(&work).and_then(|()| fs::create_dir(&staging))?;
            Ok(Place { index, parallelism, work, staging, memory_bytes: self.memory_bytes / parallelism })
        };
        let places = (0..parallelism).map(place).collect::<Result<Vec<_>>>()?;
        system::write_back(self.root)?;
        let start = Instant::now();
        let job = J::start(&self.checkpoints)?;
        let opened = in_parallel(&places, |place| {
            let (mut subtask, fetched_bytes) = job.open(place)?;
            owned(&self.sample, place).next().map(|record| J::get(&mut subtask, record)).transpose()?;
            let share = key_groups(place.index, parallelism).len() as f64 / f64::from(KEY_GROUPS);
            Ok((subtask, fetched_bytes as f64 / share))
        })?;
        let elapsed_ms = start.elapsed().as_secs_f64() * 1e3;
        let (subtasks, downloads): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let download_bytes_scaled = downloads.into_iter().fold(0.0, f64::max);
        Ok(Started { job, subtasks, places, elapsed_ms, download_bytes_scaled, _directory: directory })
    }

    /// Returns the size of the checkpoint.
    fn load<J: Job>(&self, count: u32) -> Result<u64> {
        let mut records = (0..count).map(|index| record(&self.data, index)).collect::<Result<Vec<_>>>()?;
        records.sort_unstable();
        let mut started = self.start::<J>(2)?;
        in_parallel(started.subtasks.iter_mut().zip(&started.places), |(subtask, place)| {
            J::load(subtask, owned(&records, place).map(|it| (*it, incompressible(&self.data, it.index, 0))))
        })?;
        started.job.finish(started.subtasks)
    }

    /// Starts from the newest checkpoint and checks the sample.
    fn resume<J: Job>(&self, parallelism: usize, checksum: &mut Checksum) -> Result<Started<J>> {
        let mut started = self.start::<J>(parallelism)?;
        for (subtask, place) in started.subtasks.iter_mut().zip(&started.places) {
            for record @ &Record { index, .. } in owned(&self.sample, place) {
                let value = J::get(subtask, record)?.with_context(|| format!("lost key {index}"))?;
                ensure!(value == incompressible(&self.data, index, 0), "key {index} has the wrong value");
                checksum.add_slice(&value);
            }
        }
        Ok(started)
    }

    /// Closes the subtasks, and copies their directories all at once, as they were restored. Returns milliseconds.
    fn time_copy<J: Job>(&self, mut started: Started<J>) -> Result<f64> {
        started.subtasks.clear();
        system::write_back(self.root)?;
        let start = Instant::now();
        in_parallel(&started.places, |place| {
            let status = Command::new("cp").arg("-r").arg("--").arg(&place.work).arg(&place.staging).status()?;
            ensure!(status.success(), "cp failed ({status})");
            Ok(())
        })?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    }
}

pub fn run<J: Job>(root: &Path, args: &Args) -> Result<Outcome> {
    let (count, mut data, mut checksum) = (scaled(RECORDS, args)?, Data::new(args.seed, 0), Checksum::default());
    let sample = data.uniform(SAMPLE, count).into_iter().map(|index| record(&data, index)).collect::<Result<_>>()?;
    let checkpoints = root.join("checkpoints");
    fs::create_dir(&checkpoints)?;
    let scenario = Scenario { root, checkpoints, memory_bytes: args.memory_bytes(), data, sample };
    let bytes_of_two = scenario.load::<J>(count).context("loading the keys")?;

    let restored = scenario.resume::<J>(2, &mut checksum).context("restore")?;
    let mut rows = vec![(Row::Restore, restored.elapsed_ms), (Row::RestoreCopy, scenario.time_copy(restored)?)];

    let (download_out, bytes_of_three) = {
        let three = scenario.resume::<J>(3, &mut checksum).context("rescale-out")?;
        rows.push((Row::RescaleOut, three.elapsed_ms));
        (three.download_bytes_scaled / bytes_of_two as f64, three.job.finish(three.subtasks)?)
    };
    let two = scenario.resume::<J>(2, &mut checksum).context("rescale-in")?;
    rows.push((Row::RescaleIn, two.elapsed_ms));
    rows.push((Row::RescaleDownload, download_out.max(two.download_bytes_scaled / bytes_of_three as f64)));
    Ok(outcome(rows, checksum))
}
