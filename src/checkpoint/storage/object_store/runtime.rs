//! Runs requests on a runtime of our own.
//!
//! Callers wait on a plain channel and never enter that runtime, so it does not matter whether they are inside another.

use std::io;
use std::sync::mpsc;
use std::thread::available_parallelism;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::AbortHandle;

const THREADS_MAX: usize = 4;

fn handle() -> io::Result<Handle> {
    static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
    let mut slot = RUNTIME.lock();
    if let Some(runtime) = &*slot {
        return Ok(runtime.handle().clone());
    }
    let threads = available_parallelism().map_or(1, |cores| cores.get().min(THREADS_MAX));
    let runtime =
        Builder::new_multi_thread().worker_threads(threads).thread_name("silt-bucket").enable_all().build()?;
    Ok(slot.insert(runtime).handle().clone())
}

/// Work that has been started. Dropping this cancels it.
pub(super) struct Task<T> {
    outcome: mpsc::Receiver<io::Result<T>>,
    abort: AbortHandle,
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn spawn(work: impl Future<Output = io::Result<T>> + Send + 'static) -> io::Result<Self> {
        let (sender, outcome) = mpsc::sync_channel(1);
        let abort = handle()?.spawn(async move { _ = sender.send(work.await) }).abort_handle();
        Ok(Self { outcome, abort })
    }

    pub(super) fn wait(self) -> io::Result<T> {
        self.outcome.recv().unwrap_or_else(|_| Err(io::Error::other("the object store's client panicked")))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.abort();
        // Returns once the work is gone, and its buffers with it.
        _ = self.outcome.recv();
    }
}

pub(super) fn run<T: Send + 'static>(work: impl Future<Output = io::Result<T>> + Send + 'static) -> io::Result<T> {
    Task::spawn(work)?.wait()
}
