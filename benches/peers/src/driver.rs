//! Takes one engine through workloads that share a store.

use std::path::Path;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::args::Args;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, Setup, States};
use crate::measurement::Cost;
use crate::metric::Metric;
use crate::workloads::{Needs, Workload};
use crate::{child, system};

struct Store<E> {
    // Declared first, so that it closes before its files are deleted.
    engine: E,
    _directory: TempDir,
}

struct Driver<'a, E> {
    directory: &'a Path,
    args: &'a Args,
    /// The store that the last workload left.
    loaded: Option<Store<E>>,
}

/// Sends each figure as soon as it is measured.
pub fn run<E: Engine>(metrics: &[Metric], directory: &Path, args: &Args) -> Result<()> {
    let mut driver = Driver::<E> { directory, args, loaded: None };
    for &metric in metrics {
        let Metric::Operation(workload) = metric else { bail!("{metric} is not a state operation") };
        let (cost, checksum) = driver.measure(workload).context(workload)?;
        child::send(metric, cost, checksum)?;
    }
    Ok(())
}

impl<E: Engine> Driver<'_, E> {
    fn measure(&mut self, workload: Workload) -> Result<(Cost, Checksum)> {
        let data = || Data::new(self.args.seed, workload as u64);
        let mut store = match workload.needs(self.args.keys) {
            Needs::EmptyStore(states) => self.open(states)?,
            Needs::StoreLoadedBy(loader) => {
                if self.loaded.is_none() {
                    self.measure(loader).context("loading the keys")?;
                }
                self.loaded.take().expect("every workload leaves its store")
            }
        };
        workload.prepare(&mut store.engine, data(), self.args.keys)?;
        // Neither what came before nor the deletion of its files may be charged to this workload.
        system::write_back(self.directory)?;
        let (cost, checksum) = workload.run(&mut store.engine, data(), self.args.keys)?;
        self.loaded = Some(store);
        Ok((cost, checksum))
    }

    fn open(&self, states: States) -> Result<Store<E>> {
        let directory = TempDir::new_in(self.directory)?;
        let setup = Setup::create(directory.path(), self.args.memory_bytes(), states)?;
        Ok(Store { engine: E::open(&setup).context("opening the store")?, _directory: directory })
    }
}
