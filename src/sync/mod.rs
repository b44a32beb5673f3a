//! The locks and threads that the crate uses.
//!
//! In unit tests they are `shuttle`'s, which explores the orders in which threads can run. A unit test that opens an
//! engine therefore has to run under `shuttle`; all others belong in `tests/`.

#[cfg(test)]
mod explored;

#[cfg(not(test))]
pub(crate) use std::{sync::atomic, thread};

#[cfg(test)]
pub(crate) use explored::{Condvar, Mutex, MutexGuard};
#[cfg(not(test))]
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
#[cfg(test)]
pub(crate) use shuttle::{sync::atomic, thread};

/// Marks a place where another thread may get in between two steps that `shuttle` cannot see.
#[inline(always)]
pub(crate) fn switch_point() {
    #[cfg(test)]
    thread::sleep(std::time::Duration::ZERO);
}
