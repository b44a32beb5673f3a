//! An SST file as a checkpoint stores it: in frames that are compressed one by one, then a table of those frames.
//!
//! Frames end where key groups do, and the table says which groups need each, so a store can fetch only its share.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::checksum_matches;
use super::compression::{ZSTD_LEVEL, compressed_bytes_max};
use super::layout::{Extent, FOREIGN_SHARE_MIN};
use super::manifest::FileId;
use super::row::KeyGroups;
use super::seal::{self, Magic};
use crate::error::{Error, IoContext, Result};

const MAGIC: Magic = *b"SILT.OBJ";
pub(crate) const FRAME_BYTES_MAX: usize = 256 << 10;
/// After a frame that does not compress, this many are stored without a try.
const FRAMES_SKIPPED: u32 = 7;

/// Identifies the packed copy of an SST file, and guards all its bytes. Keep it beside the manifest, through any
/// serde format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packed {
    /// The SST file that it holds.
    pub file: FileId,
    /// Its length.
    pub bytes: u64,
    /// The table is at the end, and holds a checksum for everything before it.
    table_bytes: u64,
    #[serde(with = "postcard::fixint::le")]
    table_digest: u128,
}

impl Packed {
    /// The record of a file that has come without one, or `None` if it is not packed. It does not know the file's id.
    pub(crate) fn of_file(file: &[u8], path: &Path) -> Result<Option<Self>> {
        if !file.ends_with(&MAGIC) {
            return Ok(None);
        }
        let (_, offset): (Vec<Frame>, _) = seal::unseal_end(MAGIC, file, path)?;
        let (bytes, table) = (file.len() as u64, &file[offset..]);
        Ok(Some(Self {
            file: FileId::new(0, 0),
            bytes,
            table_bytes: table.len() as u64,
            table_digest: xxh3_128(table),
        }))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Frame {
    /// The key groups that need it.
    first_group: u16,
    last_group: u16,
    /// The length of its part of the SST file.
    bytes: u32,
    /// It is compressed exactly if this is less.
    stored_bytes: u32,
    #[serde(with = "postcard::fixint::le")]
    checksum: u64,
}

/// Receives packed bytes, with the number of the SST file's bytes that they stand for.
type Sink<'a> = &'a mut dyn FnMut(&[u8], u64) -> Result<()>;

/// Packs an SST file that is pushed front to back.
pub(crate) struct Packer {
    /// All frames. Those from `done` on lack their stored length and checksum.
    frames: Vec<Frame>,
    done: usize,
    pending: Vec<u8>,
    packed: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    skipped: u32,
}

impl Packer {
    pub(crate) fn new(extents: Vec<Extent>, frame_bytes_max: usize) -> io::Result<Self> {
        let mut frames = Vec::new();
        for Extent { first: first_group, last: last_group, bytes } in extents {
            let count = bytes.div_ceil(frame_bytes_max as u64);
            let lengths = (0..count).map(|at| ((bytes + at) / count) as u32);
            frames.extend(lengths.map(|bytes| Frame { first_group, last_group, bytes, stored_bytes: 0, checksum: 0 }));
        }
        let (packed, compressor) = (vec![0; frame_bytes_max], zstd::bulk::Compressor::new(ZSTD_LEVEL)?);
        Ok(Self { frames, done: 0, pending: Vec::new(), packed, compressor, skipped: 0 })
    }

    pub(crate) fn push(&mut self, mut bytes: &[u8], sink: Sink<'_>) -> Result<()> {
        while let Some(frame) = self.frames.get_mut(self.done).filter(|_| !bytes.is_empty()) {
            let mut part;
            (part, bytes) = bytes.split_at(bytes.len().min(frame.bytes as usize - self.pending.len()));
            if part.len() < frame.bytes as usize {
                self.pending.extend_from_slice(part);
                if self.pending.len() < frame.bytes as usize {
                    break;
                }
                part = &self.pending;
            }
            if self.skipped > 0 {
                self.skipped -= 1;
            } else {
                // If the frame shrinks too little, it does not fit and this fails.
                let room = &mut self.packed[..compressed_bytes_max(part.len())];
                match self.compressor.compress_to_buffer(part, room) {
                    Ok(len) => part = &self.packed[..len],
                    Err(_) => self.skipped = FRAMES_SKIPPED,
                }
            }
            (frame.stored_bytes, frame.checksum) = (part.len() as u32, xxh3_64(part));
            sink(part, frame.bytes.into())?;
            self.pending.clear();
            self.done += 1;
        }
        Ok(())
    }

    pub(crate) fn finish(self, file: FileId, sink: Sink<'_>) -> Result<Packed> {
        assert_eq!(self.done, self.frames.len(), "the extents cover the file");
        let table = seal::seal(MAGIC, &self.frames);
        sink(&table, 0)?;
        let table_bytes = table.len() as u64;
        Ok(Packed {
            file,
            bytes: stored_bytes(&self.frames) + table_bytes,
            table_bytes,
            table_digest: xxh3_128(&table),
        })
    }
}

fn stored_bytes(frames: &[Frame]) -> u64 {
    frames.iter().map(|frame| u64::from(frame.stored_bytes)).sum()
}

/// Reads a packed file through `open`, which gives a range of it. Each byte is checked before it is passed on.
pub(crate) struct Unpacker<'a, F> {
    open: F,
    path: &'a Path,
    frames: Vec<Frame>,
    table: Vec<u8>,
}

fn read_failure(error: io::Error, path: &Path, offset: u64) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::corrupt(path, offset as usize, "the file is shorter than its record says"),
        _ => Error::io("read", path, error),
    }
}

impl<'a, F: Fn(Range<u64>) -> Result<R>, R: Read> Unpacker<'a, F> {
    pub(crate) fn open(packed: &Packed, path: &'a Path, open: F) -> Result<Self> {
        let (start, mut table) = (packed.bytes.saturating_sub(packed.table_bytes), Vec::new());
        // The buffer grows with the bytes that arrive, whatever length the record claims.
        let read = open(start..packed.bytes)?.take(packed.table_bytes).read_to_end(&mut table);
        read.map_err(|error| read_failure(error, path, start))?;
        // Unsealed first, so that a newer format is refused as that and not as damage.
        let frames: Vec<Frame> = seal::unseal(MAGIC, &table, path).map_err(|mut error| {
            if let Error::Corrupt { offset, .. } = &mut error {
                *offset += start;
            }
            error
        })?;
        // This also keeps a forged table from making a reader allocate more than a frame.
        let sound = |it: &Frame| (1..=it.bytes).contains(&it.stored_bytes) && it.bytes as usize <= FRAME_BYTES_MAX;
        let described =
            table.len() as u64 == packed.table_bytes && checksum_matches(xxh3_128(&table), packed.table_digest);
        if !described || !frames.iter().all(sound) || stored_bytes(&frames) != start {
            return Err(Error::corrupt(path, start as usize, "it is not the file that its record describes"));
        }
        Ok(Self { open, path, frames, table })
    }

    /// The end of the packed file, after its frames.
    pub(crate) fn table(&self) -> &[u8] {
        &self.table
    }

    /// The memory that reading takes.
    pub(crate) fn buffer_bytes(&self) -> usize {
        3 * self.frames.iter().map(|frame| frame.bytes as usize).max().unwrap_or(0)
    }

    /// Passes the frames that `wanted` selects to `visit`, with their offsets in the packed file and in the SST file.
    fn each(
        &self,
        wanted: impl Fn(&Frame) -> bool,
        mut visit: impl FnMut(&Frame, [u64; 2], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut offset, mut file_offset, mut stored) = (0, 0, Vec::new());
        for frames in self.frames.chunk_by(|a, b| wanted(a) == wanted(b)) {
            let range = offset..offset + stored_bytes(frames);
            let mut source = wanted(&frames[0]).then(|| (self.open)(range)).transpose()?;
            for frame in frames {
                if let Some(source) = &mut source {
                    stored.resize(frame.stored_bytes as usize, 0);
                    source.read_exact(&mut stored).map_err(|error| read_failure(error, self.path, offset))?;
                    if !checksum_matches(xxh3_64(&stored), frame.checksum) {
                        return Err(Error::corrupt(self.path, offset as usize, "a frame's checksum does not match"));
                    }
                    visit(frame, [offset, file_offset], &stored)?;
                }
                offset += u64::from(frame.stored_bytes);
                file_offset += u64::from(frame.bytes);
            }
        }
        Ok(())
    }

    /// Passes the whole packed file to `sink`, as it is, once each part has passed its checksum.
    pub(crate) fn copy(&self, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.each(|_| true, |_, _, stored| sink(stored))?;
        sink(&self.table)
    }

    /// Passes parts of the SST file to `visit`, each with its offset and its stored length: those that `groups` need,
    /// or all if that is nearly the same.
    pub(crate) fn unpack(&self, groups: KeyGroups, mut visit: impl FnMut(u64, &[u8], u64) -> Result<()>) -> Result<()> {
        let needed = |frame: &Frame| frame.first_group <= groups.last().0 && groups.first().0 <= frame.last_group;
        let foreign: u64 = self.frames.iter().filter(|it| !needed(it)).map(|it| u64::from(it.stored_bytes)).sum();
        let whole = (foreign as f64) < FOREIGN_SHARE_MIN * stored_bytes(&self.frames) as f64;
        let mut decompressor = zstd::bulk::Decompressor::new().during("decompress", self.path)?;
        let mut part = Vec::new();
        self.each(
            |frame| whole || needed(frame),
            |frame, [offset, file_offset], stored| {
                if frame.stored_bytes == frame.bytes {
                    return visit(file_offset, stored, stored.len() as u64);
                }
                // Whatever size the frame declares, no more than this is written.
                part.resize(frame.bytes as usize, 0);
                if decompressor.decompress_to_buffer(stored, &mut part[..]).ok() != Some(part.len()) {
                    return Err(Error::corrupt(self.path, offset as usize, "a frame does not decompress"));
                }
                visit(file_offset, &part, stored.len() as u64)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Unpacks one frame with checksums that match, and returns the lengths of the parts.
    fn unpack(stored: &[u8], bytes: u32, table_bytes: Option<u64>) -> Result<Vec<usize>> {
        let (stored_bytes, checksum) = (stored.len() as u32, xxh3_64(stored));
        let table = seal::seal(MAGIC, &vec![Frame { first_group: 0, last_group: 0, bytes, stored_bytes, checksum }]);
        let (file, table_bytes) = ([stored, &table].concat(), table_bytes.unwrap_or(table.len() as u64));
        let bytes = stored.len() as u64 + table_bytes;
        let packed = Packed { file: FileId::new(1, 1), bytes, table_bytes, table_digest: xxh3_128(&table) };
        let mut lengths = Vec::new();
        let unpacker = Unpacker::open(&packed, "file".as_ref(), |range| Ok(&file[range.start as usize..]))?;
        unpacker.unpack(KeyGroups::ALL, |_, part, _| {
            lengths.push(part.len());
            Ok(())
        })?;
        Ok(lengths)
    }

    #[test]
    fn a_bomb_is_refused_whatever_length_it_admits_to() {
        let zeros = |bytes: u32| zstd::encode_all(io::repeat(0).take(bytes.into()), 1).unwrap();
        let (most, bomb) = (FRAME_BYTES_MAX as u32, zeros(64 << 20));
        assert_eq!(unpack(&zeros(most), most, None).unwrap(), [FRAME_BYTES_MAX]);
        assert!(matches!(unpack(&bomb, most, None), Err(Error::Corrupt { check, .. }) if check.contains("decompress")));
        assert!(matches!(unpack(&bomb, 64 << 20, None), Err(Error::Corrupt { check, .. }) if check.contains("record")));
    }

    #[test]
    fn a_forged_table_length_allocates_nothing() {
        let error = unpack(b"frame", 5, Some(1 << 60)).unwrap_err();
        assert!(matches!(error, Error::Corrupt { .. }), "{error}");
    }
}
