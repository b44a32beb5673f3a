//! What differs between the two wire formats. The encoder and the decoder hold what they share.

use std::borrow::Cow;

use super::error::{CodecError, Result};
use super::out::Out;

/// How a format stores the scalar type `T`.
pub(super) trait Scalar<T> {
    fn put(value: T, out: &mut impl Out);
    /// Reads a value and advances `input` past it.
    fn take(input: &mut &[u8]) -> Result<T>;
}

/// A wire format. `u8`, `bool`, options, tuples and structs are stored alike in all of them.
pub(super) trait Format:
    Scalar<u16>
    + Scalar<u32>
    + Scalar<u64>
    + Scalar<u128>
    + Scalar<i8>
    + Scalar<i16>
    + Scalar<i32>
    + Scalar<i64>
    + Scalar<i128>
    + Scalar<f32>
    + Scalar<f64>
    + Scalar<char>
{
    /// How many options, collections, tuples, structs and variants may enclose one another. It bounds the stack that
    /// decoding uses, and the encoder applies it too, so that nothing is written that cannot be read.
    const DEPTH_MAX: u32;
    /// Whether a sequence or map starts with its length as a `u64`. If not, 1 precedes each element and 0 ends it.
    const COUNTED: bool;
    /// What the user can do about a type that this format refuses.
    const REMEDY: &str;

    fn put_bytes(bytes: &[u8], out: &mut impl Out);
    fn take_bytes<'de>(input: &mut &'de [u8]) -> Result<Cow<'de, [u8]>>;
    fn put_variant(index: u32, out: &mut impl Out);
    fn take_variant(input: &mut &[u8]) -> Result<u32>;
}

/// How many more elements than bytes a collection may have. Only elements without bytes, such as `()`, get there.
const BYTELESS_ELEMENTS_MAX: u64 = 1 << 16;

/// Keeps a forged count from making a decoder loop or allocate without end. The encoder applies it too.
#[inline]
pub(super) fn check_count(count: u64, bytes: usize) -> Result<u64> {
    if count > bytes as u64 + BYTELESS_ELEMENTS_MAX {
        return Err(CodecError::too_many(count, bytes));
    }
    Ok(count)
}

#[inline]
pub(super) fn take_byte(input: &mut &[u8]) -> Result<u8> {
    take_array(input).map(|[byte]| byte)
}

#[inline]
pub(super) fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let (array, rest) = input.split_first_chunk().ok_or_else(CodecError::truncated)?;
    *input = rest;
    Ok(*array)
}

/// Reads a byte that must be 0 or 1.
#[inline]
pub(super) fn take_flag(input: &mut &[u8], what: &str) -> Result<bool> {
    match take_byte(input)? {
        0 => Ok(false),
        1 => Ok(true),
        _ => Err(CodecError::invalid(what)),
    }
}
