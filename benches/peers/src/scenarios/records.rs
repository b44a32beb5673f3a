//! What a store provides to have its checkpoints measured.

use anyhow::Result;

use crate::durable::Durable;
use crate::engine::{Key, Setup};

/// The bytes of a completed checkpoint.
#[derive(Clone, Copy, Default)]
pub struct Uploaded {
    /// Data files that no earlier checkpoint had.
    pub data_bytes: u64,
    /// Its manifest or record, and whatever else is written each time.
    pub metadata_bytes: u64,
    /// All that a restore needs.
    pub total_bytes: u64,
}

/// A store of byte strings, with one writer and one checkpoint at a time.
pub trait Records: Durable + Sized {
    /// Resumes, if a store with this setup was dropped right after a checkpoint.
    fn open(setup: &Setup) -> Result<Self>;

    #[expect(clippy::ptr_arg, reason = "a typed store would have to copy a slice")]
    fn put(&mut self, key: &Key, value: &Vec<u8>) -> Result<()>;

    fn get(&mut self, key: &Key) -> Result<Option<impl AsRef<[u8]>>>;

    /// What the newest checkpoint took, once it has been waited for.
    fn uploaded(&self) -> Result<Uploaded>;

    /// Blocks while the store compacts of its own accord, as it would in the interval between two checkpoints.
    fn catch_up(&mut self) -> Result<()>;
}
