//! What a server or a proxy spends on its clients.

use std::time::Duration;

use crate::error::{Error, Result};

/// Keeps deadlines from overflowing.
const DURATION_MAX: Duration = Duration::from_hours(24);

/// What a server or a proxy spends on its clients. Change some with `Limits::default().connections(8)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) request_bytes: usize,
    pub(crate) reply_bytes: usize,
    pub(crate) time: Duration,
    pub(crate) idle: Duration,
    pub(crate) connections: u16,
}

impl Default for Limits {
    fn default() -> Self {
        let (time, idle) = (Duration::from_secs(5), Duration::from_secs(10));
        Self { request_bytes: 64 << 10, reply_bytes: 4 << 20, time, idle, connections: 256 }
    }
}

impl Limits {
    /// The size of a request's URL and headers. The default is 64 KiB.
    pub fn request_bytes(self, request_bytes: usize) -> Self {
        Self { request_bytes, ..self }
    }

    /// The size of the reply to a read. The default is 4 MiB.
    pub fn reply_bytes(self, reply_bytes: usize) -> Self {
        Self { reply_bytes, ..self }
    }

    /// The time to find an answer, with all of a proxy's retries. The default is five seconds.
    pub fn time(self, time: Duration) -> Self {
        Self { time, ..self }
    }

    /// The time for a client to take a reply and send its next request in full. The default is ten seconds.
    pub fn idle(self, idle: Duration) -> Self {
        Self { idle, ..self }
    }

    /// How many connections are served at once. The default is 256.
    pub fn connections(self, connections: u16) -> Self {
        Self { connections, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if [self.request_bytes, self.reply_bytes, self.connections.into()].contains(&0) {
            return Err(Error::Invalid(format!("a limit of zero would refuse every query; raise it in {self:?}")));
        }
        check_duration("time limit", self.time).and(check_duration("idle limit", self.idle))
    }
}

pub(crate) fn check_duration(name: &str, duration: Duration) -> Result<()> {
    if duration.is_zero() || duration > DURATION_MAX {
        return Err(Error::Invalid(format!("the {name} is {duration:?}; choose more than zero, and a day at most")));
    }
    Ok(())
}
