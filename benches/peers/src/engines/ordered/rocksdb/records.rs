//! One database of raw values.

use anyhow::Result;

use super::{Access, RocksDb, Rows};
use crate::durable::Durable;
use crate::engine::{Key, Setup};
use crate::scenarios::{Records, Uploaded};

impl<const TUNED: bool, const UNIVERSAL: bool> Records for RocksDb<TUNED, UNIVERSAL> {
    fn open(setup: &Setup) -> Result<Self> {
        Rows::open(setup, &[Access::Points], None)
    }

    fn put(&mut self, key: &Key, value: &Vec<u8>) -> Result<()> {
        Rows::put(self, 0, key, value)
    }

    fn get(&mut self, key: &Key) -> Result<Option<impl AsRef<[u8]>>> {
        Rows::get(self, 0, key)
    }

    fn uploaded(&self) -> Result<Uploaded> {
        self.uploader.newest()
    }

    /// RocksDB does not pace compaction, so this is settling.
    fn catch_up(&mut self) -> Result<()> {
        self.settle()
    }
}
