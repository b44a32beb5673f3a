//! Hot items, a join and sessions over Nexmark's events. Kill it, and start it again with any number of workers.

mod dataflow;
mod files;
mod queries;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use siltstone_timely::{BoxError, Options};
use timely::{CommunicationConfig, Config};

use crate::source::Generator;

/// Runs three Nexmark queries with checkpoints, and writes each result once to DIR/results.
#[derive(Parser)]
struct Arguments {
    /// For working files, checkpoints and results. All processes share it.
    dir: PathBuf,
    #[arg(long, default_value_t = 20_000_000)]
    events: u64,
    /// Workers in this process.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// The addresses of all processes, if there are several, such as 127.0.0.1:2101,127.0.0.1:2102.
    #[arg(long, value_delimiter = ',', requires = "process")]
    hosts: Vec<String>,
    /// This process's place among the hosts, from 0.
    #[arg(long, requires = "hosts")]
    process: Option<usize>,
}

fn run(Arguments { dir, events, threads, hosts, process }: Arguments) -> Result<(), BoxError> {
    let (mut config, results) = (Config::process(threads.into()), dir.join("results"));
    if let Some(process) = process {
        if process >= hosts.len() {
            return Err(format!("there is no process {process} among {} hosts; count from 0", hosts.len()).into());
        }
        let (threads, addresses) = (threads.into(), hosts);
        config.communication =
            CommunicationConfig::Cluster { threads, process, addresses, report: false, zerocopy: false };
    }
    std::fs::create_dir_all(&results).map_err(|error| format!("cannot create {}: {error}", results.display()))?;
    let options = Options::new(dir.join("work"), dir.join("checkpoints"), dataflow::UIDS);
    let workers = timely::execute(config, move |worker| {
        let (place, results) = ((worker.index(), worker.peers()), results.clone());
        let source = |saved: &[_]| Generator::new(events, place, saved);
        dataflow::run(worker, options.clone(), 60_000, source, move |batch| files::write(&results, batch))
    })?;
    workers.join().into_iter().try_for_each(|outcome| Ok(outcome??))
}

fn main() -> ExitCode {
    run(Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
