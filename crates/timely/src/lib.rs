// Packaging moves the page, and rewrites this variable.
#![doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
#![deny(missing_docs, unreachable_pub, unsafe_code)]
#![warn(missing_debug_implementations)]

mod committer;
mod control;
mod error;
mod job;
mod member;
mod operator;
mod options;
mod process;
mod sink;

pub use error::{BoxError, Error};
pub use job::Job;
pub use options::Options;
pub use process::{Context, Process};
pub use sink::Batch;
/// The release of Timely that a [`Job`] runs on.
pub use timely;
