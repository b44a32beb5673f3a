//! The native half of the Flink backend. `Native.java` declares and documents what `exports` defines.
//!
//! Java serializes, assigns key groups and moves files. Rows, timers, expiry and snapshots are the engine's.
#![deny(unreachable_pub, unsafe_code)]

mod batches;
mod boundary;
mod commands;
mod exports;
mod handles;
mod layout;
mod mailbox;
mod snapshots;
mod store;
mod streams;
mod wire;
