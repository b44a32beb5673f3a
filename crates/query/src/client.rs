//! The typed client.

use std::sync::Arc;
use std::time::Duration;

use hyper::http::uri::PathAndQuery;
use serde::Deserialize;
use siltstone::CheckpointId;
use siltstone::inspect::{Request, Row, Source};

use crate::access::Token;
use crate::error::{Error, Result};
use crate::lanes::Lanes;
use crate::limits::{Limits, check_duration};
use crate::listing::Listing;
use crate::reply::Reply;
use crate::route::{DEFAULT_OPERATOR, OPERATORS, Read};
use crate::upstream::Url;

/// Asks a [`Server`](crate::Server) or a [`Proxy`](crate::Proxy). Read typed state from it with a
/// [`Query`](siltstone::Query).
///
/// Its calls block, and need no runtime. Any number of threads can use it, and clones share its connections.
#[derive(Clone, Debug)]
pub struct Client {
    remote: Arc<Remote>,
    operator: String,
    fresh: bool,
}

#[derive(Debug)]
struct Remote {
    lanes: Lanes,
    url: Url,
    timeout: Duration,
    reply_bytes: usize,
}

/// A row, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// It is `None` for a published view, and for a store that began empty and has no checkpoint yet.
    pub checkpoint: Option<CheckpointId>,
    /// The stored bytes.
    pub row: Row,
}

#[derive(Deserialize)]
struct HexRow<'a> {
    checkpoint: Option<CheckpointId>,
    schema: &'a str,
    #[serde(borrow)]
    items: Vec<(&'a str, &'a str)>,
}

impl HexRow<'_> {
    fn decode(self) -> Result<Answer, hex::FromHexError> {
        let items = self.items.into_iter().map(|(map_key, value)| Ok((hex::decode(map_key)?, hex::decode(value)?)));
        let row = Row::new(hex::decode(self.schema)?, items.collect::<Result<_, _>>()?);
        Ok(Answer { checkpoint: self.checkpoint, row })
    }
}

/// Options for a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    url: Result<Url, String>,
    token: Option<Token>,
    timeout: Duration,
    reply_bytes: usize,
}

impl ClientBuilder {
    /// The token that the server or the proxy was started with.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Token(token.into())), ..self }
    }

    /// How long a call may take. The default is ten seconds, which leaves a proxy the time to say why it gave up.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The size of the largest reply to take. The default is a server's, 4 MiB.
    pub fn reply_bytes_max(self, reply_bytes: usize) -> Self {
        Self { reply_bytes, ..self }
    }

    /// Checks the options. The client connects only when it is first asked.
    pub fn build(self) -> Result<Client> {
        let Self { url, token, timeout, reply_bytes } = self;
        check_duration("timeout", timeout)?;
        let (url, lanes) = (url.map_err(Error::Invalid)?, Lanes::new(token)?);
        Ok(Client {
            remote: Arc::new(Remote { lanes, url, timeout, reply_bytes }),
            operator: DEFAULT_OPERATOR.to_owned(),
            fresh: false,
        })
    }
}

impl Client {
    /// A client of `http://HOST:PORT` with the default options.
    pub fn new(url: &str) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Starts making a client of `http://HOST:PORT`. The scheme may be left out.
    pub fn builder(url: &str) -> ClientBuilder {
        let (url, limits) = (Url::parse(url).map_err(|error| error.to_string()), Limits::default());
        ClientBuilder { url, token: None, timeout: 2 * limits.time, reply_bytes: limits.reply_bytes }
    }

    /// A client that reads the operator with this uid. The default is a store's, `main`.
    #[must_use]
    pub fn operator(&self, uid: impl Into<String>) -> Self {
        Self { operator: uid.into(), ..self.clone() }
    }

    /// A client that also sees what stores have [published](siltstone::Store::publish) since their last checkpoint.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self { fresh: true, ..self.clone() }
    }

    /// The operators and their queryable states.
    pub fn list(&self) -> Result<Listing> {
        self.remote.url.decode(&self.get(PathAndQuery::from_static(OPERATORS))?)
    }

    /// Reads a row's stored bytes, with the checkpoint that they come from.
    pub fn read(&self, request: Request<'_>) -> Result<Answer> {
        let (reply, url) = (self.get(Read::target_of(&self.operator, request, self.fresh)?)?, &self.remote.url);
        url.decode::<HexRow<'_>>(&reply)?.decode().map_err(|_| url.not_siltstone())
    }

    fn get(&self, target: PathAndQuery) -> Result<Reply> {
        let Remote { lanes, url, timeout, reply_bytes } = &*self.remote;
        lanes.run(async |upstream| upstream.get_within(*timeout, url, &target, *reply_bytes).await)
    }
}

impl Source for Client {
    type Error = Error;

    fn row(&self, request: Request<'_>) -> Result<Row> {
        self.read(request).map(|answer| answer.row)
    }
}
