//! Rows in memory: the memtable, which holds changes until they are flushed, and the cache, which finds rows.
//!
//! A write goes to both. That costs a second copy of a few bytes, and in return the two share nothing. A snapshot
//! hands the whole memtable to another thread in constant time, while the cache stays with the writer, is updated in
//! place, and is as warm after a checkpoint as before.
//!
//! What must stay true:
//! 1. A row with a record in an unflushed memtable has a record in the cache, whose link leads to the newest. The one
//!    exception is a record that changes nothing.
//! 2. A cache record that is `KNOWN` holds the row's whole content, expired entries included.
//! 3. In a state that is *complete*, a row with no record in the cache is empty.

mod arena;
mod cache;
mod index;
mod memtable;
mod page;
mod pending;
mod rows;
mod spill;

pub(super) use arena::Link;
pub(super) use cache::{CACHED_BYTES_MAX, Cache, Cached};
pub(super) use memtable::Memtable;
pub(super) use pending::Pending;
pub(super) use rows::Change;
