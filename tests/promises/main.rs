//! Siltstone's six promises, a module for each, shown through the public typed API.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[macro_use]
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/sim_fs.rs"]
mod sim_fs;

mod file_systems;

mod p1_checkpoint_is_commit;
mod p2_restores_exactly;
mod p3_damage;
mod p3_never_wrong;
mod p4_expiry;
mod p5_memory;
mod p6_deletes_only_ours;
