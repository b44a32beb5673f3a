//! Mapped files, and how much of them the process holds in memory.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::Mmap;

/// A whole file for random access, from [`Fs::map_pages`](super::Fs::map_pages).
#[derive(Debug)]
pub struct Mapped {
    bytes: Bytes,
    /// `None` if the bytes are not the kernel's map of a file.
    map: Option<Arc<Mmap>>,
}

struct Owner(Arc<Mmap>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapped {
    #[allow(unsafe_code)]
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: a map is sound while nobody writes to or truncates the file. Siltstone maps only finished files
        // in a working directory that it has locked, and never opens an existing file for writing.
        let map = Arc::new(unsafe { Mmap::map(&File::open(path)?) }?);
        Ok(Self { bytes: Bytes::from_owner(Owner(map.clone())), map: Some(map) })
    }

    pub(crate) fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Where the kernel's map begins, if there is one.
    pub(crate) fn address(&self) -> Option<usize> {
        self.map.as_ref().map(|map| map.as_ptr().addr())
    }

    /// Has a fault in the first `bytes` read only its own page. If the kernel agrees, that part is a mapping of its
    /// own, and this returns its length.
    pub(crate) fn expect_random_reads(&self, bytes: usize) -> Option<usize> {
        #[cfg(target_os = "linux")]
        if let Some(map) = &self.map {
            let bytes = bytes.next_multiple_of(rustix::param::page_size()).min(map.len());
            return map.advise_range(memmap2::Advice::Random, 0, bytes).ok().map(|()| bytes);
        }
        let _ = bytes;
        None
    }

    /// Takes the pages of `range` out of the process. They stay readable, and in the kernel's cache for as
    /// long as it has room.
    #[allow(unsafe_code)]
    pub(crate) fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Some(map) = self.map.as_ref().filter(|map| map.get(range.clone()).is_some()) {
            // SAFETY: the map is shared and read-only, so its pages come back from the file with the same bytes, and
            // the range lies within it. A refusal leaves the pages where they are.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len()) };
        }
    }
}

impl From<Bytes> for Mapped {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, map: None }
    }
}

/// The resident bytes of the maps whose first address `is_wanted`. Only Linux tells.
pub(crate) fn resident_bytes(is_wanted: impl Fn(usize) -> bool) -> Option<u64> {
    let (mut wanted, mut total_kib) = (false, 0);
    for line in BufReader::new(File::open("/proc/self/smaps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        if let Some(start) = line.split_once('-').and_then(|(start, _)| usize::from_str_radix(start, 16).ok()) {
            wanted = is_wanted(start);
        } else if let Some(size) = line.strip_prefix("Rss:").filter(|_| wanted) {
            total_kib += size.split_whitespace().next()?.parse::<u64>().ok()?;
        }
    }
    Some(total_kib << 10)
}
