//! The state operations that every store under test provides.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::durable::Durable;
use crate::sessions::Session;

pub type Key = [u8; 10];
pub type Value = [u8; 32];
/// An entry of a list, or the value of a map entry.
pub type Element = [u8; 16];
/// The namespace of a list.
pub type Window = u64;
pub type MapKey = u64;

/// One of a key's two maps.
#[derive(Clone, Copy)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

/// What a store will hold.
#[derive(Clone, Copy)]
pub enum States {
    Values,
    /// A value has expired once `ttl_ms` have passed since it was written.
    ExpiringValues {
        ttl_ms: u32,
    },
    Lists,
    /// The left map.
    Map,
    Timers,
    /// Each key's sessions, and their lists.
    Sessions,
    /// Both maps.
    Join,
}

impl States {
    pub fn ttl_ms(self) -> Option<u32> {
        if let Self::ExpiringValues { ttl_ms } = self { Some(ttl_ms) } else { None }
    }
}

/// What an engine is opened with.
pub struct Setup {
    /// An empty directory for the store itself.
    pub work: PathBuf,
    /// An empty directory for its checkpoints.
    pub checkpoints: PathBuf,
    /// An empty directory on the file system of `work`, for checkpoints that wait to be copied.
    pub staging: PathBuf,
    /// For write buffers and caches together.
    pub memory_bytes: usize,
    pub states: States,
}

impl Setup {
    /// Creates the directories under `root`.
    pub fn create(root: &Path, memory_bytes: usize, states: States) -> Result<Self> {
        let create = |name| {
            let path = root.join(name);
            std::fs::create_dir(&path).map(|()| path)
        };
        Ok(Self {
            work: create("work")?,
            checkpoints: create("checkpoints")?,
            staging: create("staging")?,
            memory_bytes,
            states,
        })
    }
}

/// A store with one writer. It gets only the calls that belong to the [`States`] it was opened for.
pub trait Engine: Durable + Sized {
    fn open(setup: &Setup) -> Result<Self>;

    /// Advances the clock by which values expire. It starts at zero.
    fn set_time(&mut self, now_ms: i64);

    fn put(&mut self, key: &Key, value: &Value) -> Result<()>;

    fn get(&mut self, key: &Key) -> Result<Option<Value>>;

    /// Replaces the value of `key` with what `change` makes of it.
    fn update(&mut self, key: &Key, change: impl FnOnce(Option<Value>) -> Value) -> Result<()> {
        let value = change(self.get(key)?);
        self.put(key, &value)
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()>;

    /// Visits a list's elements, oldest first.
    fn read_list(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()>;

    /// Visits a list's elements, oldest first, then clears it.
    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()>;

    fn map_put(&mut self, side: Side, key: &Key, map_key: MapKey, element: &Element) -> Result<()>;

    fn map_get(&mut self, side: Side, key: &Key, map_key: MapKey) -> Result<Option<Element>>;

    /// Visits a map's entries in order.
    fn map_scan(&mut self, side: Side, key: &Key, visit: impl FnMut(MapKey, &Element)) -> Result<()>;

    /// Puts an entry in the map of `side`, and visits the entries of the other.
    fn join(
        &mut self,
        side: Side,
        key: &Key,
        map_key: MapKey,
        element: &Element,
        visit: impl FnMut(MapKey, &Element),
    ) -> Result<()> {
        self.map_put(side, key, map_key, element)?;
        self.map_scan(side.other(), key, visit)
    }

    fn set_timer(&mut self, key: &Key, time_ms: i64) -> Result<()>;

    fn cancel_timer(&mut self, key: &Key, time_ms: i64) -> Result<()>;

    /// Removes and visits the timers at or before `watermark_ms`, in order of time. Ties may come in any order.
    fn fire_timers(&mut self, watermark_ms: i64, visit: impl FnMut(i64, &Key)) -> Result<()>;

    /// Does what [`place`](crate::sessions::place) decides for `event`, whose window has never been used.
    fn add_to_session(&mut self, key: &Key, event: Session, element: &Element) -> Result<()>;

    /// Visits the elements of each of a key's sessions, then clears the sessions and their lists.
    fn drain_sessions(&mut self, key: &Key, visit: impl FnMut(&Session, &Element)) -> Result<()>;
}
