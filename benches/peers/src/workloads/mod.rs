//! The workloads. Each returns its cost and a checksum of all that it read, in and after the timed part.

mod cadence;
mod join;
mod lists;
mod maps;
mod session;
mod timers;
mod ttl;
mod values;
mod window;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::data::{Checksum, Data};
use crate::engine::{Engine, States};
use crate::measurement::Cost;

/// The elements of a list, the entries of a map, and on average the events of a key.
const ITEMS_PER_KEY: u32 = 10;

/// In running order, with those that share a store together.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// Append to lists, in scattered order
    ListAppend,
    /// Read whole lists chosen uniformly
    ListRead,
    /// Put entries in maps, in scattered order
    MapPut,
    /// Read map entries chosen uniformly
    MapGet,
    /// Read whole maps chosen uniformly
    MapScan,
    /// Set, cancel and fire timers
    Timers,
    /// Read, change and write keys that expire
    TtlRmw,
    /// Add events to session windows that merge, then read and clear each
    Session,
    /// Join two streams on ever-increasing keys
    Join,
}

/// What a workload starts from.
pub enum Needs {
    EmptyStore(States),
    /// One that has been through that workload.
    StoreLoadedBy(Workload),
}

impl Workload {
    pub fn needs(self, count: u32) -> Needs {
        match self {
            Self::Insert => Needs::EmptyStore(States::Values),
            Self::Get | Self::Miss | Self::Rmw | Self::RmwZipf => Needs::StoreLoadedBy(Self::Insert),
            Self::Window | Self::ListAppend => Needs::EmptyStore(States::Lists),
            Self::ListRead => Needs::StoreLoadedBy(Self::ListAppend),
            Self::MapPut => Needs::EmptyStore(States::Map),
            Self::MapGet | Self::MapScan => Needs::StoreLoadedBy(Self::MapPut),
            Self::Timers => Needs::EmptyStore(States::Timers),
            Self::TtlRmw => Needs::EmptyStore(ttl::states(count)),
            Self::Session => Needs::EmptyStore(States::Sessions),
            Self::Join => Needs::EmptyStore(States::Join),
        }
    }

    /// The workload that fills its store, which may be itself.
    pub fn loader(self) -> Self {
        if let Needs::StoreLoadedBy(loader) = self.needs(0) { loader } else { self }
    }

    /// Brings the store to the state that `run` starts from, off the clock. Both get the same `data`.
    pub fn prepare(self, engine: &mut impl Engine, data: Data, count: u32) -> Result<()> {
        match self {
            Self::Timers => timers::warm_up(engine, data, count)?,
            Self::TtlRmw => ttl::load(engine, &data, count)?,
            _ => return Ok(()),
        }
        engine.wait()?;
        engine.settle()
    }

    /// Runs `count` operations, which is also the number of values, elements or entries in a loaded store.
    pub fn run(self, engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
        match self {
            Self::Insert => values::insert(engine, &data, count),
            Self::Get => values::get(engine, &data.uniform(count, count), &data),
            Self::Miss => values::miss(engine, &data, count),
            Self::Rmw => values::update(engine, &data.uniform(count, count), &data),
            Self::RmwZipf => values::update(engine, &data.zipf(count, count, 0.99)?, &data),
            Self::Window => window::run(engine, data, count),
            Self::ListAppend => lists::append(engine, data, count),
            Self::ListRead => lists::read(engine, data, count),
            Self::MapPut => maps::put(engine, data, count),
            Self::MapGet => maps::get(engine, data, count),
            Self::MapScan => maps::scan(engine, data, count),
            Self::Timers => timers::run(engine, data, count),
            Self::TtlRmw => ttl::run(engine, data, count),
            Self::Session => session::run(engine, data, count),
            Self::Join => join::run(engine, data, count),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().expect("no workload is skipped").get_name())
    }
}
