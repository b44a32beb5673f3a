//! The ordered stores of plain bytes. Each provides [`Rows`], and every kind of state is built on that once.

mod cells;
#[cfg(feature = "cobble")]
mod cobble;
mod expiry;
mod fjall;
mod layout;
mod lmdb;
mod memory;
mod rocksdb;
mod rows;
mod timers;

use std::ops::ControlFlow;

use anyhow::Result;

#[cfg(feature = "cobble")]
pub use self::cobble::Cobble;
use self::expiry::Expiry;
pub use self::fjall::Fjall;
use self::layout::{decode, decode_inner, decode_list, decode_sessions, encode_sessions, nested_key};
pub use self::lmdb::Lmdb;
pub use self::rocksdb::{RocksDb, RocksDbJob};
use self::rows::Access;
pub use self::rows::Rows;
use self::timers::TimerQueue;
use crate::durable::Durable;
use crate::engine::{Element, Engine, Key, MapKey, Setup, Side, States, Value, Window};
use crate::sessions::{Session, place};

// The columns. Each map has that of its side.
const VALUES: usize = 0;
const LISTS: usize = 0;
const SESSIONS: usize = 1;

pub struct Ordered<R> {
    rows: R,
    expiry: Option<Expiry>,
    timers: TimerQueue,
    // Buffers, so that no operation allocates.
    sessions: Vec<Session>,
    row: Vec<u8>,
}

impl<R: Rows> Ordered<R> {
    fn with_columns(setup: &Setup, columns: &[Access]) -> Result<Self> {
        let expiry = setup.states.ttl_ms().map(Expiry::new);
        let rows = R::open(setup, columns, expiry.as_ref())?;
        Ok(Self { rows, expiry, timers: TimerQueue::new(), sessions: Vec::new(), row: Vec::new() })
    }

    #[inline]
    fn put_value(&mut self, column: usize, key: &[u8], value: &[u8]) -> Result<()> {
        let Some(expiry) = &self.expiry else { return self.rows.put(column, key, value) };
        expiry.stamp(value, &mut self.row);
        self.rows.put(column, key, &self.row)
    }

    /// Returns what `read` makes of a value, unless that is absent or has expired.
    #[inline]
    fn read_value<T>(&self, column: usize, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let Some(row) = self.rows.get(column, key)? else { return Ok(None) };
        let row = row.as_ref();
        Ok(self.expiry.as_ref().map_or(Some(row), |expiry| expiry.live(row)).map(read))
    }

    fn load_sessions(&mut self, key: &Key) -> Result<()> {
        self.sessions.clear();
        self.rows.get(SESSIONS, key)?.map_or(Ok(()), |row| decode_sessions(row.as_ref(), &mut self.sessions))
    }

    /// Returns whether the list exists.
    fn visit_list(&self, row_key: &[u8], visit: impl FnMut(&Element)) -> Result<bool> {
        let Some(row) = self.rows.get(LISTS, row_key)? else { return Ok(false) };
        decode_list(row.as_ref())?.iter().for_each(visit);
        Ok(true)
    }
}

impl<R: Rows> Engine for Ordered<R> {
    fn open(setup: &Setup) -> Result<Self> {
        let prefix_bytes = size_of::<Key>();
        let columns: &[Access] = match setup.states {
            States::Values | States::ExpiringValues { .. } | States::Lists => &[Access::Points],
            States::Map => &[Access::PointsAndScans { prefix_bytes }],
            States::Timers => &[timers::ACCESS],
            States::Sessions => &[Access::Points; 2],
            States::Join => &[Access::Scans { prefix_bytes }; 2],
        };
        Self::with_columns(setup, columns)
    }

    fn set_time(&mut self, now_ms: i64) {
        if let Some(expiry) = &self.expiry {
            expiry.set_time(now_ms);
        }
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        self.put_value(VALUES, key, value)
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        self.read_value(VALUES, key, decode)?.transpose()
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        self.rows.append(LISTS, &nested_key(key, window), element)
    }

    fn read_list(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        self.visit_list(&nested_key(key, window), visit).map(drop)
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        let key = nested_key(key, window);
        if self.visit_list(&key, visit)? {
            self.rows.delete(LISTS, &key)?;
        }
        Ok(())
    }

    fn map_put(&mut self, side: Side, key: &Key, map_key: MapKey, element: &Element) -> Result<()> {
        self.rows.put(side as usize, &nested_key(key, map_key), element)
    }

    fn map_get(&mut self, side: Side, key: &Key, map_key: MapKey) -> Result<Option<Element>> {
        self.rows.get(side as usize, &nested_key(key, map_key))?.map(|row| decode(row.as_ref())).transpose()
    }

    fn map_scan(&mut self, side: Side, key: &Key, mut visit: impl FnMut(MapKey, &Element)) -> Result<()> {
        self.rows.scan(side as usize, key, |row_key, row| {
            visit(decode_inner(row_key)?, &decode(row)?);
            Ok(ControlFlow::Continue(()))
        })
    }

    fn set_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        self.timers.set(&mut self.rows, key, time_ms)
    }

    fn cancel_timer(&mut self, key: &Key, time_ms: i64) -> Result<()> {
        self.timers.cancel(&mut self.rows, key, time_ms)
    }

    fn fire_timers(&mut self, watermark_ms: i64, visit: impl FnMut(i64, &Key)) -> Result<()> {
        self.timers.fire(&mut self.rows, watermark_ms, visit)
    }

    fn add_to_session(&mut self, key: &Key, event: Session, element: &Element) -> Result<()> {
        self.load_sessions(key)?;
        let placement = place(&mut self.sessions, event);
        if placement.changed {
            encode_sessions(&self.sessions, &mut self.row);
            self.rows.put(SESSIONS, key, &self.row)?;
        }
        // What is absorbed and the new element make one append.
        self.row.clear();
        if let Some(absorbed) = placement.absorbed {
            let absorbed = nested_key(key, absorbed);
            if let Some(row) = self.rows.get(LISTS, &absorbed)? {
                self.row.extend_from_slice(row.as_ref());
            }
            self.rows.delete(LISTS, &absorbed)?;
        }
        self.row.extend_from_slice(element);
        let target = nested_key(key, placement.target);
        if placement.target == event.window {
            // The list is new. This spares the append a read, and later reads the search for older parts.
            self.rows.put(LISTS, &target, &self.row)
        } else {
            self.rows.append(LISTS, &target, &self.row)
        }
    }

    fn drain_sessions(&mut self, key: &Key, mut visit: impl FnMut(&Session, &Element)) -> Result<()> {
        self.load_sessions(key)?;
        for at in 0..self.sessions.len() {
            let session = self.sessions[at];
            self.drain(key, session.window, |element| visit(&session, element))?;
        }
        if !self.sessions.is_empty() {
            self.rows.delete(SESSIONS, key)?;
        }
        Ok(())
    }
}

impl<R: Rows> Durable for Ordered<R> {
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
