//! Turns typed keys and values into bytes and back, and describes the types so that a change is noticed.
//!
//! Values go through a [`Codec`], which is [`Serde`] unless a descriptor [names another](crate::Descriptor::codec).
//! Keys, namespaces and map keys always have one encoding, which sorts as a derived `Ord` does.

// One serde encoder and one decoder serve two wire formats: `ordered` for keys and `compact` for values. Neither
// format names its types or fields, so two things must stay true:
//
// 1. Bytes are decoded only as a type whose `Shape` equals the one they were written with.
// 2. A type is used only after its shape was obtained, since that is when unsuitable types are refused.

mod byte;
mod compact;
mod decoder;
mod encoder;
mod error;
mod format;
mod ordered;
mod out;
mod shape;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use compact::Compact;
pub use error::CodecError;
use ordered::Ordered;
use out::Short;
pub use shape::Shape;

/// Converts values of type `T` to and from the bytes that are stored.
///
/// [`Serde`] is the default. Implement this trait for types that it refuses, or to use another wire format.
///
/// ```
/// use serde_json::{Value, json};
/// use siltstone::ValueState;
/// use siltstone::codec::{Codec, CodecError, Shape};
///
/// #[derive(Clone, Copy)]
/// struct Json;
///
/// impl Codec<Value> for Json {
///     fn encode(&self, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
///         serde_json::to_writer(out, value).map_err(CodecError::new)
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<Value, CodecError> {
///         serde_json::from_slice(bytes).map_err(CodecError::new)
///     }
///
///     fn shape(&self) -> Result<Shape, CodecError> {
///         Ok(Shape::opaque("json"))
///     }
/// }
///
/// # let dir = tempfile::tempdir()?;
/// # let mut store = siltstone::Store::<str>::builder(dir.path()).open()?;
/// let profile = store.register(ValueState::<Value>::new("profile").codec(Json))?;
/// store.key("ada").state(profile).set(&json!({ "city": "London" }))?;
/// assert_eq!(store.key("ada").state(profile).get()?, Some(json!({ "city": "London" })));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends the encoding of `value` to `out`, without touching the bytes already there.
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Decodes exactly the bytes that one call of [`encode`](Self::encode) appended.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError>;

    /// Describes the encoding. State that was stored under a different shape is refused.
    ///
    /// A codec of your own normally returns [`Shape::opaque`], with a name that changes whenever the old bytes can no
    /// longer be read.
    fn shape(&self) -> Result<Shape, CodecError>;
}

/// The default value codec: any serde type, in postcard's wire format.
///
/// The format stores no field names or type tags, so [`shape`](Codec::shape) refuses types that rely on them:
///
/// - untagged, internally tagged and adjacently tagged enums, flattened fields, and `serde_json::Value`;
/// - fields with `skip_serializing_if`, or with only one of `skip_serializing` and `skip_deserializing`;
/// - a skipped enum variant that is followed by one that is not skipped.
///
/// The last two are found by writing and reading sample values. Where a type's validation rejects every sample,
/// `skip_serializing_if` on a named field is still caught on encoding, but the others go unnoticed. Nor can a sample
/// be a value that the type itself declines to read, such as a final `skip_deserializing` variant: it encodes, and
/// decoding it is an error.
///
/// A value may nest 512 levels deep; a deeper one fails to encode. So does a collection of more than 65,536 elements
/// that take no bytes, such as `()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serde;

impl<T: Serialize + DeserializeOwned> Codec<T> for Serde {
    #[inline]
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        encoder::encode::<Compact, T>(value, out)
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError> {
        decoder::decode::<Compact, T>(bytes)
    }

    fn shape(&self) -> Result<Shape, CodecError> {
        shape::checked::<Compact, T>(|_| Ok(()))
    }
}

/// Stores a `Vec<u8>` or a `[u8; N]` as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    #[inline]
    fn encode(&self, value: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }

    fn shape(&self) -> Result<Shape, CodecError> {
        Ok(Shape::opaque("raw"))
    }
}

impl<const N: usize> Codec<[u8; N]> for Raw {
    #[inline]
    fn encode(&self, value: &[u8; N], out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<[u8; N], CodecError> {
        bytes.try_into().map_err(|_| CodecError::new(format_args!("expected {N} bytes, found {}", bytes.len())))
    }

    fn shape(&self) -> Result<Shape, CodecError> {
        Ok(Shape::opaque(format!("raw[{N}]")))
    }
}

/// Appends a key, namespace or map key. Encodings of one type sort as its derived `Ord` does, and none is a prefix of
/// another. On failure `out` is left as it was.
#[inline]
pub(crate) fn encode_key<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<(), CodecError> {
    encoder::encode::<Ordered, K>(key, out)
}

/// What [`encode_key`] would append, zero-padded and with its length, if it succeeds with at most 16 bytes.
#[inline(always)]
pub(crate) fn encode_short_key<K: Serialize + ?Sized>(key: &K) -> Option<(u128, usize)> {
    let mut short = Short::default();
    encoder::encode::<Ordered, K>(key, &mut short).ok()?;
    (short.len <= Short::BYTES_MAX).then_some((short.padded, short.len))
}

/// Decodes exactly the bytes that one call of [`encode_key`] appended.
#[inline]
pub(crate) fn decode_key<K: DeserializeOwned>(bytes: &[u8]) -> Result<K, CodecError> {
    decoder::decode::<Ordered, K>(bytes)
}

/// The shape of a key type, or the reason why its keys could not be read back.
pub(crate) fn key_shape<K: Serialize + DeserializeOwned>() -> Result<Shape, CodecError> {
    shape::checked::<Ordered, K>(|_| Ok(()))
}

/// The same for a map key, which must also sort as its encoding does.
pub(crate) fn map_key_shape<M>() -> Result<Shape, CodecError>
where
    M: Ord + ToOwned<Owned: Serialize + DeserializeOwned> + ?Sized,
{
    shape::checked::<Ordered, M::Owned>(|sample| shape::order::check(sample, |a, b| M::cmp(a.borrow(), b.borrow())))
}
