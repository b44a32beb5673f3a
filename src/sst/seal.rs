//! The trailer that ends every file: it names the file's kind and format version, and guards a postcard record.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;
use zerocopy::little_endian::{U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::error::{Error, Result};

pub(crate) const FORMAT_VERSION: u32 = 1;

pub(crate) type Magic = [u8; 8];

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Trailer {
    record_bytes: U64,
    digest: U128,
    version: U32,
    magic: Magic,
}

pub(crate) fn seal(magic: Magic, record: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_vec(record).expect("our records have known lengths");
    let trailer = Trailer {
        record_bytes: (bytes.len() as u64).into(),
        digest: xxh3_128(&bytes).into(),
        version: FORMAT_VERSION.into(),
        magic,
    };
    bytes.extend_from_slice(trailer.as_bytes());
    bytes
}

/// Reads the record at the end of `file`, and returns it with its offset.
pub(super) fn unseal_end<T: DeserializeOwned>(magic: Magic, file: &[u8], path: &Path) -> Result<(T, usize)> {
    let (front, trailer) =
        Trailer::ref_from_suffix(file).map_err(|_| Error::corrupt(path, 0, "it is too short to hold a trailer"))?;
    if trailer.magic != magic {
        return Err(Error::corrupt(path, file.len() - magic.len(), "it does not end in the magic bytes of its kind"));
    }
    if trailer.version != FORMAT_VERSION {
        let found = trailer.version.get();
        return Err(Error::UnknownVersion { path: path.to_owned(), found, supported: FORMAT_VERSION });
    }
    let offset = (front.len() as u64)
        .checked_sub(trailer.record_bytes.get())
        .ok_or_else(|| Error::corrupt(path, front.len(), "the record is longer than the file"))?
        as usize;
    if !super::checksum_matches(xxh3_128(&front[offset..]), trailer.digest.get()) {
        return Err(Error::corrupt(path, offset, "the record's digest does not match"));
    }
    match postcard::take_from_bytes(&front[offset..]) {
        Ok((record, [])) => Ok((record, offset)),
        _ => Err(Error::corrupt(path, offset, "the record is malformed")),
    }
}

/// Reads a file that is one record.
pub(crate) fn unseal<T: DeserializeOwned>(magic: Magic, file: &[u8], path: &Path) -> Result<T> {
    match unseal_end(magic, file, path)? {
        (record, 0) => Ok(record),
        _ => Err(Error::corrupt(path, 0, "there are bytes before the record")),
    }
}
