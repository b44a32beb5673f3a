//! Matches a declared keyed state with what is stored. Nothing here is generic, so it is compiled once.

use super::operator::OperatorStates;
use super::schema::Schema;
use super::ttl::Ttl;
use crate::codec::{CodecError, Shape};
use crate::engine::{Engine, StateId, StateSpec};
use crate::error::{Error, Result};

/// Appends the present form of an item that is stored in the former shape at this place.
type Convert<'a> = &'a dyn Fn(usize, &[u8], &mut Vec<u8>) -> Result<(), CodecError>;

pub(super) struct Declared<'a> {
    pub(super) name: &'a str,
    pub(super) schema: Schema,
    pub(super) ttl: Option<Ttl>,
    /// The shapes that items can be migrated from.
    pub(super) former: &'a [Result<Shape, CodecError>],
    pub(super) convert: Convert<'a>,
}

impl Declared<'_> {
    pub(super) fn register(self, engine: &mut Engine, operator: &OperatorStates, queryable: bool) -> Result<StateId> {
        let Self { name, schema, ttl, former, convert } = self;
        if schema.role.is_timers() && queryable {
            return Err(Error::Invalid(format!("state {name:?} holds timers, which cannot be queried")));
        }
        if schema.role.is_timers() && ttl.is_some() {
            return Err(Error::Invalid(format!("state {name:?} holds timers, which cannot have a TTL")));
        }
        let mut spec = StateSpec::new(name, schema.role.rows()).ttl(ttl.map(|ttl| ttl.duration));
        spec.schema = schema.to_bytes();
        spec.hide_expired = ttl.is_none_or(|ttl| !ttl.rules.returns_expired);
        spec.clean_up = ttl.is_none_or(|ttl| ttl.clean_up);

        let keyed = engine.state(name).map(|stored| stored.schema);
        let Some(bytes) = keyed.as_deref().or(operator.schema(name)) else { return engine.register(&spec) };
        let stored = Schema::from_bytes(bytes).ok_or_else(|| schema.mismatch(name, None))?;
        if stored == schema {
            // Equal schemas need not be equal bytes.
            return engine.register(&StateSpec { schema: bytes.to_vec(), ..spec });
        }
        let failed =
            |action: &str, source| Error::Codec { subject: format!("cannot {action} of state {name:?}"), source };
        let at = schema.migrates_from(&stored, former).map_err(|source| failed("use the types", source))?;
        let at = at.ok_or_else(|| schema.mismatch(name, Some(&stored)))?;
        engine.migrate(&spec, |old, new| {
            convert(at, old.bytes, new).map(|()| old.stamp_ms).map_err(|source| failed("migrate a value", source))
        })
    }
}
