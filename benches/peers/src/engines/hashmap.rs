//! Hash maps that persist nothing: what the operations cost without a store.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;

use crate::durable::Durable;
use crate::engine::{Element, Engine, Key, MapKey, Setup, Side, Value, Window};
use crate::sessions::{Session, place};

#[derive(Default)]
pub struct HashMaps {
    values: HashMap<Key, Value>,
    lists: HashMap<(Key, Window), Vec<Element>>,
    maps: [HashMap<Key, BTreeMap<MapKey, Element>>; 2],
    timers: BTreeSet<(i64, Key)>,
    sessions: HashMap<Key, Vec<Session>>,
    /// With a TTL, these take the place of `values`. Each has the time at which it expires.
    expiring: HashMap<Key, (i64, Value)>,
    ttl_ms: Option<i64>,
    now_ms: i64,
}

impl Engine for HashMaps {
    fn open(setup: &Setup) -> Result<Self> {
        Ok(Self { ttl_ms: setup.states.ttl_ms().map(i64::from), ..Self::default() })
    }

    fn set_time(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        if let Some(ttl_ms) = self.ttl_ms {
            self.expiring.insert(*key, (self.now_ms + ttl_ms, *value));
        } else {
            self.values.insert(*key, *value);
        }
        Ok(())
    }

    // Behind a call, hashing reads the key back from memory, which keeps lookups from overlapping.
    #[inline(always)]
    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        Ok(match self.ttl_ms {
            Some(_) => {
                self.expiring.get(key).and_then(|&(expires_ms, value)| (expires_ms > self.now_ms).then_some(value))
            }
            None => self.values.get(key).copied(),
        })
    }

    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        if let Some(ttl_ms) = self.ttl_ms {
            let (expires_ms, value) = self.expiring.entry(*key).or_default();
            *value = change((*expires_ms > self.now_ms).then_some(*value));
            *expires_ms = self.now_ms + ttl_ms;
            return Ok(());
        }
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

    fn read_list(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        self.lists.get(&(*key, window)).into_iter().flatten().for_each(visit);
        Ok(())
    }

    fn map_put(&mut self, side: Side, key: &Key, map_key: MapKey, element: &Element) -> Result<()> {
        self.maps[side as usize].entry(*key).or_default().insert(map_key, *element);
        Ok(())
    }

    fn map_get(&mut self, side: Side, key: &Key, map_key: MapKey) -> Result<Option<Element>> {
        Ok(self.maps[side as usize].get(key).and_then(|map| map.get(&map_key)).copied())
    }

    fn map_scan(&mut self, side: Side, key: &Key, mut visit: impl FnMut(MapKey, &Element)) -> Result<()> {
        self.maps[side as usize].get(key).into_iter().flatten().for_each(|(&map_key, element)| visit(map_key, element));
        Ok(())
    }

    fn set_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        self.timers.insert((time_ms, *key));
        Ok(())
    }

    fn cancel_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        self.timers.remove(&(time_ms, *key));
        Ok(())
    }

    fn fire_timers(&mut self, watermark_ms: i64, mut visit: impl FnMut(i64, &Key)) -> Result<()> {
        while let Some(&(time_ms, key)) = self.timers.first()
            && time_ms <= watermark_ms
        {
            self.timers.pop_first();
            visit(time_ms, &key);
        }
        Ok(())
    }

    fn add_to_session(&mut self, key: &Key, event: Session, element: &Element) -> Result<()> {
        let placement = place(self.sessions.entry(*key).or_default(), event);
        let absorbed = placement.absorbed.and_then(|window| self.lists.remove(&(*key, window)));
        let list = self.lists.entry((*key, placement.target)).or_default();
        list.extend(absorbed.unwrap_or_default());
        list.push(*element);
        Ok(())
    }

    fn drain_sessions(&mut self, key: &Key, mut visit: impl FnMut(&Session, &Element)) -> Result<()> {
        for session in self.sessions.remove(key).unwrap_or_default() {
            self.drain(key, session.window, |element| visit(&session, element))?;
        }
        Ok(())
    }
}

impl Durable for HashMaps {
    fn checkpoint(&mut self) -> Result<()> {
        Ok(())
    }
}
