//! Repeats requests that failed for a passing reason, and counts the repeats.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use object_store::retry::{RetryContext, RetryPolicy};
use object_store::{Error, Result};

use super::failure;
use crate::fs::{DiskFs, Fs, monotonic_now};

const REPEATS_MAX: usize = 12;
const DELAY_FIRST: Duration = Duration::from_millis(50);
const DELAY_MAX: Duration = Duration::from_secs(5);
/// No repeat begins this long after the first try.
const PATIENCE: Duration = Duration::from_secs(120);

/// Clones share one count.
#[derive(Clone, Debug, Default)]
pub(super) struct Retries(Arc<AtomicU64>);

impl Retries {
    pub(super) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn backoff(&self) -> Backoff {
        Backoff { retries: self.clone(), failures: 0, started: monotonic_now() }
    }

    pub(super) async fn run<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            let error = match request().await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            backoff.after(error).await?;
        }
    }

    /// Waits before a repeat, or returns `false` if there have been enough.
    async fn pause(&self, failures: usize, elapsed: Duration) -> bool {
        if failures > REPEATS_MAX || elapsed > PATIENCE {
            return false;
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        // Half of the delay is random, so that subtasks that were throttled together do not come back together.
        let half = (DELAY_FIRST * (1 << failures) / 2).min(DELAY_MAX) / 2;
        let random = DiskFs.unique_id().unwrap_or(0) as u8;
        tokio::time::sleep(half + half * random.into() / 255).await;
        true
    }
}

/// For the parts of an upload that the store numbers itself.
#[async_trait]
impl RetryPolicy for Retries {
    async fn retry(&self, context: RetryContext) -> bool {
        failure::may_pass(context.failure) && self.pause(context.attempt, context.elapsed).await
    }
}

/// The failures of one request so far.
pub(super) struct Backoff {
    retries: Retries,
    failures: usize,
    started: Instant,
}

impl Backoff {
    /// Waits until the request should be repeated, or gives `error` back if it should not.
    pub(super) async fn after(&mut self, error: Error) -> Result<()> {
        self.failures += 1;
        let again =
            failure::is_passing(&error) && self.retries.pause(self.failures, monotonic_now() - self.started).await;
        if again { Ok(()) } else { Err(error) }
    }
}
