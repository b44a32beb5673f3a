//! Reads an SST file in place.

use std::cmp::Ordering;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;

use super::compression::Stored;
use super::cursor::PieceCursor;
use super::entry::Entry;
use super::filter::{Parts, Probe};
use super::index::{self, BLOCKS_PER_LINE, BlockAddress};
use super::layout::{self, Extent};
use super::line::{self, LINE_BYTES, Line, Lines};
use super::manifest::FileId;
use super::meta::{MAGIC, Meta, Section, StateMeta};
use super::piece::{self, CHECKSUM_BYTES, Hides, Piece};
use super::row::{KeyGroups, Row, Span};
use super::seal;
use crate::cpu::{prefetch, read_ahead};
use crate::error::{Error, Result};

/// The kernel is told not to read ahead in blocks, so a cursor asks for this much at a time.
const READ_AHEAD_BYTES: usize = 256 << 10;
/// More than this is worth a system call, which fetches its pages together.
const SINGLE_PAGES_BYTES_MAX: usize = 8 << 10;
/// A lookup makes that call for a block of this size too, if it lies on two pages. A cached block that is smaller takes
/// less time to read than the call.
const STRADDLING_BYTES_MIN: usize = 1 << 10;
/// Where pages are larger, some calls are in vain.
const PAGE_BYTES: usize = 4 << 10;

pub(crate) struct Table {
    bytes: Bytes,
    seed: u64,
    filter_offset: usize,
    filter: Parts,
    index_offset: usize,
    /// By [`Lines`]: a copy that has passed its checksums.
    held: [OnceLock<Box<[Line]>>; 2],
    /// Sorted by key group, then state.
    sections: Vec<Section>,
    /// The bytes of all sections before each one, and last those of all.
    bytes_before: Vec<u64>,
    states: Vec<StateMeta>,
    id: FileId,
    path: PathBuf,
}

impl Table {
    /// Reads only the record at the end. Blocks and lines are checked each time they are used, since a mapped page
    /// that was evicted comes back from the disk unchecked.
    pub(crate) fn open(bytes: Bytes, path: PathBuf) -> Result<Self> {
        let (meta, meta_offset): (Meta, _) = seal::unseal_end(MAGIC, &bytes, &path)?;
        let malformed = || Error::corrupt(&path, meta_offset, "the sections do not add up to the file");
        let Meta { id, filter, states, mut sections } = meta;
        let (mut blocks, mut data_bytes) = (0_u32, 0_u64);
        for section in &mut sections {
            let sound = section.blocks > 0 && section.bytes > 0 && section.first_hash <= section.last_hash;
            if !sound || section.state as usize >= states.len() || section.group >= KeyGroups::COUNT_MAX {
                return Err(malformed());
            }
            section.first_block = blocks;
            blocks = blocks.checked_add(section.blocks).ok_or_else(malformed)?;
            data_bytes = data_bytes.saturating_add(section.bytes).min(meta_offset as u64);
        }
        let index_offset = (data_bytes as usize).next_multiple_of(LINE_BYTES);
        let filter_offset = index_offset + blocks.div_ceil(BLOCKS_PER_LINE) as usize * LINE_BYTES;
        sections.sort_unstable_by_key(|section| (section.group, section.state));
        let distinct = sections.is_sorted_by(|a, b| (a.group, a.state) < (b.group, b.state));
        let [first, last] = [sections.first(), sections.last()].map(|it| it.map_or(0, |section| section.group));
        if !distinct || !filter.cover(first, last) || filter_offset + filter.lines() * LINE_BYTES != meta_offset {
            return Err(malformed());
        }
        let mut bytes_before = vec![0];
        sections.iter().for_each(|section| bytes_before.push(bytes_before[bytes_before.len() - 1] + section.bytes));
        let (seed, held) = (id.seed(), Default::default());
        Ok(Self { bytes, seed, filter_offset, filter, index_offset, held, sections, bytes_before, states, id, path })
    }

    pub(crate) fn id(&self) -> FileId {
        self.id
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn states(&self) -> &[StateMeta] {
        &self.states
    }

    /// What the table keeps outside the map.
    pub(crate) fn memory_bytes(&self) -> usize {
        let states = self
            .states
            .iter()
            .map(|state| size_of::<StateMeta>() + state.name.len() + 8 * state.stamp_quantiles_ms.len());
        size_of::<Self>()
            + self.sections.len() * (size_of::<Section>() + 8)
            + 4 * self.filter.ends.len()
            + states.sum::<usize>()
    }

    /// Where `part` lies in the file.
    #[inline(always)]
    pub(crate) fn range_of(&self, part: Lines) -> Range<usize> {
        match part {
            Lines::Index => self.index_offset..self.filter_offset,
            Lines::Filter => self.filter_offset..self.filter_offset + self.filter.lines() * LINE_BYTES,
        }
    }

    /// Copies `part` to memory, where it needs no further checks and cannot be evicted.
    pub(crate) fn hold(&self, part: Lines) -> Result<()> {
        read_ahead(&self.bytes[self.range_of(part)]);
        let offsets = self.range_of(part).step_by(LINE_BYTES);
        let mut lines = Vec::with_capacity(offsets.len());
        for offset in offsets {
            let line = Line(*self.mapped_line(offset));
            self.check_line(&line.0, offset)?;
            lines.push(line);
        }
        self.held[part as usize].get_or_init(|| lines.into());
        Ok(())
    }

    /// The length of all blocks.
    pub(crate) fn data_bytes(&self) -> u64 {
        self.bytes_before[self.sections.len()]
    }

    /// The whole file, front to back.
    pub(crate) fn extents(&self) -> Vec<Extent> {
        let record = Extent::of_all((self.bytes.len() - self.range_of(Lines::Filter).end) as u64);
        layout::blocks_and_index(&self.sections).into_iter().chain(self.filter.extents()).chain([record]).collect()
    }

    /// From the first key group with a row to the last.
    pub(crate) fn span(&self) -> Option<Span> {
        Some(Span::of_groups(self.sections.first()?.group, self.sections.last()?.group))
    }

    #[inline]
    pub(crate) fn section(&self, group: u16, state: u32) -> Option<&Section> {
        let packed = |group: u16, state: u32| u64::from(group) << 32 | u64::from(state);
        let at = self.sections.binary_search_by_key(&packed(group, state), |it| packed(it.group, it.state));
        at.ok().map(|at| &self.sections[at])
    }

    fn sections_before(&self, group: u32) -> usize {
        self.sections.partition_point(|section| u32::from(section.group) < group)
    }

    /// The sections of the key groups that `span` touches.
    pub(crate) fn sections_in(&self, span: Span) -> &[Section] {
        let (first, last) = (u32::from(span.first_group()), u32::from(span.last_group()));
        &self.sections[self.sections_before(first)..self.sections_before(last + 1)]
    }

    /// Estimates the bytes in `span`. It is zero only where there is certainly no row.
    pub(crate) fn bytes_in(&self, span: Span) -> u64 {
        let (first, last) = (u32::from(span.first_group()), u32::from(span.last_group()));
        let (start, end) = (self.sections_before(first), self.sections_before(last + 1));
        let inner_start = self.sections_before(first + 1);
        let inner_end = self.sections_before(last).max(inner_start);
        let edges = self.sections[start..inner_start].iter().chain(&self.sections[inner_end..end]);
        self.bytes_before[inner_end] - self.bytes_before[inner_start] + edges.map(|it| it.bytes_in(span)).sum::<u64>()
    }

    #[inline(always)]
    fn filter_line(&self, probe: Probe) -> Option<usize> {
        Some(self.filter_offset + self.filter.line(probe)? * LINE_BYTES)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, probe: Probe) {
        self.filter_line(probe).inspect(|offset| self.prefetch_line(Lines::Filter, *offset));
    }

    /// `offset` may be out of bounds.
    #[inline(always)]
    fn prefetch_line(&self, part: Lines, offset: usize) {
        match self.held[part as usize].get().and_then(|lines| lines.first()) {
            Some(first) => prefetch(&first.0, offset.wrapping_sub(self.range_of(part).start)),
            None => prefetch(&self.bytes, offset),
        }
    }

    /// `false` is certain.
    #[inline]
    pub(crate) fn may_contain(&self, probe: Probe) -> Result<bool> {
        let Some(offset) = self.filter_line(probe) else { return Ok(false) };
        Ok(probe.is_in(self.line(Lines::Filter, offset)?))
    }

    #[inline(always)]
    fn mapped_line(&self, offset: usize) -> &[u8; LINE_BYTES] {
        self.bytes[offset..].first_chunk().expect("open checked that all lines lie within the file")
    }

    #[inline(always)]
    fn line(&self, part: Lines, offset: usize) -> Result<&[u8; LINE_BYTES]> {
        match self.held[part as usize].get() {
            Some(lines) => Ok(&lines[(offset - self.range_of(part).start) / LINE_BYTES].0),
            None => self.check_line(self.mapped_line(offset), offset),
        }
    }

    #[inline(always)]
    fn check_line<'l>(&self, line: &'l [u8; LINE_BYTES], offset: usize) -> Result<&'l [u8; LINE_BYTES]> {
        if !line::is_intact(line, self.seed, offset) {
            return Err(Error::corrupt(&self.path, offset, "the checksum of an index or filter line does not match"));
        }
        Ok(line)
    }

    #[inline(always)]
    fn index_line(&self, block: u32) -> usize {
        self.index_offset + (block / BLOCKS_PER_LINE) as usize * LINE_BYTES
    }

    pub(super) fn address(&self, block: u32) -> Result<BlockAddress> {
        Ok(index::address(self.line(Lines::Index, self.index_line(block))?, block))
    }

    #[inline]
    fn last_at_most(&self, section: &Section, hash: u32) -> Result<Option<BlockAddress>> {
        index::last_at_most(section, hash, |block| self.line(Lines::Index, self.index_line(block)))
    }

    #[inline(always)]
    fn unchecked_block(&self, address: BlockAddress) -> Option<&[u8]> {
        self.bytes[..self.index_offset].get(usize::try_from(address.offset).ok()?..)?.get(..address.len as usize)
    }

    /// The pieces of a block, once its checksum has matched.
    #[inline]
    pub(super) fn block(&self, address: BlockAddress) -> Result<&[u8]> {
        let (offset, block) = (address.offset as usize, self.unchecked_block(address));
        let Some((pieces, stored)) = block.and_then(<[u8]>::split_last_chunk::<CHECKSUM_BYTES>) else {
            return Err(Error::corrupt(&self.path, self.index_line(address.number), "a block lies outside the data"));
        };
        if pieces.len() > SINGLE_PAGES_BYTES_MAX {
            read_ahead(pieces);
        }
        (0..pieces.len().min(1024)).step_by(LINE_BYTES).for_each(|at| prefetch(pieces, at + LINE_BYTES));
        let mut checksum = piece::block_checksum(self.seed, offset);
        checksum.update(pieces);
        if !super::checksum_matches(checksum.finalize(), u32::from_le_bytes(*stored)) {
            return Err(Error::corrupt(&self.path, offset, "the checksum of a block does not match"));
        }
        Ok(pieces)
    }

    /// A block that is read after the one before it. One that ends a stretch asks for the next but one.
    #[inline]
    pub(super) fn following_block(&self, number: u32) -> Result<&[u8]> {
        let address = self.address(number)?;
        let end = (address.offset as usize).wrapping_add(address.len as usize);
        if address.offset as usize / READ_AHEAD_BYTES != end / READ_AHEAD_BYTES {
            self.read_ahead_from((end / READ_AHEAD_BYTES + 1).saturating_mul(READ_AHEAD_BYTES), READ_AHEAD_BYTES);
        }
        self.block(address)
    }

    /// Starts reading up to `bytes` of blocks, as far as the end of the next stretch.
    fn read_ahead_from(&self, offset: usize, bytes: usize) {
        let rest = self.bytes[..self.index_offset].get(offset..).unwrap_or_default();
        read_ahead(&rest[..rest.len().min(bytes).min(2 * READ_AHEAD_BYTES - offset % READ_AHEAD_BYTES)]);
    }

    /// Comes before a walk through `section` that begins at block `first`.
    pub(super) fn begin_walk(&self, section: &Section, first: u32) -> Result<()> {
        if section.bytes as usize > SINGLE_PAGES_BYTES_MAX {
            self.read_ahead_from(self.address(first)?.offset as usize, section.bytes as usize);
        }
        Ok(())
    }

    /// An error about `bytes`, which lie in this file.
    #[cold]
    pub(crate) fn corrupt(&self, bytes: &[u8], check: &'static str) -> Error {
        Error::corrupt(&self.path, self.offset_of(bytes), check)
    }

    fn offset_of(&self, bytes: &[u8]) -> usize {
        bytes.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr()).min(self.bytes.len())
    }

    /// A share of the map that keeps it alive. `bytes` lie in this file.
    pub(crate) fn share(&self, bytes: &[u8]) -> Bytes {
        self.bytes.slice_ref(bytes)
    }

    /// A cursor at or before the first row of `section` whose order hash is at least `hash`.
    pub(super) fn cursor_before(&self, section: &Section, hash: u32) -> Result<PieceCursor<'_>> {
        let below = match hash.checked_sub(1) {
            Some(below) if below >= section.first_hash => self.last_at_most(section, below)?,
            _ => None,
        };
        Ok(PieceCursor::new(
            self,
            section.state,
            below.map_or(section.first_block, |block| block.number)..section.end_block(),
            &[],
        ))
    }

    /// The first piece of `row`, with a cursor after it. Given `map_key`, it is the piece where that key belongs.
    #[inline]
    pub(crate) fn find<'a>(
        &'a self,
        state: u32,
        row: &Row<'_>,
        map_key: Option<&[u8]>,
    ) -> Result<Option<(Piece<'a>, PieceCursor<'a>)>> {
        let hash = row.order_hash();
        let Some(section) = self.section(row.group, state) else { return Ok(None) };
        let guessed = self.index_line(index::guess(section, hash));
        [guessed.wrapping_sub(LINE_BYTES), guessed + LINE_BYTES]
            .into_iter()
            .for_each(|at| self.prefetch_line(Lines::Index, at));
        let Some(address) = self.last_at_most(section, hash)? else { return Ok(None) };
        if (STRADDLING_BYTES_MIN..=SINGLE_PAGES_BYTES_MAX).contains(&(address.len as usize))
            && address.offset as usize % PAGE_BYTES + address.len as usize > PAGE_BYTES
        {
            read_ahead(self.unchecked_block(address).unwrap_or_default());
        }
        let (mut number, mut block) = (address.number, self.block(address)?);
        if address.first_hash == hash && self.starts_after(block, state, row, map_key)? {
            let Some(earlier) = self.bisect(section, number, row, |it| self.starts_after(it, state, row, map_key))?
            else {
                return Ok(None);
            };
            (number, block) = earlier;
        }
        while !block.is_empty() {
            let piece = self.take_piece(&mut block)?;
            if piece.key == row.key
                && (piece.namespace.len() | row.namespace.len() == 0 || piece.namespace == row.namespace)
            {
                return Ok(Some((piece, PieceCursor::new(self, state, number + 1..section.end_block(), block))));
            }
        }
        Ok(None)
    }

    /// Starts reading the block that [`Self::find`] would look in first.
    pub(crate) fn read_ahead(&self, state: u32, row: &Row<'_>) -> Result<()> {
        let Some(section) = self.section(row.group, state) else { return Ok(()) };
        if let Some(address) = self.last_at_most(section, row.order_hash())? {
            read_ahead(self.unchecked_block(address).unwrap_or_default());
        }
        Ok(())
    }

    /// Roughly where in the file the part of `row` ends that `hides` covers. `first` is the row's first piece.
    pub(crate) fn end_of(&self, state: u32, row: &Row<'_>, first: &Piece<'_>, hides: Hides<'_>) -> Result<usize> {
        let end = |piece: &Piece<'_>| self.offset_of(piece.body) + piece.body.len();
        Ok(match (hides, self.section(row.group, state)) {
            (Hides::All, Some(section)) if first.continues => {
                let after = |mut block: &[u8]| {
                    let piece = self.take_piece(&mut block)?;
                    Ok(Row::new(row.group, piece.key, piece.namespace).order(row).is_gt())
                };
                let blocks = self.last_at_most(section, row.order_hash())?.map_or(0, |block| block.number + 1);
                self.bisect(section, blocks, row, after)?.map_or(0, |(_, block)| self.offset_of(block) + block.len())
            }
            (Hides::All, _) => end(first) + 2,
            (Hides::Below(floor), _) => self.find(state, row, Some(floor))?.map_or(0, |(piece, _)| end(&piece)),
            (Hides::Nothing, _) => self.offset_of(first.key),
        })
    }

    /// The last block before `end` that does not start after the target. Many blocks begin with one hash where a
    /// row is large, a key has many namespaces or keys collide; all three cost a logarithm.
    fn bisect(
        &self,
        section: &Section,
        mut end: u32,
        row: &Row<'_>,
        starts_after: impl Fn(&[u8]) -> Result<bool>,
    ) -> Result<Option<(u32, &[u8])>> {
        let mut start = self.cursor_before(section, row.order_hash())?.blocks().start;
        let mut found = None;
        while start < end {
            let middle = start.midpoint(end);
            let block = self.block(self.address(middle)?)?;
            if starts_after(block)? {
                end = middle;
            } else {
                (start, found) = (middle + 1, Some((middle, block)));
            }
        }
        Ok(found)
    }

    fn starts_after(&self, mut block: &[u8], state: u32, row: &Row<'_>, map_key: Option<&[u8]>) -> Result<bool> {
        let mut piece = self.take_piece(&mut block)?;
        Ok(match (Row::new(row.group, piece.key, piece.namespace).order(row), map_key) {
            (Ordering::Equal, Some(key)) if piece.continued && !piece.body.is_empty() => {
                self.take_entry(state, &mut piece.body, true)?.map_key() > key
            }
            (Ordering::Equal, _) => piece.continued,
            (order, _) => order == Ordering::Greater,
        })
    }

    #[inline(always)]
    pub(super) fn take_piece<'a>(&self, block: &mut &'a [u8]) -> Result<Piece<'a>> {
        let start = *block;
        Piece::take(block).ok_or_else(|| self.corrupt(start, "a row is malformed"))
    }

    #[inline(always)]
    pub(crate) fn take_entry<'a>(&'a self, state: u32, body: &mut &'a [u8], keyed: bool) -> Result<Stored<'a>> {
        let start = *body;
        if let Some(entry) = Entry::take(body, keyed) {
            return Ok(entry.into());
        }
        let stored;
        (stored, *body) = self.take_compressed(state, start, keyed)?;
        Ok(stored)
    }

    #[inline(never)]
    fn take_compressed<'a>(&'a self, state: u32, mut body: &'a [u8], keyed: bool) -> Result<(Stored<'a>, &'a [u8])> {
        let start = body;
        let found = Entry::take_compressed(&mut body, keyed).zip(self.states[state as usize].dictionary.as_ref());
        let (entry, dictionary) = found.ok_or_else(|| self.corrupt(start, "an entry is malformed"))?;
        Ok((Stored { entry, compressed: Some((self, dictionary)) }, body))
    }
}
