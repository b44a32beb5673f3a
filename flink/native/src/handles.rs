//! The objects that Java holds, by numbers that are never pointers.
//!
//! A handle is a slot and that slot's generation. Slots are never freed, so a handle that is closed, forged or used
//! by two threads at once gives an error or waits, and cannot reach freed memory.

use std::any::Any;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use siltstone::{Error, Result};

const CHUNK_SLOTS: usize = 256;
const CHUNKS_MAX: usize = 4096;

/// On a cache line of its own, since each task locks its store's for every call.
#[derive(Default)]
#[repr(align(128))]
struct Slot(Mutex<Tenant>);

#[derive(Default)]
struct Tenant {
    generation: u32,
    /// Set during a call, so it stays set after one that panicked.
    busy: bool,
    object: Option<Box<dyn Any + Send>>,
}

static CHUNKS: [OnceLock<Box<[Slot]>>; CHUNKS_MAX] = [const { OnceLock::new() }; CHUNKS_MAX];
/// The slots that have been given back, and how many were ever taken.
static FREE: Mutex<(Vec<usize>, usize)> = Mutex::new((Vec::new(), 0));

#[cold]
fn closed() -> Error {
    Error::Invalid("the state backend has been disposed, or this part of it closed".to_owned())
}

#[inline(always)]
fn slot(handle: i64) -> Result<&'static Slot> {
    let index = handle as u32 as usize;
    Ok(&CHUNKS.get(index / CHUNK_SLOTS).and_then(OnceLock::get).ok_or_else(closed)?[index % CHUNK_SLOTS])
}

impl Tenant {
    #[inline(always)]
    fn answers_to(&self, handle: i64) -> bool {
        self.generation == (handle >> 32) as u32
    }

    #[inline(always)]
    fn call<T: Any, R>(&mut self, handle: i64, call: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let current = self.answers_to(handle);
        let object = self.object.as_mut().filter(|_| current).and_then(|it| it.downcast_mut()).ok_or_else(closed)?;
        if std::mem::replace(&mut self.busy, true) {
            return Err(Error::Invalid("the state backend is unusable, since an earlier call panicked".to_owned()));
        }
        let result = call(object);
        self.busy = false;
        result
    }
}

/// Returns a handle, which is never zero.
pub(crate) fn open<T: Any + Send>(object: T) -> Result<i64> {
    let index = {
        let (free, taken) = &mut *FREE.lock();
        if free.is_empty() && *taken < CHUNK_SLOTS * CHUNKS_MAX {
            free.push(std::mem::replace(taken, *taken + 1));
        }
        free.pop().ok_or_else(|| Error::Invalid("too many key streams and snapshots are open".to_owned()))?
    };
    let chunk = CHUNKS[index / CHUNK_SLOTS].get_or_init(|| (0..CHUNK_SLOTS).map(|_| Slot::default()).collect());
    let mut tenant = chunk[index % CHUNK_SLOTS].0.lock();
    let generation = tenant.generation.checked_add(1).unwrap_or(1);
    *tenant = Tenant { generation, busy: false, object: Some(Box::new(object)) };
    Ok(i64::from(generation) << 32 | index as i64)
}

#[inline(always)]
pub(crate) fn with<T: Any, R>(handle: i64, call: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
    slot(handle)?.0.lock().call(handle, call)
}

/// Like [`with`], but gives up if another thread keeps the object for long.
pub(crate) fn try_with<T: Any, R>(handle: i64, call: impl FnOnce(&mut T) -> Result<R>) -> Option<R> {
    slot(handle).ok()?.0.try_lock_for(Duration::from_millis(5))?.call(handle, call).ok()
}

/// A copy, for long work that other threads need not wait for.
pub(crate) fn cloned<T: Any + Clone>(handle: i64) -> Result<T> {
    with(handle, |object: &mut T| Ok(object.clone()))
}

/// Closes a handle, and returns its object if it was open.
pub(crate) fn close(handle: i64) -> Option<Box<dyn Any + Send>> {
    let mut tenant = slot(handle).ok()?.0.lock();
    let object = if tenant.answers_to(handle) { tenant.object.take()? } else { return None };
    drop(tenant);
    FREE.lock().0.push(handle as u32 as usize);
    Some(object)
}

pub(crate) fn take<T: Any>(handle: i64) -> Result<T> {
    close(handle).and_then(|object| object.downcast().ok()).map(|object| *object).ok_or_else(closed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(handle: i64) -> Result<u8> {
        cloned(handle)
    }

    #[test]
    fn a_handle_that_is_closed_forged_or_of_another_type_is_refused() {
        let first = open(1_u8).unwrap();
        assert_eq!(take::<u8>(first).unwrap(), 1);
        let second = open(2_u8).unwrap();
        assert!([first, 0, -1, second + (1 << 32)].into_iter().all(|handle| read(handle).is_err()));
        assert!(close(first).is_none() && cloned::<u16>(second).is_err());
        assert_eq!(read(second).unwrap(), 2);
    }

    #[test]
    fn an_object_is_not_used_again_after_a_panic() {
        let handle = open(1_u8).unwrap();
        assert!(std::panic::catch_unwind(|| with::<u8, ()>(handle, |_| panic!("halfway"))).is_err());
        assert!(read(handle).unwrap_err().to_string().contains("panicked"));
        assert!(close(handle).is_some());
    }
}
