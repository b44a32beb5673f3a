//! The asynchronous part of an incremental checkpoint, for LSMs that have none of their own.
//!
//! The writer stages a checkpoint as a directory of hard links. One thread then copies the files that the checkpoint
//! directory lacks, makes them durable, and deletes those that only the previous checkpoint needed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};

use crate::engine::Setup;
use crate::scenarios::Uploaded;

pub struct Uploader {
    staging: PathBuf,
    next_id: u64,
    /// Here while no thread runs, and with the thread otherwise.
    destination: Option<Destination>,
    running: Option<Running>,
}

struct Running {
    queue: Sender<(u64, PathBuf)>,
    thread: JoinHandle<Result<Destination>>,
}

struct Destination {
    directory: PathBuf,
    is_immutable: fn(&Path) -> bool,
    /// The names that make up the newest checkpoint.
    files: HashSet<OsString>,
    newest: Uploaded,
}

impl Uploader {
    /// A file that `is_immutable` is copied once. Any other is copied for every checkpoint.
    pub fn new(setup: &Setup, is_immutable: fn(&Path) -> bool) -> Self {
        let destination = Destination {
            directory: setup.checkpoints.clone(),
            is_immutable,
            files: HashSet::new(),
            newest: Uploaded::default(),
        };
        Self { staging: setup.staging.clone(), next_id: 0, destination: Some(destination), running: None }
    }

    /// Has `stage` create and fill a directory at the given path, and queues that for copying.
    pub fn submit(&mut self, stage: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        let staged = self.staging.join(id.to_string());
        stage(&staged)?;
        if let Some(mut destination) = self.destination.take() {
            let (queue, jobs) = mpsc::channel::<(u64, PathBuf)>();
            let thread = thread::spawn(move || {
                jobs.iter().try_for_each(|(id, staged)| destination.upload(id, &staged))?;
                Ok(destination)
            });
            self.running = Some(Running { queue, thread });
        }
        let running = self.running.as_ref().context("an earlier checkpoint failed")?;
        // The queue closes only when the thread has failed, and joining it gives the reason.
        running.queue.send((id, staged)).or_else(|_| self.wait())
    }

    /// What the newest checkpoint took, once it has been waited for.
    pub fn newest(&self) -> Result<Uploaded> {
        Ok(self.destination.as_ref().context("a checkpoint is running or has failed")?.newest)
    }

    /// Blocks until every submitted checkpoint is durable.
    pub fn wait(&mut self) -> Result<()> {
        if let Some(Running { queue, thread }) = self.running.take() {
            drop(queue);
            let outcome = thread.join().map_err(|_| anyhow!("the upload thread panicked"))?;
            self.destination = Some(outcome.context("copying a checkpoint")?);
        }
        Ok(())
    }
}

impl Destination {
    fn upload(&mut self, id: u64, staged: &Path) -> Result<()> {
        let (mut files, mut uploaded) = (HashSet::new(), Uploaded::default());
        for entry in fs::read_dir(staged)? {
            let entry = entry?;
            let (source, mut name) = (entry.path(), entry.file_name());
            let (is_immutable, bytes) = ((self.is_immutable)(&source), entry.metadata()?.len());
            uploaded.total_bytes += bytes;
            if !is_immutable {
                name.push(format!(".{id}"));
            }
            if !self.files.contains(&name) {
                let copy = self.directory.join(&name);
                fs::copy(&source, &copy)?;
                File::open(&copy)?.sync_all()?;
                *(if is_immutable { &mut uploaded.data_bytes } else { &mut uploaded.metadata_bytes }) += bytes;
            }
            files.insert(name);
        }
        // The previous checkpoint stays whole until this one would survive a power cut.
        File::open(&self.directory)?.sync_all()?;
        for obsolete in self.files.difference(&files) {
            fs::remove_file(self.directory.join(obsolete))?;
        }
        (self.files, self.newest) = (files, uploaded);
        Ok(fs::remove_dir_all(staged)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::States;

    #[test]
    fn copies_new_files_once_and_deletes_obsolete_ones() -> Result<()> {
        let root = tempfile::tempdir()?;
        let setup = Setup::create(root.path(), 0, States::Values)?;
        let mut uploader = Uploader::new(&setup, |path| !path.ends_with("manifest"));
        for (content, names) in [("first", ["a", "b", "manifest"]), ("second", ["b", "c", "manifest"])] {
            uploader.submit(|staged| {
                fs::create_dir(staged)?;
                Ok(names.iter().try_for_each(|name| fs::write(staged.join(name), content))?)
            })?;
            uploader.wait()?;
        }
        for (name, content) in [("b", "first"), ("c", "second"), ("manifest.1", "second")] {
            assert_eq!(fs::read_to_string(setup.checkpoints.join(name))?, content);
        }
        let Uploaded { data_bytes, metadata_bytes, total_bytes } = uploader.newest()?;
        assert_eq!((data_bytes, metadata_bytes, total_bytes), (6, 6, 18));
        assert_eq!(fs::read_dir(&setup.checkpoints)?.count(), 3);
        assert_eq!(fs::read_dir(&setup.staging)?.count(), 0);
        Ok(())
    }
}
