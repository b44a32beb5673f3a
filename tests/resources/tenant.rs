//! A store whose values follow from their keys.

use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;

use anyhow::{Result, ensure};
use siltstone::{Budget, Builder, Store, ValueHandle, ValueState};

use crate::MIB;
use crate::rig::noise;

pub const VALUE_BYTES: usize = 400;

/// At most 1 MiB of text.
pub fn text(seed: u64, len: usize) -> String {
    static POOL: LazyLock<String> = LazyLock::new(|| noise(0, 2 * MIB));
    POOL[fastrand::Rng::with_seed(seed).usize(..MIB)..][..len].to_owned()
}

pub fn keys_for(bytes: usize) -> u64 {
    (bytes / VALUE_BYTES) as u64
}

pub struct Tenant {
    pub store: Store<u64>,
    pub state: ValueHandle<String>,
}

impl Tenant {
    pub fn open(builder: Builder<u64>) -> siltstone::Result<Self> {
        let mut store = builder.open()?;
        Ok(Self { state: store.register(ValueState::new("values"))?, store })
    }

    pub fn on_disk(dir: impl AsRef<Path>, budget: &Budget) -> siltstone::Result<Self> {
        Self::open(Store::builder(dir.as_ref()).budget(budget))
    }

    pub fn load(&mut self, mut keys: Range<u64>) -> siltstone::Result<()> {
        keys.try_for_each(|key| self.store.key(&key).state(self.state).set(&text(key, VALUE_BYTES)))
    }

    pub fn verify(&mut self, keys: impl IntoIterator<Item = u64>) -> Result<()> {
        keys.into_iter().try_for_each(|key| {
            ensure!(self.store.key(&key).state(self.state).get()? == Some(text(key, VALUE_BYTES)), "key {key}");
            Ok(())
        })
    }
}

/// Gives each tenant a thread.
pub fn in_parallel(tenants: &mut [Tenant], work: impl Fn(u64, &mut Tenant) -> Result<()> + Sync) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..).zip(tenants).map(|(number, it)| scope.spawn(move || work(number, it))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a store's thread panicked"))
    })
}
