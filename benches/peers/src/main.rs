//! Runs the same state operations on several stores, checks that they agree and compares their speed.
//!
//! The first process only coordinates: it starts itself again for each task and engine, so that none inherits another's
//! heap, threads or CPU time, and none can take the run down with it.

mod args;
mod child;
mod comparison;
mod data;
mod driver;
mod durable;
mod engine;
mod engines;
mod measurement;
mod metric;
mod report;
mod results;
mod scenarios;
mod sessions;
mod system;
mod uploader;
mod workloads;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use crate::args::Args;
use crate::results::Results;

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> Result<()> {
    if let Some((engine, metric, directory)) = args.child() {
        return child::serve(engine, metric.task(), directory, args).context(engine.name);
    }
    let results = args.report.as_deref().map_or_else(|| comparison::run(args), Results::load)?;
    report::write(results, args.chart.as_deref())
}
