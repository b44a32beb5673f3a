//! Memory straight from the kernel. The allocator never sees it, so what the budget gives up really is given up.

use std::alloc::{Layout, handle_alloc_error};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};

use crate::budget::{Budget, Lease};
use crate::fs::monotonic_now;
use crate::sync::Mutex;

pub(super) const PAGE_BYTES_MIN: usize = 16 << 10;
/// The size of a huge page. Random reads of a large cache are a fifth slower without them.
pub(super) const PAGE_BYTES_MAX: usize = 2 << 20;
const HUGE_PAGE_WAIT_MAX: Duration = Duration::from_millis(1);
const SMALL_PAGES_AFTER_WAIT: u32 = 15;

/// The largest page that is still a small part of `budget`, even if all its stores take two at the same moment.
pub(super) fn page_bytes_max(budget: &Budget) -> usize {
    (1 << (budget.limit_bytes() / 32 / budget.member_count().clamp(2, 16)).ilog2())
        .clamp(PAGE_BYTES_MIN, PAGE_BYTES_MAX)
}

/// Zeroed memory that is worth waiting for a huge page: it is small, and every lookup goes through it.
pub(super) fn allocate_hot(bytes: usize) -> MmapMut {
    map(bytes, bytes >= PAGE_BYTES_MAX)
}

/// Zeroed memory, in a huge page as long as those come quickly.
///
/// They do not where memory is fragmented, or where a hypervisor has to back them first. Small pages are then taken
/// for a while, and the kernel joins them later in its own time.
pub(super) fn allocate(bytes: usize) -> MmapMut {
    static SMALL_PAGES_LEFT: AtomicU32 = AtomicU32::new(0);
    let skip = || SMALL_PAGES_LEFT.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
    if bytes < PAGE_BYTES_MAX || skip().is_ok() {
        return map(bytes, false);
    }
    let (start, mut page) = (monotonic_now(), map(bytes, true));
    page[0] = 0;
    if monotonic_now() - start > HUGE_PAGE_WAIT_MAX {
        SMALL_PAGES_LEFT.store(SMALL_PAGES_AFTER_WAIT, Ordering::Relaxed);
    }
    page
}

fn map(bytes: usize, huge: bool) -> MmapMut {
    let mut options = MmapOptions::new();
    if !huge {
        options.populate();
    }
    let page = options.len(bytes).map_anon();
    let page = page.unwrap_or_else(|_| handle_alloc_error(Layout::array::<u8>(bytes).unwrap_or(Layout::new::<u8>())));
    #[cfg(target_os = "linux")]
    if bytes >= PAGE_BYTES_MAX {
        // Only a hint: a kernel without huge pages refuses it.
        let _ = page.advise(memmap2::Advice::HugePage);
    }
    page
}

/// The pages of the memtable that was flushed last. The next one takes them over, which spares the writer the page
/// faults, most of all right after a checkpoint. They are the first memory to be given back.
pub(super) struct SparePages(Mutex<(Vec<MmapMut>, Lease)>);

impl SparePages {
    pub(super) fn new(budget: &Budget) -> Self {
        Self(Mutex::new((Vec::new(), budget.lease(0))))
    }

    pub(super) fn take(&self, bytes_min: usize) -> Option<MmapMut> {
        let (pages, lease) = &mut *self.0.lock();
        let page = pages.pop_if(|page| page.len() >= bytes_min)?;
        lease.resize_pages(lease.bytes() - page.len(), pages.len());
        Some(page)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.lock().1.bytes()
    }

    /// Keeps `pages` instead of those that it has, and returns whether it had any.
    pub(super) fn replace(&self, pages: Vec<MmapMut>) -> bool {
        let mut spare = self.0.lock();
        spare.1.resize_pages(pages.iter().map(|page| page.len()).sum(), pages.len());
        let old = std::mem::replace(&mut spare.0, pages);
        drop(spare);
        !old.is_empty()
    }
}
