//! The types of a state, as they are stored with it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::codec::{CodecError, Shape};
use crate::engine::RowKind;
use crate::error::Error;

/// A kind of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// A [`ValueState`](crate::ValueState).
    Value,
    /// A [`ListState`](crate::ListState).
    List,
    /// A [`MapState`](crate::MapState).
    Map,
    /// A [`ReducingState`](crate::ReducingState).
    Reducing,
    /// An [`AggregatingState`](crate::AggregatingState).
    Aggregating,
    /// A [`TimerState`](crate::TimerState) in event time.
    EventTimers,
    /// One in processing time.
    ProcessingTimers,
    /// An [`OperatorListState`](crate::OperatorListState) that a rescale deals out.
    SplitList,
    /// One that each store gets whole.
    UnionList,
    /// A [`BroadcastState`](crate::BroadcastState).
    Broadcast,
}

impl Role {
    /// Whether it is one of the two kinds of timers.
    pub fn is_timers(self) -> bool {
        matches!(self, Self::EventTimers | Self::ProcessingTimers)
    }

    /// Its name in lower case, such as `event-timers`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::List => "list",
            Self::Map => "map",
            Self::Reducing => "reducing",
            Self::Aggregating => "aggregating",
            Self::EventTimers => "event-timers",
            Self::ProcessingTimers => "processing-timers",
            Self::SplitList => "split-list",
            Self::UnionList => "union-list",
            Self::Broadcast => "broadcast",
        }
    }

    /// What its rows hold.
    pub fn rows(self) -> RowKind {
        match self {
            Self::Value | Self::Reducing | Self::Aggregating => RowKind::Value,
            Self::List | Self::SplitList | Self::UnionList => RowKind::List,
            Self::Map | Self::EventTimers | Self::ProcessingTimers | Self::Broadcast => RowKind::Map,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Schema {
    pub(super) role: Role,
    /// The shapes of the key and the namespace. Operator state has neither.
    pub(super) keyed: Option<(Shape, Shape)>,
    pub(super) map_key: Option<Shape>,
    pub(super) value: Shape,
}

impl Schema {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("a schema has a known length")
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::take_from_bytes(bytes).ok().and_then(|(schema, rest): (_, &[u8])| rest.is_empty().then_some(schema))
    }

    /// The place of the first of the `former` shapes that `stored` has in place of this schema's.
    pub(super) fn migrates_from<'a>(
        &self,
        stored: &Self,
        former: impl IntoIterator<Item = &'a Result<Shape, CodecError>>,
    ) -> Result<Option<usize>, CodecError> {
        for (at, shape) in former.into_iter().enumerate() {
            if *stored == self.with_value(shape.clone()?) {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    fn with_value(&self, value: Shape) -> Self {
        Self { value, ..self.clone() }
    }

    /// The error for a state that is declared as `self` and stored as something else.
    pub(super) fn mismatch(&self, name: &str, stored: Option<&Self>) -> Error {
        let advice = match stored {
            Some(stored) if *stored == self.with_value(stored.value.clone()) => "declare a migration from the old type",
            _ => "use another name, or drop the stored state first",
        };
        let stored = stored.map_or("untyped bytes".to_owned(), Self::to_string);
        Error::Incompatible(format!("state {name:?} is stored as {stored}, but declared as {self}; {advice}"))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.role {
            Role::Value => "a value",
            Role::List => "a list",
            Role::Map => "a map",
            Role::Reducing => "a reduced value",
            Role::Aggregating => "an accumulator",
            Role::EventTimers => "event-time timers",
            Role::ProcessingTimers => "processing-time timers",
            Role::SplitList => "a split operator list",
            Role::UnionList => "a union operator list",
            Role::Broadcast => "a broadcast map",
        })?;
        match &self.map_key {
            Some(map_key) => write!(f, " from {map_key} to {}", self.value)?,
            None if self.role.is_timers() => {}
            None => write!(f, " of {}", self.value)?,
        }
        self.keyed.iter().try_for_each(|(key, namespace)| write!(f, " with key {key} and namespace {namespace}"))
    }
}
