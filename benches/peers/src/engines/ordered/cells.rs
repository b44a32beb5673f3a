//! Stores of byte strings, with a column for each state.

use anyhow::{Context, Result};

use super::Ordered;
use super::rows::{Access, Rows};
use crate::engine::{Engine, Setup};
use crate::scenarios::Cells;

impl<K: AsRef<[u8]>, R: Rows> Cells<K> for Ordered<R> {
    const RANDOM_LOAD_MAX: u32 = R::RANDOM_LOAD_MAX;

    fn open(setups: &[Setup], states: usize) -> Result<Vec<Self>> {
        setups.iter().map(|setup| Self::with_columns(setup, &vec![Access::Points; states])).collect()
    }

    fn reopen(self, setup: &Setup, states: usize) -> Result<Self> {
        Ok(Self { rows: self.rows.reopen(setup, &vec![Access::Points; states])?, ..self })
    }

    fn set_time(&mut self, now_ms: i64) {
        Engine::set_time(self, now_ms);
    }

    fn put(&mut self, state: usize, key: &K, value: &Vec<u8>) -> Result<()> {
        self.put_value(state, key.as_ref(), value)
    }

    fn get(&mut self, state: usize, key: &K, visit: impl FnOnce(&[u8])) -> Result<()> {
        self.read_value(state, key.as_ref(), visit)?.context("lost a key")
    }

    fn update(&mut self, state: usize, key: &K, change: impl FnOnce(&mut [u8])) -> Result<()> {
        assert!(self.expiry.is_none(), "no scenario changes values that expire");
        self.rows.get(state, key.as_ref())?.context("lost a key")?.as_ref().clone_into(&mut self.row);
        change(&mut self.row);
        self.rows.put(state, key.as_ref(), &self.row)
    }

    fn prefetch(&mut self, state: usize, keys: &[K]) -> Result<()> {
        self.rows.prefetch(state, keys)
    }
}
