//! The types of a state, as the engine stores them for us.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    Value,
    List,
}

/// What a kind of state contributes to a schema. It is public only because a sealed trait returns it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) role: Role,
    pub(super) map_key: Option<Shape>,
    pub(super) value: Shape,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Schema {
    pub(super) key: Shape,
    pub(super) namespace: Shape,
    pub(super) layout: Layout,
}

impl Schema {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a schema has a known length")
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { role, map_key, value } = &self.layout;
        write!(f, "{role:?}State<")?;
        map_key.iter().try_for_each(|map_key| write!(f, "{map_key}, "))?;
        write!(f, "{value}> with key {} and namespace {}", self.key, self.namespace)
    }
}
