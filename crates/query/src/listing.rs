//! What a server or a proxy says that it has.

use serde::{Deserialize, Serialize};
use siltstone::CheckpointId;
use siltstone::engine::KeyGroups;
use siltstone::inspect::StateInfo;

/// What a server has, or the servers behind a proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// One for each store or view, so an operator with several subtasks appears several times.
    pub operators: Vec<Operator>,
    /// For each store or server that cannot answer now, the reason.
    pub unavailable: Vec<String>,
}

/// Some or all key groups of an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Operator {
    /// Its uid.
    pub uid: String,
    /// In a proxy's listing, the URL of the server that has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The operator's number of key groups.
    pub max_parallelism: u16,
    /// The key groups that are here.
    pub key_groups: KeyGroups,
    /// The checkpoint that answers come from, unless there has been none.
    pub checkpoint: Option<CheckpointId>,
    /// Its queryable states.
    pub states: Vec<State>,
}

/// A queryable state. Its types are written as in Rust.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    /// Its name.
    pub name: String,
    /// `value`, `list`, `map`, `reducing` or `aggregating`.
    pub kind: String,
    /// The type of its keys.
    pub key: String,
    /// The type of its namespaces, if it has any.
    pub namespace: Option<String>,
    /// The type of its map keys, if it is a map.
    pub map_key: Option<String>,
    /// The type of a value, element, map value or accumulator.
    pub value: String,
    /// Its TTL, if it has one.
    pub ttl_ms: Option<u64>,
    /// Its [stored schema](StateInfo::schema), in hex.
    pub schema: String,
}

impl State {
    pub(crate) fn of(info: &StateInfo) -> Self {
        Self {
            name: info.name.clone(),
            kind: info.role.name().to_owned(),
            key: info.key.to_string(),
            namespace: (!info.namespace.is_unit()).then(|| info.namespace.to_string()),
            map_key: info.map_key.as_ref().map(ToString::to_string),
            value: info.value.to_string(),
            ttl_ms: info.ttl.map(|ttl| ttl.as_millis().try_into().unwrap_or(u64::MAX)),
            schema: hex::encode(&info.schema),
        }
    }

    pub(crate) fn info(&self) -> Option<StateInfo> {
        StateInfo::of_schema(&self.name, &hex::decode(&self.schema).ok()?).ok()
    }
}
