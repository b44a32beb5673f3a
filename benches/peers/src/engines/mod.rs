//! The stores under test. To add one, implement [`Engine`] in a module here and list it in [`ENGINES`].

mod hashmap;
mod ordered;
mod siltstone;

use std::path::Path;

use anyhow::Result;

use self::ordered::{Fjall, Lmdb, Ordered, RocksDb, RocksDbJob, Rows};
use self::siltstone::{RawStore, SiltstoneCells, SiltstoneJob, SiltstoneStates};
use crate::args::Args;
use crate::driver;
use crate::engine::{Engine, Key};
use crate::metric::Metric;
use crate::scenarios::{self, Cells, Job, Outcome, Plan, Records, Row, Scenario};

pub const SUBJECT: &str = "siltstone";
/// The one engine that is not persistent.
pub const IN_MEMORY: &str = "hashmap";
/// The engine that ratios are taken against.
pub const BASELINE: &str = "rocksdb-tuned";

/// In running order.
pub const ENGINES: &[Entry] = &[
    Entry::of::<SiltstoneStates>(SUBJECT)
        .records::<RawStore>()
        .job::<SiltstoneJob>()
        .cells::<SiltstoneCells<Key>, SiltstoneCells<String>>(),
    Entry::ordered::<RocksDb<false>>("rocksdb")
        .records::<RocksDb<false>>()
        .job::<RocksDbJob<false, false>>()
        .only(|row, _| !row.is_shape()),
    Entry::named("rocksdb-universal").records::<RocksDb<false, true>>().job::<RocksDbJob<true, false>>(),
    Entry::named("rocksdb-ingest").job::<RocksDbJob<false, true>>().only(|row, _| row.is_rescale()),
    // Its reads cost a whole run of their scenario.
    Entry::ordered::<RocksDb<true>>(BASELINE)
        .records::<RocksDb<true>>()
        .only(|row, args| matches!(row.scenario(), Scenario::Cells(_)) || (row.is_read() && args.names(BASELINE))),
    Entry::ordered::<Fjall>("fjall"),
    #[cfg(feature = "cobble")]
    Entry::ordered::<ordered::Cobble>("cobble"),
    // It never removes what has expired.
    Entry::ordered::<Lmdb>("lmdb").only(|row, _| row.scenario() != Scenario::Cells(Row::TtlDisk)),
    Entry::of::<hashmap::HashMaps>(IN_MEMORY),
];

/// An engine's place in the running order. One that this build lacks comes last.
pub fn position(name: &str) -> usize {
    ENGINES.iter().position(|engine| engine.name == name).unwrap_or(ENGINES.len())
}

type Workloads = fn(&[Metric], &Path, &Args) -> Result<()>;
type Rounds = fn(Plan, &Path, &Args) -> Result<Outcome>;
type CellScenarios = fn(Row, &Path, &Args) -> Result<Outcome>;
type Rescale = fn(&Path, &Args) -> Result<Outcome>;

/// What an engine takes part in, compiled for it: no timed call is dispatched dynamically.
pub struct Entry {
    pub name: &'static str,
    pub workloads: Option<Workloads>,
    pub rounds: Option<Rounds>,
    pub rescale: Option<Rescale>,
    pub cells: Option<CellScenarios>,
    wanted: fn(Row, &Args) -> bool,
}

impl Entry {
    const fn named(name: &'static str) -> Self {
        Self { name, workloads: None, rounds: None, rescale: None, cells: None, wanted: |_, _| true }
    }

    const fn of<E: Engine>(name: &'static str) -> Self {
        Self { workloads: Some(driver::run::<E>), ..Self::named(name) }
    }

    const fn ordered<R: Rows>(name: &'static str) -> Self {
        Self::of::<Ordered<R>>(name).cells::<Ordered<R>, Ordered<R>>()
    }

    const fn cells<B: Cells<Key>, T: Cells<String>>(self) -> Self {
        Self { cells: Some(scenarios::cells::<B, T>), ..self }
    }

    const fn records<R: Records>(self) -> Self {
        Self { rounds: Some(scenarios::rounds::<R>), ..self }
    }

    const fn job<J: Job>(self) -> Self {
        Self { rescale: Some(scenarios::rescale::<J>), ..self }
    }

    const fn only(self, wanted: fn(Row, &Args) -> bool) -> Self {
        Self { wanted, ..self }
    }

    /// Whether it has a figure for `metric`.
    pub fn reports(&self, metric: Metric, args: &Args) -> bool {
        let Metric::Row(row) = metric else { return self.workloads.is_some() };
        let takes_part = match row.scenario() {
            Scenario::Rounds(_) => self.rounds.is_some(),
            Scenario::Rescale => self.rescale.is_some(),
            Scenario::Cells(_) => self.cells.is_some(),
        };
        takes_part && (self.wanted)(row, args)
    }
}
