//! Rows in files: the working directory, the versions that order its files, and reading and writing runs.

mod clip;
mod dir;
mod file;
mod lookup;
mod merge;
mod run_writer;
mod version;

pub(super) use dir::{FileCheck, WorkDir};
pub(super) use file::LocalFile;
pub(super) use lookup::Lookup;
pub(super) use merge::merge_rows;
pub(super) use run_writer::{Compression, RunWriter, Written};
pub(super) use version::{Run, RunId, Slice, Version, span_holding};
