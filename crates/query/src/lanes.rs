//! Lets each thread that asks drive its own connection. Handing a query to another thread costs as much as the query.

use std::thread;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::access::Token;
use crate::error::{Error, Result};
use crate::upstream::{IDLE_CONNECTIONS_MAX, Upstream};

/// A connection works only on the runtime that opened it.
#[derive(Debug)]
struct Lane {
    upstream: Upstream,
    /// It is taken only on drop.
    runtime: Option<Runtime>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        // Waiting for it would panic inside another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[derive(Debug)]
pub(crate) struct Lanes {
    token: Option<Token>,
    idle: Mutex<Vec<Lane>>,
}

impl Lanes {
    pub(crate) fn new(token: Option<Token>) -> Result<Self> {
        let lanes = Self { token, idle: Mutex::default() };
        lanes.idle.lock().push(lanes.open()?);
        Ok(lanes)
    }

    fn open(&self) -> Result<Lane> {
        let upstream = Upstream::new(self.token.as_ref())?;
        let runtime = Builder::new_current_thread().enable_all().build().map_err(Error::Thread)?;
        Ok(Lane { upstream, runtime: Some(runtime) })
    }

    pub(crate) fn run<T: Send>(&self, work: impl AsyncFnOnce(&Upstream) -> Result<T> + Send) -> Result<T> {
        let idle = self.idle.lock().pop();
        let lane = idle.map_or_else(|| self.open(), Ok)?;
        let drive = || lane.runtime.as_ref().expect("the lane is open").block_on(work(&lane.upstream));
        let outcome = if Handle::try_current().is_err() {
            drive()
        } else {
            // One runtime cannot be entered from within another.
            thread::scope(|scope| {
                let thread = thread::Builder::new().spawn_scoped(scope, drive).map_err(Error::Thread)?;
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        };
        // After a time-out the connection is half used, and nothing would run to close it.
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS_MAX && matches!(outcome, Ok(_) | Err(Error::Refused { .. })) {
            idle.push(lane);
        }
        outcome
    }
}
