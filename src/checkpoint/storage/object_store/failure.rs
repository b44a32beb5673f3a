//! Tells passing failures from permanent ones, and words them without credentials.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};

use object_store::client::{HttpError, HttpErrorKind};
use object_store::retry::RetryFailure;
use object_store::{Error, RetryError};

/// S3 also sends these with status 400, and for single keys of a bulk delete.
const PASSING_CODES: [&str; 4] = ["InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown"];

fn chain<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn find<E: StdError + 'static>(error: &Error) -> Option<&E> {
    chain(error).find_map(|cause| cause.downcast_ref())
}

fn failure_of(error: &Error) -> Option<RetryFailure> {
    let status = find(error).and_then(RetryError::status).map(RetryFailure::Status);
    status.or_else(|| find(error).map(HttpError::kind).map(RetryFailure::Transport))
}

/// The provider's name for the failure, such as `NoSuchBucket`.
fn code_of(error: &Error) -> Option<&str> {
    let (code, _) = find(error).and_then(RetryError::body)?.split_once("<Code>")?.1.split_once("</Code>")?;
    code.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.').then_some(code)
}

pub(super) fn may_pass(failure: RetryFailure) -> bool {
    match failure {
        RetryFailure::Status(status) => matches!(status.as_u16(), 408 | 409 | 429 | 500 | 502..=599),
        RetryFailure::Transport(kind) => kind != HttpErrorKind::InvalidRequest,
        _ => false,
    }
}

pub(super) fn is_passing(error: &Error) -> bool {
    match failure_of(error) {
        Some(failure) => may_pass(failure) || code_of(error).is_some_and(|code| PASSING_CODES.contains(&code)),
        // The failure of one key in a bulk delete has a private type.
        None => PASSING_CODES.iter().any(|code| error.to_string().ends_with(&format!("(code: {code})"))),
    }
}

/// Whether the cause may be a range that begins past the end. Stores without HTTP have no one way to say so.
pub(super) fn may_be_past_end(error: &Error) -> bool {
    match failure_of(error) {
        Some(failure) => matches!(failure, RetryFailure::Status(status) if status == 416),
        None => matches!(error, Error::Generic { .. }),
    }
}

/// A body that ended cleanly, but before its announced length.
pub(super) fn cut_short() -> Error {
    let source = HttpError::new(HttpErrorKind::Interrupted, io::Error::other("the reply was cut short"));
    Error::Generic { store: "HTTP", source: Box::new(source) }
}

/// Keeps neither the reply's body nor the request's URL: S3 quotes the key id and the token when it refuses them.
pub(super) fn to_io(error: Error) -> io::Error {
    let failure = failure_of(&error);
    let kind = match (&error, failure) {
        (Error::NotFound { .. }, _) => ErrorKind::NotFound,
        (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }, _) => ErrorKind::PermissionDenied,
        (_, Some(RetryFailure::Status(status))) if status == 401 || status == 403 => ErrorKind::PermissionDenied,
        (_, Some(RetryFailure::Transport(HttpErrorKind::Timeout))) => ErrorKind::TimedOut,
        _ => ErrorKind::Other,
    };
    let message = match (failure, code_of(&error), find::<HttpError>(&error)) {
        (Some(RetryFailure::Status(status)), Some(code), _) => format!("the server answered {status} ({code})"),
        (Some(RetryFailure::Status(status)), None, _) => format!("the server answered {status}"),
        (.., Some(http)) => Vec::from_iter(chain(http).skip(1).map(ToString::to_string)).join(": "),
        _ => error.to_string(),
    };
    io::Error::new(kind, without_secrets(message))
}

/// Blanks the credentials of the environment in a message that is not ours.
pub(super) fn without_secrets(message: String) -> String {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|provider| name.starts_with(provider))
            && ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
            && !name.ends_with("_FILE")
    };
    std::env::vars_os().fold(message, |message, (name, value)| match (name.to_str(), value.to_str().map(str::trim)) {
        // A shorter value is a switch, and would match ordinary words.
        (Some(name), Some(value)) if is_secret(name) && value.len() > 5 => message.replace(value, "***"),
        _ => message,
    })
}
