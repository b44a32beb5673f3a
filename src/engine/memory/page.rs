//! Memory straight from the kernel. The allocator never sees it, so what the budget gives up really is given up.

use std::alloc::{Layout, handle_alloc_error};

use memmap2::{MmapMut, MmapOptions};

use crate::budget::Budget;

pub(super) const PAGE_BYTES_MIN: usize = 16 << 10;
/// The size of a huge page. Random reads of a large cache spend half their time on TLB misses without them.
pub(super) const PAGE_BYTES_MAX: usize = 2 << 20;

/// The largest page that is still a small part of `budget`.
pub(super) fn page_bytes_max(budget: &Budget) -> usize {
    (1 << (budget.limit_bytes() / 64).ilog2()).clamp(PAGE_BYTES_MIN, PAGE_BYTES_MAX)
}

/// Zeroed memory.
pub(super) fn allocate(bytes: usize) -> MmapMut {
    let huge = bytes >= PAGE_BYTES_MAX;
    let mut options = MmapOptions::new();
    if !huge {
        options.populate();
    }
    let page = options.len(bytes).map_anon();
    let page = page.unwrap_or_else(|_| handle_alloc_error(Layout::array::<u8>(bytes).unwrap_or(Layout::new::<u8>())));
    #[cfg(target_os = "linux")]
    if huge {
        // Only a hint: a kernel without huge pages refuses it.
        let _ = page.advise(memmap2::Advice::HugePage);
    }
    page
}
