//! What stores take from the machine: memory, mappings, descriptors, threads and disk.
//!
//! A scenario measures its process through `/proc`, so it runs in one of its own. For the full sizes and their
//! figures, run `cargo test --release --test resources -- --ignored --nocapture`.
#![cfg(target_os = "linux")]
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[macro_use]
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/sim_fs.rs"]
mod sim_fs;

#[macro_use]
mod process;
mod tenant;

mod handles;
mod mapped_pages;
mod memory;
mod small_disk;
mod stalls;

const MIB: usize = 1 << 20;
