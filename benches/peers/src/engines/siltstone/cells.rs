//! Stores of byte strings, with the default codec.

use anyhow::{Context, Result};
use siltstone::{Budget, Checkpoint, Key, ManualClock, Store, ValueHandle, ValueState};

use super::open_store;
use crate::engine::Setup;
use crate::scenarios::Cells;

pub struct SiltstoneCells<K> {
    store: Store<K>,
    states: Vec<ValueHandle<Vec<u8>>>,
    clock: ManualClock,
    last: Option<Checkpoint>,
}

impl<K: Key> Cells<K> for SiltstoneCells<K> {
    fn open(setups: &[Setup], states: usize) -> Result<Vec<Self>> {
        let budget = Budget::new(setups.iter().map(|setup| setup.memory_bytes).sum());
        let open = |setup| {
            let (mut store, values, clock) = open_store(setup, &budget, ValueState::new("values"))?;
            let states = (0..states).map(|state| store.register(values.clone().named(state.to_string())));
            Ok(Self { states: states.collect::<Result<_, _>>()?, store, clock, last: None })
        };
        setups.iter().map(open).collect()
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

    fn checkpoint(&mut self) -> Result<()> {
        self.last = Some(self.store.checkpoint(&())?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.last.take().map(|checkpoint| checkpoint.wait()).transpose()?;
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.store.settle()?)
    }
}
