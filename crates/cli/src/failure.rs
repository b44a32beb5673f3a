//! Why a command failed, what to do next, and the exit status.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use siltstone::Error;

use crate::output::note;

pub type Result<T> = std::result::Result<T, Failure>;

/// The values are exit statuses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Whoever read the output has seen enough, as `head` does.
    ClosedPipe = 0,
    Damaged = 1,
    /// Clap exits with this too.
    Usage = 2,
    Absent = 3,
    Failed = 4,
}

pub struct Failure(Box<Details>);

/// Boxed, since each row of a scan returns a `Result`.
struct Details {
    status: Status,
    problem: String,
    advice: Option<String>,
    file: Option<PathBuf>,
}

impl Failure {
    pub fn new(status: Status, problem: impl Display) -> Self {
        Self(Box::new(Details { status, problem: problem.to_string(), advice: None, file: None }))
    }

    pub fn usage(problem: impl Display, advice: impl Display) -> Self {
        Self::new(Status::Usage, problem).advise(advice)
    }

    pub fn advise(mut self, advice: impl Display) -> Self {
        self.0.advice = Some(advice.to_string());
        self
    }

    pub fn status(&self) -> Status {
        self.0.status
    }

    pub fn problem(&self) -> &str {
        &self.0.problem
    }

    pub fn file(&self) -> Option<&PathBuf> {
        self.0.file.as_ref()
    }

    pub fn report(self) -> ExitCode {
        if self.status() != Status::ClosedPipe {
            note(format_args!("error: {}", self.problem()));
            self.0.advice.iter().for_each(|advice| note(format_args!(" hint: {advice}")));
        }
        ExitCode::from(self.status() as u8)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        const VERIFY: &str = "`siltstone verify` names every damaged or missing file; restore those from a backup";
        let new = |status| Self::new(status, &error);
        let mut failure = match &error {
            Error::Io { action: "open" | "read", path, source, .. } if source.kind() == ErrorKind::NotFound => {
                Self::new(Status::Damaged, format_args!("{} is missing", path.display())).advise(VERIFY)
            }
            Error::Io { source, .. } if source.kind() == ErrorKind::OutOfMemory => {
                new(Status::Failed).advise("raise the budget with --memory")
            }
            Error::Io { source, .. } if source.kind() == ErrorKind::StorageFull => {
                new(Status::Failed).advise("free some space; --scratch moves unpacked state to another disk")
            }
            Error::Io { path, .. } if path.to_string_lossy().contains("://") => new(Status::Failed).advise(
                "check the bucket's name, and the credentials and endpoint in the AWS_*, GOOGLE_* or AZURE_* variables",
            ),
            Error::Io { source, .. } if source.kind() == ErrorKind::NotADirectory => {
                new(Status::Usage).advise("a part of that path is a file; choose another")
            }
            Error::Io { .. } => new(Status::Failed).advise("check the path and its permissions"),
            Error::Corrupt { .. } => new(Status::Damaged).advise(VERIFY),
            Error::UnknownVersion { .. } => new(Status::Damaged).advise("upgrade siltstone, or else restore the file"),
            Error::Invalid(_) | Error::Incompatible(_) => new(Status::Usage),
            _ => new(Status::Failed),
        };
        if let Error::Io { path, .. } | Error::Corrupt { path, .. } | Error::UnknownVersion { path, .. } = error {
            failure.0.file = Some(path);
        }
        failure
    }
}
