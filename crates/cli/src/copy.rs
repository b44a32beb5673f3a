//! `siltstone savepoint` and `siltstone rewrite`, which both write a new savepoint.

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use siltstone::engine::KeyGroups;
use siltstone::inspect::{self, Saved};
use siltstone::{CheckpointInfo, Error, Location};

use crate::failure::{Failure, Result};
use crate::list::Summary;
use crate::output::report;
use crate::place::Place;
use crate::scratch::Scratch;
use crate::source::Source;
use crate::{Options, names};

/// Copy a checkpoint to a savepoint, which is self-contained and yours to keep
#[derive(Args)]
#[command(after_help = "\
A job starts from it with `Start::Savepoint`.

Examples:
  siltstone savepoint job/checkpoints before-upgrade
  siltstone savepoint s3://my-bucket/jobs/visits local-copy --checkpoint 41")]
pub struct Savepoint {
    #[command(flatten)]
    source: Source,
    /// A directory or URL that holds no checkpoint or savepoint yet
    #[arg(value_hint = clap::ValueHint::DirPath)]
    target: Place,
}

impl Savepoint {
    pub fn run(self, options: &Options) -> Result<()> {
        self.write(options, |saved, target| Ok(saved.savepoint(target)))
    }

    /// The outer failure of `copy` is about its own arguments, and the inner one is the library's.
    fn write(
        &self,
        options: &Options,
        copy: impl Fn(&Saved, Location) -> Result<siltstone::Result<CheckpointInfo>>,
    ) -> Result<()> {
        const ADVICE: &str = "name a new directory or prefix for the savepoint";
        self.target.refuse_file().map_err(|failure| failure.advise(ADVICE))?;
        if self.target.is_within_a_store() {
            return Err(Failure::usage(format_args!("{} holds a store's own files", self.target), ADVICE));
        }
        let written = self.source.read(options, "copying", |saved| {
            copy(saved, self.target.location.clone())?.map_err(|error| match error {
                Error::Invalid(_) if self.target.list().is_ok() => Failure::from(error).advise(ADVICE),
                error => error.into(),
            })
        })?;
        let summary = Summary::from(written);
        report(options, &summary, |page| page.line(format_args!("wrote {summary} to {}", self.target)))
    }
}

/// Write a changed copy of a checkpoint as a new savepoint
#[derive(Args)]
#[command(after_help = "\
The changes apply to one operator, and the others are copied as they are.

Examples:
  siltstone rewrite job/checkpoints smaller --drop-state sessions
  siltstone rewrite job/checkpoints renamed --operator count --rename-to totals
  siltstone rewrite old-savepoint wider --max-parallelism 1024")]
pub struct Rewrite {
    #[command(flatten)]
    savepoint: Savepoint,
    /// The operator to change, if there are several
    #[arg(short, long, value_name = "UID")]
    operator: Option<String>,
    #[command(flatten)]
    changes: Changes,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
struct Changes {
    /// Leave out this state; repeat it for more
    #[arg(long, value_name = "NAME")]
    drop_state: Vec<String>,
    /// Give the operator this uid
    #[arg(long, value_name = "UID", value_parser = NonEmptyStringValueParser::new())]
    rename_to: Option<String>,
    /// Deal its keys out to this many key groups
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(KeyGroups::COUNT_MAX)))]
    max_parallelism: Option<u16>,
}

impl Rewrite {
    pub fn run(self, options: &Options) -> Result<()> {
        let scratch = Scratch::new(options, [&self.savepoint.source.place])?;
        self.savepoint.write(options, |saved, target| Ok(saved.rewrite(&self.plan(saved)?, target, &scratch.0)))
    }

    fn plan(&self, saved: &Saved) -> Result<inspect::Rewrite> {
        let operator = names::only(names::select(saved, self.operator.as_deref(), None)?)?;
        let (uid, mut plan) = (&operator.uid, inspect::Rewrite::default());
        for state in &self.changes.drop_state {
            names::check_state(&operator, state)?;
            plan = plan.drop_state(uid, state);
        }
        if let Some(new_uid) = &self.changes.rename_to {
            plan = plan.rename(uid, new_uid);
        }
        if let Some(groups) = self.changes.max_parallelism {
            let subtasks = operator.subtasks.len();
            if usize::from(groups) < subtasks {
                return Err(Failure::usage(
                    format_args!("operator {uid:?} has {subtasks} subtasks, and each needs a key group"),
                    format_args!("choose a --max-parallelism of {subtasks} or more, or scale the job in first"),
                ));
            }
            plan = plan.max_parallelism(uid, groups);
        }
        Ok(plan)
    }
}
