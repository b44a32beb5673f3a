//! `siltstone verify`.

use std::collections::BTreeSet;

use clap::Args;
use serde::Serialize;
use siltstone::inspect::Saved;

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::output::report;
use crate::source::Source;
use crate::text::counted;

/// Read every byte of the retained checkpoints, and name each damaged or missing file
#[derive(Args)]
#[command(mut_arg("checkpoint", |arg| arg.help("Check only this checkpoint")), after_help = "\
It exits with 1 if a file is damaged or missing.

Examples:
  siltstone verify job/checkpoints
  siltstone verify s3://my-bucket/jobs/visits --checkpoint 41 --json")]
pub struct Verify {
    #[command(flatten)]
    source: Source,
}

#[derive(Serialize)]
struct Verdict {
    /// Unknown if the newest record cannot be read.
    id: Option<u64>,
    sound: bool,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    file: Option<String>,
    message: String,
    /// If not, the storage has failed, and the file may be fine.
    damaged: bool,
}

impl Verdict {
    fn new(id: Option<u64>, failures: impl IntoIterator<Item = Failure>) -> Self {
        let problems = Vec::from_iter(failures.into_iter().map(|failure| Problem {
            file: failure.file().map(|path| path.display().to_string()),
            message: failure.problem().to_owned(),
            damaged: failure.status() == Status::Damaged,
        }));
        Self { id, sound: problems.is_empty(), problems }
    }
}

impl Verify {
    pub fn run(self, options: &Options) -> Result<()> {
        let verdicts = match self.source.read(options, "verifying", |saved| self.check(saved)) {
            Err(failure) if failure.status() == Status::Damaged => {
                vec![Verdict::new(self.source.checkpoint, [failure])]
            }
            verdicts => verdicts?,
        };
        report(options, &verdicts, |page| {
            for Verdict { id, sound, problems } in &verdicts {
                let name = id.map_or("the newest checkpoint".to_owned(), |id| format!("checkpoint {id}"));
                page.line(format_args!("{name}: {}", if *sound { "sound" } else { "FAILED" }));
                problems.iter().for_each(|problem| page.line(format_args!("  {}", problem.message)));
            }
        })?;
        conclude(&verdicts)
    }

    /// Oldest first.
    fn check(&self, saved: &Saved) -> Result<Vec<Verdict>> {
        let mut found = match self.source.checkpoint {
            Some(_) => vec![(saved.info().id, saved.verify())],
            None => saved.verify_retained()?,
        };
        if self.source.checkpoint.is_some() && !found[0].1.is_empty() && saved.is_retired().unwrap_or(false) {
            found.clear();
        }
        if found.is_empty() {
            // `Source::read` takes it from here.
            return Err(Failure::new(Status::Damaged, "the checkpoint has vanished"));
        }
        let verdicts = found.into_iter().rev();
        Ok(verdicts.map(|(id, errors)| Verdict::new(Some(id.0), errors.into_iter().map(Failure::from))).collect())
    }
}

fn conclude(verdicts: &[Verdict]) -> Result<()> {
    let problems = || verdicts.iter().flat_map(|verdict| &verdict.problems);
    let files = BTreeSet::from_iter(problems().map(|problem| &problem.file));
    let subject = match files.first() {
        None => return Ok(()),
        Some(Some(file)) if files.len() == 1 => file.clone(),
        Some(_) => counted(files.len(), "file"),
    };
    if !problems().any(|problem| problem.damaged) {
        let advice = "check the permissions and the storage, and verify again";
        return Err(Failure::new(Status::Failed, format_args!("cannot read {subject}")).advise(advice));
    }
    let other_way = match verdicts.iter().rfind(|verdict| verdict.sound).and_then(|verdict| verdict.id) {
        _ if verdicts.last().is_some_and(|newest| newest.sound) => "carry on, since the newest is sound".to_owned(),
        Some(id) => format!("start the job from checkpoint {id} with `Start::Checkpoint`"),
        None if verdicts[0].id.is_none() => "use a savepoint, or --checkpoint if commits/ has older records".to_owned(),
        None => "start the job from another checkpoint or a savepoint".to_owned(),
    };
    Err(Failure::new(Status::Damaged, format_args!("{subject} failed verification"))
        .advise(format_args!("restore from a backup, or {other_way}")))
}
