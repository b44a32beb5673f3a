//! Kills a real job at random moments, over and over, and checks all that it has read against a model.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "real processes need real files and time")]

mod events;
mod job;

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use events::{Model, Scale, digest};
use job::{Orders, Report};

const ORDERS: &str = "SILTSTONE_SOAK_ORDERS";
const SIGKILL: i32 = 9;
const MIB: f64 = (1 << 20) as f64;

/// The most that was in use at the moment of a kill.
#[derive(Clone, Copy, Default)]
struct Peaks {
    anonymous_bytes: u64,
    work_bytes: u64,
    checkpoint_bytes: u64,
}

struct Soak {
    dir: tempfile::TempDir,
    scale: Scale,
    model: Model,
    rng: fastrand::Rng,
    parallelism: u16,
    kills: u32,
    commits: u32,
    audits: u32,
}

fn disk_bytes(path: &Path) -> Result<u64> {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| disk_bytes(&entry?.path())).sum(),
        Err(_) => Ok(fs::metadata(path).map_or(0, |file| file.blocks() * 512)),
    }
}

fn anonymous_bytes(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

impl Soak {
    fn new(scale: Scale) -> Result<Self> {
        let (dir, model, rng) = (tempfile::tempdir()?, Model::new(scale), fastrand::Rng::with_seed(1));
        Ok(Self { dir, scale, model, rng, parallelism: 1, kills: 0, commits: 0, audits: 0 })
    }

    /// Starts the job, now and then with another parallelism or without its disks, and kills it after `lifetime`.
    fn run_and_kill(&mut self, test: &str, lifetime: Duration, peaks: &mut Peaks) -> Result<()> {
        let (work, choice) = (self.dir.path().join("work"), self.rng.u8(..10));
        if choice < 2 {
            self.parallelism = self.rng.u16(1..=3);
        }
        let lost = if choice == 1 || choice == 2 { 0 } else { self.parallelism };
        (lost..3).for_each(|index| _ = fs::remove_dir_all(work.join(index.to_string())));

        let (dir, audit) = (self.dir.path().to_owned(), self.rng.u8(..8) == 0);
        let orders = Orders { dir, scale: self.scale, parallelism: self.parallelism, audit };
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["--exact", test, "--include-ignored", "--nocapture"])
            .env(ORDERS, serde_json::to_string(&orders)?);
        let output = tempfile::NamedTempFile::new()?;
        let mut child = command.stdin(Stdio::null()).stdout(output.reopen()?).spawn()?;
        thread::sleep(lifetime);
        peaks.anonymous_bytes = peaks.anonymous_bytes.max(anonymous_bytes(child.id()).unwrap_or(0));
        child.kill()?;
        ensure!(child.wait()?.signal() == Some(SIGKILL), "the job ended by itself");
        self.kills += 1;
        peaks.work_bytes = peaks.work_bytes.max(disk_bytes(&work)?);
        peaks.checkpoint_bytes = peaks.checkpoint_bytes.max(disk_bytes(&self.dir.path().join("checkpoints"))?);

        let output = fs::read_to_string(output.path())?;
        let mut reports = output.lines().filter_map(|line| serde_json::from_str(line).ok());
        reports.try_for_each(|report| self.check(report)).with_context(|| format!("before kill {}", self.kills))
    }

    /// The model never goes back, so a checkpoint that was acknowledged and then lost fails here too.
    fn check(&mut self, report: Report) -> Result<()> {
        match report {
            Report::Restored(position) | Report::Committed(position) => {
                self.model.run_to(position.offset);
                ensure!(position == self.model.position, "{report:?} should be {:?}", self.model.position);
                self.commits += u32::from(matches!(report, Report::Committed(_)));
            }
            Report::Audited(found) => {
                let expected = (0..self.scale.keys).fold(0, |all, key| all ^ digest((key, self.model.contents(key))));
                ensure!(found == expected, "the state at {:?} is not the model's", self.model.position);
                self.audits += 1;
            }
        }
        Ok(())
    }

    fn lifetime(&mut self, most: Duration) -> Duration {
        // Some kills come early enough to hit the restore.
        most.mul_f64(self.rng.f64() / if self.rng.u8(..5) == 0 { 20.0 } else { 1.0 })
    }
}

/// Each test runs its own binary again as the job.
fn be_the_job_if_told() -> Result<()> {
    env::var(ORDERS).map_or(Ok(()), |orders| job::run(serde_json::from_str(&orders)?))
}

#[test]
fn a_few_kills() -> Result<()> {
    be_the_job_if_told()?;
    let mut soak = Soak::new(Scale { keys: 3000, budget_bytes: 2 << 20 })?;
    while soak.kills < 20 || soak.commits < 10 || soak.audits < 2 {
        // A slow machine gets more time with each try.
        let lifetime = soak.lifetime(Duration::from_millis(500 + 20 * u64::from(soak.kills)));
        soak.run_and_kill("a_few_kills", lifetime, &mut Peaks::default())?;
    }
    Ok(())
}

#[test]
#[ignore = "takes 30 minutes; run it with --release"]
fn thirty_minutes_of_kills() -> Result<()> {
    be_the_job_if_told()?;
    let (mut soak, start) = (Soak::new(Scale { keys: 200_000, budget_bytes: 16 << 20 })?, Instant::now());
    let mut periods = [Peaks::default(); 6];
    for (peaks, end) in periods.iter_mut().zip((5..).step_by(5)) {
        // One long life in each period would show a leak.
        let mut lifetime = Duration::from_secs(60);
        while start.elapsed() < Duration::from_secs(60 * end) {
            soak.run_and_kill("thirty_minutes_of_kills", lifetime, peaks)?;
            lifetime = soak.lifetime(Duration::from_secs(4));
        }
        let Soak { kills, commits, audits, .. } = soak;
        let [memory, work, checkpoints] =
            [peaks.anonymous_bytes, peaks.work_bytes, peaks.checkpoint_bytes].map(|bytes| bytes as f64 / MIB);
        println!(
            "minute {end}: {kills} kills, {commits} checkpoints, {audits} full reads, {} events; most MiB: {memory:.1} \
             anonymous, {work:.1} working files, {checkpoints:.1} checkpoints",
            soak.model.position.offset
        );
    }
    ensure!(soak.kills >= 500, "only {} kills", soak.kills);
    // The state fills up in the first period.
    let figures: [fn(&Peaks) -> u64; 3] = [|it| it.anonymous_bytes, |it| it.work_bytes, |it| it.checkpoint_bytes];
    for figure in figures {
        let [early, late] = [&periods[1..3], &periods[4..]].map(|it| it.iter().map(figure).max().unwrap_or(0));
        ensure!(late <= early + early / 4, "a peak has grown from {early} to {late} bytes");
    }
    Ok(())
}
