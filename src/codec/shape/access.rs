//! How a [`Probe`] hands the parts of a container to its visitor.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::discriminant;

use serde::de::value::{BorrowedStrDeserializer, U32Deserializer};
use serde::de::{Deserialize, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};

use super::Kind;
use super::probe::{Names, Probe, abort};
use super::trace::{Goal, Tracer};
use crate::codec::error::{CodecError, Result};

/// The elements of a tuple, struct or sequence, or the entries of a map, in order.
pub(super) struct Children<'a> {
    pub(super) probe: Probe<'a>,
    pub(super) node: usize,
    pub(super) next: usize,
    pub(super) len: usize,
}

impl<'de> SeqAccess<'de> for Children<'_> {
    type Error = CodecError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.next == self.len {
            return Ok(None);
        }
        let kind = self.probe.tracer.drafts[self.node].request.kind;
        let position = if matches!(kind, Kind::Seq | Kind::Map) { 0 } else { self.next };
        self.next += 1;
        self.probe.child(self.node, position, |probe| seed.deserialize(probe)).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.len - self.next)
    }
}

impl<'de> MapAccess<'de> for Children<'_> {
    type Error = CodecError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.probe.child(self.node, 1, |probe| seed.deserialize(probe))
    }

    fn next_entry_seed<K, V>(&mut self, key: K, value: V) -> Result<Option<(K::Value, V::Value)>>
    where
        K: DeserializeSeed<'de>,
        V: DeserializeSeed<'de>,
    {
        // A visitor that asks for both at once lets the route reach the value without a sample key.
        if self.probe.next_step() == Some(1) && !self.probe.builds_sample() {
            return self.next_value_seed(value).and_then(|_| Err(abort()));
        }
        let Some(key) = self.next_key_seed(key)? else { return Ok(None) };
        Ok(Some((key, self.next_value_seed(value)?)))
    }
}

/// A struct given as a map with one entry: the field that the route leads to.
pub(super) struct NamedField<'a> {
    pub(super) probe: Probe<'a>,
    pub(super) node: usize,
    pub(super) position: usize,
    pub(super) name: Option<&'static str>,
    /// Whether the visitor knew the name and asked for a value.
    pub(super) reached: bool,
}

impl<'de> MapAccess<'de> for NamedField<'_> {
    type Error = CodecError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.name.take().map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let outcome = self.probe.child(self.node, self.position, |probe| seed.deserialize(probe));
        self.reached = self.probe.tracer.node_at(Some((self.node, self.position))).is_some();
        outcome
    }
}

/// One variant of an enum. The probe stands for its contents.
pub(super) struct Variant<'a> {
    pub(super) probe: Probe<'a>,
    pub(super) index: u32,
}

impl<'a, 'de> EnumAccess<'de> for Variant<'a> {
    type Error = CodecError;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Probe<'a>)> {
        Ok((seed.deserialize(U32Deserializer::<CodecError>::new(self.index))?, self.probe))
    }
}

// The visitors of one enum's variants all have the same type name, so they are given no identity.
impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = CodecError;

    fn unit_variant(self) -> Result<()> {
        <()>::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.tuple(len, None, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, names: Names, visitor: V) -> Result<V::Value> {
        self.fields(names, None, visitor)
    }
}

/// Gives a visitor the name or index in the goal, notes which field or variant it takes that for, and aborts.
pub(super) struct Selector<'a>(pub(super) &'a mut Tracer);

impl Selector<'_> {
    fn select<'de, S: DeserializeSeed<'de>, T>(&mut self, seed: S) -> Result<T> {
        let selected = match self.0.pass.goal {
            Goal::Name(name) => seed.deserialize(BorrowedStrDeserializer::new(name)),
            Goal::Index(index) => seed.deserialize(U32Deserializer::new(index)),
            Goal::Note | Goal::Sample(_) => Err(abort()),
        }?;
        // Derived code reads names into a private enum, of which only the discriminant can be seen.
        self.0.pass.selected = Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(discriminant(&selected)));
        Err(abort())
    }
}

impl<'de> MapAccess<'de> for Selector<'_> {
    type Error = CodecError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.select(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<S::Value> {
        Err(abort())
    }
}

impl<'a, 'de> EnumAccess<'de> for Selector<'a> {
    type Error = CodecError;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Probe<'a>)> {
        self.select(seed)
    }
}
