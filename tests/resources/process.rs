//! Runs a test in a process of its own, and measures that process.

use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::{Result, ensure};

const CHILD: &str = "SILTSTONE_TEST_CHILD";
/// Far beyond any honest run.
const PATIENCE: Duration = Duration::from_secs(900);

/// Declares the tests `$name::small` and `$name::full`, each in its own process with the given environment.
macro_rules! scenario {
    ($name:ident, $small:expr, $full:expr $(, $variable:literal = $value:literal)* $(,)?) => {
        mod $name {
            use super::*;

            #[test]
            fn small() -> Result<()> {
                crate::process::alone(concat!(module_path!(), "::small"), &[$(($variable, $value)),*], || $small)
            }

            #[test]
            #[ignore = "full size"]
            fn full() -> Result<()> {
                crate::process::alone(concat!(module_path!(), "::full"), &[$(($variable, $value)),*], || $full)
            }
        }
    };
}

/// Starts the test at `path` again in a new process, where this runs `test`. A hang is a failure.
pub fn alone(path: &str, variables: &[(&str, &str)], test: impl FnOnce() -> Result<()>) -> Result<()> {
    let name = path.split_once("::").map_or(path, |(_, name)| name);
    if env::var_os(CHILD).is_some() {
        thread::spawn(|| {
            thread::sleep(PATIENCE);
            eprintln!("the test hangs");
            process::exit(1);
        });
        return test();
    }
    let mut command = Command::new(env::current_exe()?);
    command.args([name, "--exact", "--include-ignored", "--nocapture"]).env(CHILD, "1").envs(variables.iter().copied());
    let output = command.output()?;
    let (verdict, figures) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success() && verdict.contains("1 passed"), "{}\n{figures}", output.status);
    eprint!("{name}: {figures}");
    Ok(())
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let rest = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn anonymous_bytes() -> usize {
    status("RssAnon:") << 10
}

/// Resident pages of files, which count as shared memory on a tmpfs.
pub fn file_bytes() -> usize {
    (status("RssFile:") + status("RssShmem:")) << 10
}

pub fn threads() -> usize {
    status("Threads:")
}

/// A line for each mapping.
pub fn maps() -> Vec<String> {
    fs::read_to_string("/proc/self/maps").unwrap().lines().map(String::from).collect()
}

/// What each descriptor refers to.
pub fn descriptors() -> Vec<String> {
    let target = |entry: fs::DirEntry| Some(fs::read_link(entry.path()).ok()?.display().to_string());
    fs::read_dir("/proc/self/fd").unwrap().flatten().filter_map(target).collect()
}

/// The length of each file under `dir`, except those that vanish meanwhile.
pub fn file_lengths(dir: &Path) -> Vec<u64> {
    let lengths = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => file_lengths(&entry.path()),
        metadata => Vec::from_iter(metadata.map(|it| it.len())),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().flat_map(lengths).collect()
}

/// Runs `work`, and returns the most that `measure` showed meanwhile.
pub fn peak_of(measure: impl Fn() -> usize + Send, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut peak = measure();
            while ended.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(measure());
            }
            peak.max(measure())
        });
        let result = (work(), running).0;
        result.map(|()| sampler.join().unwrap())
    })
}

pub fn mib(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / crate::MIB as f64)
}
