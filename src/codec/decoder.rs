//! The serde deserializer for both formats. Bad bytes return errors, and nesting is bounded.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::de::value::U32Deserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::byte::{byte_vector, visit_byte_array, visits_byte_array, visits_byte_vector};
use super::error::{CodecError, Result};
use super::format::{Format, check_count, take_byte, take_flag};

/// Decodes a value that takes up all of `bytes`.
#[inline]
pub(super) fn decode<F: Format, T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut input = bytes;
    // Returned without unwrapping: moving the value out and back in stalls on the stores that have just written it.
    let outcome = T::deserialize(Decoder { input: &mut input, depth: 0, format: PhantomData::<F> });
    if outcome.is_ok() && !input.is_empty() {
        return Err(CodecError::new("bytes are left over after the value"));
    }
    outcome
}

struct Decoder<'a, 'de, F> {
    input: &'a mut &'de [u8],
    depth: u32,
    format: PhantomData<F>,
}

impl<'a, 'de, F: Format> Decoder<'a, 'de, F> {
    #[inline]
    fn nested(self) -> Result<Self> {
        if self.depth == F::DEPTH_MAX {
            return Err(CodecError::too_deep(F::DEPTH_MAX));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    #[inline]
    fn item<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(Decoder { input: &mut *self.input, ..*self })
    }

    #[inline]
    fn collection<T>(self, visit: impl FnOnce(&mut Collection<'a, 'de, F>) -> Result<T>) -> Result<T> {
        let remaining = if F::COUNTED { check_count(F::take(self.input)?, self.input.len())? } else { u64::MAX };
        let mut collection = Collection { decoder: self.nested()?, remaining };
        let value = visit(&mut collection)?;
        // A visitor may stop without asking for the end, which must then come next.
        if collection.advance()? { Err(CodecError::new("a collection has unread elements")) } else { Ok(value) }
    }
}

macro_rules! scalars {
    ($($method:ident => $visit:ident),*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(F::take(self.input)?)
        }
    )*};
}

impl<'de, F: Format> Deserializer<'de> for Decoder<'_, 'de, F> {
    type Error = CodecError;

    scalars!(deserialize_u16 => visit_u16, deserialize_u32 => visit_u32, deserialize_u64 => visit_u64);
    scalars!(deserialize_i16 => visit_i16, deserialize_i32 => visit_i32, deserialize_i64 => visit_i64);
    scalars!(deserialize_i8 => visit_i8, deserialize_u128 => visit_u128, deserialize_i128 => visit_i128);
    scalars!(deserialize_f32 => visit_f32, deserialize_f64 => visit_f64, deserialize_char => visit_char);

    serde::forward_to_deserialize_any!(identifier ignored_any);

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(CodecError::needs_tags())
    }

    #[inline]
    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u8(take_byte(self.input)?)
    }

    #[inline]
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(take_flag(self.input, "bool")?)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let invalid = |_| CodecError::invalid("UTF-8 string");
        match F::take_bytes(self.input)? {
            Cow::Borrowed(bytes) => visitor.visit_borrowed_str(str::from_utf8(bytes).map_err(invalid)?),
            Cow::Owned(bytes) => visitor.visit_string(String::from_utf8(bytes).map_err(|e| invalid(e.utf8_error()))?),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match F::take_bytes(self.input)? {
            Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
            Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
        }
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if take_flag(self.input, "option tag")? { visitor.visit_some(self.nested()?) } else { visitor.visit_none() }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        let decoder = self.nested()?;
        if visits_byte_array::<V>() {
            let bytes = decoder.input.split_off(..len).ok_or_else(CodecError::truncated)?;
            return visit_byte_array(bytes, visitor);
        }
        visitor.visit_seq(Fields { decoder, remaining: len })
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, names: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(names.len(), visitor)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if F::COUNTED && visits_byte_vector::<V>() {
            let bytes = F::take_bytes(self.nested()?.input)?;
            return byte_vector(&bytes).ok_or_else(|| CodecError::invalid("byte vector"));
        }
        self.collection(|elements| visitor.visit_seq(elements))
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.collection(|entries| visitor.visit_map(entries))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self)
    }
}

impl<'de, F: Format> de::EnumAccess<'de> for Decoder<'_, 'de, F> {
    type Error = CodecError;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let index = U32Deserializer::<CodecError>::new(F::take_variant(self.input)?);
        Ok((seed.deserialize(index)?, self))
    }
}

impl<'de, F: Format> de::VariantAccess<'de> for Decoder<'_, 'de, F> {
    type Error = CodecError;

    #[inline]
    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.nested()?)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, names: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(names.len(), visitor)
    }
}

/// The fields of a tuple, array or struct. A struct may leave some unread, because serde counts its aliases too.
struct Fields<'a, 'de, F> {
    decoder: Decoder<'a, 'de, F>,
    remaining: usize,
}

impl<'de, F: Format> de::SeqAccess<'de> for Fields<'_, 'de, F> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        self.remaining -= 1;
        self.decoder.item(seed).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining)
    }
}

/// The elements of a sequence or the entries of a map.
struct Collection<'a, 'de, F> {
    decoder: Decoder<'a, 'de, F>,
    /// In a format without counts, `u64::MAX` until the end is read and 0 afterwards.
    remaining: u64,
}

impl<F: Format> Collection<'_, '_, F> {
    /// Steps to the next element, if there is one.
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if self.remaining == 0 {
            return Ok(false);
        }
        if F::COUNTED {
            self.remaining -= 1;
        } else if !take_flag(self.decoder.input, "element marker")? {
            self.remaining = 0;
            return Ok(false);
        }
        Ok(true)
    }

    /// Visitors allocate by this, so a stored count is believed only as far as there are bytes to back it.
    #[inline]
    fn len_hint(&self) -> Option<usize> {
        F::COUNTED.then(|| self.remaining.min(self.decoder.input.len() as u64) as usize)
    }
}

impl<'de, F: Format> de::SeqAccess<'de> for Collection<'_, 'de, F> {
    type Error = CodecError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.advance()? { self.decoder.item(seed).map(Some) } else { Ok(None) }
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.len_hint()
    }
}

impl<'de, F: Format> de::MapAccess<'de> for Collection<'_, 'de, F> {
    type Error = CodecError;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.decoder.item(seed)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.len_hint()
    }
}
