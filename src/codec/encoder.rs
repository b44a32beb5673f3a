//! The serde serializer for both formats. It counts nesting exactly as the decoder does.

use std::fmt::{Display, Write};
use std::marker::PhantomData;

use serde::ser::{self, Serialize, Serializer};

use super::byte::{as_byte, is_byte, put_byte_array};
use super::error::{CodecError, Result};
use super::format::{Format, check_count};
use super::out::Out;

/// Appends `value` to `out`, or leaves `out` as it was.
#[inline(always)]
pub(super) fn encode<F: Format, T: Serialize + ?Sized>(value: &T, out: &mut impl Out) -> Result<()> {
    encode_watching::<F, T>(value, out, ignore_field)
}

/// Like [`encode`], and tells `on_field` the name of each struct field.
#[inline(always)]
pub(super) fn encode_watching<F: Format, T: Serialize + ?Sized>(
    value: &T,
    out: &mut impl Out,
    on_field: impl OnField,
) -> Result<()> {
    let start = out.len();
    Encoder { out, depth: 0, on_field, format: PhantomData::<F> }.item(value).inspect_err(|_| out.truncate(start))
}

pub(super) trait OnField: Fn(&'static str) + Copy {}

impl<W: Fn(&'static str) + Copy> OnField for W {}

#[inline]
fn ignore_field(_: &'static str) {}

/// Passed by value: it fits in two registers, and leaving a level needs no bookkeeping.
struct Encoder<'a, F, W, O> {
    out: &'a mut O,
    depth: u32,
    on_field: W,
    format: PhantomData<F>,
}

impl<'a, F: Format, W: OnField, O: Out> Encoder<'a, F, W, O> {
    #[inline]
    fn nested(self) -> Result<Self> {
        if self.depth == F::DEPTH_MAX {
            return Err(CodecError::too_deep(F::DEPTH_MAX));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    #[inline]
    fn variant(self, index: u32) -> Result<Self> {
        F::put_variant(index, self.out);
        self.nested()
    }

    #[inline(always)]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if self.depth < F::DEPTH_MAX && put_byte_array(value, self.out) {
            return Ok(());
        }
        value.serialize(Encoder { out: &mut *self.out, ..*self })
    }

    #[inline]
    fn collection(self, declared: Option<usize>) -> Result<Collection<'a, F, W, O>> {
        if let (true, Some(len)) = (F::COUNTED, declared) {
            F::put(len as u64, self.out);
        }
        Ok(Collection { start: self.out.len(), declared, written: 0, encoder: self.nested()? })
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<()> {
            F::put(value, self.out);
            Ok(())
        }
    )*};
}

impl<'a, F: Format, W: OnField, O: Out> Serializer for Encoder<'a, F, W, O> {
    type Ok = ();
    type Error = CodecError;
    type SerializeSeq = Collection<'a, F, W, O>;
    type SerializeMap = Collection<'a, F, W, O>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars!(serialize_u16(u16), serialize_u32(u32), serialize_u64(u64), serialize_u128(u128));
    scalars!(serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64), serialize_i128(i128));
    scalars!(serialize_f32(f32), serialize_f64(f64), serialize_char(char));

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn serialize_u8(self, value: u8) -> Result<()> {
        self.out.push(value);
        Ok(())
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<()> {
        self.serialize_u8(value.into())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<()> {
        F::put_bytes(value, self.out);
        Ok(())
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<()> {
        self.serialize_bytes(value.as_bytes())
    }

    // The default panics if `Display` fails.
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Result<()> {
        let mut text = String::with_capacity(64);
        write!(text, "{value}").map_err(CodecError::new)?;
        self.serialize_str(&text)
    }

    #[inline]
    fn serialize_none(self) -> Result<()> {
        self.serialize_u8(0)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        self.out.push(1);
        self.nested()?.item(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &str) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(mut self, _: &str, value: &T) -> Result<()> {
        self.item(value)
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Result<()> {
        F::put_variant(index, self.out);
        Ok(())
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, index: u32, _: &str, value: &T) -> Result<()> {
        self.variant(index)?.item(value)
    }

    #[inline]
    fn serialize_tuple_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Self> {
        self.variant(index)
    }

    #[inline]
    fn serialize_struct_variant(self, _: &str, index: u32, _: &str, _: usize) -> Result<Self> {
        self.variant(index)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.nested()
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self> {
        self.nested()
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Self> {
        self.nested()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Collection<'a, F, W, O>> {
        self.collection(len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Collection<'a, F, W, O>> {
        self.collection(len)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<()> {
        let mut items = items.into_iter();
        let (len_min, len_max) = items.size_hint();
        let mut seq = self.collection(len_max.filter(|&len| len == len_min))?;
        if F::COUNTED && is_byte::<I::Item>() {
            seq.encoder.out.extend(items.map(|item| as_byte(&item)));
            seq.written = seq.encoder.out.len() - seq.start;
        } else {
            items.try_for_each(|item| seq.element(&item))?;
        }
        seq.finish()
    }
}

/// A sequence or map being written.
struct Collection<'a, F, W, O> {
    encoder: Encoder<'a, F, W, O>,
    /// Where the first element starts.
    start: usize,
    declared: Option<usize>,
    written: usize,
}

impl<F: Format, W: OnField, O: Out> Collection<'_, F, W, O> {
    #[inline]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        if !F::COUNTED {
            self.encoder.out.push(1);
        }
        self.written += 1;
        self.encoder.item(value)
    }

    #[inline]
    fn finish(self) -> Result<()> {
        let Self { encoder: Encoder { out, .. }, start, declared, written } = self;
        check_count(written as u64, out.len() - start)?;
        match declared {
            _ if !F::COUNTED => out.push(0),
            Some(declared) if declared == written => {}
            Some(_) => return Err(CodecError::new("a collection wrote more or fewer elements than it announced")),
            None => {
                let end = out.len();
                F::put(written as u64, out);
                let count_bytes = out.len() - end;
                out.rotate_to(start, count_bytes);
            }
        }
        Ok(())
    }
}

impl<F: Format, W: OnField, O: Out> ser::SerializeSeq for Collection<'_, F, W, O> {
    type Ok = ();
    type Error = CodecError;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.element(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.finish()
    }
}

impl<F: Format, W: OnField, O: Out> ser::SerializeMap for Collection<'_, F, W, O> {
    type Ok = ();
    type Error = CodecError;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.element(key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.encoder.item(value)
    }

    #[inline]
    fn end(self) -> Result<()> {
        self.finish()
    }
}

macro_rules! fields {
    ($trait:ident::$method:ident $(, $name:ident)?) => {
        impl<F: Format, W: OnField, O: Out> ser::$trait for Encoder<'_, F, W, O> {
            type Ok = ();
            type Error = CodecError;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Result<()> {
                $((self.on_field)($name);)?
                self.item(value)
            }

            $(fn skip_field(&mut self, $name: &'static str) -> Result<()> {
                Err(CodecError::new(format_args!(
                    "field `{}` is left out by `skip_serializing_if`, but fields are stored by position",
                    $name
                )))
            })?

            #[inline]
            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    };
}

fields!(SerializeTuple::serialize_element);
fields!(SerializeTupleStruct::serialize_field);
fields!(SerializeTupleVariant::serialize_field);
fields!(SerializeStruct::serialize_field, name);
fields!(SerializeStructVariant::serialize_field, name);
