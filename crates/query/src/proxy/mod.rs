//! The proxy, which sends each read to the server that has its key group.

mod router;
mod table;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::access::Token;
use crate::endpoint::{Endpoint, Options};
use crate::error::Result;
use crate::limits::Limits;
use crate::upstream::Url;
use router::Router;

/// One address for all [servers](crate::Server) of a job, through restarts and rescales. It stops when it is dropped.
///
/// It never answers for a key from an older checkpoint than one that it has seen for the key's group.
#[must_use = "a proxy stops when it is dropped"]
pub struct Proxy {
    endpoint: Endpoint,
    router: Arc<Router>,
}

/// Options for starting a [`Proxy`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProxyBuilder {
    options: Options,
    urls: Result<Vec<Url>, String>,
}

fn parse(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<Url>> {
    urls.into_iter().map(|url| Url::parse(url.as_ref())).collect()
}

impl ProxyBuilder {
    /// Where to listen. The default is a free port on 127.0.0.1. Any address but loopback needs a token.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.options.address = address;
        self
    }

    /// Answers only those who send this token, and sends it to the servers.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.options.token = Some(Token(token.into()));
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.options.limits = limits;
        self
    }

    /// The servers, each as `http://HOST:PORT`. They need not be running yet.
    pub fn servers(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { urls: parse(urls).map_err(|error| error.to_string()), ..self }
    }

    /// Asks each server what it has, and starts listening.
    pub fn start(self) -> Result<Proxy> {
        let (urls, router) = (self.urls.map_err(crate::Error::Invalid)?, Arc::new(Router::new(&self.options)?));
        let endpoint = Endpoint::start(self.options, |runner| {
            router.set_servers(urls, runner);
            Ok(router.clone())
        })?;
        Ok(Proxy { endpoint, router })
    }
}

impl Proxy {
    /// Starts setting up a proxy.
    pub fn builder() -> ProxyBuilder {
        ProxyBuilder { options: Options::default(), urls: Ok(Vec::new()) }
    }

    /// Where it listens, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// Replaces the list of servers, and returns once the new ones have been asked what they have. Queries that are
    /// waiting for a server go on with the new list. If a URL is invalid, nothing changes.
    pub fn set_servers(&self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<()> {
        parse(urls).map(|urls| self.router.set_servers(urls, &self.endpoint.runner))
    }

    /// Serves until the process ends.
    pub fn wait(&self) {
        self.endpoint.wait()
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("address", &self.address()).finish_non_exhaustive()
    }
}
