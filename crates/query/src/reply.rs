//! Answers and refusals, and their form in HTTP.

use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};
use serde::{Deserialize, Serialize};

/// The last checkpoint that the answering store knows to be complete, or 0. Unlike the id in the body, a fresh answer
/// has it too, and a proxy finds it without parsing.
pub(crate) const COMPLETED: HeaderName = HeaderName::from_static("siltstone-completed");

pub(crate) struct Reply {
    pub(crate) json: Bytes,
    /// Only the reply to a read has it.
    pub(crate) completed: Option<u64>,
}

impl Reply {
    pub(crate) fn of(value: &impl Serialize) -> Self {
        let mut json = serde_json::to_vec(value).expect("replies have only text for keys");
        json.push(b'\n');
        Self { json: json.into(), completed: None }
    }
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

/// The body of a refusal.
#[derive(Serialize, Deserialize)]
pub(crate) struct Explanation {
    pub(crate) error: String,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn internal(message: String) -> Self {
        tracing::warn!(error = message, "a query failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub(crate) fn too_slow(limit: Duration) -> Self {
        Self::new(
            StatusCode::GATEWAY_TIMEOUT,
            format!("no answer within {limit:?}; ask again, or raise the time limit"),
        )
    }
}

impl From<siltstone::Error> for Refusal {
    fn from(error: siltstone::Error) -> Self {
        match error {
            siltstone::Error::Invalid(message) => Self::bad_request(message),
            error => Self::internal(error.to_string()),
        }
    }
}

pub(crate) fn response(outcome: Result<Reply, Refusal>) -> Response<Full<Bytes>> {
    let (status, reply) = match outcome {
        Ok(reply) => (StatusCode::OK, reply),
        Err(Refusal { status, message }) => (status, Reply::of(&Explanation { error: message })),
    };
    let mut response = Response::new(Full::new(reply.json));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.extend(reply.completed.map(|id| (COMPLETED, HeaderValue::from(id))));
    let mut set = |name, value| _ = headers.insert(name, HeaderValue::from_static(value));
    set(header::CONTENT_TYPE, "application/json");
    set(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set(header::CACHE_CONTROL, "no-store");
    match status {
        StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
        StatusCode::METHOD_NOT_ALLOWED => set(header::ALLOW, "GET"),
        _ => {}
    }
    response
}
