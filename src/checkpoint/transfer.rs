//! Moves several files at once, and reports how far that has got.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use super::name::CheckpointId;
use crate::budget::{Budget, catching_panics};
use crate::error::Result;
use crate::sync::Mutex;

/// How far the files of one checkpoint have been uploaded or downloaded.
///
/// Bytes are counted before compression, except where stored files are only copied or verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The checkpoint.
    pub id: CheckpointId,
    /// Whether its files are being read rather than written.
    pub restoring: bool,
    /// What has been moved so far.
    pub done_bytes: u64,
    /// What there is to move.
    pub total_bytes: u64,
}

pub(crate) type ProgressObserver = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Transfers {
    pub(crate) budget: Budget,
    pub(crate) observer: Option<ProgressObserver>,
}

impl Transfers {
    /// Returns a function that adds to the bytes done.
    pub(super) fn meter(&self, id: CheckpointId, restoring: bool, total_bytes: u64) -> impl Fn(u64) + Sync {
        let progress = Mutex::new(Progress { id, restoring, done_bytes: 0, total_bytes });
        move |bytes| {
            if let Some(observer) = self.observer.as_ref().filter(|_| bytes > 0) {
                // Locked throughout, so that the observer sees the count rise.
                let mut progress = progress.lock();
                progress.done_bytes += bytes;
                observer(*progress);
            }
        }
    }

    /// Calls `transfer` for each item, several at a time. After a failure no further one is begun.
    pub(super) fn each<T: Sync>(&self, items: &[T], transfer: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
        let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || -> Result<()> {
            while let Some(item) =
                items.get(next.fetch_add(1, Ordering::Relaxed)).filter(|_| !failed.load(Ordering::Relaxed))
            {
                catching_panics(|| transfer(item)).inspect_err(|_| failed.store(true, Ordering::Relaxed))?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().name("silt-transfer".to_owned()).spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..self.budget.transfers_max().min(items.len())).filter_map(spawn).collect();
            let own = work();
            helpers.into_iter().map(|helper| helper.join().expect("panics are caught")).fold(own, Result::and)
        })
    }
}
