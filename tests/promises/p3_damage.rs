//! Promise 3: whatever happens to a stored file, the result is an error that names it, or the right data.

use std::path::{Path, PathBuf};

use anyhow::Result;
use siltstone::{Error, Start};

use crate::rig::{Job, REMOTE, Rig, WORK, file_name};

const SAVED: &str = "saved";
const POSITION: u64 = 14;

/// Files to damage, on a machine that restores [`POSITION`].
struct Subject {
    rig: Rig,
    start: Start,
    /// With their lengths.
    files: Vec<(PathBuf, usize)>,
    /// Those that a restore cannot do without.
    needed: Vec<PathBuf>,
}

impl Subject {
    fn new(rig: Rig, start: Start, dir: &str) -> Result<Self> {
        let probe = Rig::on(rig.fs.after_kill());
        assert_eq!(probe.restored_from(start.clone())?, POSITION);
        let files = Vec::from_iter(rig.fs.files(dir));
        let read = files.iter().map(|(path, _)| path.clone()).filter(|path| probe.fs.bytes_read(path) > 0);
        let needed = read.filter(|path| !path.starts_with(WORK)).collect();
        assert!(files.iter().filter(|(_, len)| *len > 0).count() > 2);
        Ok(Self { rig, start, files, needed })
    }

    /// Two retained checkpoints with and without the working files, those files themselves, and a savepoint.
    fn all() -> Result<[Self; 4]> {
        let rig = Rig::new();
        let mut job = Job::open(rig.builder().retain(2))?;
        job.commit_at(POSITION / 2)?;
        job.run_to(POSITION)?;
        job.store.savepoint(&POSITION, SAVED)?.wait()?;
        drop(job);
        let only_saved = rig.elsewhere();
        only_saved.fs.delete(REMOTE);
        rig.fs.delete(SAVED);
        Ok([
            Self::new(rig.elsewhere(), Start::Newest, REMOTE)?,
            Self::new(rig.clone(), Start::Newest, REMOTE)?,
            Self::new(rig, Start::Newest, WORK)?,
            Self::new(only_saved, Start::Savepoint(SAVED.into()), SAVED)?,
        ])
    }

    fn needs(&self, path: &PathBuf) -> bool {
        self.needed.contains(path)
    }

    /// Damages `paths` in a copy, and returns that if it is refused. Otherwise it has given the newest state.
    fn refusal(&self, paths: &[&Path], damage: impl FnOnce(&Rig)) -> Option<Rig> {
        let damaged = Rig::on(self.rig.fs.after_kill());
        damage(&damaged);
        match damaged.restored_from(self.start.clone()) {
            Ok(position) => {
                assert_eq!(position, POSITION, "a step back after damage to {paths:?}");
                None
            }
            Err(error) => {
                let is_named = paths.iter().any(|path| error.to_string().contains(file_name(path)));
                assert!(error.is::<Error>() && is_named, "{paths:?}: {error}");
                Some(damaged)
            }
        }
    }

    /// Also checks that a refusal lasts, and has destroyed nothing.
    fn is_refused_until_repaired(&self, paths: &[&Path], damage: impl FnOnce(&Rig)) -> bool {
        let Some(damaged) = self.refusal(paths, damage) else { return false };
        assert!(damaged.restored_from(self.start.clone()).is_err(), "a second try got past the damage to {paths:?}");
        paths.iter().for_each(|path| damaged.fs.put(path, self.original(path)));
        assert_eq!(damaged.restored_from(self.start.clone()).expect("the backup repairs it"), POSITION);
        true
    }

    fn original(&self, path: &Path) -> Vec<u8> {
        self.rig.fs.get(path).expect("it was listed")
    }
}

/// Calls `damage` with each offset of each file. After the first subject, a debug build takes a sample.
fn at_every_byte(damage: fn(&mut Vec<u8>, usize)) -> Result<()> {
    for (nth, subject) in Subject::all()?.iter().enumerate() {
        let stride = if cfg!(debug_assertions) && nth > 0 { 13 } else { 1 };
        for (path, len) in &subject.files {
            for at in (0..*len).step_by(stride) {
                let refusal = subject.refusal(&[path], |rig| rig.edit(path, |bytes| damage(bytes, at)));
                assert_eq!(refusal.is_some(), subject.needs(path), "byte {at} of {path:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn every_byte_of_every_file_flipped() -> Result<()> {
    at_every_byte(|bytes, at| bytes[at] ^= 1 << (at % 8))
}

#[test]
fn every_file_truncated_to_every_length() -> Result<()> {
    at_every_byte(Vec::truncate)
}

#[test]
fn any_file_removed_emptied_zeroed_or_extended() -> Result<()> {
    for subject in Subject::all()? {
        for (path, _) in &subject.files {
            let refuses = |damage: &dyn Fn(&Rig)| subject.is_refused_until_repaired(&[path], damage);
            assert_eq!(refuses(&|rig| rig.fs.delete(path)), subject.needs(path), "{path:?}");
            assert_eq!(refuses(&|rig| rig.edit(path, Vec::clear)), subject.needs(path), "{path:?}");
            assert_eq!(refuses(&|rig| rig.edit(path, |bytes| bytes.fill(0))), subject.needs(path), "{path:?}");
            // A data file is read by ranges, so a byte past its end is never seen.
            let is_read = subject.needs(path) && path.extension().is_some_and(|it| it != "data");
            assert_eq!(refuses(&|rig| rig.edit(path, |bytes| bytes.push(0))), is_read, "{path:?}");
        }
    }
    Ok(())
}

#[test]
fn any_two_files_swapped() -> Result<()> {
    for subject in Subject::all()? {
        for (at, (a, _)) in subject.files.iter().enumerate() {
            for (b, _) in &subject.files[..at] {
                let swap = |copy: &Rig| {
                    copy.fs.put(a, subject.original(b));
                    copy.fs.put(b, subject.original(a));
                };
                let is_refused = subject.is_refused_until_repaired(&[a, b], swap);
                assert_eq!(is_refused, subject.needs(a) || subject.needs(b), "{a:?} and {b:?}");
            }
        }
    }
    Ok(())
}
