//! What checkpoints need of a directory or an object store.
//!
//! It is little: names are unique, so no write is conditional and none is ever repeated with other bytes.

mod directory;
#[cfg(feature = "object-store")]
mod object_store;

use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;

pub(super) use directory::Directory;
#[cfg(feature = "object-store")]
pub(super) use object_store::Bucket;

use crate::budget::Budget;
use crate::error::Result;

/// Receives a file's bytes, a buffer at a time.
pub(super) type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A key is `folder/name`. All calls block, and any thread may make them.
pub(super) trait Storage: Send + Sync {
    /// Names `key` in messages. The empty key is the location itself.
    fn path(&self, key: &str) -> PathBuf;

    /// Creates the folders, where there is such a thing.
    fn prepare(&self, folders: &[&str]) -> Result<()>;

    /// The names in `folder`, with all whose writes have ended. A folder that does not exist is empty.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Reads a file, or a range of it. The reader ends early if the file does.
    fn open(&self, key: &str, range: Option<Range<u64>>) -> Result<Box<dyn Read + Send>>;

    /// Writes what `produce` passes to its sink, with buffers that count against `budget`. The name is durable only
    /// after [`Self::sync`]. After a failure part of the file may be there.
    fn write(&self, key: &str, budget: &Budget, produce: &mut dyn FnMut(Sink<'_>) -> Result<()>) -> Result<()>;

    /// Creates an empty file. Its name is durable only after [`Self::sync`].
    fn mark(&self, key: &str) -> Result<()>;

    /// Makes `key` appear whole or not at all, by way of `draft` if need be. Its name is durable only after
    /// [`Self::sync`]. After a failure it may be there or not.
    fn publish(&self, draft: &str, key: &str, bytes: &[u8]) -> Result<()>;

    fn sync(&self, folder: &str) -> Result<()>;

    /// Removes files in order. One that is gone already is no error.
    fn remove(&self, keys: &[String]) -> Result<()>;

    /// A number that no other writer draws.
    fn unique_id(&self) -> Result<u64>;

    /// How many requests have been repeated, after throttling or another passing failure.
    fn retries(&self) -> u64 {
        0
    }
}
