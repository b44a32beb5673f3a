//! Runs the same state operations on several stores, checks that they agree and compares their speed.
//!
//! The first process only coordinates: it starts itself again for each engine, so that no engine inherits another's
//! heap, threads or CPU time.

mod agreement;
mod args;
mod child;
mod data;
mod driver;
mod durable;
mod engine;
mod engines;
mod measurement;
mod report;
mod scenarios;
mod sessions;
mod system;
mod uploader;
mod workloads;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::args::Args;

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.child() {
        Some((engine, directory)) => child::serve(engine, directory, &args),
        None => compare(&args),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compare(args: &Args) -> Result<()> {
    ensure!(args.engines().next().is_some(), "none of the chosen engines runs any of the chosen workloads");
    let scratch = system::scratch_directory(args.dir.as_deref())?;
    eprint!("{}", report::header(args, scratch.path())?);
    let runs = args.engines().map(|engine| child::spawn(engine, scratch.path())).collect::<Result<Vec<_>>>()?;
    // No figure reaches standard output unless the work behind it was right.
    agreement::check(&runs)?;
    eprint!("{}", report::tables(&runs));
    Ok(report::write_rows(&runs, std::io::stdout().lock())?)
}
