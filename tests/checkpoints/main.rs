//! Checkpoints in production: their lifecycle, two phases, savepoints, rescaling, cleanup and cost.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[macro_use]
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/sim_fs.rs"]
mod sim_fs;

mod cleanup;
mod cost;
mod lifecycle;
mod rescale;
mod savepoints;
mod two_phases;
