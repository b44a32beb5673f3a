//! The server that runs beside a store.

mod render;
mod stores;

use std::net::SocketAddr;
use std::sync::Arc;

use siltstone::Reader;
use siltstone::inspect::View;

use crate::access::Token;
use crate::endpoint::{Endpoint, Options};
use crate::error::Result;
use crate::limits::Limits;
use stores::{Served, Stores};

/// Answers queries from running stores or from checkpoints, on threads of its own. It stops when it is dropped.
///
/// It serves and names only the states that are [queryable](siltstone::Descriptor::queryable).
#[derive(Debug)]
#[must_use = "a server stops when it is dropped"]
pub struct Server(Endpoint);

/// Options for starting a [`Server`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ServerBuilder {
    options: Options,
    served: Vec<Served>,
}

impl ServerBuilder {
    /// Where to listen. The default is a free port on 127.0.0.1. Any address but loopback needs a token.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.options.address = address;
        self
    }

    /// Answers only those who send this token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.options.token = Some(Token(token.into()));
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.options.limits = limits;
        self
    }

    /// Adds a running store. Call it for each operator and subtask in the process.
    pub fn reader(mut self, reader: Reader) -> Self {
        self.served.push(Served::Store(reader));
        self
    }

    /// Adds views that never move on, such as those of a [saved](siltstone::inspect::Saved) checkpoint.
    pub fn views(mut self, views: impl IntoIterator<Item: Into<Arc<View>>>) -> Self {
        self.served.extend(views.into_iter().map(|view| Served::View(view.into())));
        self
    }

    /// Starts listening.
    pub fn start(self) -> Result<Server> {
        let stores = Arc::new(Stores::new(self.served, self.options.limits)?);
        Endpoint::start(self.options, |_| Ok(stores)).map(Server)
    }
}

impl Server {
    /// Starts setting up a server.
    pub fn builder() -> ServerBuilder {
        ServerBuilder { options: Options::default(), served: Vec::new() }
    }

    /// Where it listens, with the port that it was given.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Serves until the process ends.
    pub fn wait(&self) {
        self.0.wait()
    }
}
