//! The stored formats: SST files and manifests. `sst-format.md` is their specification.
//!
//! Readers here trust nothing. Every byte passes a checksum before it decides an answer, and bytes that pass a
//! checksum but break the format give an error, never a panic.

mod compression;
mod cursor;
mod entry;
mod filter;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod index;
mod layout;
mod line;
mod manifest;
mod meta;
mod packed;
mod per_group;
mod piece;
mod row;
pub(crate) mod seal;
mod table;
#[cfg(test)]
mod tests;
mod varint;
mod writer;

pub(crate) use compression::{COMPRESSED_VALUE_BYTES_MIN, Dictionary, Encoder, Stored};
pub(crate) use cursor::{PieceCursor, RowCursor};
pub(crate) use entry::Entry;
pub(crate) use filter::Probe;
pub(crate) use layout::FOREIGN_SHARE_MIN;
pub(crate) use line::Lines;
pub use manifest::{FileId, FileInfo, Manifest};
pub(crate) use manifest::{Horizon, ManifestData, SliceRecord, StateRecord};
pub(crate) use meta::{Section, StateMeta};
pub use packed::Packed;
pub(crate) use packed::{FRAME_BYTES_MAX, Packer, Unpacker};
pub(crate) use per_group::PerGroup;
pub(crate) use piece::{Hides, Piece};
pub use row::{KeyGroup, KeyGroups, RowKind};
pub(crate) use row::{Row, Span, key_hash};
pub(crate) use table::Table;
pub(crate) use writer::{RowWriter, TableState, TableWriter};

/// Compares checksums. A fuzzer cannot forge them, so its builds accept any and reach the decoders behind them.
#[inline(always)]
fn checksum_matches<T: PartialEq>(computed: T, stored: T) -> bool {
    cfg!(fuzzing) || computed == stored
}
