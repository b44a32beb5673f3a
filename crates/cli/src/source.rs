//! Opens the checkpoint that a command reads. A running job may retire it at any moment.

use std::path::Path;

use clap::Args;
use siltstone::inspect::{Saved, SavedOperator, View};
use siltstone::{Budget, CheckpointId, Error};

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::output::{note, progress_bar};
use crate::place::Place;

pub const TRIES_MAX: usize = 10;

#[derive(Args)]
pub struct Source {
    /// A checkpoint location or a savepoint
    #[arg(value_name = "LOCATION", value_hint = clap::ValueHint::AnyPath)]
    pub place: Place,
    /// Read this checkpoint, not the newest
    #[arg(short, long, value_name = "ID")]
    pub checkpoint: Option<u64>,
}

impl Source {
    fn open(&self) -> Result<Saved> {
        self.place.refuse_file()?;
        Saved::open(self.place.location.clone(), self.checkpoint.map(CheckpointId)).or_else(|error| {
            if matches!(error, Error::Invalid(_)) {
                self.place.list()?;
                return Err(
                    Failure::from(error).advise("leave out --checkpoint for the newest, or see `siltstone list`")
                );
            }
            Err(error.into())
        })
    }

    /// Calls `read` with the checkpoint, and again with the newest if the job deletes its files meanwhile. So `read`
    /// must print nothing.
    pub fn read<T>(&self, options: &Options, doing: &'static str, read: impl Fn(&Saved) -> Result<T>) -> Result<T> {
        let budget = Budget::new((options.memory as usize).saturating_mul(1 << 20));
        for _ in 0..TRIES_MAX {
            let bar = progress_bar(doing, true);
            let saved = self.open()?.budget(&budget).on_progress(move |progress| {
                bar.set_length(progress.total_bytes);
                bar.set_position(progress.done_bytes);
            });
            match read(&saved) {
                Err(failure) if failure.status() == Status::Damaged && saved.is_retired().unwrap_or(false) => {}
                outcome => return outcome,
            }
            let retired = format!("the job retired checkpoint {} while it was being read", saved.info().id);
            // Clears the bar.
            drop(saved);
            if self.checkpoint.is_some() {
                return Err(Failure::new(Status::Failed, retired).advise("leave out --checkpoint to follow the newest"));
            }
            note(format_args!("note: {retired}; going on with the newest"));
        }
        Err(Failure::new(Status::Failed, format_args!("the job retired {TRIES_MAX} checkpoints before one was read"))
            .advise("let the job retain more checkpoints, or take a savepoint from within it and read that"))
    }
}

/// An operator, with its keyed state if any of that was selected.
pub type Fetched = (SavedOperator, Option<View>);

/// Fetches everything before any of it is read, so that the job has the least time to retire it. A second try reuses
/// the files that the first left in `dir`.
pub fn fetch(saved: &Saved, operators: Vec<SavedOperator>, dir: &Path) -> Result<Vec<Fetched>> {
    let one = |(at, operator): (usize, SavedOperator)| {
        let view = operator.states.first().map(|_| saved.fetch(&operator.uid, None, &dir.join(at.to_string())));
        Ok((operator, view.transpose()?))
    };
    operators.into_iter().enumerate().map(one).collect()
}
