//! Who may ask: whoever has the token or, where there is none, programs on this machine.

use std::fmt;
use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};
use crate::reply::Refusal;

/// A shared secret, which cannot be printed.
#[derive(Clone)]
pub(crate) struct Token(pub(crate) String);

impl Token {
    /// The value of an `Authorization` header. It fails for a token that a header cannot carry.
    pub(crate) fn header(&self) -> Result<HeaderValue> {
        if self.0.is_empty() || !self.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid("a token must be ASCII text, not empty and without spaces or newlines".into()));
        }
        let mut header = HeaderValue::try_from(format!("Bearer {}", self.0)).expect("it is visible ASCII");
        header.set_sensitive(true);
        Ok(header)
    }

    /// The time that this takes depends only on the lengths.
    fn matches(&self, header: &HeaderValue) -> bool {
        header.to_str().ok().and_then(|text| text.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token.trim_start().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

pub(crate) fn admit(token: Option<&Token>, headers: &HeaderMap) -> Result<(), Refusal> {
    match token {
        Some(token) if headers.get(AUTHORIZATION).is_some_and(|header| token.matches(header)) => Ok(()),
        Some(_) => Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; send it as the header `Authorization: Bearer TOKEN`",
        )),
        // A web page can point its own domain at loopback, but the browser then names that domain.
        None if headers.get_all(HOST).iter().all(names_loopback) => Ok(()),
        None => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "without a token, the host must be localhost or a loopback address; use one, or start with a token",
        )),
    }
}

fn names_loopback(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    })
}
