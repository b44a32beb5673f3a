#![doc = include_str!("../../../docs/timely.md")]
#![deny(missing_docs, unreachable_pub, unsafe_code)]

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
