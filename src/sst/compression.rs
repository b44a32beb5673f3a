//! Values that are compressed one by one, with a dictionary for each state of a file.
//!
//! A dictionary gives a short value what a block of its neighbours would. Keys and framing stay as they are, so a
//! lookup decompresses only what it returns, and a merge copies a value without decompressing it.

use std::cell::RefCell;
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;
use zstd::zstd_safe::{self, CParameter, DCtx, DDict, zstd_sys};

use super::entry::Entry;
use super::table::Table;
use crate::error::Result;
use crate::weak_map::WeakMap;

/// The longest value that may be compressed, which bounds what a reader allocates.
const COMPRESSED_VALUE_BYTES_MAX: usize = 4 << 20;
/// A frame's header would take what a shorter value can gain.
pub(crate) const COMPRESSED_VALUE_BYTES_MIN: usize = 16;
/// Every file repeats it, and a larger one gains nothing on short records.
const DICTIONARY_BYTES: usize = 2 << 10;
const BUFFER_BYTES_KEPT: usize = 128 << 10;
/// The fastest level that still codes entropy, which is most of the gain on keys and numbers.
pub(super) const ZSTD_LEVEL: i32 = 1;
/// Every frame begins with this, so it is not stored.
const MAGIC: [u8; 4] = zstd_safe::MAGICNUMBER.to_le_bytes();

/// Files share a dictionary in memory too, since its decoding tables are fifteen times its size.
static OPEN: Mutex<WeakMap<u128, Dictionary>> = Mutex::new(WeakMap::new());

pub(crate) struct Dictionary {
    bytes: Box<[u8]>,
    decoder: DDict<'static>,
}

impl Dictionary {
    /// Equal bytes give the same dictionary. It is `None` if they are not one.
    pub(super) fn of(bytes: Vec<u8>) -> Option<Arc<Self>> {
        let (digest, mut open) = (xxh3_128(&bytes), OPEN.lock());
        open.get(&digest)
            .or_else(|| Some(open.insert(digest, Self { decoder: DDict::try_create(&bytes)?, bytes: bytes.into() })))
    }

    /// The fronts of the first samples become its content, and the others give its statistics. zstd's own search for
    /// content takes tens of milliseconds and several megabytes, and the values of a state are alike enough without it.
    #[allow(unsafe_code)]
    pub(crate) fn train(samples: &[Vec<u8>]) -> Option<Arc<Self>> {
        let (mut content, mut rest) = (Vec::<u8>::new(), samples);
        while content.len() < DICTIONARY_BYTES && rest.len() > samples.len() / 2 {
            content.extend(rest.split_off_first()?.iter().take(DICTIONARY_BYTES / 4));
        }
        let (bodies, lengths) = (rest.concat(), Vec::from_iter(rest.iter().map(Vec::len)));
        let mut bytes = vec![0; DICTIONARY_BYTES];
        // zstd cuts it further, to make room for the statistics.
        content.truncate(DICTIONARY_BYTES);
        // SAFETY: each pointer comes with the length of its own vector, and `lengths` add up to that of `bodies`.
        let len = unsafe {
            zstd_sys::ZDICT_finalizeDictionary(
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                content.as_ptr().cast(),
                content.len(),
                bodies.as_ptr().cast(),
                lengths.as_ptr(),
                lengths.len().try_into().ok().filter(|count| *count > 0)?,
                zstd_sys::ZDICT_params_t { compressionLevel: ZSTD_LEVEL, notificationLevel: 0, dictID: 0 },
            )
        };
        // An error code is larger than any length.
        Self::of(bytes.get(..len)?.to_vec())
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.decoder.sizeof()
    }

    #[inline(never)]
    fn decompress<'b>(&self, stored: &[u8], buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));
        buffer.clear();
        // Readers keep their buffer, which must not stay as large as the largest value.
        buffer.shrink_to(BUFFER_BYTES_KEPT.max(stored.len()));
        buffer.extend_from_slice(&MAGIC);
        buffer.extend_from_slice(Some(stored).filter(|it| it.len() <= COMPRESSED_VALUE_BYTES_MAX)?);
        let (start, len) = (buffer.len(), zstd_safe::get_frame_content_size(buffer).ok()??);
        buffer.resize(start + usize::try_from(len).ok().filter(|len| *len <= COMPRESSED_VALUE_BYTES_MAX)?, 0);
        let (frame, value) = buffer.split_at_mut(start);
        let written = CONTEXT.with_borrow_mut(|context| context.decompress_using_ddict(value, frame, &self.decoder));
        (written == Ok(value.len())).then_some(value)
    }
}

impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dictionary").finish_non_exhaustive()
    }
}

pub(super) fn serialize<S: Serializer>(dictionary: &Option<Arc<Dictionary>>, out: S) -> Result<S::Ok, S::Error> {
    dictionary.as_ref().map(|dictionary| &dictionary.bytes).serialize(out)
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Arc<Dictionary>>, D::Error> {
    let dictionary = |bytes| Dictionary::of(bytes).ok_or_else(|| D::Error::custom("not a dictionary"));
    Option::deserialize(input)?.map(dictionary).transpose()
}

/// An entry whose value may still be compressed.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    /// Its value is as long as it is in the file, and of no other use.
    pub(crate) entry: Entry<'a>,
    pub(super) compressed: Option<(&'a Table, &'a Arc<Dictionary>)>,
}

impl<'a> From<Entry<'a>> for Stored<'a> {
    #[inline(always)]
    fn from(entry: Entry<'a>) -> Self {
        Self { entry, compressed: None }
    }
}

impl<'a> Stored<'a> {
    /// The entry with its true value, which may lie in `buffer`.
    #[inline(always)]
    pub(crate) fn open<'b>(self, buffer: &'b mut Vec<u8>) -> Result<Entry<'b>>
    where
        'a: 'b,
    {
        let Some((table, dictionary)) = self.compressed else { return Ok(self.entry) };
        let stored = self.entry.value.unwrap_or_default();
        let value = dictionary.decompress(stored, buffer);
        Ok(Entry {
            value: Some(value.ok_or_else(|| table.corrupt(stored, "a value does not decompress"))?),
            ..self.entry
        })
    }

    #[inline(always)]
    pub(crate) fn map_key(&self) -> &'a [u8] {
        self.entry.map_key()
    }

    #[inline(always)]
    pub(crate) fn is_compressed(&self) -> bool {
        self.compressed.is_some()
    }

    /// For a file that has the same dictionary.
    #[inline(always)]
    pub(crate) fn as_it_is(self) -> Encoded<'a, 'a> {
        Encoded::new(self.entry, self.entry.value, self.compressed.map(|(_, dictionary)| dictionary))
    }
}

/// An entry as it is to be written. Its key outlives its value.
#[derive(Clone, Copy)]
pub(crate) struct Encoded<'k, 'v> {
    pub(super) key: Option<&'k [u8]>,
    value: Option<&'v [u8]>,
    stamp_ms: Option<i64>,
    /// What the value is compressed with.
    pub(super) dictionary: Option<&'v Arc<Dictionary>>,
}

impl<'k: 'v, 'v> Encoded<'k, 'v> {
    #[inline(always)]
    fn new(entry: Entry<'k>, value: Option<&'v [u8]>, dictionary: Option<&'v Arc<Dictionary>>) -> Self {
        Self { key: entry.key, value, stamp_ms: entry.stamp_ms, dictionary }
    }

    #[inline(always)]
    pub(super) fn entry(&self) -> Entry<'v> {
        Entry { key: self.key, value: self.value, stamp_ms: self.stamp_ms }
    }
}

impl<'a> From<Entry<'a>> for Encoded<'a, 'a> {
    #[inline(always)]
    fn from(entry: Entry<'a>) -> Self {
        Self::new(entry, entry.value, None)
    }
}

/// Brings entries into the form that the file which is being written has for their state.
#[derive(Default)]
pub(crate) struct Encoder {
    dictionary: Option<Arc<Dictionary>>,
    /// Longer values are compressed only if they come so.
    value_bytes_max: usize,
    /// It has `dictionary` loaded, if it exists.
    compressor: Option<zstd::bulk::Compressor<'static>>,
    value: Vec<u8>,
    frame: Vec<u8>,
    /// What it has gained on values that came uncompressed.
    pub(crate) saved_bytes: u64,
    /// Whether it has left a value uncompressed for being too long.
    pub(crate) passed_over: bool,
}

impl Encoder {
    /// Without a dictionary, values are decompressed.
    pub(crate) fn select(&mut self, dictionary: Option<&Arc<Dictionary>>, value_bytes_max: usize) {
        if self.dictionary.as_ref().map(Arc::as_ptr) != dictionary.map(Arc::as_ptr) {
            (self.dictionary, self.compressor) = (dictionary.cloned(), None);
        }
        self.value_bytes_max = value_bytes_max.min(COMPRESSED_VALUE_BYTES_MAX);
    }

    #[inline(always)]
    pub(crate) fn compresses(&self) -> bool {
        self.dictionary.is_some()
    }

    #[inline(always)]
    pub(crate) fn encode<'k: 'v, 'v>(&'v mut self, stored: Stored<'k>) -> Result<Encoded<'k, 'v>> {
        if self.dictionary.as_ref().map(Arc::as_ptr) == stored.compressed.map(|(_, it)| Arc::as_ptr(it)) {
            return Ok(stored.as_it_is());
        }
        self.recode(stored)
    }

    #[inline(never)]
    fn recode<'k: 'v, 'v>(&'v mut self, stored: Stored<'k>) -> Result<Encoded<'k, 'v>> {
        let Self { dictionary, value_bytes_max, compressor, value, frame, saved_bytes, passed_over } = self;
        let value = stored.open(value)?.value;
        if let Some((dictionary, value)) = dictionary.as_ref().zip(value)
            && value.len() >= COMPRESSED_VALUE_BYTES_MIN
        {
            if value.len() > *value_bytes_max && !stored.is_compressed() {
                *passed_over = true;
            } else if let Ok(frame) = compress(compressor, dictionary, value, frame) {
                *saved_bytes += if stored.is_compressed() { 0 } else { (value.len() - frame.len()) as u64 };
                return Ok(Encoded::new(stored.entry, Some(frame), Some(dictionary)));
            }
        }
        Ok(Encoded::new(stored.entry, value, None))
    }
}

/// The most that `bytes` may take compressed. They must shrink by an eighth to be worth decompressing.
pub(super) fn compressed_bytes_max(bytes: usize) -> usize {
    bytes - bytes.div_ceil(8)
}

/// Fails if the value shrinks too little.
fn compress<'f>(
    compressor: &mut Option<zstd::bulk::Compressor<'static>>,
    dictionary: &Dictionary,
    value: &[u8],
    frame: &'f mut Vec<u8>,
) -> io::Result<&'f [u8]> {
    let compressor = match compressor {
        Some(compressor) => compressor,
        None => {
            let mut new = zstd::bulk::Compressor::with_dictionary(ZSTD_LEVEL, &dictionary.bytes)?;
            new.set_parameter(CParameter::DictIdFlag(false))?;
            compressor.insert(new)
        }
    };
    frame.clear();
    frame.reserve(zstd_safe::compress_bound(value.len()));
    compressor.compress_to_buffer(value, frame)?;
    let stored = frame.strip_prefix(&MAGIC).filter(|stored| stored.len() <= compressed_bytes_max(value.len()));
    stored.ok_or_else(|| io::ErrorKind::FileTooLarge.into())
}
