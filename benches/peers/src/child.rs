//! Both ends of the process that measures one task on one engine. It prints each figure at once, as a line of JSON.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::args::Args;
use crate::data::Checksum;
use crate::engines::Entry;
use crate::measurement::Cost;
use crate::metric::{Metric, Task};
use crate::results::Figure;
use crate::{scenarios, system};

pub enum Ending {
    Finished,
    /// It was killed, because it went this many seconds without a figure.
    OverSeconds(u64),
}

/// Measures the task of `metric` in a new process that has this one's arguments.
pub fn spawn(
    engine: &Entry,
    metric: Metric,
    directory: &Path,
    args: &Args,
    mut receive: impl FnMut(Metric, Figure),
) -> Result<Ending> {
    let mut child = Command::new(env::current_exe()?)
        .args(["--child-engine", engine.name, "--child-task", &metric.to_string(), "--child-dir"])
        .arg(directory)
        .args(env::args_os().skip(1))
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start its process")?;
    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || output.split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line)));

    let limit_seconds = args.time_limit.unwrap_or(u64::MAX);
    let mut start = Instant::now();
    loop {
        match lines.recv_timeout(Duration::from_secs(limit_seconds).saturating_sub(start.elapsed())) {
            Ok(line) => match serde_json::from_slice(&line) {
                Ok((metric, figure)) => {
                    receive(metric, figure);
                    start = Instant::now();
                }
                // The engine's own output.
                Err(_) => eprintln!("{}", String::from_utf8_lossy(&line)),
            },
            Err(RecvTimeoutError::Timeout) => {
                child.kill()?;
                child.wait()?;
                return Ok(Ending::OverSeconds(limit_seconds));
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait()?;
                ensure!(status.success(), "its process ended with {status}");
                return Ok(Ending::Finished);
            }
        }
    }
}

/// The body of the process that [`spawn`] starts.
pub fn serve(engine: &Entry, task: Task, directory: &Path, args: &Args) -> Result<()> {
    let chosen = args.chosen(engine, task);
    match task {
        Task::Store(_) => engine.workloads.context("no state operations")?(&chosen, directory, args),
        Task::Scenario(scenario) => {
            let (rows, checksum) = scenarios::run(engine, scenario, directory, args)?;
            let metrics = rows.into_iter().map(|(row, cost)| (Metric::Row(row), cost));
            metrics.filter(|(it, _)| chosen.contains(it)).try_for_each(|(it, cost)| send(it, cost, checksum))
        }
    }
}

/// Hands a figure to the parent process.
pub fn send(metric: Metric, Cost { value, cpu_seconds }: Cost, checksum: Checksum) -> Result<()> {
    let figure = Figure { value, cpu_seconds, resident_bytes_peak: system::resident_bytes_peak()?, checksum };
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&(metric, figure))?)?)
}
