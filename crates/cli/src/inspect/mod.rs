//! `siltstone inspect`.

mod describe;
mod largest;
mod survey;

use std::ffi::OsString;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde::Serialize;
use siltstone::inspect::Saved;

use self::survey::OperatorSurvey;
use crate::failure::{Result, Status};
use crate::list::Summary;
use crate::output::{note, report};
use crate::place::Place;
use crate::scratch::Scratch;
use crate::source::{Fetched, Source, fetch};
use crate::{Options, names};

/// Show the operators and states of a checkpoint: types, sizes, expiry, skew and the largest keys
#[derive(Args)]
#[command(after_help = "\
To find a leak, look for a state that grows and has no TTL, and for keys with many rows or entries.
A ROW is a key in one namespace. An ENTRY is a value, list element, map entry or timer.

Examples:
  siltstone inspect job/checkpoints
  siltstone inspect job/checkpoints --since last-weeks-savepoint
  siltstone inspect job/checkpoints --state sessions --top 50")]
pub struct Inspect {
    #[command(flatten)]
    source: Source,
    /// Show only the operator with this uid
    #[arg(short, long, value_name = "UID")]
    operator: Option<String>,
    /// Show only this state
    #[arg(short, long, value_name = "NAME")]
    state: Option<String>,
    /// How many of each operator's largest keys to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: u16,
    /// Show how each state has grown since this older checkpoint, or this savepoint
    #[arg(long, value_name = "ID|LOCATION", value_parser = OsStringValueParser::new().try_map(Since::parse))]
    since: Option<Since>,
}

#[derive(Clone)]
enum Since {
    Checkpoint(u64),
    Savepoint(Place),
}

impl Since {
    fn parse(typed: OsString) -> std::result::Result<Self, &'static str> {
        match typed.to_str().and_then(|text| text.parse().ok()) {
            Some(id) => Ok(Self::Checkpoint(id)),
            None => Place::parse(typed).map(Self::Savepoint),
        }
    }
}

#[derive(Serialize)]
struct Inspection {
    checkpoint: Summary,
    since: Option<Summary>,
    operators: Vec<OperatorSurvey>,
}

impl Inspect {
    pub fn run(self, options: &Options) -> Result<()> {
        let earlier = self.since.clone().map(|since| match since {
            Since::Checkpoint(id) => Source { place: self.source.place.clone(), checkpoint: Some(id) },
            Since::Savepoint(place) => Source { place, checkpoint: None },
        });
        let scratch = Scratch::new(options, earlier.iter().chain([&self.source]).map(|source| &source.place))?;
        let (checkpoint, fetched) = self.source.read(options, "fetching", |saved| {
            let operators = names::select(saved, self.operator.as_deref(), self.state.as_deref())?;
            Ok((saved.info().into(), fetch(saved, operators, &scratch.0.join("now"))?))
        })?;
        let earlier = earlier.map(|source| self.fetch_earlier(&source, options, &fetched, &scratch)).transpose()?;

        let survey =
            |all: &[Fetched], top| all.iter().map(|it| OperatorSurvey::of(it, top)).collect::<Result<Vec<_>>>();
        let mut inspection = Inspection { checkpoint, since: None, operators: survey(&fetched, self.top.into())? };
        if let Some((summary, earlier)) = earlier {
            note_changes(&earlier, &fetched);
            let before = survey(&earlier, 0)?;
            inspection.operators.iter_mut().for_each(|operator| operator.compare(&before));
            inspection.since = Some(summary);
        }
        report(options, &inspection, |page| inspection.describe(page))
    }

    /// The same operators and states, as far as they existed then.
    fn fetch_earlier(
        &self,
        source: &Source,
        options: &Options,
        now: &[Fetched],
        scratch: &Scratch,
    ) -> Result<(Summary, Vec<Fetched>)> {
        let fetched = source.read(options, "fetching", |saved: &Saved| {
            let mut operators = saved.operators()?;
            operators.retain(|operator| now.iter().any(|(it, _)| it.uid == operator.uid));
            if let Some(state) = &self.state {
                operators.iter_mut().for_each(|operator| names::keep_only(operator, state));
            }
            Ok((saved.info().into(), fetch(saved, operators, &scratch.0.join("then"))?))
        });
        fetched.map_err(|failure| match (failure.status(), source.checkpoint) {
            (Status::Usage | Status::Failed, Some(_)) => {
                failure.advise("give --since a retained checkpoint's id, or a savepoint that you took earlier")
            }
            _ => failure,
        })
    }
}

/// Says what the figures of growth cannot show.
fn note_changes(earlier: &[Fetched], now: &[Fetched]) {
    for (operator, _) in now {
        let uid = &operator.uid;
        let Some((before, _)) = earlier.iter().find(|(it, _)| it.uid == *uid) else {
            note(format_args!("note: --since has no operator {uid:?}, so all its state counts as growth"));
            continue;
        };
        for gone in before.states.iter().filter(|old| operator.states.iter().all(|it| it.name != old.name)) {
            note(format_args!("note: state {:?} of operator {uid:?} has since been dropped", gone.name));
        }
    }
}
