//! `siltstone gc`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use siltstone::inspect::Saved;
use siltstone::{Cleanup, CleanupReport, Error};

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::output::report;
use crate::place::Place;
use crate::source::TRIES_MAX;
use crate::text::{Page, counted};

/// Find the files that no retained checkpoint needs; it deletes none without --delete
#[derive(Args)]
#[command(after_help = "\
A job cleans up after each checkpoint, so this is for what a crash left behind. Files that are not
Siltstone's are never touched.

Examples:
  siltstone gc job/checkpoints
  siltstone gc job/checkpoints --delete")]
pub struct Gc {
    /// A checkpoint location
    #[arg(value_name = "LOCATION", value_hint = clap::ValueHint::DirPath)]
    place: Place,
    /// Delete the orphans, which is safe beside a running job
    #[arg(long)]
    delete: bool,
    /// Delete uncommitted files too; if there are any, a job that still runs is fenced and must restart
    #[arg(long, requires = "delete")]
    take_over: bool,
}

#[derive(Serialize)]
struct Outcome {
    orphans: Vec<String>,
    orphans_deleted: bool,
    uncommitted: Vec<String>,
    uncommitted_deleted: bool,
}

impl Gc {
    pub fn run(self, options: &Options) -> Result<()> {
        // A wrong path must not pass for a clean location, nor the data of lost records for garbage.
        self.place.list()?;
        let CleanupReport { orphans, uncommitted, .. } = self.clean_up()?;
        let texts = |paths: Vec<PathBuf>| paths.iter().map(|path| path.display().to_string()).collect();
        let (orphans, uncommitted) = (texts(orphans), texts(uncommitted));
        let outcome =
            Outcome { orphans, orphans_deleted: self.delete, uncommitted, uncommitted_deleted: self.take_over };
        report(options, &outcome, |page| outcome.describe(page))
    }

    fn clean_up(&self) -> Result<CleanupReport> {
        let mode = match (self.delete, self.take_over) {
            (false, _) => Cleanup::DryRun,
            (true, false) => Cleanup::Orphans,
            (true, true) => Cleanup::TakeOver,
        };
        let location = &self.place.location;
        let is_savepoint = || Saved::open(location.clone(), None).is_ok_and(|it| it.info().is_savepoint);
        let attempt = || {
            location.clean_up(mode).map_err(|error| match error {
                Error::Invalid(_) if is_savepoint() => Failure::usage(
                    format_args!("{} is a savepoint, which needs all its files", self.place),
                    "give the job's checkpoint location; to be rid of a savepoint, delete its whole folder",
                ),
                error => error.into(),
            })
        };
        // A running job may delete a record between the listing and the read.
        let is_final = |outcome: &Result<_>| !outcome.as_ref().is_err_and(|it| it.status() == Status::Damaged);
        (1..TRIES_MAX).map(|_| attempt()).find(is_final).unwrap_or_else(attempt)
    }
}

impl Outcome {
    fn describe(&self, page: &mut Page) {
        let kinds = [
            (&self.orphans, self.orphans_deleted, "orphan", "to delete, add --delete"),
            (
                &self.uncommitted,
                self.uncommitted_deleted,
                "uncommitted file",
                "a running job may yet need such files; if it has stopped, add --delete --take-over",
            ),
        ];
        if kinds.iter().all(|(files, ..)| files.is_empty()) {
            page.line("nothing to delete: the retained checkpoints need every file");
        }
        for (files, deleted, noun, advice) in kinds.into_iter().filter(|(files, ..)| !files.is_empty()) {
            let count = counted(files.len(), noun);
            page.line(if deleted { format!("deleted {count}:") } else { format!("found {count} ({advice}):") });
            files.iter().for_each(|file| page.line(format_args!("  {file}")));
        }
    }
}
