//! A location as the user has typed it, and what to try when it holds no checkpoint.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser, ValueParser, ValueParserFactory};
use siltstone::{CheckpointInfo, Location};

use crate::failure::{Failure, Result};
use crate::names::closest;

const WHICH: &str = "give the directory or URL that the job passes to `checkpoints(..)`, or a savepoint";
/// The search for a better path gives up on a huge directory.
const ENTRIES_MAX: usize = 1000;

#[derive(Clone)]
pub struct Place {
    pub location: Location,
    /// `None` for a URL, which is never quoted as it was typed, since it could hold a secret.
    path: Option<PathBuf>,
}

impl ValueParserFactory for Place {
    type Parser = ValueParser;

    fn value_parser() -> ValueParser {
        OsStringValueParser::new().try_map(Self::parse).into()
    }
}

impl Place {
    /// An empty path is most likely a variable that is not set, and must not pass for the current directory.
    pub fn parse(typed: OsString) -> std::result::Result<Self, &'static str> {
        if typed.is_empty() {
            return Err("the path is empty; write . for the current directory");
        }
        let path = match typed.to_str().and_then(|text| text.split_once("://")) {
            None => Some(PathBuf::from(&typed)),
            Some(("file", path)) if path.starts_with('/') => Some(path.into()),
            Some(_) => None,
        };
        Ok(Self { location: typed.into(), path })
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

impl Place {
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| path.is_file())
    }

    /// Whether `dir`, which exists, is the location or lies in it.
    pub fn contains(&self, dir: &Path) -> bool {
        let resolved = self.path.as_ref().and_then(|path| path.canonicalize().ok());
        resolved.is_some_and(|own| dir.canonicalize().is_ok_and(|dir| dir.starts_with(own)))
    }

    /// Whether it lies in a location or a working directory, which a job or its operator may clear.
    pub fn is_within_a_store(&self) -> bool {
        let Some(path) = self.path.as_ref().and_then(|path| std::path::absolute(path).ok()) else { return false };
        let is_ours = |dir: &Path| ["data", "commits", "epochs"].contains(&name(dir)) && is_location(parent(dir));
        path.join("silt.lock").exists() || path.ancestors().any(is_ours)
    }

    /// Its checkpoints, newest first. There is at least one.
    pub fn list(&self) -> Result<Vec<CheckpointInfo>> {
        self.refuse_file()?;
        Some(self.location.list()?).filter(|all| !all.is_empty()).ok_or_else(|| self.explain_empty())
    }

    pub fn refuse_file(&self) -> Result<()> {
        let advice = format!("only `get` and `dump` read a single file; {WHICH}");
        self.file().map_or(Ok(()), |_| Err(Failure::usage(format_args!("{self} is a file"), advice)))
    }

    pub fn explain_empty(&self) -> Failure {
        let fail = |problem: &str, advice: &str| Failure::usage(format_args!("{self} {problem}"), advice);
        let Some(path) = &self.path else {
            return fail("holds no checkpoint or savepoint", &format!("check the prefix: {WHICH}"));
        };
        if !path.exists() {
            return fail("does not exist", &respelled(path).map_or(WHICH.to_owned(), |it| did_you_mean(&[it])));
        }
        if children(&path.join("data")).iter().any(|file| name(file).ends_with(".data")) {
            return fail(
                "holds data files but no commit record",
                "if it has ever had a checkpoint, restore commits/ from a backup; otherwise wait for the job's first",
            );
        }
        if is_location(path) {
            return fail("holds no completed checkpoint", "try again once the job has completed one");
        }
        if is_flinks(path) || children(path).iter().any(|child| is_flinks(child)) {
            return fail(
                "is a Flink checkpoint directory, whose _metadata only Flink reads",
                "give `siltstone dump` or `siltstone get` one of the files in the job's shared/ or chk-N/ folder",
            );
        }
        let (is_work, mut nearby) = (path.join("silt.lock").exists(), children(path));
        if is_work && !nearby.iter().any(|it| is_location(it)) {
            nearby = children(parent(path));
        }
        nearby.push(parent(path).to_owned());
        nearby.retain(|it| is_location(it));
        let problem = match fs::read_dir(path).map(|mut entries| entries.next()) {
            _ if is_work => "is a store's working directory, not its checkpoint location",
            Ok(None) => "is empty",
            _ => "holds no checkpoint or savepoint",
        };
        fail(problem, &if nearby.is_empty() { WHICH.to_owned() } else { did_you_mean(&nearby) })
    }
}

fn did_you_mean(paths: &[PathBuf]) -> String {
    format!("did you mean {}?", Vec::from_iter(paths.iter().take(5).map(|it| it.display().to_string())).join(" or "))
}

fn is_location(dir: &Path) -> bool {
    dir.join("commits").is_dir() && dir.join("data").is_dir()
}

fn is_flinks(dir: &Path) -> bool {
    dir.join("_metadata").is_file() || dir.join("taskowned").is_dir() || name(dir) == "shared" && is_flinks(parent(dir))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn parent(path: &Path) -> &Path {
    if path == "." { "..".as_ref() } else { path.parent().filter(|it| !it.is_empty()).unwrap_or(".".as_ref()) }
}

fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().take(ENTRIES_MAX);
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// A path that exists, and differs from `path` by slips in its names.
fn respelled(path: &Path) -> Option<PathBuf> {
    if path.exists() {
        return Some(path.to_owned());
    }
    path.file_name()?;
    let dir = respelled(parent(path))?;
    Some(dir.join(closest(name(path), children(&dir).iter().map(|it| name(it)))?))
}
