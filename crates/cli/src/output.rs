//! Standard output and standard error. Nothing here panics on a closed pipe, as `println!` does.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use siltstone::engine::{KeyGroup, KeyGroups};

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::text::{Page, printable};

pub fn write(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| {
        let status = if error.kind() == ErrorKind::BrokenPipe { Status::ClosedPipe } else { Status::Failed };
        Failure::new(status, format_args!("cannot write the output: {error}"))
    })
}

/// Writes whole lines of JSON, which may still hold characters that a terminal would act on.
pub fn write_json(lines: &[u8]) -> Result<()> {
    if io::stdout().is_terminal() {
        return write(
            String::from_iter(String::from_utf8_lossy(lines).lines().map(|it| printable(it) + "\n")).as_bytes(),
        );
    }
    write(lines)
}

/// Prints a command's result: as JSON on request, and otherwise as `describe` words it.
///
/// A closed pipe is no failure here, so that it cannot hide the verdict that follows.
pub fn report<T: Serialize>(options: &Options, result: &T, describe: impl FnOnce(&mut Page)) -> Result<()> {
    let written = if options.json {
        write_json((serde_json::to_string(result).expect("reports are JSON") + "\n").as_bytes())
    } else {
        let mut page = Page::default();
        describe(&mut page);
        write(page.as_bytes())
    };
    written.or_else(|failure| if failure.status() == Status::ClosedPipe { Ok(()) } else { Err(failure) })
}

pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

/// It shows only if standard error is a terminal, and vanishes when its last clone is dropped.
pub fn progress_bar(doing: &'static str, counts_bytes: bool) -> ProgressBar {
    let amount = if counts_bytes { "{binary_bytes}/{binary_total_bytes}" } else { "{percent}%" };
    let style = ProgressStyle::with_template(&format!("{doing} {{wide_bar}} {amount}, {{eta}} left"));
    ProgressBar::no_length().with_style(style.expect("the template is valid"))
}

/// Returns a function that moves `bar` on whenever a scan of `groups` has reached another one.
pub fn follow_groups(bar: ProgressBar, groups: KeyGroups) -> impl FnMut(KeyGroup) {
    let mut current = groups.first();
    move |group| {
        if std::mem::replace(&mut current, group) != group {
            bar.set_length(u64::from(groups.last().0 - groups.first().0) + 1);
            bar.set_position((group.0 - groups.first().0).into());
        }
    }
}
