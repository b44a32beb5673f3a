//! An allocator for all targets that fails a run which believes a forged length.

use std::alloc::{GlobalAlloc, Layout, System};

/// No input is larger than a few kilobytes.
const ALLOCATION_BYTES_MAX: usize = 16 << 20;

struct Frugal;

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

// SAFETY: it passes each call on to the system's allocator, or refuses it.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same for both.
        if layout.size() > ALLOCATION_BYTES_MAX { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: every pointer came from the system's allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}
