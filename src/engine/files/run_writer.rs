//! Turns the versions of each row into one, and writes the result as files. Flush and compaction both end here.
//!
//! This is the one place that drops data, by two rules:
//! 1. An expired value or map entry is treated as a deletion, never just left out, or it would uncover an older one.
//! 2. A deletion is left out only if no older run can hold what it deletes.

use std::collections::HashMap;
use std::sync::Arc;

use super::dir::WorkDir;
use super::file::LocalFile;
use super::lookup::Lookup;
use super::version::{Run, Slice};
use crate::budget::Lease;
use crate::engine::catalog::{Catalog, State, StateIndex};
use crate::engine::config::Tuning;
use crate::engine::layer::{Layer, MapMerge, combined_hides};
use crate::error::{Error, Result};
use crate::fs::FileWriter;
use crate::sst::{
    Dictionary, Encoder, Entry, FileId, Hides, Horizon, Row, RowKind, RowWriter, Span, Stored, TableWriter,
};

/// One write in this many is looked up in older runs, to estimate how much garbage they hold.
const SAMPLE_INTERVAL: u64 = 32;
/// The first so many are all looked up, and so is each that is this large: a sample would mostly miss them.
const SAMPLE_AFTER: u64 = 256;
const SAMPLED_BYTES_MAX: usize = 4 << 10;

#[derive(Default)]
pub(in crate::engine) struct Written {
    pub(in crate::engine) slices: Vec<Slice>,
    pub(in crate::engine) expired_entries: u64,
    /// What compression has taken off the input.
    pub(in crate::engine) saved_bytes: u64,
    /// Whether a value was left uncompressed for its length.
    pub(in crate::engine) passed_over: bool,
}

impl Written {
    pub(in crate::engine) fn bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.file.info.bytes).sum()
    }
}

/// The states to compress, each with its dictionary and a length. A longer value is compressed only if it comes so.
pub(in crate::engine) type Compression = HashMap<StateIndex, (Arc<Dictionary>, usize)>;

pub(in crate::engine) struct RunWriter<'a> {
    catalog: &'a Catalog,
    now_ms: i64,
    older: &'a [Arc<Run>],
    files: Files<'a>,
    /// The cleanup horizon of the current section.
    horizon: Option<(u16, StateIndex, Horizon)>,
    tally: Tally,
    compression: Compression,
    /// Set up for the current section.
    encoder: Encoder,
}

#[derive(Default)]
struct Tally {
    writes: u64,
    expired_entries: u64,
    /// Since the last file was finished.
    supersedes_bytes: u64,
}

impl Tally {
    /// How many writes this one stands for in the estimate of garbage; mostly none.
    #[inline]
    fn weight(&mut self, always: bool) -> u64 {
        self.writes += u64::from(!always);
        match always || self.writes <= SAMPLE_AFTER {
            true => 1,
            false => SAMPLE_INTERVAL * u64::from(self.writes.is_multiple_of(SAMPLE_INTERVAL)),
        }
    }

    #[inline]
    fn is_expired(&mut self, horizon: Horizon, Stored { entry, .. }: &Stored<'_>) -> bool {
        let expired = entry.value.is_some() && horizon.expired(entry.stamp_ms);
        self.expired_entries += u64::from(expired);
        expired
    }
}

/// The row that is being written, once it has its first entry.
type OpenRow<'a, 'w, 'r> = Option<&'a mut RowWriter<'w, 'r, Box<dyn FileWriter>>>;

/// The older runs' view of one row. Most rows never ask for it.
struct Older<'a, 'r> {
    runs: &'a [Arc<Run>],
    state: &'r State,
    row: Row<'r>,
    lookup: Option<Box<Lookup<'a, 'r>>>,
}

impl<'a, 'r> Older<'a, 'r> {
    fn ask<T: Default>(&mut self, question: impl FnOnce(&Lookup<'a, 'r>) -> Result<T>) -> Result<T> {
        if self.lookup.is_none() && !self.runs.is_empty() {
            let mut lookup = Lookup::new(self.runs, self.state, self.row);
            lookup.narrow()?;
            self.runs = &[];
            self.lookup = lookup.may_hold_row().then(|| Box::new(lookup));
        }
        self.lookup.as_deref().map_or(Ok(T::default()), question)
    }
}

impl<'a> RunWriter<'a> {
    /// Writes rows that lie in `span`, on top of the runs `older`, without what has expired at `now_ms`.
    pub(in crate::engine) fn new(
        dir: &'a Arc<WorkDir>,
        catalog: &'a Catalog,
        now_ms: i64,
        older: &'a [Arc<Run>],
        span: Span,
    ) -> Self {
        let (file_bytes_max, memory_bytes_max) = (dir.tuning.file_bytes_max, dir.budget.limit_bytes() / 64);
        let files = Files {
            dir,
            span,
            open: None,
            slices: Vec::new(),
            file_bytes_max,
            memory_bytes_max,
            lease: dir.budget.lease(0),
        };
        let (tally, compression, encoder) = Default::default();
        Self { catalog, now_ms, older, files, horizon: None, tally, compression, encoder }
    }

    pub(in crate::engine) fn compress(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Cuts about `bytes` of output into several files. The sweep frees a file only once it has passed all of it.
    pub(in crate::engine) fn spread(mut self, bytes: usize) -> Self {
        let Tuning { step_bytes, file_bytes_max, .. } = self.files.dir.tuning;
        self.files.file_bytes_max = (bytes / 8).max(2 * step_bytes).min(file_bytes_max);
        self
    }

    /// Rows come in file order. `fresh` says that older runs show nothing of this one.
    #[inline]
    pub(in crate::engine) fn write<'r>(
        &mut self,
        state: &'r State,
        row: &Row<'r>,
        layers: &mut [Layer<'r>],
        fresh: bool,
    ) -> Result<()> {
        let horizon = match self.horizon {
            Some((group, id, horizon)) if (group, id) == (row.group, state.id) => horizon,
            _ => {
                let (dictionary, bytes_max) = self.compression.get(&state.id).map(|(it, max)| (it, *max)).unzip();
                self.encoder.select(dictionary, bytes_max.unwrap_or(0));
                self.horizon
                    .insert((row.group, state.id, self.catalog.cleanup_horizon(state, row.group, self.now_ms)))
                    .2
            }
        };
        let mut older = Older { runs: if fresh { &[] } else { self.older }, state, row: *row, lookup: None };
        match state.kind() {
            RowKind::Value => {
                let entry = layers[0].next(false)?.filter(|entry| !self.tally.is_expired(horizon, entry));
                if self.account(&mut older, Hides::All, entry)? {
                    let entry = entry.map(|entry| self.encoder.encode(entry)).transpose()?;
                    let open = self.files.open(&mut self.tally)?;
                    let (id, added) = (open.id, open.table.add(state.for_table(), row, entry));
                    added.map_err(|error| self.files.failed(id, error))?;
                }
                Ok(())
            }
            RowKind::List => {
                let hides = combined_hides(layers);
                let (mut layers, copies) = (layers.iter_mut().rev().peekable(), !self.encoder.compresses());
                self.write_entries(&mut older, hides, |tally, _, mut open| {
                    while let Some(layer) = layers.peek_mut() {
                        open.iter_mut()
                            .filter(|_| copies)
                            .for_each(|open| open.take_elements(&mut layer.body, horizon));
                        match layer.next(false)? {
                            Some(entry) if tally.is_expired(horizon, &entry) => {}
                            Some(entry) => return Ok(Some(entry)),
                            None => _ = layers.next(),
                        }
                    }
                    Ok(None)
                })
            }
            RowKind::Map => {
                let hides = combined_hides(layers);
                let mut merge = MapMerge::new(layers, &[])?;
                self.write_entries(&mut older, hides, |tally, older, _| {
                    while let Some(stored @ Stored { entry, .. }) = merge.next()? {
                        let (key, exposed) = (entry.map_key(), !hides.covers(entry.map_key()));
                        let weight = if exposed { tally.weight(entry.encoded_len() > SAMPLED_BYTES_MAX) } else { 0 };
                        if weight > 0 {
                            let old = older.ask(|older| older.entry(key))?;
                            tally.supersedes_bytes += weight * old.map_or(0, |old| old.entry.encoded_len() as u64);
                        }
                        if entry.value.is_some() && !tally.is_expired(horizon, &stored) {
                            return Ok(Some(stored));
                        }
                        if exposed && older.ask(|older| older.may_hold_entry(key))? {
                            return Ok(Some(Entry::tombstone(key).into()));
                        }
                    }
                    Ok(None)
                })
            }
        }
    }

    /// Notes what the row makes garbage of, and returns whether it needs writing at all.
    #[inline]
    fn account(&mut self, older: &mut Older<'_, '_>, hides: Hides<'_>, first: Option<Stored<'_>>) -> Result<bool> {
        let has_entries = first.is_some();
        if hides == Hides::Nothing {
            return Ok(has_entries);
        }
        // One deletion can hide gigabytes.
        let weight =
            self.tally.weight(hides != Hides::All || first.is_none_or(|it| it.entry.encoded_len() > SAMPLED_BYTES_MAX));
        if weight > 0 {
            self.tally.supersedes_bytes += weight * older.ask(|older| older.bytes_hidden_by(hides))?;
        }
        Ok(has_entries || older.ask(|older| Ok(older.may_hold_row()))?)
    }

    fn write_entries<'r>(
        &mut self,
        older: &mut Older<'a, 'r>,
        mut hides: Hides<'r>,
        mut next: impl FnMut(&mut Tally, &mut Older<'a, 'r>, OpenRow<'_, '_, 'r>) -> Result<Option<Stored<'r>>>,
    ) -> Result<()> {
        let mut entry = next(&mut self.tally, older, None)?;
        if !self.account(older, hides, entry)? {
            return Ok(());
        }
        loop {
            let limits = self.files.limits();
            let dir = self.files.dir;
            let open = self.files.open(&mut self.tally)?;
            let id = open.id;
            let failed = |error| Error::io("write", dir.path_of(id), error);
            let mut writer = open.table.row(older.state.for_table(), &older.row, hides).map_err(failed)?;
            while let Some(current) = entry {
                writer.push(self.encoder.encode(current)?).map_err(failed)?;
                entry = next(&mut self.tally, older, Some(&mut writer))?;
                if is_full(writer.table(), limits) {
                    break;
                }
            }
            writer.finish().map_err(failed)?;
            if entry.is_none() {
                return Ok(());
            }
            // The rest goes in the next file, as a newer version that adds to this one.
            hides = Hides::Nothing;
        }
    }

    pub(in crate::engine) fn finish(mut self) -> Result<Written> {
        self.files.finish(&mut self.tally)?;
        let (slices, Encoder { saved_bytes, passed_over, .. }) = (std::mem::take(&mut self.files.slices), self.encoder);
        Ok(Written { slices, expired_entries: self.tally.expired_entries, saved_bytes, passed_over })
    }
}

/// Starts a new file whenever the open one is full. Dropping it removes all that it wrote.
struct Files<'a> {
    dir: &'a Arc<WorkDir>,
    span: Span,
    open: Option<OpenFile>,
    slices: Vec<Slice>,
    file_bytes_max: usize,
    memory_bytes_max: usize,
    lease: Lease,
}

struct OpenFile {
    id: FileId,
    table: TableWriter<Box<dyn FileWriter>>,
}

#[inline]
fn is_full(table: &TableWriter<Box<dyn FileWriter>>, (file_bytes, memory_bytes): (usize, usize)) -> bool {
    table.bytes() >= file_bytes || table.memory_bytes() >= memory_bytes
}

impl Files<'_> {
    #[inline]
    fn limits(&self) -> (usize, usize) {
        (self.file_bytes_max, self.memory_bytes_max)
    }

    #[cold]
    fn failed(&self, id: FileId, error: std::io::Error) -> Error {
        Error::io("write", self.dir.path_of(id), error)
    }

    #[inline]
    fn open(&mut self, tally: &mut Tally) -> Result<&mut OpenFile> {
        if self.open.as_ref().is_none_or(|open| is_full(&open.table, self.limits())) {
            self.start(tally)?;
        }
        let open = self.open.as_mut().expect("a file was just started");
        if open.table.memory_bytes() + self.dir.buffer_bytes() > self.lease.bytes() {
            self.lease.resize(open.table.memory_bytes() + 2 * self.dir.buffer_bytes());
        }
        Ok(open)
    }

    #[cold]
    fn start(&mut self, tally: &mut Tally) -> Result<()> {
        self.finish(tally)?;
        if !self.dir.is_running() {
            return Err(Error::Closed);
        }
        let id = self.dir.new_id();
        let table = TableWriter::new(self.dir.create(id)?, id, self.dir.tuning.block_bytes, self.dir.buffer_bytes());
        self.open = Some(OpenFile { id, table });
        Ok(())
    }

    fn finish(&mut self, tally: &mut Tally) -> Result<()> {
        let Some(OpenFile { id, table }) = self.open.take() else { return Ok(()) };
        let states = table.state_ids().into_iter().map(|id| Some(StateIndex(id)));
        let opened = table.finish().map_err(|error| self.failed(id, error));
        let file =
            opened.and_then(|info| LocalFile::open(self.dir, info, true)).inspect_err(|_| _ = self.dir.remove(id))?;
        let span = file.table.span().and_then(|span| span.intersect(self.span));
        let supersedes_bytes = std::mem::take(&mut tally.supersedes_bytes);
        self.slices.extend(span.and_then(|span| Slice::new(file, span, states, supersedes_bytes)));
        Ok(())
    }
}

impl Drop for Files<'_> {
    fn drop(&mut self) {
        if let Some(OpenFile { id, .. }) = self.open.take() {
            // If this fails too, the next open removes the file.
            let _ = self.dir.remove(id);
        }
    }
}
