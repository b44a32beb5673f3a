//! Servers, proxies and clients on loopback. Every address that is asked belongs to the test that asks it.

mod access;
mod client;
mod limits;
mod processes;
mod proxy;
mod routes;
mod support;
