//! Injects each kind of fault at each file operation of a job's life, and again during its recovery.
//!
//! A fault point is one fault at one operation. It is lost unless every acknowledged, retained checkpoint and savepoint
//! then restores exactly and the job can go on. A debug build tries a sample of the points.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[allow(unused_macros)]
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/sim_fs.rs"]
mod sim_fs;
#[path = "../support/typed/mod.rs"]
mod typed;
#[path = "../support/world/mod.rs"]
mod world;

mod fault;
mod stages;

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use fault::{Fault, Sweep};
use rig::{COMMITS, DATA};
use sim_fs::OpKind;
use world::SAVED;

const NAME: &str = "crash_sweep";
/// Every how many points one is tried.
const STRIDE: usize = if cfg!(debug_assertions) { 23 } else { 1 };
const POINTS_MIN: usize = 10_000 / STRIDE;
/// A point takes milliseconds.
const HANG: Duration = Duration::from_secs(120);

type Point<'s> = (&'s Sweep, Fault, u64);

fn try_point(&(sweep, fault, op): &Point<'_>) -> Result<()> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| sweep.survives(fault, op)));
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked")));
    outcome.map_err(|error| error.context(format!("{}: {fault:?} at {:?}", sweep.name, sweep.ops[op as usize])))
}

/// Tries the points on all cores, and returns how many were lost.
fn count_lost(points: &[Point<'_>]) -> usize {
    let (next, (sender, outcomes), mut lost) = (AtomicUsize::new(0), mpsc::channel(), 0);
    thread::scope(|scope| {
        for sender in vec![sender; thread::available_parallelism().map_or(1, usize::from)] {
            let taken = std::iter::from_fn(|| points.get(next.fetch_add(1, Ordering::Relaxed)));
            scope.spawn(move || taken.for_each(|point| _ = sender.send(try_point(point))));
        }
        loop {
            match outcomes.recv_timeout(HANG) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    eprintln!("{error:#}");
                    lost += 1;
                }
                Err(RecvTimeoutError::Disconnected) => return lost,
                Err(RecvTimeoutError::Timeout) => {
                    eprintln!("a fault point hangs");
                    std::process::exit(1);
                }
            }
        }
    })
}

/// Tests the tester.
fn notices_each_missing_sync() -> Result<()> {
    for (kind, under) in [
        (OpKind::SyncFile, DATA),
        (OpKind::SyncFile, COMMITS),
        (OpKind::SyncFile, SAVED),
        (OpKind::SyncDir, DATA),
        (OpKind::SyncDir, COMMITS),
        (OpKind::SyncDir, SAVED),
        (OpKind::SyncDir, ""),
    ] {
        let mut sweeps = stages::sweeps()?;
        sweeps.iter_mut().for_each(|sweep| sweep.ignored_sync = Some((kind, under)));
        let is_near = |(sweep, _, op): &Point<'_>| sweep.ops[*op as usize].path.starts_with(under);
        let last_cuts = sweeps.iter().map(|sweep| (sweep, Fault::PowerCut, sweep.ops.len() as u64 - 1));
        let cuts = sweeps.iter().flat_map(Sweep::points).filter(|point| point.1 == Fault::PowerCut).filter(is_near);
        ensure!(last_cuts.chain(cuts).any(|point| try_point(&point).is_err()), "{kind:?} in {under:?} was not missed");
        println!("without {kind:?} in {under:?}: a loss is noticed");
    }
    Ok(())
}

/// Reads the arguments of the standard harness as if this were its one test.
fn is_selected() -> bool {
    let (mut args, mut filters, mut selected, mut lists) = (std::env::args().skip(1), Vec::new(), true, false);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--list" => lists = true,
            "--ignored" | "--bench" => selected = false,
            "--skip" => selected &= args.next().is_none_or(|filter| !NAME.contains(&filter)),
            "--test-threads" | "--format" | "--color" | "--logfile" | "-Z" => _ = args.next(),
            _ if arg.starts_with('-') => {}
            _ => filters.push(arg),
        }
    }
    selected &= filters.is_empty() || filters.iter().any(|filter| NAME.contains(filter));
    if selected && lists {
        println!("{NAME}: test");
    }
    selected && !lists
}

fn main() -> Result<ExitCode> {
    if !is_selected() {
        return Ok(ExitCode::SUCCESS);
    }
    notices_each_missing_sync()?;
    let (mut tried, mut lost) = (0, 0);
    for stage in stages::sweeps()? {
        for sweep in [&stage, &stage.recovery()?] {
            let points = Vec::from_iter(sweep.points().step_by(STRIDE));
            lost += count_lost(&points);
            tried += points.len();
            println!("{:>6} in {}", points.len(), sweep.name);
        }
    }
    println!("{tried} fault points, {lost} lost");
    ensure!(tried >= POINTS_MIN, "the sweep has shrunk below {POINTS_MIN} points");
    Ok(if lost == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
