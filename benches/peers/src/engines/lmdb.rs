//! LMDB, with one write transaction from each checkpoint to the next.

use anyhow::{Context, Result};
use heed::types::Bytes;
use heed::{Database, Env, EnvFlags, EnvOpenOptions, RwTxn};

use super::layout::{decode_list, decode_value, extend_list, list_key};
use crate::engine::{Element, Engine, Key, Setup, Value, Window};

/// Address space and a sparse file, not memory.
const MAP_BYTES: usize = 256 << 30;

pub struct Lmdb {
    env: &'static Env,
    db: Database<Bytes, Bytes>,
    /// Absent only after a failed commit.
    transaction: Option<RwTxn<'static>>,
    list: Vec<u8>,
}

fn running<'a>(transaction: &'a mut Option<RwTxn<'static>>) -> Result<&'a mut RwTxn<'static>> {
    transaction.as_mut().context("an earlier commit failed")
}

impl Engine for Lmdb {
    fn open(setup: &Setup) -> Result<Self> {
        // SAFETY: the directory is new and ours alone, so nothing else changes the mapped file, and one thread runs one
        // transaction at a time, so no lock is needed.
        let env = unsafe {
            EnvOpenOptions::new()
                .map_size(MAP_BYTES)
                .flags(EnvFlags::WRITE_MAP | EnvFlags::NO_LOCK)
                .open(&setup.work)?
        };
        // The transaction borrows the environment, and the process ends soon after the store does.
        let env = &*Box::leak(Box::new(env));
        let mut transaction = env.write_txn()?;
        let db = env.create_database(&mut transaction, None)?;
        Ok(Self { env, db, transaction: Some(transaction), list: Vec::new() })
    }

    fn put(&mut self, key: &Key, value: &Value) -> Result<()> {
        Ok(self.db.put(running(&mut self.transaction)?, key, value)?)
    }

    fn get(&mut self, key: &Key) -> Result<Option<Value>> {
        decode_value(self.db.get(running(&mut self.transaction)?, key)?)
    }

    fn append(&mut self, key: &Key, window: Window, element: &Element) -> Result<()> {
        let (transaction, key) = (running(&mut self.transaction)?, list_key(key, window));
        let row = extend_list(&mut self.list, self.db.get(transaction, &key)?, element);
        Ok(self.db.put(transaction, &key, row)?)
    }

    fn drain(&mut self, key: &Key, window: Window, visit: impl FnMut(&Element)) -> Result<()> {
        let (transaction, key) = (running(&mut self.transaction)?, list_key(key, window));
        if let Some(row) = self.db.get(transaction, &key)? {
            decode_list(row)?.iter().for_each(visit);
            self.db.delete(transaction, &key)?;
        }
        Ok(())
    }

    /// A commit syncs the file in place. Nothing is copied.
    fn checkpoint(&mut self) -> Result<()> {
        self.transaction.take().map(RwTxn::commit).transpose()?;
        self.transaction = Some(self.env.write_txn()?);
        Ok(())
    }
}
