//! Workloads that have hurt the users of other stores, and data of hostile shapes.
//!
//! Full sizes are ignored by default: `cargo test --release --test scenarios -- --ignored --test-threads=1`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod job;

mod expiry;
mod large;
mod many_states;
mod queues;
mod shapes;

const MIB: usize = 1 << 20;
const HOUR_MS: i64 = 3_600_000;
const HOUR: siltstone::Ttl = siltstone::Ttl::after_write(std::time::Duration::from_hours(1));
