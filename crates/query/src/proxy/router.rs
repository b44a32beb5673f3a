//! Keeps the table up to date, and tries a read until it is answered or its time is up.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use hyper::StatusCode;
use hyper::http::uri::PathAndQuery;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::table::{Member, Table};
use crate::endpoint::{Handler, Options};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::reply::{Refusal, Reply};
use crate::route::{OPERATORS, Read, Route};
use crate::runner::Runner;
use crate::upstream::{Upstream, Url};

/// A leftover server answers without any error, so only asking unprompted finds the one that has overtaken it.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// However many reads fail, a server is asked what it has no more often than this.
const REFRESH_INTERVAL_MIN: Duration = Duration::from_millis(20);

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(2);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(100);

const LISTING_BYTES_MAX: usize = 16 << 20;

pub(super) struct Router {
    table: Mutex<Table>,
    upstream: Upstream,
    limits: Limits,
}

impl Router {
    pub(super) fn new(options: &Options) -> Result<Self> {
        Ok(Self { table: Mutex::default(), upstream: Upstream::new(options.token.as_ref())?, limits: options.limits })
    }

    pub(super) fn set_servers(self: &Arc<Self>, urls: Vec<Url>, runner: &Runner) {
        let (unasked, all_asked) = mpsc::channel();
        self.table.lock().set_members(urls, move |url| {
            let wake = Arc::new(Notify::new());
            let watcher = runner.handle.spawn(self.clone().watch(url.clone(), wake.clone(), unasked.clone()));
            Member::new(url, watcher.abort_handle(), wake)
        });
        // Nothing is sent: this returns when the last sender is dropped.
        _ = all_asked.recv();
    }

    /// Each server has a task of its own, so one that hangs holds up no news of the others.
    async fn watch(self: Arc<Self>, url: Url, wake: Arc<Notify>, unasked: mpsc::Sender<()>) {
        let (target, mut unasked) = (PathAndQuery::from_static(OPERATORS), Some(unasked));
        loop {
            let asked_at = Instant::now();
            // Half, so that a read that waits for this has time left.
            let reply = self.upstream.get_within(self.limits.time / 2, &url, &target, LISTING_BYTES_MAX).await;
            let listing = reply.and_then(|reply| url.decode(&reply));
            self.table.lock().learn(&url, asked_at, listing);
            drop(unasked.take());
            sleep(REFRESH_INTERVAL_MIN).await;
            _ = timeout(REFRESH_INTERVAL, wake.notified()).await;
        }
    }

    async fn attempt(&self, read: &Read) -> Result<Reply, Refusal> {
        let owner = self.table.lock().owner(read)?;
        let reply = self.upstream.get(&owner.url, &read.target, self.limits.reply_bytes).await.map_err(relay)?;
        let completed = reply.completed.ok_or_else(|| relay(owner.url.not_siltstone()))?;
        self.table.lock().pass(read, &owner, completed).map(|()| reply)
    }
}

/// What to make of a server's failure. Those that a refresh may mend become 503.
fn relay(error: Error) -> Refusal {
    match error {
        Error::Refused { status: status @ (400 | 404 | 414 | 422 | 431 | 500 | 504), message, .. } => {
            Refusal::new(StatusCode::from_u16(status).expect("these are statuses"), message)
        }
        Error::Refused { status: 421 | 503, .. } | Error::Unreachable { .. } => Refusal::unavailable(error.to_string()),
        error => Refusal::new(StatusCode::BAD_GATEWAY, error.to_string()),
    }
}

impl Handler for Router {
    async fn answer(self: &Arc<Self>, route: Route, deadline: Instant) -> Result<Reply, Refusal> {
        let (arrived, mut pause, mut last) = (Instant::now(), RETRY_PAUSE_MIN, None);
        let mut is_informed = false;
        while Instant::now() < deadline {
            match &route {
                Route::Operators if is_informed => break,
                Route::Operators => {}
                Route::Read(read) => match timeout_at(deadline, self.attempt(read)).await {
                    Ok(Ok(reply)) => return Ok(reply),
                    Ok(Err(refusal)) => match refusal.status {
                        StatusCode::SERVICE_UNAVAILABLE => last = Some(refusal),
                        // The state or its type may be newer than the table.
                        StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST if !is_informed => last = Some(refusal),
                        _ => return Err(refusal),
                    },
                    Err(_) => break,
                },
            }
            self.table.lock().refresh();
            sleep_until(deadline.min(Instant::now() + pause)).await;
            (pause, is_informed) = (RETRY_PAUSE_MAX.min(2 * pause), self.table.lock().is_newer_than(arrived));
        }
        match route {
            Route::Operators => Ok(Reply::of(&self.table.lock().list())),
            Route::Read(_) => Err(last.unwrap_or_else(|| Refusal::too_slow(self.limits.time))),
        }
    }
}
