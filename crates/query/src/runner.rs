//! A runtime on a thread of its own. Callers never enter it, so it does not matter whether they are inside another.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::error::{Error, Result};

const THREAD_NAME: &str = "silt-query";

/// How long stopping waits for reads, so that a disk that hangs cannot hang the caller too.
const LINGER: Duration = Duration::from_secs(1);

/// Dropping this ends its tasks and closes their sockets.
#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runner {
    /// Up to `blocking_threads` more are started on demand, for reads and for looking up host names.
    pub(crate) fn start(blocking_threads: u16) -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().thread_name(THREAD_NAME).max_blocking_threads(blocking_threads.into());
        let runtime = builder.build().map_err(Error::Thread)?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(move || {
            _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(LINGER);
        });
        Ok(Self { handle, running: Some((stop, thread.map_err(Error::Thread)?)) })
    }

    pub(crate) fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, outcome) = mpsc::sync_channel(1);
        self.handle.spawn(async move { _ = sender.send(work.await) });
        outcome.recv().expect("the work panicked on the query thread")
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
