//! The crate's one error type. No variant ever holds a token.

use std::io;
use std::net::SocketAddr;

/// The result of starting a server or a proxy, or of a query.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each variant says what the caller can do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option or an argument is invalid. Correct it.
    #[error("{0}")]
    Invalid(String),

    /// The address is taken, or is not this machine's.
    #[error("cannot listen on {address}: {source}; choose another address or port")]
    #[non_exhaustive]
    Listen {
        /// The address.
        address: SocketAddr,
        /// What the system reported.
        source: io::Error,
    },

    /// The process is out of threads or file descriptors.
    #[error("cannot start a thread for queries: {0}")]
    Thread(#[source] io::Error),

    /// No whole reply came in time. Queries change nothing, so it is safe to ask again.
    #[error("no answer from {url}: {reason}")]
    #[non_exhaustive]
    Unreachable {
        /// The server or the proxy.
        url: String,
        /// What happened instead.
        reason: String,
    },

    /// The server or the proxy refused. After 503 or 504, ask again.
    #[error("{url} answered {status}: {message}")]
    #[non_exhaustive]
    Refused {
        /// The server or the proxy.
        url: String,
        /// The HTTP status.
        status: u16,
        /// Its explanation.
        message: String,
    },

    /// The reply is too large, or does not come from a Siltstone server.
    #[error("cannot use the reply from {url}: {reason}")]
    #[non_exhaustive]
    BadReply {
        /// The server or the proxy.
        url: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A query's types are not the stored ones, or its key cannot be encoded.
    #[error(transparent)]
    Store(#[from] siltstone::Error),
}
