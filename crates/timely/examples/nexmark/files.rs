//! An exactly-once sink: one file for each batch, which appears whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use siltstone_timely::{Batch, BoxError};

use super::queries::Row;

/// A batch that comes again replaces its file with an equal one.
pub fn write(dir: &Path, batch: Batch<Row>) -> Result<(), BoxError> {
    let name = format!("{:012}-{}.txt", batch.epoch, batch.shard);
    // A worker of an earlier run may still be writing the same batch.
    let draft = tempfile::NamedTempFile::new_in(dir)?;
    let mut file = BufWriter::new(draft.as_file());
    for row in batch {
        writeln!(file, "{:?}", row?)?;
    }
    // The next checkpoint forgets the batch, so it must survive a power cut by then.
    file.into_inner().map_err(|failed| failed.into_error())?.sync_all()?;
    draft.persist(dir.join(name))?;
    Ok(File::open(dir)?.sync_all()?)
}
