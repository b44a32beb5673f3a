//! Both ends of the process that measures one engine. It reports its measurements as JSON on standard output.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use crate::args::Args;
use crate::engines::Entry;
use crate::measurement::Run;
use crate::{scenarios, system};

/// Measures `engine` in a new process that has this one's arguments.
pub fn spawn(engine: &Entry, scratch: &Path) -> Result<Run> {
    let directory = scratch.join(engine.name);
    fs::create_dir(&directory)?;
    let output = Command::new(env::current_exe()?)
        .args(["--child-engine", engine.name, "--child-dir"])
        .arg(&directory)
        .args(env::args_os().skip(1))
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start the process for {}", engine.name))?;
    ensure!(output.status.success(), "{} failed ({})", engine.name, output.status);
    fs::remove_dir_all(&directory)?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("cannot read the results of {}", engine.name))
}

/// The body of the process that [`spawn`] starts.
pub fn serve(engine: &Entry, directory: &Path, args: &Args) -> Result<()> {
    let measurements =
        engine.workloads.map(|run| run(engine.name, directory, args)).transpose().context(engine.name)?;
    let resident_bytes_peak = system::resident_bytes_peak()?;
    let figures = scenarios::run(engine, directory, args).context(engine.name)?;
    let measurements = measurements.unwrap_or_default();
    let run = Run { engine: engine.name.to_owned(), measurements, resident_bytes_peak, figures };
    Ok(serde_json::to_writer(io::stdout(), &run)?)
}
