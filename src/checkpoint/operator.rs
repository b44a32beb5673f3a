//! Operator state as a checkpoint stores it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OperatorState {
    pub(crate) name: String,
    pub(crate) schema: Vec<u8>,
    pub(crate) data: OperatorData,
}

/// The variant says how the state is shared out on a rescale.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum OperatorData {
    Split(Vec<Vec<u8>>),
    Union(Vec<Vec<u8>>),
    Broadcast(#[serde(with = "pairs")] BTreeMap<Vec<u8>, Vec<u8>>),
}

/// A map as a sequence, since formats such as JSON take only text as a key.
mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    type Map = BTreeMap<Vec<u8>, Vec<u8>>;

    pub(super) fn serialize<S: Serializer>(map: &Map, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map, D::Error> {
        Vec::deserialize(deserializer).map(Map::from_iter)
    }
}

impl OperatorData {
    pub(crate) fn items(&self) -> &[Vec<u8>] {
        match self {
            Self::Split(items) | Self::Union(items) => items,
            Self::Broadcast(_) => &[],
        }
    }

    pub(crate) fn entries(&self) -> Option<&BTreeMap<Vec<u8>, Vec<u8>>> {
        if let Self::Broadcast(entries) = self { Some(entries) } else { None }
    }

    pub(crate) fn values_mut(&mut self) -> Vec<&mut Vec<u8>> {
        match self {
            Self::Split(items) | Self::Union(items) => items.iter_mut().collect(),
            Self::Broadcast(entries) => entries.values_mut().collect(),
        }
    }
}
