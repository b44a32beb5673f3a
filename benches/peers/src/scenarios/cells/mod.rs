//! Scenarios on value state whose keys, values, states and stores come in any size and number.

mod cold;
mod dataset;
mod expiry;
mod shapes;

use std::path::Path;

use anyhow::Result;

pub use self::cold::check_room_beyond_memory;
use super::{Outcome, Row};
use crate::args::Args;
use crate::durable::Durable;
use crate::engine::{Key, Setup};

/// Byte strings under keys of type `K`, in states that are known by their number.
pub trait Cells<K>: Durable + Sized {
    /// More records than this are loaded in the order of their [`Key`].
    const RANDOM_LOAD_MAX: u32 = u32::MAX;

    /// One store for each setup. They may pool their memory.
    fn open(setups: &[Setup], states: usize) -> Result<Vec<Self>>;

    /// Closes the store right after a checkpoint, and opens it again with its own caches empty.
    fn reopen(self, setup: &Setup, states: usize) -> Result<Self>;

    /// See [`Engine::set_time`](crate::engine::Engine::set_time).
    fn set_time(&mut self, now_ms: i64);

    #[expect(clippy::ptr_arg, reason = "a typed store would have to copy a slice")]
    fn put(&mut self, state: usize, key: &K, value: &Vec<u8>) -> Result<()>;

    /// Visits a value, which must exist.
    fn get(&mut self, state: usize, key: &K, visit: impl FnOnce(&[u8])) -> Result<()>;

    /// Changes a value, which must exist.
    fn update(&mut self, state: usize, key: &K, change: impl FnOnce(&mut [u8])) -> Result<()>;

    /// Says that these keys are about to be read.
    fn prefetch(&mut self, state: usize, keys: &[K]) -> Result<()>;
}

/// Runs the scenario that begins with `row`.
pub fn run<B: Cells<Key>, T: Cells<String>>(row: Row, root: &Path, args: &Args) -> Result<Outcome> {
    match row {
        Row::ColdGet => cold::run::<B>(root, args),
        Row::BeyondGet => cold::run_beyond_memory::<B>(root, args),
        Row::TtlDisk => expiry::run::<B>(root, args),
        Row::LongKeys => shapes::run::<String, T>(row, root, args),
        _ => shapes::run::<Key, B>(row, root, args),
    }
}
