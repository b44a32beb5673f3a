//! The workloads. Each returns its cost and a checksum of all that it read, in and after the timed part.

mod cadence;
mod values;
mod window;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::cadence::OPERATIONS_PER_CHECKPOINT;
use crate::data::{Checksum, Data};
use crate::engine::Engine;
use crate::measurement::Cost;

/// In running order.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Workload {
    /// Write every key once
    Insert,
    /// Read keys chosen uniformly
    Get,
    /// Read keys that are absent
    Miss,
    /// Read, change and write keys chosen uniformly
    Rmw,
    /// The same, with keys chosen by Zipf 0.99
    RmwZipf,
    /// Append to the lists of a window, then read and clear each
    Window,
}

/// What a workload starts from.
#[derive(PartialEq, Eq)]
pub enum Needs {
    EmptyStore,
    /// One that has been through [`Workload::Insert`].
    LoadedStore,
}

impl Workload {
    pub fn needs(self) -> Needs {
        match self {
            Self::Insert | Self::Window => Needs::EmptyStore,
            Self::Get | Self::Miss | Self::Rmw | Self::RmwZipf => Needs::LoadedStore,
        }
    }

    pub fn unit(self) -> &'static str {
        "ns/op"
    }

    /// Runs `count` operations, which is also the number of keys in a loaded store.
    pub fn run(self, engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
        match self {
            Self::Insert => values::insert(engine, &data, count),
            Self::Get => values::get(engine, &data.uniform(count, count), &data),
            Self::Miss => values::miss(engine, &data, count),
            Self::Rmw => values::update(engine, &data.uniform(count, count), &data),
            Self::RmwZipf => values::update(engine, &data.zipf(count, count, 0.99)?, &data),
            Self::Window => window::run(engine, data, count),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no workload is skipped").get_name())
    }
}
