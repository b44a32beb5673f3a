//! An SST file as a checkpoint stores it: in frames that are compressed one by one, then a table of those frames.
//!
//! The table also says where each key group begins, so that a subtask can fetch its own groups and no others.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::folder::Folder;
use super::name::{Attempt, Name};
use super::storage::Sink;
use crate::budget::{Budget, Lease};
use crate::engine::{FileId, FileInfo, FileLayout, KeyGroups, Snapshot};
use crate::error::{Error, IoContext, Result};
use crate::sst::seal::{self, Magic};

const MAGIC: Magic = *b"SILT.OBJ";
const FRAME_BYTES_MIN: usize = 16 << 10;
const FRAME_BYTES_MAX: usize = 256 << 10;
/// The fastest level that still codes entropy, which is most of the gain on keys and numbers.
const ZSTD_LEVEL: i32 = 1;
/// After a frame that does not compress, this many are stored without a try.
const FRAMES_SKIPPED: u32 = 7;

/// What a commit record knows of a data file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) attempt: Attempt,
    pub(super) subtask: u16,
    pub(super) file: FileId,
    pub(super) bytes: u64,
    /// The table is at the end, and holds a checksum for everything before it.
    table_bytes: u64,
    #[serde(with = "postcard::fixint::le")]
    table_digest: u128,
}

impl Stored {
    pub(super) fn name(&self) -> Name {
        Name::Data(self.attempt, self.subtask, self.file)
    }
}

#[derive(Serialize, Deserialize)]
struct Table {
    /// The length of the SST file, and of its part in each frame but the last.
    file_bytes: u64,
    frame_bytes: u32,
    frames: Vec<Frame>,
    layout: FileLayout,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Frame {
    /// The frame is compressed exactly if this is less than its part of the file.
    stored_bytes: u32,
    #[serde(with = "postcard::fixint::le")]
    checksum: u64,
}

struct Packer {
    table: Table,
    pending: Vec<u8>,
    packed: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    skipped: u32,
}

impl Packer {
    fn pack(&mut self, part: &[u8], sink: Sink<'_>) -> Result<()> {
        let mut stored = part;
        if self.skipped > 0 {
            self.skipped -= 1;
        } else {
            // A frame must shrink by an eighth to be worth decompressing. If it does not fit, this fails.
            let room = &mut self.packed[..part.len() - part.len().div_ceil(8)];
            match self.compressor.compress_to_buffer(part, room) {
                Ok(len) => stored = &self.packed[..len],
                Err(_) => self.skipped = FRAMES_SKIPPED,
            }
        }
        self.table.frames.push(Frame { stored_bytes: stored.len() as u32, checksum: xxh3_64(stored) });
        sink(stored)
    }

    fn push(&mut self, mut bytes: &[u8], sink: Sink<'_>) -> Result<()> {
        let frame_bytes = self.table.frame_bytes as usize;
        while !bytes.is_empty() {
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(frame_bytes - self.pending.len()));
            if part.len() == frame_bytes {
                self.pack(part, sink)?;
            } else {
                self.pending.extend_from_slice(part);
                self.pack_pending(frame_bytes, sink)?;
            }
        }
        Ok(())
    }

    fn pack_pending(&mut self, bytes_min: usize, sink: Sink<'_>) -> Result<()> {
        if self.pending.len() >= bytes_min {
            let mut pending = std::mem::take(&mut self.pending);
            self.pack(&pending, sink)?;
            pending.clear();
            self.pending = pending;
        }
        Ok(())
    }
}

/// Uploads one file of `snapshot`. `advance` is told of each buffer that is read, and may cancel.
pub(super) fn upload(
    folder: &Folder,
    budget: &Budget,
    (attempt, subtask): (Attempt, u16),
    snapshot: &Snapshot,
    file: FileInfo,
    advance: &dyn Fn(u64) -> Result<()>,
) -> Result<Stored> {
    let mut stored = Stored { attempt, subtask, file: file.id, bytes: 0, table_bytes: 0, table_digest: 0 };
    // A download of some key groups wastes up to three frames, which should be little of the file.
    let frame_bytes = (file.bytes as usize / 128).min(budget.limit_bytes() / 256).next_power_of_two();
    let frame_bytes = frame_bytes.clamp(FRAME_BYTES_MIN, FRAME_BYTES_MAX);
    // Two buffers, and the compressor's tables.
    let _buffers = budget.lease(4 * frame_bytes);
    let mut packer = Packer {
        table: Table {
            file_bytes: file.bytes,
            frame_bytes: frame_bytes as u32,
            frames: Vec::new(),
            layout: snapshot.layout(file)?,
        },
        pending: Vec::new(),
        packed: vec![0; frame_bytes],
        compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL).during("compress", &folder.path(stored.name()))?,
        skipped: 0,
    };
    folder.0.write(&stored.name().key(), budget, &mut |sink| {
        snapshot.read_file(file, |bytes| advance(bytes.len() as u64).and_then(|()| packer.push(bytes, sink)))?;
        packer.pack_pending(1, sink)?;
        let table = seal::seal(MAGIC, &packer.table);
        (stored.table_bytes, stored.table_digest) = (table.len() as u64, xxh3_128(&table));
        stored.bytes = stored.table_bytes + packer.table.offset_of(packer.table.frames.len());
        sink(&table)
    })?;
    Ok(stored)
}

impl Table {
    fn offset_of(&self, frame: usize) -> u64 {
        self.frames[..frame].iter().map(|frame| u64::from(frame.stored_bytes)).sum()
    }

    fn part_bytes(&self, frame: usize) -> usize {
        (self.file_bytes - frame as u64 * u64::from(self.frame_bytes)).min(self.frame_bytes.into()) as usize
    }

    /// Also keeps a forged table from making a reader allocate more than a frame.
    fn is_sound(&self, stored_bytes: u64) -> bool {
        (1..=FRAME_BYTES_MAX).contains(&(self.frame_bytes as usize))
            && self.file_bytes.div_ceil(self.frame_bytes.into()) == self.frames.len() as u64
            && self.frames.iter().enumerate().all(|(at, frame)| frame.stored_bytes as usize <= self.part_bytes(at))
            && self.offset_of(self.frames.len()) == stored_bytes
    }

    /// The frames that hold `bytes` of the SST file.
    fn frames_of(&self, bytes: Range<u64>) -> Range<usize> {
        let (frame_bytes, count) = (u64::from(self.frame_bytes), self.frames.len() as u64);
        let end = bytes.end.div_ceil(frame_bytes).min(count);
        (bytes.start / frame_bytes).min(end) as usize..end as usize
    }
}

/// A data file that is being read. Each byte is checked before it is passed on.
pub(super) struct Object<'a> {
    folder: &'a Folder,
    key: String,
    pub(super) path: PathBuf,
    table: Table,
    table_bytes: Vec<u8>,
    _buffers: Lease,
}

fn read_failure(error: io::Error, path: &Path, offset: u64) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::corrupt(path, offset as usize, "the file is shorter than its record says"),
        _ => Error::io("read", path, error),
    }
}

impl<'a> Object<'a> {
    pub(super) fn open(folder: &'a Folder, budget: &Budget, stored: &Stored) -> Result<Self> {
        let (key, path, mut table_bytes) = (stored.name().key(), folder.path(stored.name()), Vec::new());
        let start = stored.bytes.saturating_sub(stored.table_bytes);
        let read = folder.0.open(&key, Some(start..stored.bytes))?.read_to_end(&mut table_bytes);
        read.map_err(|error| read_failure(error, &path, start))?;
        // Unsealed first, so that a newer format is refused as that and not as damage.
        let table: Table = seal::unseal(MAGIC, &table_bytes, &path)?;
        if xxh3_128(&table_bytes) != stored.table_digest || !table.is_sound(start) {
            return Err(Error::corrupt(&path, start as usize, "it is not the file that its record describes"));
        }
        Ok(Self { folder, key, path, _buffers: budget.lease(3 * table.frame_bytes as usize), table, table_bytes })
    }

    pub(super) fn table_bytes(&self) -> &[u8] {
        &self.table_bytes
    }

    /// The frames that a store with `groups` needs, or `None` if they are nearly all.
    pub(super) fn frames_for(&self, groups: KeyGroups) -> Option<[Range<usize>; 2]> {
        let [rows, rest] = self.table.layout.partial_ranges(groups)?.map(|bytes| self.table.frames_of(bytes));
        let rest = rest.start.max(rows.end)..self.table.frames.len();
        Some([rows, rest])
    }

    pub(super) fn all_frames(&self) -> Range<usize> {
        0..self.table.frames.len()
    }

    /// Passes each of `frames` to `visit` with its number, as it is stored.
    pub(super) fn read_stored(
        &self,
        frames: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if frames.is_empty() {
            return Ok(());
        }
        let (mut offset, mut buffer) = (self.table.offset_of(frames.start), vec![0; self.table.frame_bytes as usize]);
        let mut source = self.folder.0.open(&self.key, Some(offset..self.table.offset_of(frames.end)))?;
        for at in frames {
            let Frame { stored_bytes, checksum } = self.table.frames[at];
            let stored = &mut buffer[..stored_bytes as usize];
            source.read_exact(stored).map_err(|error| read_failure(error, &self.path, offset))?;
            if xxh3_64(stored) != checksum {
                return Err(Error::corrupt(&self.path, offset as usize, "the checksum of a frame does not match"));
            }
            visit(at, stored)?;
            offset += u64::from(stored_bytes);
        }
        Ok(())
    }

    /// Passes the content of each of `frames` to `visit`, with its offset in the SST file and its stored length.
    pub(super) fn read(
        &self,
        frames: Range<usize>,
        mut visit: impl FnMut(u64, &[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let mut decompressor = zstd::bulk::Decompressor::new().during("decompress", &self.path)?;
        let mut part = Vec::new();
        self.read_stored(frames, |at, stored| {
            let (offset, len) = (at as u64 * u64::from(self.table.frame_bytes), self.table.part_bytes(at));
            if stored.len() == len {
                return visit(offset, stored, len as u64);
            }
            part.resize(len, 0);
            if decompressor.decompress_to_buffer(stored, &mut part[..]).ok() != Some(len) {
                return Err(Error::corrupt(
                    &self.path,
                    self.table.offset_of(at) as usize,
                    "a frame does not decompress",
                ));
            }
            visit(offset, &part, stored.len() as u64)
        })
    }
}
