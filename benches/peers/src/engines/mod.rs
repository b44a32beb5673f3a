//! The stores under test. To add one, implement [`Engine`] in a module here and list it in [`ENGINES`].

mod hashmap;
mod ordered;
mod siltstone;

use std::path::Path;

use anyhow::Result;

use self::ordered::{Fjall, Lmdb, Ordered, RocksDb};
use crate::args::Args;
use crate::driver;
use crate::engine::Engine;
use crate::measurement::Run;

/// The engine that ratios are taken against.
pub const BASELINE: &str = "rocksdb-tuned";

/// In running order.
pub const ENGINES: &[Entry] = &[
    Entry::of::<siltstone::Siltstone>("siltstone"),
    Entry::of::<Ordered<RocksDb<false>>>("rocksdb"),
    Entry::of::<Ordered<RocksDb<true>>>(BASELINE),
    Entry::of::<Ordered<Fjall>>("fjall"),
    Entry::of::<Ordered<Lmdb>>("lmdb"),
    Entry::of::<hashmap::HashMaps>("hashmap"),
];

pub struct Entry {
    pub name: &'static str,
    /// The workloads, compiled for this engine: no timed call is dispatched dynamically.
    pub run: fn(&str, &Path, &Args) -> Result<Run>,
}

impl Entry {
    const fn of<E: Engine>(name: &'static str) -> Self {
        Self { name, run: driver::run::<E> }
    }
}
