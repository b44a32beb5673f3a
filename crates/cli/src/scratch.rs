//! A private folder for unpacked state, which goes when the command ends or is interrupted.
//!
//! It is always a fresh one, even under `--scratch`: unpacking removes the working files that it finds.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, io};

use crate::Options;
use crate::failure::{Failure, Result, Status};
use crate::place::Place;

/// A process has at most one.
static DIR: Mutex<Option<PathBuf>> = Mutex::new(None);

pub struct Scratch(pub PathBuf);

impl Scratch {
    /// `reads` are the locations that must stay untouched.
    pub fn new<'a>(options: &Options, reads: impl IntoIterator<Item = &'a Place>) -> Result<Self> {
        let parent = options.scratch.clone().unwrap_or_else(env::temp_dir);
        let advice = "name another directory, which must exist, with --scratch";
        if let Some(place) = reads.into_iter().find(|place| place.contains(&parent)) {
            return Err(Failure::usage(format_args!("the scratch directory {parent:?} is within {place}"), advice));
        }
        create(&parent).map(Self).map_err(|error| {
            let status = if parent.is_dir() { Status::Failed } else { Status::Usage };
            Failure::new(status, format_args!("cannot make a scratch folder in {parent:?}: {}", error.kind()))
                .advise(advice)
        })
    }
}

fn create(parent: &Path) -> io::Result<PathBuf> {
    let (mut dir, mut builder) = (lock(), tempfile::Builder::new());
    #[cfg(unix)]
    {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        remove_on_signal()?;
    }
    Ok(dir.insert(builder.prefix("siltstone-").tempdir_in(parent)?.keep()).clone())
}

#[cfg(unix)]
fn remove_on_signal() -> io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    // Not SIGHUP: catching it would defeat `nohup`.
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    let watch = move || {
        if let Some(signal) = signals.forever().next() {
            // Held to the end, so that the main thread cannot go on to complain of the missing files.
            let mut dir = lock();
            remove(&mut dir);
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}

fn lock() -> MutexGuard<'static, Option<PathBuf>> {
    DIR.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(dir: &mut Option<PathBuf>) {
    // Another thread may add a file while the folder is being emptied.
    _ = dir.take().is_some_and(|dir| (0..5).any(|_| fs::remove_dir_all(&dir).is_ok()));
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&mut lock());
    }
}
