//! Typed state: the store, descriptors, and a view for each kind of state.

mod builder;
mod cell;
mod descriptor;
mod keys;
mod list;
mod schema;
mod store;
mod ttl;
mod value;

pub use builder::Builder;
pub use descriptor::{Descriptor, Handle, Key, Kind};
pub use keys::Keys;
pub use list::{List, ListIter, ListKind, ListState};
pub use store::{Keyed, Store};
pub use ttl::Ttl;
pub use value::{Value, ValueKind, ValueState};
