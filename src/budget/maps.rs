//! Counts memory mappings. The kernel allows a process only so many, and past that every allocation fails.
//!
//! A quarter of the cap is for pages of memory, which are reclaimed like bytes. The rest is for files: as they grow
//! in number, stores first merge small ones, then writers wait for that, and at the cap no more are opened.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Budget;
use crate::fs::{Mapped, resident_bytes};
use crate::sync::Mutex;

/// A smaller file is read whole at little more cost than one page.
const SPLIT_BYTES_MIN: usize = 256 << 10;

pub(crate) struct Maps {
    pub(super) max: AtomicUsize,
    pub(super) pages: AtomicUsize,
    /// The length of each mapping of a file, by address. A large file has two.
    files: Mutex<BTreeMap<usize, u64>>,
}

impl Maps {
    pub(super) fn new(max: usize) -> Self {
        Self { max: max.into(), pages: 0.into(), files: Mutex::default() }
    }

    fn files_max(&self) -> usize {
        self.max.load(Relaxed) / 4 * 3
    }

    /// A large budget needs `huge_pages` however few stores share it, so those come on top.
    pub(super) fn has_too_many_pages(&self, huge_pages: usize) -> bool {
        self.pages.load(Relaxed) > self.max.load(Relaxed) / 5 + huge_pages
    }

    /// Whether stores should merge their small files.
    pub(crate) fn is_crowded(&self) -> bool {
        self.files.lock().len() > self.files_max() / 4 * 3
    }

    /// Whether writers should wait, since the mappings that are left are for flushes and compactions.
    pub(crate) fn is_used_up(&self) -> bool {
        self.files.lock().len() > self.files_max() / 8 * 7
    }

    pub(crate) fn refusal(&self) -> io::Error {
        let max = self.max.load(Relaxed);
        io::Error::new(io::ErrorKind::OutOfMemory, format!("the budget's {max} memory mappings are used up"))
    }

    /// The number of mappings of files, and their length.
    pub(super) fn files(&self) -> (usize, u64) {
        let files = self.files.lock();
        (files.len(), files.values().sum())
    }

    pub(super) fn resident_bytes(&self) -> Option<u64> {
        let files = self.files.lock().clone();
        resident_bytes(|address| files.contains_key(&address))
    }
}

/// A mapped file that counts against a budget until this is dropped.
pub(crate) struct MapLease {
    pub(crate) mapped: Mapped,
    /// The address of the second mapping.
    tail: Option<usize>,
    budget: Budget,
}

impl MapLease {
    pub(crate) fn new(budget: &Budget, mapped: Mapped) -> io::Result<Self> {
        if let Some(address) = mapped.address() {
            let mut files = budget.maps().files.lock();
            if files.len() >= budget.maps().files_max() {
                return Err(budget.maps().refusal());
            }
            files.insert(address, mapped.bytes().len() as u64);
        }
        Ok(Self { mapped, tail: None, budget: budget.clone() })
    }

    /// Stops the kernel from reading around each fault in about the first `bytes`, which makes a cold lookup several
    /// times slower. That takes a second mapping, so it is left undone where those are scarce.
    pub(crate) fn expect_random_reads(&mut self, bytes: usize) {
        let Some(address) = self.mapped.address().filter(|_| bytes >= SPLIT_BYTES_MIN) else { return };
        let maps = self.budget.maps();
        let mut files = maps.files.lock();
        if files.len() < maps.files_max() / 2
            && let Some(head_bytes) = self.mapped.expect_random_reads(bytes)
            && let tail_bytes @ 1.. = self.mapped.bytes().len() - head_bytes
        {
            files.extend([(address, head_bytes as u64), (address + head_bytes, tail_bytes as u64)]);
            self.tail = Some(address + head_bytes);
        }
    }
}

impl Drop for MapLease {
    fn drop(&mut self) {
        for address in self.mapped.address().iter().chain(&self.tail) {
            self.budget.maps().files.lock().remove(address);
        }
    }
}
