//! What is known of a stored state without the code that declared it.

use std::time::Duration;

use super::schema::{Role, Schema};
use crate::codec::Shape;
use crate::engine::{RowKind, StateSpec};
use crate::error::{Error, Result};

/// A state's name and types. Where a host such as Flink chose the encodings, all shapes are opaque.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateInfo {
    /// Its name.
    pub name: String,
    /// Its kind.
    pub role: Role,
    /// The TTL that it was last registered with.
    pub ttl: Option<Duration>,
    /// Whether it is [marked](crate::Descriptor::queryable) to be served.
    pub queryable: bool,
    /// The type of its keys. It is `()` in operator state.
    pub key: Shape,
    /// The type of its namespaces, or `()`.
    pub namespace: Shape,
    /// The type of its map keys, if it is a map.
    pub map_key: Option<Shape>,
    /// The type of a value, element, map value or accumulator.
    pub value: Shape,
    /// All these types as they are stored.
    pub schema: Vec<u8>,
}

impl StateInfo {
    /// A state with this stored schema, no TTL and no mark. It fails for bytes that no [`Store`](crate::Store) wrote.
    pub fn of_schema(name: &str, schema: &[u8]) -> Result<Self> {
        let untyped = || Error::Incompatible(format!("state {name:?} is stored as untyped bytes"));
        let Schema { role, keyed, map_key, value } = Schema::from_bytes(schema).ok_or_else(untyped)?;
        let unit = || Shape::of::<()>().expect("`()` has a shape");
        let (key, namespace) = keyed.unwrap_or_else(|| (unit(), unit()));
        let (name, schema) = (name.to_owned(), schema.to_vec());
        Ok(Self { name, role, ttl: None, queryable: false, key, namespace, map_key, value, schema })
    }

    pub(crate) fn of_spec(spec: StateSpec, queryable: bool) -> Self {
        let typed = Self::of_schema(&spec.name, &spec.schema).ok().filter(|info| info.role.rows() == spec.kind);
        let (StateSpec { name, kind, schema, ttl, .. }, opaque) = (spec, || Shape::opaque("bytes"));
        let (role, map_key) = match kind {
            RowKind::Value => (Role::Value, None),
            RowKind::List => (Role::List, None),
            RowKind::Map => (Role::Map, Some(opaque())),
        };
        match typed {
            Some(info) => Self { ttl, queryable, ..info },
            None => Self {
                name,
                role,
                ttl,
                queryable,
                key: opaque(),
                namespace: opaque(),
                map_key,
                value: opaque(),
                schema,
            },
        }
    }
}
