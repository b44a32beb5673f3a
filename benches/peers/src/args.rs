//! The command line.

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum, value_parser};

use crate::engines::{ENGINES, Entry};
use crate::metric::{Group, Metric, Task};

/// Runs the same state operations on several stores and checks that they agree.
///
/// Standard output gets tab-separated `workload engine value unit` rows, and standard error tables.
#[derive(Parser)]
#[command(bin_name = "benches/peers/run")]
pub struct Args {
    /// Keys in the store, and operations per workload. The checkpoint workloads scale with it
    #[arg(long, value_name = "N", default_value_t = Self::KEYS_DEFAULT, value_parser = value_parser!(u32).range(1..))]
    pub keys: u32,

    /// Decides the keys, the values and the order of operations
    #[arg(long, value_name = "S", default_value_t = 1)]
    pub seed: u64,

    /// Workloads or groups to run, separated by commas [default: all but beyond]
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,

    /// Engines to run, separated by commas [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = engine_names())]
    engines: Vec<String>,

    /// What to leave out, separated by commas: a workload or group, an engine, or ENGINE:WORKLOAD
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = Skip::parse)]
    skip: Vec<Skip>,

    /// Stops an engine that takes longer over one workload or scenario, loading included [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    pub time_limit: Option<u64>,

    /// Saves each figure here as it is measured. Those that the file has already stay, unless measured again
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,

    /// Measures only what the file of --save lacks, or has as failed
    #[arg(long, requires = "save")]
    pub resume: bool,

    /// Measures nothing, and reports the run that was saved in this file
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["keys", "seed", "only", "engines", "skip", "time_limit", "save", "memory", "dir"])]
    pub report: Option<PathBuf>,

    /// Also draws the state operations and the shapes, as SVG
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    /// Memory budget of every engine that has one
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(16..))]
    pub memory: u32,

    /// Where to create the scratch folder [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,

    #[arg(long, hide = true, value_parser = engine_names(), requires_all = ["child_task", "child_dir"])]
    child_engine: Option<String>,

    #[arg(long, hide = true, requires = "child_engine")]
    child_task: Option<String>,

    #[arg(long, hide = true, requires = "child_engine")]
    child_dir: Option<PathBuf>,
}

impl Args {
    pub const KEYS_DEFAULT: u32 = 5_000_000;

    pub fn memory_bytes(&self) -> usize {
        (self.memory as usize) << 20
    }

    /// What `engine` measures of `task`, in running order. A scenario runs whole or not at all.
    pub fn chosen(&self, engine: &Entry, task: Task) -> Vec<Metric> {
        if !self.engines.is_empty() && !self.names(engine.name) {
            return Vec::new();
        }
        let is_wanted = |metric: Metric| match &self.only[..] {
            [] => metric.group() != Group::Beyond,
            names => names.iter().any(|name| selects(name, metric)),
        };
        let is_skipped = |metric| self.skip.iter().any(|skip| skip.covers(engine.name, metric));
        let mut metrics = Vec::from_iter(Metric::all().filter(|&it| it.task() == task && engine.reports(it, self)));
        if let Task::Store(_) = task {
            metrics.retain(|&metric| is_wanted(metric) && !is_skipped(metric));
        } else if !metrics.iter().copied().any(is_wanted) || metrics.iter().copied().any(is_skipped) {
            metrics.clear();
        }
        metrics
    }

    /// Whether `--engines` lists `engine`.
    pub fn names(&self, engine: &str) -> bool {
        self.engines.iter().any(|name| name == engine)
    }

    /// In a child process: the engine to measure, a metric of its task, and the directory for its files.
    pub fn child(&self) -> Option<(&'static Entry, Metric, &Path)> {
        let name = self.child_engine.as_deref()?;
        let engine = ENGINES.iter().find(|engine| engine.name == name)?;
        Some((engine, Metric::named(self.child_task.as_deref()?)?, self.child_dir.as_deref()?))
    }
}

/// An absent part stands for all.
#[derive(Clone)]
struct Skip {
    engine: Option<String>,
    workload: Option<String>,
}

impl Skip {
    fn parse(text: &str) -> Result<Self, String> {
        let is_engine = |name| ENGINES.iter().any(|engine| engine.name == name);
        let (engine, workload) = match text.split_once(':') {
            Some((engine, workload)) => (Some(engine), Some(workload)),
            None if is_engine(text) => (Some(text), None),
            None => (None, Some(text)),
        };
        if let Some(name) = engine.filter(|name| !is_engine(name)) {
            return Err(format!("this build has no engine named '{name}'"));
        }
        if let Some(name) = workload.filter(|name| !Metric::all().any(|metric| selects(name, metric))) {
            return Err(format!("'{name}' is not a workload or a group"));
        }
        Ok(Self { engine: engine.map(str::to_owned), workload: workload.map(str::to_owned) })
    }

    fn covers(&self, engine: &str, metric: Metric) -> bool {
        self.engine.as_ref().is_none_or(|name| name == engine)
            && self.workload.as_ref().is_none_or(|name| selects(name, metric))
    }
}

/// Whether `name` is that of `metric` or of its group.
fn selects(name: &str, metric: Metric) -> bool {
    metric.to_string() == name || Group::from_str(name, false) == Ok(metric.group())
}

fn workload_names() -> PossibleValuesParser {
    let groups = Group::value_variants().iter().filter_map(Group::to_possible_value);
    PossibleValuesParser::new(Metric::all().map(Metric::possible_value).chain(groups))
}

fn engine_names() -> PossibleValuesParser {
    PossibleValuesParser::new(ENGINES.iter().map(|engine| engine.name))
}
