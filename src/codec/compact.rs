//! The value format. It must stay byte for byte what postcard 1 writes; the tests compare the two.

use std::borrow::Cow;

use super::error::{CodecError, Result};
use super::format::{Format, Scalar, take_array, take_byte};
use super::out::Out;

pub(super) struct Compact;

impl Format for Compact {
    const DEPTH_MAX: u32 = 512;
    const COUNTED: bool = true;
    const REMEDY: &str = "change the type or supply a `Codec` for it";

    #[inline]
    fn put_bytes(bytes: &[u8], out: &mut impl Out) {
        Self::put(bytes.len() as u64, out);
        out.extend_from_slice(bytes);
    }

    #[inline]
    fn take_bytes<'de>(input: &mut &'de [u8]) -> Result<Cow<'de, [u8]>> {
        let len: u64 = Self::take(input)?;
        let bytes = usize::try_from(len).ok().and_then(|len| input.split_off(..len));
        bytes.map(Cow::Borrowed).ok_or_else(CodecError::truncated)
    }

    #[inline]
    fn put_variant(index: u32, out: &mut impl Out) {
        Self::put(index, out);
    }

    #[inline]
    fn take_variant(input: &mut &[u8]) -> Result<u32> {
        Self::take(input)
    }
}

/// The continuation bit of eight varint bytes.
const CONTINUES: u64 = 0x8080_8080_8080_8080;

/// Moves each seven of the low 56 bits into a byte of their own.
#[inline]
fn spread(bits: u64) -> u64 {
    let bits = (bits & 0x0fff_ffff) | ((bits & 0x00ff_ffff_f000_0000) << 4);
    let bits = (bits & 0x0000_3fff_0000_3fff) | ((bits & 0x0fff_c000_0fff_c000) << 2);
    (bits & 0x007f_007f_007f_007f) | ((bits & 0x3f80_3f80_3f80_3f80) << 1)
}

#[inline(always)]
fn put_varint(value: u64, out: &mut impl Out) {
    if value < 0x80 { out.push(value as u8) } else { put_long_varint(value, out) }
}

/// Up to eight bytes go out as one word that is then cut to length, which saves a capacity check and a branch for each.
#[inline]
fn put_long_varint(mut value: u64, out: &mut impl Out) {
    if value >> 56 != 0 {
        out.extend_from_slice(&(spread(value) | CONTINUES).to_le_bytes());
        value >>= 56;
    }
    if value < 0x80 {
        return out.push(value as u8);
    }
    let word = spread(value);
    let unused_bytes = word.leading_zeros() / 8;
    out.extend_from_slice(&(word | (CONTINUES >> 8 >> (8 * unused_bytes))).to_le_bytes());
    out.truncate(out.len() - unused_bytes as usize);
}

#[inline]
fn put_wide_varint(mut value: u128, out: &mut impl Out) {
    while value >> 64 != 0 {
        out.extend_from_slice(&(spread(value as u64) | CONTINUES).to_le_bytes());
        value >>= 56;
    }
    put_varint(value as u64, out);
}

macro_rules! varints {
    ($($unsigned:ty, $signed:ty, $put:ident;)*) => {$(
        impl Scalar<$unsigned> for Compact {
            #[inline]
            fn put(value: $unsigned, out: &mut impl Out) {
                $put(value.into(), out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<$unsigned> {
                const FULL_BYTES: u32 = <$unsigned>::BITS / 7;
                let mut rest = *input;
                let mut value = 0;
                for at in 0..FULL_BYTES {
                    let byte = take_byte(&mut rest)?;
                    value |= <$unsigned>::from(byte & 0x7f) << (7 * at);
                    if byte < 0x80 {
                        *input = rest;
                        return Ok(value);
                    }
                }
                let last = take_byte(&mut rest)?;
                if last >> (<$unsigned>::BITS % 7) != 0 {
                    return Err(CodecError::invalid("integer"));
                }
                *input = rest;
                Ok(value | (<$unsigned>::from(last) << (7 * FULL_BYTES)))
            }
        }

        impl Scalar<$signed> for Compact {
            #[inline]
            fn put(value: $signed, out: &mut impl Out) {
                Self::put(((value << 1) ^ (value >> (<$signed>::BITS - 1))).cast_unsigned(), out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<$signed> {
                let zigzag: $unsigned = Self::take(input)?;
                Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
            }
        }
    )*};
}

varints! {
    u16, i16, put_varint;
    u32, i32, put_varint;
    u64, i64, put_varint;
    u128, i128, put_wide_varint;
}

macro_rules! little_endian {
    ($($type:ty),*) => {$(
        impl Scalar<$type> for Compact {
            #[inline]
            fn put(value: $type, out: &mut impl Out) {
                out.extend_from_slice(&value.to_le_bytes());
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<$type> {
                take_array(input).map(<$type>::from_le_bytes)
            }
        }
    )*};
}

little_endian!(i8, f32, f64);

impl Scalar<char> for Compact {
    #[inline]
    fn put(value: char, out: &mut impl Out) {
        Self::put_bytes(value.encode_utf8(&mut [0; 4]).as_bytes(), out);
    }

    #[inline]
    fn take(input: &mut &[u8]) -> Result<char> {
        let bytes = Self::take_bytes(input)?;
        str::from_utf8(&bytes).ok().and_then(|text| text.parse().ok()).ok_or_else(|| CodecError::invalid("char"))
    }
}
