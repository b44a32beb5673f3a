//! Checkpoints on S3, through the real client.
//!
//! `suite` runs against an in-process server, or against the bucket `siltstone` at `SILTSTONE_S3_ENDPOINT` if that is
//! set. `faults` always needs the in-process server, so skip it then.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod faults;
mod http;
mod rig;
mod s3;
mod suite;
