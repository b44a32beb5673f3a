//! The asking side of a client or a proxy.
//!
//! A request, and so its token, goes to the given address alone: hyper's client knows neither proxy variables nor
//! redirects.

use std::fmt;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::uri::{Authority, PathAndQuery, Scheme};
use hyper::{Request, StatusCode, Uri};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde::Deserialize;
use tokio::time::timeout;

use crate::access::Token;
use crate::error::{Error, Result};
use crate::reply::{COMPLETED, Explanation, Reply};

/// Both are below a server's default limits, so that unused connections leave room for other clients.
pub(crate) const IDLE_CONNECTIONS_MAX: usize = 64;
const IDLE_TIME_MAX: Duration = Duration::from_secs(4);

/// Where a server or a proxy is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url(Authority);

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let refuse = |what: &str| Error::Invalid(format!("cannot use {what}; write http://HOST:PORT, and no more"));
        if text.contains(['@', '?', '#']) {
            // These could hold a secret, so the text is not repeated.
            return Err(refuse("a URL with credentials or parameters"));
        }
        let uri = text.parse::<Uri>().ok();
        let uri = uri.filter(|it| matches!((it.scheme_str(), it.path()), (None | Some("http"), "" | "/")));
        // A port that is out of range would be taken for 80.
        let is_whole = |it: &Authority| !it.host().is_empty() && (it.port().is_some() || it.as_str() == it.host());
        let authority = uri.and_then(|uri| uri.into_parts().authority).filter(is_whole);
        authority.map(Self).ok_or_else(|| refuse(&format!("the URL {text:?}")))
    }

    pub(crate) fn unreachable(&self, reason: String) -> Error {
        Error::Unreachable { url: self.to_string(), reason }
    }

    pub(crate) fn not_siltstone(&self) -> Error {
        let reason = "it is not that of a Siltstone query server; check the address".to_owned();
        Error::BadReply { url: self.to_string(), reason }
    }

    pub(crate) fn decode<'a, T: Deserialize<'a>>(&self, reply: &'a Reply) -> Result<T> {
        serde_json::from_slice(&reply.json).map_err(|_| self.not_siltstone())
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        self.unreachable(format!("{cause}; check that it is running"))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "http://{}", self.0)
    }
}

/// A pool of connections to any number of servers.
#[derive(Debug)]
pub(crate) struct Upstream {
    http: Client<HttpConnector, Empty<Bytes>>,
    authorization: Option<HeaderValue>,
}

impl Upstream {
    pub(crate) fn new(token: Option<&Token>) -> Result<Self> {
        let (mut connector, mut builder) = (HttpConnector::new(), Client::builder(TokioExecutor::new()));
        connector.set_nodelay(true);
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME_MAX);
        let http = builder.pool_max_idle_per_host(IDLE_CONNECTIONS_MAX).build(connector);
        Ok(Self { http, authorization: token.map(Token::header).transpose()? })
    }

    pub(crate) async fn get_within(
        &self,
        time: Duration,
        url: &Url,
        target: &PathAndQuery,
        reply_bytes: usize,
    ) -> Result<Reply> {
        let late = |_| url.unreachable(format!("the time limit of {time:?} has passed"));
        timeout(time, self.get(url, target, reply_bytes)).await.map_err(late)?
    }

    pub(crate) async fn get(&self, url: &Url, target: &PathAndQuery, reply_bytes: usize) -> Result<Reply> {
        let send = || {
            let uri = Uri::builder().scheme(Scheme::HTTP).authority(url.0.clone()).path_and_query(target.clone());
            let mut request = Request::new(Empty::new());
            *request.uri_mut() = uri.build().expect("it has all three parts");
            request.headers_mut().extend(self.authorization.clone().map(|header| (AUTHORIZATION, header)));
            self.http.request(request)
        };
        let response = match send().await {
            // The server may have closed an idle connection just as it was reused.
            Err(error) if !error.is_connect() => send().await,
            response => response,
        };
        let (head, body) = response.map_err(|error| url.broken(&error))?.into_parts();
        let json = match Limited::new(body, reply_bytes).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let reason = format!("it is larger than {reply_bytes} bytes; ask for less, or raise the reply limit");
                return Err(Error::BadReply { url: url.to_string(), reason });
            }
            Err(error) => return Err(url.broken(&*error)),
        };
        if head.status != StatusCode::OK {
            let (url, status) = (url.to_string(), head.status.as_u16());
            return Err(Error::Refused { url, status, message: explain(head.status, &json) });
        }
        Ok(Reply { json, completed: head.headers.get(COMPLETED).and_then(|id| id.to_str().ok()?.parse().ok()) })
    }
}

fn explain(status: StatusCode, body: &[u8]) -> String {
    match (serde_json::from_slice(body), status) {
        // It is another program's text, and may end up in a terminal.
        (Ok(Explanation { error }), _) => error.replace(char::is_control, " "),
        (_, StatusCode::URI_TOO_LONG | StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE) => {
            "the request is too large; use a shorter key, or raise the request limit".to_owned()
        }
        _ if status.is_redirection() => "redirects are not followed; give the server's own address".to_owned(),
        _ => "it gave no reason; check that this is a Siltstone query server".to_owned(),
    }
}
