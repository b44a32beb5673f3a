//! Stores of byte strings, with the default codec.

use anyhow::{Context, Result};
use siltstone::{Budget, Key, ValueHandle};

use super::Siltstone;
use crate::engine::Setup;
use crate::scenarios::Cells;

pub type SiltstoneCells<K> = Siltstone<K, Vec<ValueHandle<Vec<u8>>>>;

impl<K: Key> Cells<K> for SiltstoneCells<K> {
    fn open(setups: &[Setup], states: usize) -> Result<Vec<Self>> {
        let budget = Budget::new(setups.iter().map(|setup| setup.memory_bytes).sum());
        let open = |setup| {
            Self::with_states(setup, &budget, |store, values| {
                (0..states).map(|state| store.register(values.clone().named(state.to_string()))).collect()
            })
        };
        setups.iter().map(open).collect()
    }

    fn reopen(self, setup: &Setup, states: usize) -> Result<Self> {
        drop(self);
        Ok(Self::open(std::slice::from_ref(setup), states)?.remove(0))
    }

    fn set_time(&mut self, now_ms: i64) {
        self.clock.set(now_ms);
    }

    fn put(&mut self, state: usize, key: &K, value: &Vec<u8>) -> Result<()> {
        Ok(self.store.key(key).state(self.states[state]).set(value)?)
    }

    fn get(&mut self, state: usize, key: &K, visit: impl FnOnce(&[u8])) -> Result<()> {
        visit(&self.store.key(key).state(self.states[state]).get()?.context("lost a key")?);
        Ok(())
    }

    fn update(&mut self, state: usize, key: &K, change: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut key = self.store.key(key);
        let mut cell = key.state(self.states[state]);
        let mut value = cell.get()?.context("lost a key")?;
        change(&mut value);
        Ok(cell.set(&value)?)
    }

    fn prefetch(&mut self, state: usize, keys: &[K]) -> Result<()> {
        self.store.prefetch(self.states[state], keys);
        Ok(())
    }
}
