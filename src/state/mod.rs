//! Typed state: the store, descriptors, and a view for each kind of state.

mod aggregating;
mod backend;
mod builder;
mod cell;
mod descriptor;
mod event_time;
mod info;
mod keyed;
mod keys;
mod list;
mod map;
mod metrics;
mod operator;
mod prefetch;
mod query;
mod reader;
mod registration;
mod schema;
mod store;
mod timers;
mod ttl;
mod value;
mod view;

pub use self::metrics::Metrics;
pub use aggregating::{Aggregate, AggregatingHandle, AggregatingState, ReducingHandle, ReducingState};
pub use backend::Backend;
pub use builder::Builder;
pub use descriptor::{Descriptor, Handle, Key};
pub use info::StateInfo;
pub use keyed::{Keyed, key_group};
pub use list::{ListHandle, ListState};
pub use map::{MapHandle, MapState};
pub use operator::{
    BroadcastHandle, BroadcastState, OperatorDescriptor, OperatorHandle, OperatorListHandle, OperatorListState,
};
pub use query::Query;
pub use reader::{Publication, Reader};
pub use schema::Role;
pub use store::Store;
pub use timers::{Timer, TimerHandle, TimerState};
pub use ttl::Ttl;
pub use value::{ValueHandle, ValueState};
pub use view::{Entry, Request, Row, Source, View};
pub(crate) use view::{Expiry, Identity};

/// What [`Keyed::state`](crate::Keyed::state) and its relatives return. Programs rarely need to name these.
pub mod views {
    pub use super::aggregating::{Aggregating, Reducing};
    pub use super::keys::Keys;
    pub use super::list::{List, ListIter};
    pub use super::map::{Map, MapIter};
    pub use super::operator::{Broadcast, BroadcastMut, OperatorList};
    pub use super::timers::Timers;
    pub use super::value::Value;
}

/// The type parameter that tells one kind of [`Descriptor`](crate::Descriptor) from another. Aliases such as
/// [`ValueState`](crate::ValueState) fill it in.
pub mod kinds {
    pub use super::aggregating::{AggregatingKind, ReducingKind};
    pub use super::descriptor::{Kind, Mergeable};
    pub use super::list::ListKind;
    pub use super::map::MapKind;
    pub use super::operator::{BroadcastKind, OperatorListKind};
    pub use super::query::Readable;
    pub use super::timers::TimerKind;
    pub use super::value::ValueKind;
}
