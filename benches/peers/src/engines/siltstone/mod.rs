//! Siltstone through its typed API, with default settings and the default codec.

mod cells;
mod job;
mod records;

use std::time::Duration;

use anyhow::Result;
use siltstone::{
    Budget, Checkpoint, Keyed, ListHandle, ListState, ManualClock, MapHandle, MapState, Store, TimerHandle, TimerState,
    Ttl, ValueHandle, ValueState,
};

pub use self::cells::SiltstoneCells;
pub use self::job::SiltstoneJob;
pub use self::records::RawStore;
use crate::durable::Durable;
use crate::engine::{Element, Engine, Key, MapKey, Setup, Side, Value, Window};
use crate::scenarios::Uploaded;
use crate::sessions::{Session, place};

/// A store, and the handles `S` of its states.
pub struct Siltstone<K, S> {
    store: Store<K>,
    states: S,
    /// The store follows it only if values expire.
    clock: ManualClock,
    running: Option<Checkpoint>,
    newest: Uploaded,
}

impl<K: siltstone::Key, S> Siltstone<K, S> {
    fn new(store: Store<K>, states: S, clock: ManualClock) -> Self {
        Self { store, states, clock, running: None, newest: Uploaded::default() }
    }

    /// `register` gets a value state with the setup's TTL, if it has one.
    fn with_states<T>(
        setup: &Setup,
        budget: &Budget,
        register: impl FnOnce(&mut Store<K>, ValueState<T>) -> siltstone::Result<S>,
    ) -> Result<Self> {
        let mut builder = Store::builder(&setup.work).checkpoints(&setup.checkpoints).budget(budget);
        let (mut values, clock) = (ValueState::new("values"), ManualClock::new(0));
        if let Some(ttl_ms) = setup.states.ttl_ms() {
            builder = builder.clock(clock.clone());
            values = values.ttl(Ttl::after_write(Duration::from_millis(ttl_ms.into())));
        }
        let mut store = builder.open()?;
        let states = register(&mut store, values)?;
        Ok(Self::new(store, states, clock))
    }
}

impl<K: siltstone::Key, S> Durable for Siltstone<K, S> {
    fn checkpoint(&mut self) -> Result<()> {
        self.running = Some(self.store.checkpoint(&())?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let Some(running) = self.running.take() else { return Ok(()) };
        let report = running.wait()?;
        let (data_bytes, metadata_bytes) = (report.new.bytes, report.record_bytes);
        self.newest = Uploaded { data_bytes, metadata_bytes, total_bytes: report.total().bytes + metadata_bytes };
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        Ok(self.store.settle()?)
    }
}

pub type SiltstoneStates = Siltstone<Key, Handles>;

pub struct Handles {
    values: ValueHandle<Value>,
    windows: ListHandle<Element, Window>,
    maps: [MapHandle<MapKey, Element>; 2],
    timers: TimerHandle,
    sessions: ValueHandle<Vec<Session>>,
}

#[inline]
fn scan(key: &mut Keyed<'_>, map: MapHandle<MapKey, Element>, mut visit: impl FnMut(MapKey, &Element)) -> Result<()> {
    for entry in key.state(map).iter() {
        let (map_key, element) = entry?;
        visit(map_key, &element);
    }
    Ok(())
}

#[inline]
fn drain(
    key: &mut Keyed<'_>,
    lists: ListHandle<Element, Window>,
    window: Window,
    mut visit: impl FnMut(&Element),
) -> Result<()> {
    let mut list = key.state_in(lists, &window);
    for element in list.iter()? {
        visit(&element?);
    }
    Ok(list.clear()?)
}

impl Engine for SiltstoneStates {
    fn open(setup: &Setup) -> Result<Self> {
        Self::with_states(setup, &Budget::new(setup.memory_bytes), |store, values| {
            Ok(Handles {
                values: store.register(values)?,
                windows: store.register(ListState::new("windows"))?,
                maps: [store.register(MapState::new("left"))?, store.register(MapState::new("right"))?],
                timers: store.register(TimerState::event_time("timers"))?,
                sessions: store.register(ValueState::new("sessions"))?,
            })
        })
    }

    fn set_time(&mut self, now_ms: i64) {
        self.clock.set(now_ms);
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        Ok(self.store.key(key).state(self.states.values).set(value)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        Ok(self.store.key(key).state(self.states.values).get()?)
    }

    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        self.store.key(key).state(self.states.values).update(change)?;
        Ok(())
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        Ok(self.store.key(key).state_in(self.states.windows, &window).add(element)?)
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        drain(&mut self.store.key(key), self.states.windows, window, visit)
    }

    fn read_list(&mut self, key: &Key, window: Window, mut visit: impl FnMut(&Element)) -> Result<()> {
        for element in self.store.key(key).state_in(self.states.windows, &window).iter()? {
            visit(&element?);
        }
        Ok(())
    }

    fn map_put(&mut self, side: Side, key: &Key, map_key: MapKey, element: &Element) -> Result<()> {
        Ok(self.store.key(key).state(self.states.maps[side as usize]).put(&map_key, element)?)
    }

    fn map_get(&mut self, side: Side, key: &Key, map_key: MapKey) -> Result<Option<Element>> {
        Ok(self.store.key(key).state(self.states.maps[side as usize]).get(&map_key)?)
    }

    fn map_scan(&mut self, side: Side, key: &Key, visit: impl FnMut(MapKey, &Element)) -> Result<()> {
        scan(&mut self.store.key(key), self.states.maps[side as usize], visit)
    }

    fn join(
        &mut self,
        side: Side,
        key: &Key,
        map_key: MapKey,
        element: &Element,
        visit: impl FnMut(MapKey, &Element),
    ) -> Result<()> {
        let mut key = self.store.key(key);
        key.state(self.states.maps[side as usize]).put(&map_key, element)?;
        scan(&mut key, self.states.maps[side.other() as usize], visit)
    }

    fn set_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        Ok(self.store.key(key).state(self.states.timers).set(time_ms)?)
    }

    fn cancel_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        Ok(self.store.key(key).state(self.states.timers).cancel(time_ms)?)
    }

    fn fire_timers(&mut self, watermark_ms: i64, mut visit: impl FnMut(i64, &Key)) -> Result<()> {
        self.store.advance_watermark(watermark_ms)?;
        while let Some(timer) = self.store.fire(self.states.timers)? {
            visit(timer.time_ms, &timer.key);
        }
        Ok(())
    }

    fn add_to_session(&mut self, key: &Key, event: Session, element: &Element) -> Result<()> {
        let mut key = self.store.key(key);
        let mut sessions = key.state(self.states.sessions).get()?.unwrap_or_default();
        let placement = place(&mut sessions, event);
        if placement.changed {
            key.state(self.states.sessions).set(&sessions)?;
        }
        if let Some(absorbed) = placement.absorbed {
            key.merge_namespaces(self.states.windows, &placement.target, [absorbed])?;
        }
        Ok(key.state_in(self.states.windows, &placement.target).add(element)?)
    }

    fn drain_sessions(&mut self, key: &Key, mut visit: impl FnMut(&Session, &Element)) -> Result<()> {
        let mut key = self.store.key(key);
        let Some(sessions) = key.state(self.states.sessions).get()? else { return Ok(()) };
        for session in &sessions {
            drain(&mut key, self.states.windows, session.window, |element| visit(session, element))?;
        }
        Ok(key.state(self.states.sessions).clear()?)
    }
}
