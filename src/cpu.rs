//! Small primitives close to the processor.
#![allow(unsafe_code)]

/// Starts loading the cache line of `bytes[at]`, so that independent misses overlap. `at` may be out of bounds.
#[inline(always)]
pub(crate) fn prefetch(bytes: &[u8], at: usize) {
    let address = bytes.as_ptr().wrapping_add(at);
    // SAFETY: a prefetch has no effect that a program can observe, and does not fault on any address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Starts reading the pages of a mapped file that `bytes` lie in, and no others, unless they are in memory.
pub(crate) fn read_ahead(bytes: &[u8]) {
    #[cfg(target_os = "linux")]
    // The kernel may cut a longer request short.
    for bytes in bytes.chunks(120 << 10) {
        let into_page = bytes.as_ptr().addr() % rustix::param::page_size();
        let start = bytes.as_ptr().wrapping_sub(into_page).cast_mut();
        // SAFETY: this advice changes no byte in any kind of memory, and a refusal only makes the read slower.
        unsafe { libc::madvise(start.cast(), into_page + bytes.len(), libc::MADV_WILLNEED) };
    }
    let _ = bytes;
}

/// Marks the calling thread as background work. It gets its usual share of time, but waking it no longer preempts the
/// thread that woke it, which would turn the start of a checkpoint into a pause of milliseconds.
pub(crate) fn yield_to_wakers() {
    // SAFETY: the parameters are plain integers that outlive the call, and 0 is the calling thread. A refusal leaves
    // the thread as it was.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
    }
}

/// Up to 16 bytes as a zero-padded little-endian number.
#[inline(always)]
pub(crate) fn load_short(bytes: &[u8]) -> Option<u128> {
    // The first and the last few bytes, which overlap unless there are twice that many.
    let (len, join) =
        (bytes.len(), |first: u64, last: u64, at: usize| u128::from(first) | u128::from(last) << (8 * at));
    Some(match len {
        0 => 0,
        1..4 => join(bytes[0].into(), bytes[len - 1].into(), len - 1) | join(0, bytes[len / 2].into(), len / 2),
        4..8 => join(
            u32::from_le_bytes(*bytes.first_chunk()?).into(),
            u32::from_le_bytes(*bytes.last_chunk()?).into(),
            len - 4,
        ),
        8..=16 => join(u64::from_le_bytes(*bytes.first_chunk()?), u64::from_le_bytes(*bytes.last_chunk()?), len - 8),
        _ => return None,
    })
}

/// Bytes to be hashed. Short ones come with their value, which the caller may have without reading them back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loaded<'a> {
    pub(crate) bytes: &'a [u8],
    /// What [`load_short`] gives for `bytes`.
    pub(crate) short: Option<u128>,
}

impl<'a> Loaded<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, short: load_short(bytes) }
    }
}
