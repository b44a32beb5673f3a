//! LMDB, with one write transaction from each checkpoint to the next. Each column is a named database.

use std::ops::{Bound, ControlFlow};

use anyhow::{Context, Result};
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, RwTxn};

use super::expiry::Expiry;
use super::layout::extend_row;
use super::rows::{Access, Rows};
use crate::durable::Durable;
use crate::engine::Setup;

/// Address space and a sparse file, not memory.
const MAP_BYTES: usize = 256 << 30;
const FAILED: &str = "an earlier commit failed";

pub struct Lmdb {
    env: &'static Env,
    columns: Vec<(Database<'static, Bytes, Bytes>, Access)>,
    /// Absent only after a failed commit.
    transaction: Option<RwTxn<'static>>,
    row: Vec<u8>,
}

fn running<'a>(transaction: &'a mut Option<RwTxn<'static>>) -> Result<&'a mut RwTxn<'static>> {
    transaction.as_mut().context(FAILED)
}

impl Rows for Lmdb {
    /// Once the kernel starts writing dirty pages back, a random load writes each of them many times.
    const RANDOM_LOAD_MAX: u32 = 10_000_000;

    /// LMDB has no background work, so an expired row stays until it is overwritten.
    fn open(setup: &Setup, columns: &[Access], _: Option<&Expiry>) -> Result<Self> {
        // SAFETY: the directory is new and ours alone, so nothing else changes the mapped file, and one thread runs one
        // transaction at a time, so no lock is needed.
        let env = unsafe {
            EnvOpenOptions::new()
                .map_size(MAP_BYTES)
                .max_dbs(columns.len() as u32)
                .flags(EnvFlags::WRITE_MAP | EnvFlags::NO_LOCK)
                .open(&setup.work)?
        };
        // The transaction borrows the environment, and the process ends soon after the store does.
        let env = &*Box::leak(Box::new(env));
        let create = |(column, &access): (usize, _)| {
            let created = env.create_databases_and_commit(env.write_txn()?, |opener, transaction| {
                opener.create_database(transaction, Some(&column.to_string())).map(CommitOrAbort::<_, ()>::Commit)
            });
            Ok((created?.unwrap_commit(), access))
        };
        let columns = columns.iter().enumerate().map(create).collect::<Result<_>>()?;
        Ok(Self { env, columns, transaction: Some(env.write_txn()?), row: Vec::new() })
    }

    /// It holds nothing in memory that reopening would lose.
    fn reopen(self, _: &Setup, _: &[Access]) -> Result<Self> {
        Ok(self)
    }

    fn get(&self, column: usize, key: &[u8]) -> Result<Option<impl AsRef<[u8]>>> {
        Ok(self.columns[column].0.get(self.transaction.as_ref().context(FAILED)?, key)?)
    }

    fn put(&mut self, column: usize, key: &[u8], row: &[u8]) -> Result<()> {
        Ok(self.columns[column].0.put(running(&mut self.transaction)?, key, row)?)
    }

    fn append(&mut self, column: usize, key: &[u8], bytes: &[u8]) -> Result<()> {
        let (db, transaction) = (self.columns[column].0, running(&mut self.transaction)?);
        extend_row(&mut self.row, db.get(transaction, key)?, bytes);
        Ok(db.put(transaction, key, &self.row)?)
    }

    fn delete(&mut self, column: usize, key: &[u8]) -> Result<()> {
        self.columns[column].0.delete(running(&mut self.transaction)?, key)?;
        Ok(())
    }

    fn scan(
        &mut self,
        column: usize,
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (db, access) = self.columns[column];
        let prefix = &from[..access.prefix_bytes()];
        for entry in db.range(running(&mut self.transaction)?, &(Bound::Included(from), Bound::Unbounded))? {
            let (key, row) = entry?;
            if !key.starts_with(prefix) || visit(key, row)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Durable for Lmdb {
    /// A commit syncs the file in place. Nothing is copied.
    fn checkpoint(&mut self) -> Result<()> {
        self.transaction.take().map(RwTxn::commit).transpose()?;
        self.transaction = Some(self.env.write_txn()?);
        Ok(())
    }
}
