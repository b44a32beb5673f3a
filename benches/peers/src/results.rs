//! The figures of a run, and the file that keeps them: a line of JSON for the conditions, then one for each figure.

use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::args::Args;
use crate::data::Checksum;
use crate::metric::Metric;
use crate::system;

/// What figures must have in common to be compared.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    pub keys: u32,
    pub seed: u64,
    pub budget_mib: u32,
    pub cores: usize,
    pub machine_gib: u64,
}

impl Conditions {
    pub fn of(args: &Args) -> Result<Self> {
        let (cores, machine_gib) =
            (std::thread::available_parallelism()?.get(), system::memory_bytes()?.div_ceil(1 << 30));
        Ok(Self { keys: args.keys, seed: args.seed, budget_mib: args.memory, cores, machine_gib })
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { keys, seed, budget_mib, cores, machine_gib } = self;
        write!(formatter, "{keys} keys, seed {seed}, a budget of {budget_mib} MiB, {cores} cores, {machine_gib} GiB")
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figure {
    /// In the metric's unit. Lower is better.
    pub value: f64,
    /// Of all threads, including the compaction that was still due when the clock stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// Of its process so far.
    pub resident_bytes_peak: u64,
    /// Of all that was read.
    pub checksum: Checksum,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Measured(Figure),
    /// It was stopped at this time limit.
    OverSeconds(u64),
    Failed,
    /// Its process ended in an earlier workload.
    NotReached,
    /// The checksum is not that of most engines. A file has the figure instead, since a later run may settle this.
    #[serde(skip)]
    Disagrees,
}

impl Reading {
    pub fn figure(self) -> Option<Figure> {
        if let Self::Measured(figure) = self { Some(figure) } else { None }
    }

    pub fn text(self, decimals: usize) -> String {
        match self {
            Self::Measured(figure) => format!("{:.decimals$}", figure.value),
            Self::OverSeconds(seconds) => format!("over {seconds} s"),
            Self::Failed => "failed".to_owned(),
            Self::NotReached => "not reached".to_owned(),
            Self::Disagrees => "disagrees".to_owned(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Line {
    workload: Metric,
    engine: String,
    result: Reading,
}

#[derive(Default)]
pub struct Results {
    pub conditions: Conditions,
    /// At most one for a metric and an engine.
    lines: Vec<Line>,
}

impl Results {
    pub fn new(conditions: Conditions) -> Self {
        Self { conditions, lines: Vec::new() }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let context = |number: usize| format!("line {number} of {} is not from a saved run", path.display());
        let mut lines = text.lines();
        let mut results = Self::new(serde_json::from_str(lines.next().unwrap_or("")).with_context(|| context(1))?);
        for (number, line) in (2..).zip(lines) {
            let Line { workload, engine, result } = serde_json::from_str(line).with_context(|| context(number))?;
            results.set(workload, &engine, result);
        }
        Ok(results)
    }

    /// Syncs a new file before it replaces the old one, so that a crash or a full disk leaves one of them whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut text = serde_json::to_string(&self.conditions)? + "\n";
        for line in &self.lines {
            text += &(serde_json::to_string(line)? + "\n");
        }
        let new = path.with_added_extension("new");
        File::create(&new)
            .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .and_then(|()| fs::rename(&new, path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn set(&mut self, workload: Metric, engine: &str, result: Reading) {
        self.lines.retain(|line| line.workload != workload || line.engine != engine);
        self.lines.push(Line { workload, engine: engine.to_owned(), result });
    }

    pub fn get(&self, metric: Metric, engine: &str) -> Option<Reading> {
        self.row(metric).find(|&(name, _)| name == engine).map(|(_, reading)| reading)
    }

    pub fn figure(&self, metric: Metric, engine: &str) -> Option<Figure> {
        self.get(metric, engine)?.figure()
    }

    /// Every engine that took part in `metric`.
    pub fn row(&self, metric: Metric) -> impl Iterator<Item = (&str, Reading)> {
        self.lines.iter().filter(move |line| line.workload == metric).map(|line| (&*line.engine, line.result))
    }

    /// Those that any engine took part in, in running order.
    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        Metric::all().filter(|&metric| self.row(metric).next().is_some())
    }

    /// Withdraws each figure whose checksum is not that of more than half of the engines that have one.
    pub fn withdraw_disagreements(&mut self) {
        for metric in Metric::all() {
            let checksums = Vec::from_iter(self.row(metric).filter_map(|(_, it)| Some(it.figure()?.checksum)));
            let is_odd =
                |it: Figure| checksums.iter().filter(|&&sum| sum == it.checksum).count() * 2 <= checksums.len();
            for line in &mut self.lines {
                if line.workload == metric && line.result.figure().is_some_and(is_odd) {
                    line.result = Reading::Disagrees;
                }
            }
        }
    }

    /// What failed or disagrees, in words.
    pub fn faults(&self) -> Vec<String> {
        let faulty = self.lines.iter().filter(|line| matches!(line.result, Reading::Failed | Reading::Disagrees));
        faulty.map(|line| format!("{} {} on {}", line.engine, line.result.text(0), line.workload)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::Workload;

    fn faults(reads: &[(&str, u64)]) -> Vec<String> {
        let mut results = Results::default();
        for (engine, read) in reads {
            let mut figure = Figure::default();
            figure.checksum.add(&read.to_le_bytes());
            results.set(Metric::Operation(Workload::Get), engine, Reading::Measured(figure));
        }
        results.withdraw_disagreements();
        results.faults()
    }

    #[test]
    fn only_a_majority_keeps_its_figures() {
        assert!(faults(&[("a", 1), ("b", 1)]).is_empty());
        assert_eq!(faults(&[("a", 1), ("b", 2), ("c", 1)]), ["b disagrees on get"]);
        assert_eq!(faults(&[("a", 1), ("b", 2)]), ["a disagrees on get", "b disagrees on get"]);
    }

    #[test]
    fn a_file_keeps_every_metric_under_its_name() -> Result<()> {
        let root = tempfile::tempdir()?;
        let (path, mut results) = (root.path().join("run.jsonl"), Results::default());
        Metric::all().for_each(|metric| results.set(metric, "a", Reading::OverSeconds(9)));
        results.save(&path)?;
        let (text, loaded) = (fs::read_to_string(&path)?, Results::load(&path)?);
        for metric in Metric::all() {
            assert!(text.contains(&format!("\"{metric}\"")), "{metric}");
            assert_eq!(loaded.get(metric, "a").map(|it| it.text(0)).as_deref(), Some("over 9 s"));
        }
        Ok(())
    }
}
