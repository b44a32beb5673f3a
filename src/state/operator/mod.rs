//! Operator state: lists and broadcast maps that belong to a store rather than to a key.
//!
//! It is held in memory and written whole into each commit record. A checkpoint shares it, and the next change to a
//! state copies that state if the checkpoint is still running.

mod broadcast;
mod descriptor;
mod list;
mod states;

pub use broadcast::{Broadcast, BroadcastHandle, BroadcastKind, BroadcastMut, BroadcastState};
pub use descriptor::{OperatorDescriptor, OperatorHandle};
pub use list::{OperatorList, OperatorListHandle, OperatorListKind, OperatorListState};
pub(super) use states::OperatorStates;
