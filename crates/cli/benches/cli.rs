//! Times the binary on a checkpoint of 10 million rows in the page cache. Under `cargo test` it has 2,000.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use siltstone::{Store, ValueState};

#[derive(Serialize, Deserialize)]
struct Totals {
    flights: u64,
    miles: u64,
    worst_delay: Option<i64>,
    /// Random, so that the files do not compress to nothing.
    trace: u128,
}

fn build(work: &Path, location: &Path, rows: u32) -> Result<()> {
    let (mut store, mut rng) = (Store::<str>::builder(work).checkpoints(location).open()?, fastrand::Rng::with_seed(1));
    let totals = store.register(ValueState::<Totals>::new("totals"))?;
    for row in 0..rows {
        let (flights, miles, worst_delay) = (rng.u64(..600), rng.u64(..1_000_000), Some(rng.i64(-30..900)));
        let value = Totals { flights, miles, worst_delay, trace: rng.u128(..) };
        store.key(&format!("aircraft-{row}")).state(totals).set(&value)?;
    }
    store.checkpoint(&())?.wait()?;
    store.close()?;
    Ok(fs::remove_dir_all(work)?)
}

fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    ensure!(command.stdout(Stdio::null()).status()?.success(), "{command:?} failed");
    Ok(start.elapsed().as_secs_f64())
}

/// The commands take turns, so that other load falls on all alike.
fn medians<const N: usize>(runs: usize, mut commands: [Command; N]) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..runs {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            times.push(seconds(command)?);
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(runs / 2, f64::total_cmp).1))
}

fn main() -> Result<()> {
    let rows = if env::args().any(|arg| arg == "--bench") { 10_000_000 } else { 2000 };
    let dir = tempfile::tempdir()?;
    let location = dir.path().join("checkpoints");
    build(&dir.path().join("work"), &location, rows)?;
    let siltstone = |name: &str, rest: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_siltstone"));
        command.args([OsStr::new(name), location.as_os_str()]).args(rest);
        command
    };
    let (mut cat, mut bytes) = (Command::new("cat"), 0);
    for entry in fs::read_dir(location.join("data"))?.chain(fs::read_dir(location.join("commits"))?) {
        let path = entry?.path();
        bytes += path.metadata()?.len();
        cat.arg(path);
    }

    let mut dump = siltstone("dump", &[]).stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(dump.stdout.take().expect("it is piped")).split(b'\n').count();
    ensure!(dump.wait()?.success() && lines == rows as usize, "the dump has {lines} lines");

    let (megabytes, millions) = (bytes as f64 / 1e6, f64::from(rows) / 1e6);
    let [cat, verify, get] = medians(11, [cat, siltstone("verify", &[]), siltstone("get", &["totals", "aircraft-7"])])?;
    let [dump, inspect] = medians(3, [siltstone("dump", &[]), siltstone("inspect", &[])])?;
    println!("{rows} rows, {megabytes:.1} MB stored");
    println!("cat      {cat:7.3} s  {:.0} MB/s", megabytes / cat);
    println!("verify   {verify:7.3} s  {:.0} MB/s, {:.2} times the speed of cat", megabytes / verify, cat / verify);
    println!("dump     {dump:7.3} s  {:.2} million rows/s", millions / dump);
    println!("inspect  {inspect:7.3} s  {:.2} million rows/s", millions / inspect);
    println!("get      {get:7.3} s");
    Ok(())
}
