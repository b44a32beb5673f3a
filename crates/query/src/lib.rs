//! Queryable state for [Siltstone](siltstone), over HTTP and JSON.
//!
//! A [`Server`] runs beside each store, a [`Proxy`] sends each key to the server that has it, and a [`Client`] lets a
//! [`siltstone::Query`] read from either. `docs/queries.md` has the routes and the limits.
//!
//! ```
//! use siltstone::{Query, Store, ValueState};
//! use siltstone_query::{Client, Server};
//! # let dir = tempfile::tempdir()?;
//!
//! const VISITS: ValueState<u64> = ValueState::new("visits").queryable();
//!
//! let mut store = Store::<str>::builder(dir.path()).open()?;
//! let visits = store.register(VISITS)?;
//! let server = Server::builder().reader(store.reader()?).start()?;
//! store.key("ada").state(visits).set(&3)?;
//! store.checkpoint(&())?.wait()?;
//!
//! let client = Client::new(&server.address().to_string())?;
//! assert_eq!(Query::new(VISITS)?.get(&client, "ada")?, Some(3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![deny(missing_docs, unreachable_pub, unsafe_code)]
#![warn(missing_debug_implementations)]

mod access;
mod client;
mod endpoint;
mod error;
mod lanes;
mod limits;
mod listing;
mod proxy;
mod reply;
mod route;
mod runner;
mod server;
mod upstream;

pub use client::{Answer, Client, ClientBuilder};
pub use error::{Error, Result};
pub use limits::Limits;
pub use listing::{Listing, Operator, State};
pub use proxy::{Proxy, ProxyBuilder};
pub use server::{Server, ServerBuilder};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct QueriesPage;
