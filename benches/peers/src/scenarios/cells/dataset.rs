//! Stores with records in them. A record's index decides its store, its state and its key.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::Cells;
use crate::data::{Checksum, Data};
use crate::durable::Durable;
use crate::engine::{Key, Setup, States};
use crate::system;

pub trait Name: Default {
    fn become_key(&mut self, data: &Data, index: u32);
}

impl Name for Key {
    #[inline]
    fn become_key(&mut self, data: &Data, index: u32) {
        *self = data.key(index.into());
    }
}

/// Up to 74 bytes, of which the first 64 are the same in all.
impl Name for String {
    #[inline]
    fn become_key(&mut self, _: &Data, index: u32) {
        self.clear();
        self.push_str("arn:example:events:eu-west-1:123456789012:tenant/retail/account/");
        write!(self, "{}", index.wrapping_mul(0x9e37_79b9)).expect("a string takes any text");
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub records: u32,
    pub stores: u32,
    pub states: u32,
    pub memory_bytes: usize,
}

pub struct Dataset<K, C> {
    pub stores: Vec<C>,
    pub setups: Vec<Setup>,
    pub data: Data,
    pub checksum: Checksum,
    pub layout: Layout,
    key: K,
}

impl<K: Name, C: Cells<K>> Dataset<K, C> {
    /// Leaves the stores settled and checkpointed.
    pub fn load(root: &Path, data: Data, layout: Layout, value: impl Fn(&Data, u32, &mut Vec<u8>)) -> Result<Self> {
        let mut dataset = Self::fill(root, data, layout, value)?;
        dataset.settle_and_checkpoint()?;
        system::write_back(root)?;
        Ok(dataset)
    }

    /// Only writes the records.
    pub fn fill(root: &Path, data: Data, layout: Layout, value: impl Fn(&Data, u32, &mut Vec<u8>)) -> Result<Self> {
        let setup = |store: u32| {
            let directory = root.join(store.to_string());
            std::fs::create_dir(&directory)?;
            Setup::create(&directory, layout.memory_bytes / layout.stores as usize, States::Values)
        };
        let setups = (0..layout.stores).map(setup).collect::<Result<Vec<_>>>()?;
        let stores = C::open(&setups, layout.states as usize)?;
        let mut dataset = Self { stores, setups, data, checksum: Checksum::default(), layout, key: K::default() };
        let (mut bytes, mut sorted) = (Vec::new(), Vec::new());
        if layout.records > C::RANDOM_LOAD_MAX {
            sorted.extend(0..layout.records);
            sorted.sort_by_cached_key(|index| dataset.data.key((index / layout.states).into()));
        }
        for at in 0..layout.records {
            let index = sorted.get(at as usize).copied().unwrap_or(at);
            value(&dataset.data, index, &mut bytes);
            let (store, state) = dataset.select(index);
            dataset.stores[store].put(state, &dataset.key, &bytes)?;
        }
        Ok(dataset)
    }

    #[inline]
    fn select(&mut self, index: u32) -> (usize, usize) {
        let (number, state) = (index / self.layout.states, index % self.layout.states);
        self.key.become_key(&self.data, number);
        ((number % self.layout.stores) as usize, state as usize)
    }

    #[inline]
    pub fn get(&mut self, index: u32) -> Result<()> {
        let (store, state) = self.select(index);
        self.stores[store].get(state, &self.key, |value| note(&mut self.checksum, value))
    }

    /// Reads a record, changes its first byte and writes it.
    #[inline]
    pub fn update(&mut self, index: u32) -> Result<()> {
        let (store, state) = self.select(index);
        self.stores[store].update(state, &self.key, |value| {
            note(&mut self.checksum, value);
            value[0] = value[0].wrapping_add(1);
        })
    }

    pub fn reopen(&mut self) -> Result<()> {
        let reopen = |(store, setup): (C, _)| store.reopen(setup, self.layout.states as usize);
        self.stores = self.stores.drain(..).zip(&self.setups).map(reopen).collect::<Result<_>>()?;
        Ok(())
    }
}

impl<K, C: Durable> Durable for Dataset<K, C> {
    fn checkpoint(&mut self) -> Result<()> {
        self.stores.iter_mut().try_for_each(C::checkpoint)
    }

    fn wait(&mut self) -> Result<()> {
        self.stores.iter_mut().try_for_each(C::wait)
    }

    fn settle(&mut self) -> Result<()> {
        self.stores.iter_mut().try_for_each(C::settle)
    }
}

/// Takes only the ends, so that a long value is not timed by its checksum.
#[inline]
fn note(checksum: &mut Checksum, value: &[u8]) {
    [value.first_chunk::<8>(), value.last_chunk()].into_iter().flatten().for_each(|word| checksum.add(word));
    checksum.add(&value.len().to_le_bytes());
}

/// Makes `value` the `bytes` incompressible bytes of a record.
pub fn incompressible(data: &Data, index: u32, bytes: usize, value: &mut Vec<u8>) {
    let words = bytes.div_ceil(8) as u64;
    value.clear();
    (0..words).for_each(|word| value.extend_from_slice(&data.payload::<8>(u64::from(index) * words + word)));
    value.truncate(bytes);
}
