//! The deserializer that a trace runs against. On its route it steers; everywhere else it makes values up.

use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::{DeserializeSeed, Deserializer, Visitor};

use super::Kind;
use super::access::{Children, NamedField, Selector, Variant};
use super::search::{BYTES, CHARS, NUMBERS, STRINGS, Style};
use super::trace::{Goal, Identity, Place, Request, Tracer};
use crate::codec::compact::Compact;
use crate::codec::encoder::encode;
use crate::codec::error::{CodecError, Result};

/// More newtypes than this around one another mean a type that contains itself.
const NEWTYPES_MAX: usize = 64;
/// After this many values, a full sample adds nothing optional, so that recursive types stay small.
const FULL_VALUES_MAX: usize = 512;

pub(super) type Names = &'static [&'static str];

/// Stands for one value.
pub(super) struct Probe<'a> {
    pub(super) tracer: &'a mut Tracer,
    place: Place,
    /// The positions still to step through, or `None` off the route.
    route: Option<&'a [usize]>,
    /// This value's choice in the search.
    choice: usize,
    /// The nearest choice, this one included, that can take another branch.
    branch: Option<usize>,
    /// The candidate to try first.
    shift: usize,
    newtypes: usize,
}

pub(super) fn abort() -> CodecError {
    CodecError::new("the sample ends here")
}

fn identity<'de, V: Visitor<'de>>() -> Option<Identity> {
    Some((type_name::<V>(), type_name::<V::Value>()))
}

impl<'a> Probe<'a> {
    /// Runs one pass.
    pub(super) fn run<'de, S: DeserializeSeed<'de>>(
        tracer: &'a mut Tracer,
        route: &'a [usize],
        seed: S,
    ) -> Result<S::Value> {
        let (choice, shift) = (tracer.search.begin(None), usize::from(tracer.pass.goal == Goal::Sample(Style::Full)));
        Probe { tracer, place: None, route: Some(route), choice, branch: None, shift, newtypes: 0 }
            .offer(|probe| seed.deserialize(probe))
    }

    /// Hands this probe to the user's code and tells the search how it went.
    fn offer<T>(self, read: impl FnOnce(Probe<'_>) -> Result<T>) -> Result<T> {
        let open = self.tracer.pass.open.len();
        let probe = Probe { tracer: &mut *self.tracer, ..self };
        // Code that only ever met its own output may well unwrap a parse. That rejects the sample, not the type.
        let outcome = catch_unwind(AssertUnwindSafe(|| read(probe)))
            .unwrap_or_else(|_| Err(CodecError::new("`Deserialize` panicked")));
        self.tracer.pass.open.truncate(open);
        self.tracer.search.end(self.choice, outcome.is_ok());
        if outcome.is_ok() && self.tracer.node_at(self.place).is_none() {
            self.tracer.note(self.place, Request { kind: Kind::Unit, names: &[], len: 0 }, None)?;
        }
        outcome
    }

    pub(super) fn child<T>(
        &mut self,
        node: usize,
        position: usize,
        read: impl FnOnce(Probe<'_>) -> Result<T>,
    ) -> Result<T> {
        let search = &mut self.tracer.search;
        let branches = self.branch == Some(self.choice);
        let shift = self.shift + if branches { 0 } else { search.shift(self.choice, position) };
        let choice = search.begin(self.branch);
        let route = self.route.and_then(|route| route.strip_prefix(&[position]));
        let place = Some((node, position));
        Probe { tracer: self.tracer, place, route, choice, branch: self.branch, shift, newtypes: 0 }.offer(read)
    }

    /// The child that the route leads to.
    pub(super) fn next_step(&self) -> Option<usize> {
        self.route?.first().copied()
    }

    pub(super) fn builds_sample(&self) -> bool {
        matches!(self.tracer.pass.goal, Goal::Sample(_))
    }

    /// Notes a request and returns its node, unless the pass should go no further.
    fn enter(&mut self, kind: Kind, names: Names, len: usize, identity: Option<Identity>) -> Result<usize> {
        let node = self.tracer.note(self.place, Request { kind, names, len }, identity)?;
        if self.route == Some(&[]) && !self.builds_sample() {
            self.tracer.pass.arrived = true;
            return if self.tracer.pass.goal == Goal::Note { Err(abort()) } else { Ok(node) };
        }
        if self.next_step().is_none() {
            if self.tracer.pass.open.contains(&node) {
                return Err(CodecError::new("the type contains itself"));
            }
            self.tracer.pass.open.push(node);
        }
        Ok(node)
    }

    fn scalar<T: Copy>(&mut self, kind: Kind, candidates: &[T]) -> Result<T> {
        self.enter(kind, &[], 0, Some(("", "")))?;
        let attempt = self.tracer.search.attempt(self.choice, candidates.len());
        Ok(candidates[(self.shift + attempt) % candidates.len()])
    }

    fn record<T: Serialize>(&mut self, input: T) -> Result<T> {
        encode::<Compact, T>(&input, &mut self.tracer.pass.input).map(|()| input)
    }

    /// Picks one of `options` ways to go on.
    fn branch(&mut self, options: usize) -> usize {
        self.branch = Some(self.choice);
        self.tracer.search.attempt(self.choice, options)
    }

    /// Picks the length of an option or collection. A second element exposes a sequence of mixed types.
    fn len(&mut self, len_max: usize) -> Result<usize> {
        let full = self.tracer.pass.goal == Goal::Sample(Style::Full) && self.choice < FULL_VALUES_MAX;
        let len = match self.next_step() {
            Some(_) => 1,
            None => [usize::from(full), usize::from(!full), 2][self.branch(len_max + 1).min(2)],
        };
        self.record(len)
    }

    pub(super) fn tuple<'de, V: Visitor<'de>>(
        mut self,
        len: usize,
        identity: Option<Identity>,
        visitor: V,
    ) -> Result<V::Value> {
        let node = self.enter(Kind::Tuple, &[], len, identity)?;
        visitor.visit_seq(Children { probe: self, node, next: 0, len })
    }

    pub(super) fn fields<'de, V: Visitor<'de>>(
        mut self,
        names: Names,
        identity: Option<Identity>,
        visitor: V,
    ) -> Result<V::Value> {
        let node = self.enter(Kind::Struct, names, names.len(), identity)?;
        if self.tracer.pass.arrived {
            return visitor.visit_map(Selector(self.tracer));
        }
        // By name, a field is reached without samples of those before it. The first is always reached by position,
        // which proves that the visitor takes fields the way the decoder gives them.
        let draft = &self.tracer.drafts[node];
        let by_name = self.next_step().filter(|&step| step > 0 && !draft.positional && !self.builds_sample());
        let Some((position, name)) = by_name.and_then(|step| Some((step, draft.labels.get(step)?[0]))) else {
            return visitor.visit_seq(Children { len: draft.children.len(), probe: self, node, next: 0 });
        };
        let mut field = NamedField { probe: self, node, position, name: Some(name), reached: false };
        let outcome = visitor.visit_map(&mut field);
        if field.reached {
            return outcome;
        }
        // Fail with an attempt to spare, so that the pass is repeated by position.
        field.probe.tracer.drafts[node].positional = true;
        field.probe.tracer.search.shift(field.probe.choice, 0);
        Err(abort())
    }
}

macro_rules! numbers {
    ($($method:ident => $visit:ident($type:ty, $kind:ident);)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
            let number = self.scalar(Kind::$kind, NUMBERS)?;
            visitor.$visit(self.record(number as $type)?)
        }
    )*};
}

macro_rules! scalars {
    ($($method:ident => $visit:ident($candidates:expr, $kind:ident);)*) => {$(
        fn $method<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
            let value = self.scalar(Kind::$kind, $candidates)?;
            visitor.$visit(self.record(value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = CodecError;

    numbers! {
        deserialize_u8 => visit_u8(u8, U8);
        deserialize_u32 => visit_u32(u32, U32);
        deserialize_u64 => visit_u64(u64, U64);
        deserialize_u128 => visit_u128(u128, U128);
        deserialize_i8 => visit_i8(i8, I8);
        deserialize_i16 => visit_i16(i16, I16);
        deserialize_i32 => visit_i32(i32, I32);
        deserialize_i64 => visit_i64(i64, I64);
        deserialize_i128 => visit_i128(i128, I128);
        deserialize_f32 => visit_f32(f32, F32);
        deserialize_f64 => visit_f64(f64, F64);
    }

    scalars! {
        deserialize_u16 => visit_u16(NUMBERS, U16);
        deserialize_bool => visit_bool(&[false, true], Bool);
        deserialize_char => visit_char(CHARS, Char);
        deserialize_str => visit_borrowed_str(STRINGS, String);
        deserialize_string => visit_borrowed_str(STRINGS, String);
        deserialize_bytes => visit_borrowed_bytes(BYTES, Bytes);
        deserialize_byte_buf => visit_borrowed_bytes(BYTES, Bytes);
    }

    serde::forward_to_deserialize_any!(identifier);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(self.tracer.refuse(self.place, CodecError::needs_tags()))
    }

    // Not yet a refusal: a visitor also asks for this when it does not know the field that was named.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(CodecError::needs_tags())
    }

    fn deserialize_unit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        self.scalar(Kind::Unit, &[()])?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        if self.newtypes == NEWTYPES_MAX {
            return Err(self.tracer.refuse(self.place, CodecError::new("it contains nothing but itself")));
        }
        visitor.visit_newtype_struct(Probe { newtypes: self.newtypes + 1, ..self })
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let node = self.enter(Kind::Option, &[], 1, identity::<V>())?;
        if self.len(1)? == 0 { visitor.visit_none() } else { self.child(node, 0, |probe| visitor.visit_some(probe)) }
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let node = self.enter(Kind::Seq, &[], 1, identity::<V>())?;
        visitor.visit_seq(Children { len: self.len(2)?, probe: self, node, next: 0 })
    }

    fn deserialize_map<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let node = self.enter(Kind::Map, &[], 2, identity::<V>())?;
        visitor.visit_map(Children { len: self.len(1)?, probe: self, node, next: 0 })
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        self.tuple(len, identity::<V>(), visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, len: usize, visitor: V) -> Result<V::Value> {
        self.tuple(len, identity::<V>(), visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, names: Names, visitor: V) -> Result<V::Value> {
        self.fields(names, identity::<V>(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(mut self, _: &str, names: Names, visitor: V) -> Result<V::Value> {
        let node = self.enter(Kind::Enum, names, names.len(), identity::<V>())?;
        if self.tracer.pass.arrived {
            return visitor.visit_enum(Selector(self.tracer));
        }
        let variants = self.tracer.drafts[node].children.len();
        let position = self.next_step().unwrap_or_else(|| self.branch(variants));
        if position >= variants {
            return Err(CodecError::new("the enum has no variants"));
        }
        self.record(position)?;
        self.child(node, position, |probe| visitor.visit_enum(Variant { probe, index: position as u32 }))
    }
}
