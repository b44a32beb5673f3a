//! Takes one engine through the chosen workloads, and opens and closes its stores.

use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::args::Args;
use crate::data::Data;
use crate::engine::{Engine, Setup, States};
use crate::measurement::Measurement;
use crate::system;
use crate::workloads::{Needs, Workload};

struct Store<E> {
    // Declared first, so that it closes before its files are deleted.
    engine: E,
    _directory: TempDir,
}

struct Driver<'a, E> {
    directory: &'a Path,
    args: &'a Args,
    /// The store that the last workload left, and the workload that filled it.
    loaded: Option<(Workload, Store<E>)>,
}

pub fn run<E: Engine>(name: &str, directory: &Path, args: &Args) -> Result<Vec<Measurement>> {
    let mut driver = Driver::<E> { directory, args, loaded: None };
    let mut measurements = Vec::new();
    for workload in args.workloads() {
        let measurement = driver.measure(workload).context(workload)?;
        eprintln!("  {name} {workload}: {:.1} {}", measurement.cost.value, workload.unit());
        measurements.push(measurement);
    }
    Ok(measurements)
}

impl<E: Engine> Driver<'_, E> {
    fn measure(&mut self, workload: Workload) -> Result<Measurement> {
        let data = || Data::new(self.args.seed, workload as u64);
        let (loader, mut store) = match workload.needs(self.args.keys) {
            Needs::EmptyStore(states) => (workload, self.open(states)?),
            Needs::StoreLoadedBy(loader) => {
                if self.loaded.as_ref().is_none_or(|(last, _)| *last != loader) {
                    self.measure(loader).context("loading the keys")?;
                }
                self.loaded.take().expect("every workload leaves its store")
            }
        };
        workload.prepare(&mut store.engine, data(), self.args.keys)?;
        // Neither what came before nor the deletion of its files may be charged to this workload.
        system::write_back(self.directory)?;
        let (cost, checksum) = workload.run(&mut store.engine, data(), self.args.keys)?;
        self.loaded = Some((loader, store));
        Ok(Measurement { workload, cost, checksum })
    }

    fn open(&mut self, states: States) -> Result<Store<E>> {
        // Two open stores would hold two memory budgets.
        self.loaded = None;
        let directory = TempDir::new_in(self.directory)?;
        let setup = Setup::create(directory.path(), self.args.memory_bytes(), states)?;
        Ok(Store { engine: E::open(&setup).context("opening the store")?, _directory: directory })
    }
}
