//! Siltstone through its typed API, with default settings and the default codec.

use anyhow::Result;
use siltstone::{Budget, Checkpoint, ListHandle, ListState, Store, ValueHandle, ValueState};

use crate::engine::{Element, Engine, Key, Setup, Value, Window};

pub struct Siltstone {
    store: Store<Key>,
    values: ValueHandle<Value>,
    windows: ListHandle<Element, Window>,
    last: Option<Checkpoint>,
}

impl Engine for Siltstone {
    fn open(setup: &Setup) -> Result<Self> {
        let budget = Budget::new(setup.memory_bytes);
        let mut store = Store::builder(&setup.work).checkpoints(&setup.checkpoints).budget(&budget).open()?;
        let (values, windows) = (store.register(ValueState::new("values"))?, store.register(ListState::new("windows"))?);
        Ok(Self { values, windows, store, last: None })
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        Ok(self.store.key(key).state(self.values).set(value)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        Ok(self.store.key(key).state(self.values).get()?)
    }

    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        self.store.key(key).state(self.values).update(change)?;
        Ok(())
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        Ok(self.store.key(key).state_in(self.windows, &window).add(element)?)
    }

    fn drain(&mut self, key: &Key, window: Window, mut visit: impl FnMut(&Element)) -> Result<()> {
        let mut key = self.store.key(key);
        let mut list = key.state_in(self.windows, &window);
        for element in list.iter()? {
            visit(&element?);
        }
        Ok(list.clear()?)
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
