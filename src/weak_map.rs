//! Shares one value among all who ask for the same key, for as long as any of them holds it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

pub(crate) struct WeakMap<K, V>(BTreeMap<K, Weak<V>>);

impl<K: Ord, V> WeakMap<K, V> {
    pub(crate) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key)?.upgrade()
    }

    /// Also forgets the keys whose values are gone.
    pub(crate) fn insert(&mut self, key: K, value: V) -> Arc<V> {
        let value = Arc::new(value);
        self.0.retain(|_, other| other.strong_count() > 0);
        self.0.insert(key, Arc::downgrade(&value));
        value
    }
}
