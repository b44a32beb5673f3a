//! Unsigned LEB128, and the slice-splitting that every decoder here is built from.

#[inline(always)]
pub(super) fn len(value: usize) -> usize {
    if value < 0x80 { 1 } else { value.ilog2() as usize / 7 + 1 }
}

/// Writes `value` at the front of `out` and returns the rest.
#[inline(always)]
pub(super) fn put(mut value: usize, out: &mut [u8]) -> &mut [u8] {
    let mut at = 0;
    while value >= 0x80 {
        out[at] = value as u8 | 0x80;
        value >>= 7;
        at += 1;
    }
    out[at] = value as u8;
    &mut out[at + 1..]
}

#[inline(always)]
pub(super) fn push(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Takes a number of at most five bytes off the front of `bytes`.
#[inline(always)]
pub(super) fn take(bytes: &mut &[u8]) -> Option<usize> {
    let first = *bytes.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    for shift in [7, 14, 21, 28] {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.try_into().ok();
        }
    }
    None
}

/// Takes a length and that many bytes.
#[inline(always)]
pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = take(bytes)?;
    bytes.split_off(..len)
}
