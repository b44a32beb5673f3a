//! A snapshot as Java holds it: first pending, then with a settled list of files.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use siltstone::engine::{FileId, FileInfo, Packed, PendingSnapshot, Snapshot};
use siltstone::{Error, Result};

#[derive(Clone)]
pub(crate) struct Held(Arc<Mutex<Stage>>);

enum Stage {
    Pending(PendingSnapshot),
    Done(Result<Snapshot>),
}

impl Held {
    pub(crate) fn new(pending: PendingSnapshot) -> Self {
        Self(Arc::new(Mutex::new(Stage::Pending(pending))))
    }

    /// Waits for the flush, and replaces the snapshot with what `change` makes of it.
    fn advance(&self, change: impl FnOnce(Snapshot) -> Result<Snapshot>) -> Result<Snapshot> {
        let mut stage = self.0.lock();
        let snapshot = match std::mem::replace(&mut *stage, Stage::Done(Err(Error::Closed))) {
            Stage::Pending(pending) => pending.wait(),
            Stage::Done(snapshot) => snapshot,
        };
        let snapshot = snapshot.and_then(change);
        *stage = Stage::Done(snapshot.clone());
        snapshot
    }

    pub(crate) fn get(&self) -> Result<Snapshot> {
        self.advance(Ok)
    }

    /// Makes each file readable unless its name is among `stored`, and returns the names of all.
    pub(crate) fn settle(&self, stored: &[String]) -> Result<Vec<String>> {
        let stored: HashSet<FileId> = stored.iter().filter_map(|name| FileId::of_file_name(name)).collect();
        let snapshot = self.advance(|snapshot| snapshot.readable(|file| stored.contains(&file.id)))?;
        Ok(names(snapshot.manifest().files()))
    }

    /// Passes a file to `sink` as a checkpoint stores it, and returns the record that restoring it needs.
    pub(crate) fn pack(&self, name: &str, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<Vec<u8>> {
        let (snapshot, id) = (self.get()?, FileId::of_file_name(name));
        let file = snapshot.manifest().files().iter().find(|file| Some(file.id) == id);
        let file = file.ok_or_else(|| Error::Invalid(format!("{name} is not part of the snapshot")))?;
        let packed = snapshot.pack(*file, |bytes, _| sink(bytes))?;
        Ok(postcard::to_vec(&packed).expect("its fields have known lengths"))
    }
}

pub(crate) fn names(files: &[FileInfo]) -> Vec<String> {
    files.iter().map(|file| file.id.file_name()).collect()
}

/// Reads what [`Held::pack`] returned.
pub(crate) fn packed(record: &[u8], origin: &str) -> Result<Packed> {
    postcard::from_bytes(record).map_err(|_| Error::Invalid(format!("the record of {origin} is malformed")))
}
