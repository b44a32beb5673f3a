//! The names that a run can choose from, and which of them are measured together.

use std::fmt;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use serde::{Deserialize, Serialize};

use crate::scenarios::{Row, Scenario, Unit};
use crate::workloads::Workload;

/// A line of the report.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Metric {
    Operation(Workload),
    Row(Row),
}

/// What one process measures. Nothing carries over from one task to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// The workloads on the store that this one fills.
    Store(Workload),
    Scenario(Scenario),
}

/// Every metric is in one.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Group {
    /// All from insert to join
    Operations,
    /// All from upload-mean to rescale-download
    Checkpoints,
    /// All from few-keys to restored
    Shapes,
    /// rmw-p9999 and rmw-slowest
    Latency,
    /// All cold-*
    Cold,
    /// ttl-disk and ttl-disk-left
    Expiry,
    /// All beyond-*, which run only if --only names them
    Beyond,
}

impl Metric {
    /// In running order, with those of a task together.
    pub fn all() -> impl Iterator<Item = Self> {
        let operations = Workload::value_variants().iter().copied().map(Self::Operation);
        operations.chain(Row::value_variants().iter().copied().map(Self::Row))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|metric| metric.to_string() == name)
    }

    pub fn possible_value(self) -> PossibleValue {
        match self {
            Self::Operation(workload) => workload.to_possible_value(),
            Self::Row(row) => row.to_possible_value(),
        }
        .expect("no variant is skipped")
    }

    pub fn task(self) -> Task {
        match self {
            Self::Operation(workload) => Task::Store(workload.loader()),
            Self::Row(row) => Task::Scenario(row.scenario()),
        }
    }

    pub fn group(self) -> Group {
        match self.task() {
            Task::Store(_) => Group::Operations,
            Task::Scenario(Scenario::Rounds(_) | Scenario::Rescale) => Group::Checkpoints,
            Task::Scenario(Scenario::Cells(Row::RmwP9999)) => Group::Latency,
            Task::Scenario(Scenario::Cells(Row::ColdGet)) => Group::Cold,
            Task::Scenario(Scenario::Cells(Row::TtlDisk)) => Group::Expiry,
            Task::Scenario(Scenario::Cells(Row::BeyondGet)) => Group::Beyond,
            Task::Scenario(Scenario::Cells(_)) => Group::Shapes,
        }
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Operation(_) => Unit { symbol: "ns/op", title: "Nanoseconds per state operation", decimals: 1 },
            Self::Row(row) => row.unit(),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.possible_value().get_name())
    }
}
