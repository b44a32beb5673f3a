//! The key format. For any one type:
//!
//! 1. Encodings compare bytewise as the values do under a derived `Ord`.
//! 2. No encoding is a prefix of another, so concatenating fields keeps the first rule.
//! 3. A value has one encoding, and the decoder accepts no other spelling of a scalar, string or variant index.

use std::borrow::Cow;

use super::error::{CodecError, Result};
use super::format::{Format, Scalar, take_array, take_byte};
use super::out::Out;

/// Ends a string. It sorts below everything that can continue one.
const END: u8 = 0;
/// Stands, with the byte plus one after it, for an `END` or `ESCAPE` within a string.
const ESCAPE: u8 = 1;
/// Precedes a variant index that is not below it.
const WIDE_VARIANT: u8 = 0xff;

pub(super) struct Ordered;

impl Format for Ordered {
    const DEPTH_MAX: u32 = 128;
    const COUNTED: bool = false;
    const REMEDY: &str = "use a plainer type as the key";

    #[inline]
    fn put_bytes(bytes: &[u8], out: &mut impl Out) {
        match find_reserved(bytes) {
            None => out.extend_from_slice(bytes),
            Some(_) => put_escaped(bytes, out),
        }
        out.push(END);
    }

    #[inline]
    fn take_bytes<'de>(input: &mut &'de [u8]) -> Result<Cow<'de, [u8]>> {
        match find_reserved(input).and_then(|at| input.split_at_checked(at)) {
            Some((bytes, [END, rest @ ..])) => {
                *input = rest;
                Ok(Cow::Borrowed(bytes))
            }
            _ => take_escaped(input).map(Cow::Owned),
        }
    }

    #[inline]
    fn put_variant(index: u32, out: &mut impl Out) {
        if index < WIDE_VARIANT.into() {
            out.push(index as u8);
        } else {
            out.push(WIDE_VARIANT);
            Self::put(index, out);
        }
    }

    #[inline]
    fn take_variant(input: &mut &[u8]) -> Result<u32> {
        let first = take_byte(input)?;
        if first < WIDE_VARIANT {
            return Ok(first.into());
        }
        let index: u32 = Self::take(input)?;
        if index < WIDE_VARIANT.into() { Err(CodecError::invalid("variant index")) } else { Ok(index) }
    }
}

/// The position of the first `END` or `ESCAPE`, found eight bytes at a time.
#[inline]
fn find_reserved(bytes: &[u8]) -> Option<usize> {
    // Subtracting 2 newly sets the top bit of a byte below 2. Its borrow disturbs only later bytes.
    let in_word = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        let hits = word.wrapping_sub(0x0202_0202_0202_0202) & !word & 0x8080_8080_8080_8080;
        (hits != 0).then(|| hits.trailing_zeros() as usize / 8)
    };
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().position(|&byte| byte <= ESCAPE);
    };
    for (index, word) in bytes.as_chunks().0.iter().enumerate() {
        if let Some(at) = in_word(word) {
            return Some(index * 8 + at);
        }
    }
    in_word(last).map(|at| bytes.len() - 8 + at)
}

#[inline(always)]
fn put_escaped(bytes: &[u8], out: &mut impl Out) {
    for &byte in bytes {
        if byte <= ESCAPE { out.extend_from_slice(&[ESCAPE, byte + 1]) } else { out.push(byte) }
    }
}

fn take_escaped(input: &mut &[u8]) -> Result<Vec<u8>> {
    let len_max = input.iter().position(|&byte| byte == END).ok_or_else(CodecError::truncated)?;
    let mut bytes = Vec::with_capacity(len_max);
    loop {
        bytes.push(match take_byte(input)? {
            END => return Ok(bytes),
            ESCAPE => match take_byte(input)? {
                escaped @ (1 | 2) => escaped - 1,
                _ => return Err(CodecError::invalid("escape")),
            },
            byte => byte,
        });
    }
}

// The xor with `MIN` flips the sign bit of a signed integer and leaves an unsigned one alone.
macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Scalar<$type> for Ordered {
            #[inline]
            fn put(value: $type, out: &mut impl Out) {
                out.extend_from_slice(&(value ^ <$type>::MIN).to_be_bytes());
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<$type> {
                Ok(<$type>::from_be_bytes(take_array(input)?) ^ <$type>::MIN)
            }
        }
    )*};
}

integers!(u16, u32, u64, u128, i8, i16, i32, i64, i128);

// Read as signed integers, floats are in order except that the negative ones run backwards.
macro_rules! floats {
    ($($type:ty as $signed:ty),*) => {$(
        impl Scalar<$type> for Ordered {
            #[inline]
            fn put(value: $type, out: &mut impl Out) {
                let bits = value.to_bits().cast_signed();
                Self::put(if bits < 0 { bits ^ <$signed>::MAX } else { bits }, out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<$type> {
                let bits: $signed = Self::take(input)?;
                Ok(<$type>::from_bits(if bits < 0 { bits ^ <$signed>::MAX } else { bits }.cast_unsigned()))
            }
        }
    )*};
}

floats!(f32 as i32, f64 as i64);

impl Scalar<char> for Ordered {
    #[inline]
    fn put(value: char, out: &mut impl Out) {
        Self::put(u32::from(value), out);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<char> {
        char::from_u32(Self::take(input)?).ok_or_else(|| CodecError::invalid("char"))
    }
}
