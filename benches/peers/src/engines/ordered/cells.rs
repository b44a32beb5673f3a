//! Stores of byte strings, with a column for each state.

use anyhow::{Context, Result};

use super::expiry::Expiry;
use super::rows::{Access, Rows};
use crate::engine::Setup;
use crate::scenarios::Cells;

pub struct OrderedCells<R> {
    rows: R,
    expiry: Option<Expiry>,
    row: Vec<u8>,
}

fn visit_value(row: Option<impl AsRef<[u8]>>, expiry: Option<&Expiry>, visit: impl FnOnce(&[u8])) -> Result<()> {
    let row = row.as_ref().map(AsRef::as_ref);
    visit(row.and_then(|row| expiry.map_or(Some(row), |expiry| expiry.live(row))).context("lost a key")?);
    Ok(())
}

impl<K: AsRef<[u8]>, R: Rows> Cells<K> for OrderedCells<R> {
    fn open(setups: &[Setup], states: usize) -> Result<Vec<Self>> {
        let open = |setup: &Setup| {
            let expiry = setup.states.ttl_ms().map(Expiry::new);
            Ok(Self { rows: R::open(setup, &vec![Access::Points; states], expiry.as_ref())?, expiry, row: Vec::new() })
        };
        setups.iter().map(open).collect()
    }

    fn reopen(self, setup: &Setup, states: usize) -> Result<Self> {
        Ok(Self { rows: self.rows.reopen(setup, &vec![Access::Points; states])?, ..self })
    }

    fn set_time(&mut self, now_ms: i64) {
        self.expiry.iter().for_each(|expiry| expiry.set_time(now_ms));
    }

    fn put(&mut self, state: usize, key: &K, value: &Vec<u8>) -> Result<()> {
        let Some(expiry) = &self.expiry else { return self.rows.put(state, key.as_ref(), value) };
        expiry.stamp(value, &mut self.row);
        self.rows.put(state, key.as_ref(), &self.row)
    }

    fn get(&mut self, state: usize, key: &K, visit: impl FnOnce(&[u8])) -> Result<()> {
        visit_value(self.rows.get(state, key.as_ref())?, self.expiry.as_ref(), visit)
    }

    fn update(&mut self, state: usize, key: &K, change: impl FnOnce(&mut [u8])) -> Result<()> {
        assert!(self.expiry.is_none(), "no scenario changes values that expire");
        visit_value(self.rows.get(state, key.as_ref())?, None, |value| value.clone_into(&mut self.row))?;
        change(&mut self.row);
        self.rows.put(state, key.as_ref(), &self.row)
    }

    fn prefetch(&mut self, state: usize, keys: &[K]) -> Result<()> {
        self.rows.prefetch(state, keys)
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.rows.checkpoint()
    }

    fn wait(&mut self) -> Result<()> {
        self.rows.wait()
    }

    fn settle(&mut self) -> Result<()> {
        self.rows.settle()
    }
}
