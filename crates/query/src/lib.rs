//! Queryable state for [Siltstone](siltstone), over HTTP and JSON.
//!
//! A [`Server`] runs beside each store, a [`Proxy`] sends each key to the server that has it, and a [`Client`] lets a
//! [`siltstone::Query`] read from either. `docs/queries.md` has examples, the routes and the limits.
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
