//! The command line.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, ValueEnum, value_parser};

use crate::engines::{ENGINES, Entry};
use crate::scenarios::Row;
use crate::workloads::Workload;

/// Runs the same state operations on several stores and checks that they agree.
///
/// Standard output gets tab-separated `workload engine value unit` rows, and standard error a table.
#[derive(Parser)]
#[command(bin_name = "benches/peers/run")]
pub struct Args {
    /// Keys in the store, and operations per workload. The checkpoint workloads scale with it
    #[arg(long, value_name = "N", default_value_t = Self::KEYS_DEFAULT, value_parser = value_parser!(u32).range(1..))]
    pub keys: u32,

    /// Decides the keys, the values and the order of operations
    #[arg(long, value_name = "S", default_value_t = 1)]
    pub seed: u64,

    /// Workloads to run, separated by commas [default: all]
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,

    /// Engines to run, separated by commas [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = engine_names())]
    engines: Vec<String>,

    /// Memory budget of every engine that has one
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(16..))]
    pub memory: u32,

    /// Where to create the scratch folder [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,

    #[arg(long, hide = true, value_parser = engine_names(), requires = "child_dir")]
    child_engine: Option<String>,

    #[arg(long, hide = true, requires = "child_engine")]
    child_dir: Option<PathBuf>,
}

impl Args {
    pub const KEYS_DEFAULT: u32 = 5_000_000;

    pub fn memory_bytes(&self) -> usize {
        (self.memory as usize) << 20
    }

    /// The chosen workloads on state, in their fixed order.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        self.chosen()
    }

    /// The chosen checkpoint workloads, in their fixed order.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.chosen()
    }

    fn chosen<T: ValueEnum + ToString + 'static>(&self) -> impl Iterator<Item = T> {
        T::value_variants().iter().filter(|it| self.only.is_empty() || self.only.contains(&T::to_string(it))).cloned()
    }

    /// The chosen engines that have something to run, in their fixed order.
    pub fn engines(&self) -> impl Iterator<Item = &'static Entry> {
        ENGINES.iter().filter(|engine| (self.engines.is_empty() || self.names(engine.name)) && engine.has_work(self))
    }

    /// Whether `--engines` lists `engine`.
    pub fn names(&self, engine: &str) -> bool {
        self.engines.iter().any(|name| name == engine)
    }

    /// In a child process: the engine to measure, and the directory for its files.
    pub fn child(&self) -> Option<(&'static Entry, &Path)> {
        let name = self.child_engine.as_deref()?;
        ENGINES.iter().find(|engine| engine.name == name).zip(self.child_dir.as_deref())
    }
}

fn workload_names() -> PossibleValuesParser {
    fn names<T: ValueEnum + 'static>() -> impl Iterator<Item = PossibleValue> {
        T::value_variants().iter().filter_map(T::to_possible_value)
    }
    PossibleValuesParser::new(names::<Workload>().chain(names::<Row>()))
}

fn engine_names() -> PossibleValuesParser {
    PossibleValuesParser::new(ENGINES.iter().map(|engine| engine.name))
}
