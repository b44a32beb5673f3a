//! `siltstone get` and `siltstone dump`, on a checkpoint or on one file.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::path::Path;

use clap::Args;
use indicatif::ProgressBar;
use siltstone::codec::Shape;
use siltstone::engine::{FileId, KeyGroups};
use siltstone::inspect::{Entry, Request, Saved, StateInfo, View, view_of_file};

use crate::failure::{Failure, Result, Status};
use crate::lines::{Format, Lines};
use crate::output::{follow_groups, progress_bar};
use crate::scratch::Scratch;
use crate::source::{Source, fetch};
use crate::{Options, names};

#[derive(Args)]
#[command(mut_arg("place", |arg| arg.help("A checkpoint location, a savepoint, or one SST or data file")))]
struct Rows {
    #[command(flatten)]
    source: Source,
    /// Read only the operator with this uid
    #[arg(short, long, value_name = "UID")]
    operator: Option<String>,
    /// Also print entries that had expired when the checkpoint was taken
    #[arg(long)]
    expired: bool,
}

impl Rows {
    /// The view of the single file, if that is what the user gave.
    fn file(&self, state: Option<&str>, scratch: &Scratch) -> Result<Option<View>> {
        let Some(path) = self.source.place.file() else { return Ok(None) };
        if self.operator.is_some() || self.source.checkpoint.is_some() {
            let problem = "a single file has no operators or checkpoints";
            return Err(Failure::usage(problem, "leave out --operator and --checkpoint"));
        }
        let view = view_of_file(path, &scratch.0).map_err(|error| match Failure::from(error) {
            failure if failure.status() == Status::Damaged && !is_ours(path) => Failure::usage(
                format_args!("{} is no SST or data file, or has lost its end", path.display()),
                "give one of those, or the directory that holds the checkpoints",
            ),
            failure => failure,
        })?;
        if let Some(state) = state {
            names::check("the file", "state", state, view.states().iter().map(|it| &*it.name))?;
        }
        Ok(Some(view))
    }
}

/// Whether a file that cannot be read is a damaged one of ours: by its name, or by the magic bytes that end it.
fn is_ours(path: &Path) -> bool {
    let ending = || -> io::Result<[u8; 8]> {
        let (mut file, mut ending) = (File::open(path)?, [0; 8]);
        file.seek(SeekFrom::End(-8))?;
        file.read_exact(&mut ending).map(|()| ending)
    };
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    FileId::of_file_name(name).is_some()
        || name.ends_with(".data")
        || ending().is_ok_and(|ending| matches!(&ending, b"SILT.SST" | b"SILT.OBJ"))
}

/// Prints the entries of `state`, or of all states, that `wanted` accepts.
fn print(
    view: &View,
    state: Option<&str>,
    lines: &mut Lines,
    mut wanted: impl FnMut(&Entry<'_>) -> bool,
) -> Result<()> {
    let uid = view.max_parallelism().map(|_| view.uid());
    let formats = Vec::from_iter(view.states().iter().map(|info| Format::new(uid, info)));
    view.scan(
        |index| state.is_none_or(|name| view.states()[index].name == name),
        |entry| if wanted(&entry) { lines.entry(&formats[entry.state], &entry) } else { Ok(()) },
    )
}

/// Print every value, list element, map entry and timer as a line of JSON
#[derive(Args)]
#[command(after_help = "\
Examples:
  siltstone dump job/checkpoints | head
  siltstone dump job/checkpoints --state totals | jq 'select(.value.flights > 500)'
  siltstone dump flink/JOB_ID/shared/FILE    # one file knows no types, so it prints hex")]
pub struct Dump {
    #[command(flatten)]
    rows: Rows,
    /// Print only this state
    #[arg(short, long, value_name = "NAME")]
    state: Option<String>,
}

impl Dump {
    pub fn run(self, options: &Options) -> Result<()> {
        let (Rows { source, operator, .. }, state) = (&self.rows, self.state.as_deref());
        let (scratch, mut lines) = (Scratch::new(options, [&source.place])?, Lines::default());
        if let Some(view) = self.rows.file(state, &scratch)? {
            return self.keyed(&view, &mut lines).and_then(|()| lines.flush());
        }
        let read = |saved: &Saved| fetch(saved, names::select(saved, operator.as_deref(), state)?, &scratch.0);
        for (operator, view) in source.read(options, "fetching", read)? {
            view.iter().try_for_each(|view| self.keyed(view, &mut lines))?;
            for subtask in &operator.subtasks {
                let mut states = subtask.operator_states.iter();
                states.try_for_each(|state| lines.operator_state(&operator.uid, subtask.index, state))?;
            }
        }
        lines.flush()
    }

    fn keyed(&self, view: &View, lines: &mut Lines) -> Result<()> {
        // A bar would tear the lines that scroll past it.
        let bar = if io::stdout().is_terminal() { ProgressBar::hidden() } else { progress_bar("dumping", false) };
        let mut follow = follow_groups(bar, view.key_groups());
        print(view, self.state.as_deref(), lines, |entry| {
            follow(entry.group);
            self.rows.expired || !entry.expired
        })
    }
}

/// Print what one key holds in one state, fetching only its key group
#[derive(Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "\
Write a string, a number or hex digits as they are, and a tuple or a struct as JSON.

Examples:
  siltstone get job/checkpoints totals N14228
  siltstone get job/checkpoints pages '[\"eu\", 7]' --namespace '[0, 30]'
  siltstone get job/checkpoints orders ada --map-key 1042"
)]
pub struct Get {
    #[command(flatten)]
    rows: Rows,
    /// The name of a keyed state, or of a set of timers
    state: String,
    /// The key
    key: String,
    /// Print only this namespace [default: all]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print only this entry of a map
    #[arg(short, long, value_name = "KEY")]
    map_key: Option<String>,
}

/// What was asked for, as it is stored.
struct Encoded {
    key: Vec<u8>,
    namespace: Option<Vec<u8>>,
    map_key: Option<Vec<u8>>,
}

impl Get {
    pub fn run(self, options: &Options) -> Result<()> {
        let (scratch, state) = (Scratch::new(options, [&self.rows.source.place])?, &self.state);
        let view = match self.rows.file(Some(state), &scratch)? {
            Some(view) => view,
            None => self.rows.source.read(options, "fetching", |saved| self.fetch_group(saved, &scratch))?,
        };
        let info = view.states().iter().find(|info| info.name == *state).ok_or_else(|| self.absent(false))?;
        let Encoded { key, namespace, map_key } = self.encode(info)?;

        // A scan of the group costs about what fetching it did. Unlike a lookup it finds timers, all the key's
        // namespaces, and what has expired.
        let (mut lines, mut printed, mut hidden) = (Lines::default(), false, false);
        print(&view, Some(state), &mut lines, |entry| {
            let matches = entry.key == key
                && namespace.as_ref().is_none_or(|it| it == entry.namespace)
                && (map_key.is_none() || map_key.as_deref() == entry.map_key);
            let shown = matches && (self.rows.expired || !entry.expired);
            (printed, hidden) = (printed || shown, hidden || matches && !shown);
            shown
        })?;
        if printed { lines.flush() } else { Err(self.absent(hidden)) }
    }

    fn fetch_group(&self, saved: &Saved, scratch: &Scratch) -> Result<View> {
        let operator = names::only(names::select(saved, self.rows.operator.as_deref(), Some(&self.state))?)?;
        let info = operator.states.first().ok_or_else(|| {
            let problem = format!("{:?} is operator state, which has no keys", self.state);
            Failure::usage(problem, format_args!("print it with `siltstone dump LOCATION --state {:?}`", self.state))
        })?;
        let group = Request::new(&self.state, &self.encode(info)?.key, &[]).group(operator.max_parallelism);
        if !operator.subtasks.iter().any(|subtask| subtask.key_groups.contains(group)) {
            let problem = format!("the key is in key group {}, which this checkpoint does not hold", group.0);
            return Err(
                Failure::new(Status::Absent, problem).advise("look in the location of the subtask that owns it")
            );
        }
        Ok(saved.fetch(&operator.uid, Some(KeyGroups::new(group.0, group.0)?), &scratch.0)?)
    }

    fn encode(&self, info: &StateInfo) -> Result<Encoded> {
        let state = &self.state;
        let encode = |noun: &str, shape: &Shape, text: &str| {
            shape.key_from_text(text).map_err(|error| {
                Failure::usage(
                    format_args!("that is no {noun} of state {state:?}: {error}"),
                    "write it as `siltstone dump` prints it, but a lone string or hex digits without the quotes",
                )
            })
        };
        let optional = |noun: &str, shape: Option<&Shape>, text: &Option<String>| {
            let option = noun.replace(' ', "-");
            let needless =
                || Failure::usage(format!("state {state:?} has no {noun}s"), format!("leave out --{option}"));
            text.as_ref().map(|text| encode(noun, shape.ok_or_else(needless)?, text)).transpose()
        };
        Ok(Encoded {
            key: encode("key", &info.key, &self.key)?,
            namespace: optional("namespace", Some(&info.namespace).filter(|it| !it.is_unit()), &self.namespace)?,
            map_key: optional("map key", info.map_key.as_ref().filter(|_| !info.role.is_timers()), &self.map_key)?,
        })
    }

    fn absent(&self, has_expired: bool) -> Failure {
        let is_narrowed = self.namespace.is_some() || self.map_key.is_some();
        let advice = match () {
            _ if has_expired => "it had expired when the checkpoint was taken; --expired prints it all the same",
            _ if is_narrowed => "without --namespace and --map-key, this prints all that the key holds",
            _ if self.key.starts_with('"') => "a string is written without quotes",
            _ => "`siltstone dump LOCATION --state NAME` prints the keys that it has",
        };
        let what = if is_narrowed { "no such entry" } else { "nothing" };
        Failure::new(Status::Absent, format_args!("state {:?} has {what} for key {:?}", self.state, self.key))
            .advise(advice)
    }
}
