//! `siltstone list`.

use std::fmt;
use std::time::SystemTime;

use clap::Args;
use indicatif::HumanBytes;
use serde::Serialize;
use siltstone::CheckpointInfo;

use crate::Options;
use crate::failure::Result;
use crate::output::report;
use crate::place::Place;
use crate::text::{counted, moment, scaled};

const BAR_WIDTH: usize = 24;

/// List the retained checkpoints, oldest first, with their sizes
#[derive(Args)]
#[command(after_help = "\
TOTAL is what a restore downloads, and NEW, which the bars show, what was uploaded for that checkpoint.

Example:
  siltstone list job/checkpoints")]
pub struct List {
    /// A checkpoint location or a savepoint
    #[arg(value_name = "LOCATION", value_hint = clap::ValueHint::DirPath)]
    place: Place,
}

/// A checkpoint, as every command reports it.
#[derive(Serialize)]
pub struct Summary {
    pub id: u64,
    kind: &'static str,
    completed_at_ms: i64,
    total_files: usize,
    total_bytes: u64,
    new_files: usize,
    new_bytes: u64,
}

impl From<CheckpointInfo> for Summary {
    fn from(CheckpointInfo { id, is_savepoint, completed_at, total, new, .. }: CheckpointInfo) -> Self {
        Self {
            id: id.0,
            kind: if is_savepoint { "savepoint" } else { "checkpoint" },
            completed_at_ms: completed_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64,
            total_files: total.files,
            total_bytes: total.bytes,
            new_files: new.files,
            new_bytes: new.bytes,
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (time, files) = (moment(self.completed_at_ms), counted(self.total_files, "file"));
        write!(f, "{} {} of {time} ({files}, {})", self.kind, self.id, HumanBytes(self.total_bytes))
    }
}

impl List {
    pub fn run(self, options: &Options) -> Result<()> {
        let all = Vec::from_iter(self.place.list()?.into_iter().rev().map(Summary::from));
        let most_bytes = all.iter().map(|it| it.new_bytes).max().unwrap_or_default();
        let row = |it: &Summary| {
            [
                it.id.to_string(),
                it.kind.to_owned(),
                moment(it.completed_at_ms),
                it.total_files.to_string(),
                HumanBytes(it.total_bytes).to_string(),
                HumanBytes(it.new_bytes).to_string(),
                "█".repeat(scaled(it.new_bytes, most_bytes, BAR_WIDTH)),
            ]
        };
        let titles = [">ID", "KIND", "COMPLETED", ">FILES", ">TOTAL", ">NEW", ""];
        report(options, &all, |page| page.table(titles, all.iter().map(row)))
    }
}
