//! Writes an SST file front to back, from rows in order.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::compression::Encoded;
use super::entry::Entry;
use super::filter::{self, Parts, Probe};
use super::index::IndexBuilder;
use super::line::{self, LINE_BYTES};
use super::manifest::{FileId, FileInfo, Horizon};
use super::meta::{MAGIC, Meta, Section, StateMeta};
use super::piece::{self, Hides, Piece};
use super::row::{Row, RowKind};
use super::seal;

/// A list is only ever read whole, so its later blocks can be this large at no cost to lookups.
const LIST_BLOCK_BYTES: usize = 16 << 10;
/// Values this large go to the file without passing through a buffer.
const DIRECT_BYTES_MIN: usize = 64 << 10;

/// A state as the writer needs to know it.
#[derive(Clone, Copy)]
pub(crate) struct TableState<'a> {
    /// Tells states apart, and orders them within a key group. It is not stored.
    pub(crate) id: u32,
    pub(crate) name: &'a str,
    pub(crate) salt: u64,
    pub(crate) kind: RowKind,
}

pub(crate) struct TableWriter<W> {
    out: Output<W>,
    meta: Meta,
    block_bytes: usize,
    /// The file's index for each state id.
    state_indexes: HashMap<u32, u32>,
    /// The key group and state id of the open section.
    section: Option<(u16, u32)>,
    index: IndexBuilder,
    probes: Vec<u64>,
    /// The key group of each section, and where its probes begin.
    first_probes: Vec<(u16, usize)>,
    /// The offset and first hash of the open block.
    block: Option<(usize, u32)>,
    last_row: LastRow,
    /// The entries of the open piece.
    body: Vec<u8>,
}

#[derive(Default)]
struct LastRow {
    hash: Option<u32>,
    key: Vec<u8>,
    namespace: Vec<u8>,
}

/// Adds the entries of one row. Map entries come in key order.
pub(crate) struct RowWriter<'w, 'r, W> {
    table: &'w mut TableWriter<W>,
    head: Piece<'r>,
    hash: u32,
    probe: Probe,
    state: usize,
    piece_bytes: usize,
    last_map_key: Option<&'r [u8]>,
}

impl<W: Write> TableWriter<W> {
    /// Blocks end once they hold `block_bytes`. Writes to `file` are about `buffer_bytes` each.
    pub(crate) fn new(file: W, id: FileId, block_bytes: usize, buffer_bytes: usize) -> Self {
        let (buffer, digest) = (Vec::new(), Xxh3Default::new());
        Self {
            out: Output { file, seed: id.seed(), buffer, buffer_bytes, written: 0, digest },
            meta: Meta { id, filter: Parts::default(), states: Vec::new(), sections: Vec::new() },
            // At zero, a piece could end before its first entry, and a search needs that entry's key.
            block_bytes: block_bytes.max(1),
            state_indexes: HashMap::new(),
            section: None,
            index: IndexBuilder::default(),
            probes: Vec::new(),
            first_probes: Vec::new(),
            block: None,
            last_row: LastRow::default(),
            body: Vec::new(),
        }
    }

    /// The length of the file so far.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.out.offset()
    }

    /// The memory that grows with the file until it is finished.
    #[inline]
    pub(crate) fn memory_bytes(&self) -> usize {
        self.probes.len() * 10 + self.index.lines.len() * LINE_BYTES + self.meta.sections.len() * size_of::<Section>()
    }

    /// The state id of each of the file's states.
    pub(crate) fn state_ids(&self) -> Vec<u32> {
        let mut ids = vec![0; self.state_indexes.len()];
        self.state_indexes.iter().for_each(|(id, index)| ids[*index as usize] = *id);
        ids
    }

    /// Writes a row that has at most one entry, which is the common case and needs no staging.
    #[inline]
    pub(crate) fn add<'r>(
        &mut self,
        state: TableState<'_>,
        row: &Row<'r>,
        entry: Option<Encoded<'r, '_>>,
    ) -> io::Result<()> {
        let mut writer = self.row(state, row, Hides::All)?;
        match entry {
            Some(encoded) if encoded.entry().encoded_len() < DIRECT_BYTES_MIN => {
                let (entry, compressed) = writer.count(encoded);
                writer.write_piece(entry.encoded_len() + usize::from(compressed));
                entry.push_as(compressed, &mut writer.table.out.buffer);
                writer.table.end_block_if_full()
            }
            _ => {
                entry.map_or(Ok(()), |entry| writer.push(entry))?;
                writer.finish()
            }
        }
    }

    /// Starts a row, which must come after all earlier ones.
    #[inline]
    pub(crate) fn row<'r>(
        &mut self,
        state: TableState<'_>,
        row: &Row<'r>,
        hides: Hides<'r>,
    ) -> io::Result<RowWriter<'_, 'r, W>> {
        let hash = row.order_hash();
        if self.section != Some((row.group, state.id)) {
            self.start_section(state, row)?;
        }
        let last = &mut self.last_row;
        let name = (Some(hash), row.key, row.namespace);
        assert!((last.hash, &last.key[..], &last.namespace[..]) < name, "rows are written in order");
        last.hash = Some(hash);
        row.key.clone_into(&mut last.key);
        row.namespace.clone_into(&mut last.namespace);

        let section = self.meta.sections.last_mut().expect("a section is open");
        section.last_hash = hash;
        let state_index = section.state as usize;
        self.meta.states[state_index].rows += 1;
        let probe = Probe::row(state.salt, row);
        self.probes.push(probe.hash);
        if state.kind == RowKind::Map && hides != Hides::Nothing {
            self.probes.push(probe.marker().hash);
        }
        let head =
            Piece { key: row.key, namespace: row.namespace, hides, continued: false, continues: false, body: &[] };
        // Long names are repeated less often, so that they never make up most of a row.
        let floor_bytes = if let Hides::Below(floor) = hides { floor.len() } else { 0 };
        let piece_bytes = self.block_bytes.max(8 * (row.key.len() + row.namespace.len() + floor_bytes));
        Ok(RowWriter { table: self, head, hash, probe, state: state_index, piece_bytes, last_map_key: None })
    }

    fn start_section(&mut self, state: TableState<'_>, row: &Row<'_>) -> io::Result<()> {
        assert!(self.section < Some((row.group, state.id)), "sections are written in order");
        self.end_block()?;
        let states = &mut self.meta.states;
        let index = *self.state_indexes.entry(state.id).or_insert_with(|| {
            states.push(StateMeta::new(state.name, state.kind));
            states.len() as u32 - 1
        });
        let first_hash = row.order_hash();
        self.meta.sections.push(Section { group: row.group, state: index, first_hash, ..Section::default() });
        self.section = Some((row.group, state.id));
        self.first_probes.push((row.group, self.probes.len()));
        self.last_row.hash = None;
        Ok(())
    }

    #[inline]
    fn end_block_if_full(&mut self) -> io::Result<()> {
        match self.block {
            Some((offset, _)) if self.out.offset() - offset >= self.block_bytes => self.end_block(),
            _ => Ok(()),
        }
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.end_block_with(&[])
    }

    /// Ends the open block, with `tail` as its last bytes.
    fn end_block_with(&mut self, tail: &[u8]) -> io::Result<()> {
        let Some((offset, first_hash)) = self.block.take() else { return Ok(()) };
        self.out.end_block(offset, tail)?;
        let len = self.out.offset() - offset;
        self.index.add(first_hash, offset, len);
        let section = self.meta.sections.last_mut().expect("a section is open");
        section.blocks += 1;
        section.bytes += len as u64;
        self.meta.states[section.state as usize].bytes += len as u64;
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<FileInfo> {
        self.end_block()?;
        let padding = self.out.offset().next_multiple_of(LINE_BYTES) - self.out.offset();
        self.out.buffer.extend_from_slice(&[0; LINE_BYTES][..padding]);
        let filter;
        (self.meta.filter, filter) = filter::build(&self.probes, &self.first_probes);
        self.meta.states.iter_mut().for_each(StateMeta::finish);
        for words in self.index.lines.iter().chain(&filter) {
            let line = line::encode(words, self.out.seed, self.out.offset());
            self.out.buffer.extend_from_slice(&line);
            self.out.drain_if_full()?;
        }
        self.out.buffer.extend_from_slice(&seal::seal(MAGIC, &self.meta));
        self.out.drain(&[])?;
        self.out.file.flush()?;
        Ok(FileInfo { id: self.meta.id, bytes: self.out.written as u64, digest: self.out.digest.digest128() })
    }
}

impl<'r, W: Write> RowWriter<'_, 'r, W> {
    pub(crate) fn table(&self) -> &TableWriter<W> {
        self.table
    }

    /// Returns the entry, and whether it is compressed.
    #[inline]
    fn count<'v>(&mut self, encoded: Encoded<'r, 'v>) -> (Entry<'v>, bool)
    where
        'r: 'v,
    {
        let (state, entry) = (&mut self.table.meta.states[self.state], encoded.entry());
        state.count(&entry);
        if let Some(key) = entry.key {
            self.table.probes.push(self.probe.entry(key).hash);
        }
        if let Some(dictionary) = encoded.dictionary {
            let own = state.dictionary.get_or_insert_with(|| dictionary.clone());
            assert!(Arc::ptr_eq(own, dictionary), "a state has one dictionary in a file");
        }
        (entry, encoded.dictionary.is_some())
    }

    #[inline]
    pub(crate) fn push(&mut self, encoded: Encoded<'r, '_>) -> io::Result<()> {
        assert!(encoded.key.is_none() || self.last_map_key < encoded.key, "map entries are written in order");
        self.last_map_key = encoded.key;
        let (entry, compressed) = self.count(encoded);
        if self.table.body.len() >= self.piece_bytes {
            self.continue_after(&[])?;
            if entry.key.is_none() {
                self.piece_bytes = self.piece_bytes.max(LIST_BLOCK_BYTES);
            }
        }
        match entry.value {
            Some(value) if value.len() >= DIRECT_BYTES_MIN => {
                // A block of its own spares the rows before it a checksum over all these bytes.
                self.table.end_block()?;
                entry.push_head(compressed, &mut self.table.body);
                self.continue_after(value)
            }
            _ => {
                entry.push_as(compressed, &mut self.table.body);
                Ok(())
            }
        }
    }

    /// Moves list elements from the front of `body` to the open piece with one copy. It leaves any that is large,
    /// compressed, expired or malformed, and those after it, to [`Self::push`].
    #[inline]
    pub(crate) fn take_elements(&mut self, body: &mut &[u8], horizon: Horizon) {
        let (state, room) =
            (&mut self.table.meta.states[self.state], self.piece_bytes.saturating_sub(self.table.body.len()));
        let front = &body[..body.len().min(room)];
        let (mut rest, mut len, mut unstamped) = (front, 0, 0);
        while let Some(entry) = Entry::take(&mut rest, false).filter(|it| !horizon.expired(it.stamp_ms)) {
            match entry.stamp_ms {
                None => unstamped += 1,
                Some(_) => state.count(&entry),
            }
            len = front.len() - rest.len();
        }
        state.unstamped += unstamped;
        self.table.body.extend_from_slice(&front[..len]);
        *body = &body[len..];
    }

    /// Ends the piece and its block with `tail`. The row goes on in the next block.
    fn continue_after(&mut self, tail: &[u8]) -> io::Result<()> {
        self.head.continues = true;
        self.write_piece(tail.len());
        (self.head.continued, self.head.continues) = (true, false);
        self.table.end_block_with(tail)
    }

    #[inline]
    fn write_piece(&mut self, more_bytes: usize) {
        let table = &mut *self.table;
        table.block.get_or_insert((table.out.offset(), self.hash));
        Piece { body: &table.body, ..self.head }.push(more_bytes, &mut table.out.buffer);
        table.body.clear();
    }

    #[inline]
    pub(crate) fn finish(mut self) -> io::Result<()> {
        if self.table.body.is_empty() && !self.head.continued {
            self.table.meta.states[self.state].tombstones += 1;
        }
        self.write_piece(0);
        self.table.end_block_if_full()
    }
}

/// Buffers the file and digests it. The open block is always whole in the buffer.
struct Output<W> {
    file: W,
    seed: u64,
    buffer: Vec<u8>,
    buffer_bytes: usize,
    written: usize,
    digest: Xxh3Default,
}

impl<W: Write> Output<W> {
    #[inline]
    fn offset(&self) -> usize {
        self.written + self.buffer.len()
    }

    fn end_block(&mut self, offset: usize, tail: &[u8]) -> io::Result<()> {
        let mut checksum = piece::block_checksum(self.seed, offset);
        checksum.update(&self.buffer[offset - self.written..]);
        if !tail.is_empty() {
            checksum.update(tail);
            self.drain(tail)?;
        }
        self.buffer.extend_from_slice(&checksum.finalize().to_le_bytes());
        self.drain_if_full()
    }

    fn drain_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= self.buffer_bytes { self.drain(&[]) } else { Ok(()) }
    }

    /// Writes out the buffer, then `tail`.
    fn drain(&mut self, tail: &[u8]) -> io::Result<()> {
        for bytes in [&self.buffer[..], tail] {
            self.digest.update(bytes);
            self.file.write_all(bytes)?;
            self.written += bytes.len();
        }
        self.buffer.clear();
        Ok(())
    }
}
