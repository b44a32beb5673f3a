//! An exactly-once sink: one file for each batch, which appears whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use siltstone_timely::{Batch, BoxError};

use super::queries::Row;

/// A batch that comes again replaces its file with an equal one.
pub fn write(dir: &Path, batch: Batch<Row>) -> Result<(), BoxError> {
    let name = format!("{:06}-{}.txt", batch.epoch.0, batch.shard);
    let draft = dir.join(format!(".{name}"));
    let mut file = BufWriter::new(File::create(&draft)?);
    for row in batch {
        writeln!(file, "{:?}", row?)?;
    }
    // The next checkpoint forgets the batch, so it must survive a power cut by then.
    file.into_inner()?.sync_all()?;
    fs::rename(draft, dir.join(name))?;
    Ok(File::open(dir)?.sync_all()?)
}
