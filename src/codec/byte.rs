//! Recognises byte arrays and vectors, so that they are copied in bulk.
//!
//! Serde hands over their elements one by one, and checking bounds for each is several times slower than one copy.
//! Types are recognised by name, since `TypeId` would need them to be `'static`; optimised builds fold the comparisons
//! away. If a name changes, only speed is lost: the bytes are the same either way.

use std::any::type_name;
use std::fmt::Error;

use serde::de::value::U8Deserializer;
use serde::de::{DeserializeSeed, SeqAccess, Visitor};
use serde::ser::{Impossible, Serialize, SerializeTuple, Serializer};

use super::error::CodecError;
use super::out::Out;

/// The longest array that serde implements its traits for.
const ARRAY_LEN_MAX: usize = 32;

/// Whether `T` is the item of an iterator over a byte slice.
#[inline(always)]
pub(super) fn is_byte<T>() -> bool {
    type_name::<T>() == "&u8"
}

/// Whether `V` is serde's own visitor for `[u8; N]`.
#[inline(always)]
pub(super) fn visits_byte_array<V>() -> bool {
    type_name::<V>().starts_with("serde_core::de::impls::ArrayVisitor<[u8; ")
}

/// Whether `V` is serde's own visitor for `Vec<u8>`.
#[inline(always)]
pub(super) fn visits_byte_vector<V>() -> bool {
    type_name::<V>().starts_with("serde_core::de::impls::") && type_name::<V>().ends_with("::VecVisitor<u8>")
}

/// A copy of `bytes`, if `T` is `Vec<u8>`.
#[inline(always)]
pub(super) fn byte_vector<T>(bytes: &[u8]) -> Option<T> {
    let mut slot = None::<T>;
    *castaway::cast!(&mut slot, &mut Option<Vec<u8>>).ok()? = Some(bytes.to_vec());
    slot
}

/// The byte that `item` is, given that [`is_byte`] holds for its type.
#[inline(always)]
pub(super) fn as_byte<T: Serialize>(item: &T) -> u8 {
    let mut byte = [0];
    let _always_ok = item.serialize(Fill(&mut byte));
    byte[0]
}

/// Appends `value` if it is a `[u8; N]`, and says whether it was.
#[inline(always)]
pub(super) fn put_byte_array<T: Serialize + ?Sized>(value: &T, out: &mut impl Out) -> bool {
    if !type_name::<T>().starts_with("[u8; ") {
        return false;
    }
    let mut buffer = [0; ARRAY_LEN_MAX];
    let Some(bytes) = buffer.get_mut(..size_of_val(value)) else { return false };
    value.serialize(Fill(bytes)).map(|()| out.extend_from_array(bytes)).is_ok()
}

/// Gives `bytes` to a visitor for which [`visits_byte_array`] holds.
#[inline(always)]
pub(super) fn visit_byte_array<'de, V: Visitor<'de>>(bytes: &[u8], visitor: V) -> Result<V::Value, CodecError> {
    let mut buffer = [0; ARRAY_LEN_MAX];
    buffer.get_mut(..bytes.len()).ok_or_else(|| CodecError::invalid("array"))?.copy_from_slice(bytes);
    visitor.visit_seq(Drain { buffer: &buffer, at: 0 })
}

/// Never ends and never fails, which leaves the visitor, who knows the length, without a branch.
struct Drain<'a> {
    buffer: &'a [u8; ARRAY_LEN_MAX],
    at: usize,
}

impl<'de> SeqAccess<'de> for Drain<'_> {
    type Error = CodecError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, CodecError> {
        let byte = self.buffer[self.at % ARRAY_LEN_MAX];
        self.at += 1;
        seed.deserialize(U8Deserializer::new(byte)).map(Some)
    }
}

/// Writes a byte or an array of them over a slice, and refuses everything else.
struct Fill<'a>(&'a mut [u8]);

impl SerializeTuple for Fill<'_> {
    type Ok = ();
    type Error = Error;

    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        value.serialize(Fill(self.0.split_off_mut(..1).ok_or(Error)?))
    }

    #[inline(always)]
    fn end(self) -> Result<(), Error> {
        Ok(())
    }
}

type Never = Impossible<(), Error>;

macro_rules! refuse {
    ($($method:ident $(<$generic:ident>)? ($($argument:ty),*) -> $output:ty;)*) => {$(
        fn $method $(<$generic: Serialize + ?Sized>)? (self, $(_: $argument),*) -> Result<$output, Error> {
            Err(Error)
        }
    )*};
}

impl Serializer for Fill<'_> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Never;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    #[inline(always)]
    fn serialize_u8(self, byte: u8) -> Result<(), Error> {
        self.0.first_mut().map(|first| *first = byte).ok_or(Error)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        Ok(self)
    }

    refuse! {
        serialize_bool(bool) -> ();
        serialize_u16(u16) -> ();
        serialize_u32(u32) -> ();
        serialize_u64(u64) -> ();
        serialize_i8(i8) -> ();
        serialize_i16(i16) -> ();
        serialize_i32(i32) -> ();
        serialize_i64(i64) -> ();
        serialize_f32(f32) -> ();
        serialize_f64(f64) -> ();
        serialize_char(char) -> ();
        serialize_str(&str) -> ();
        serialize_bytes(&[u8]) -> ();
        serialize_none() -> ();
        serialize_some<T>(&T) -> ();
        serialize_unit() -> ();
        serialize_unit_struct(&'static str) -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
        serialize_newtype_struct<T>(&'static str, &T) -> ();
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> ();
        serialize_seq(Option<usize>) -> Never;
        serialize_tuple_struct(&'static str, usize) -> Never;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Never;
        serialize_map(Option<usize>) -> Never;
        serialize_struct(&'static str, usize) -> Never;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Never;
    }
}
