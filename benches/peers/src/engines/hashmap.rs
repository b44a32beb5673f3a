//! Hash maps that persist nothing: what the operations cost without a store.

use anyhow::Result;
use foldhash::HashMap;

use crate::engine::{Element, Engine, Key, Setup, Value, Window};

#[derive(Default)]
pub struct HashMaps {
    values: HashMap<Key, Value>,
    lists: HashMap<(Key, Window), Vec<Element>>,
}

impl Engine for HashMaps {
    fn open(_: &Setup) -> Result<Self> {
        Ok(Self::default())
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.values.insert(*key, *value);
        Ok(())
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        Ok(self.values.get(key).copied())
    }

    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        match self.values.get_mut(key) {
            Some(value) => *value = change(Some(*value)),
            None => self.put(key, &change(None))?,
        }
        Ok(())
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        self.lists.entry((*key, window)).or_default().push(*element);
        Ok(())
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        self.lists.remove(&(*key, window)).iter().flatten().for_each(visit);
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }
}
