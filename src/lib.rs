#![doc = include_str!("../README.md")]
//!
//! ## Where to start
//!
//! | To | See |
//! |---|---|
//! | open a store, and checkpoint it | [`Store`], [`Builder`], [`Budget`] |
//! | keep state for each key | [`ValueState`], [`ListState`], [`MapState`], [`ReducingState`], [`AggregatingState`], [`TimerState`] |
//! | keep state for the whole store | [`OperatorListState`], [`BroadcastState`] |
//! | let state expire, or change its type | [`Ttl`], [`Descriptor::migrate_from`], [`codec`] |
//! | run a job with several stores | [`Coordinator`], [`key_group`] |
//! | read from another thread, or from a checkpoint | [`Reader`], [`Query`], [`inspect`] |
//! | host the store at the level of bytes | [`engine`], [`fs`] |
#![deny(missing_docs, unreachable_pub, unsafe_code)]
#![warn(missing_debug_implementations)]

mod budget;
mod checkpoint;
pub mod codec;
mod cpu;
pub mod engine;
mod error;
pub mod fs;
pub mod inspect;
#[cfg(test)]
mod interleavings;
mod sst;
mod state;
mod sync;
mod weak_map;

pub use budget::Budget;
pub use checkpoint::{
    Checkpoint, CheckpointId, CheckpointInfo, CheckpointReport, CheckpointTotals, Cleanup, CleanupReport, Coordinator,
    CoordinatorBuilder, Location, OperatorInfo, Preparation, Prepared, Progress, RestoreReport, Start, Tally, Ticket,
};
pub use error::{Error, Result};
pub use fs::{Clock, ManualClock, SystemClock};
/// The release of `object_store` that [`Location::object_store`] takes.
#[cfg(feature = "object-store")]
pub use object_store;
pub use state::{
    Aggregate, AggregatingHandle, AggregatingState, Backend, BroadcastHandle, BroadcastState, Builder, Descriptor,
    Handle, Key, Keyed, ListHandle, ListState, MapHandle, MapState, Metrics, OperatorDescriptor, OperatorHandle,
    OperatorListHandle, OperatorListState, Publication, Query, Reader, ReducingHandle, ReducingState, Store, Timer,
    TimerHandle, TimerState, Ttl, ValueHandle, ValueState, key_group, kinds, views,
};

/// What the targets in `fuzz/` need beyond the public interface.
#[cfg(fuzzing)]
pub mod fuzz {
    use crate::codec::{self, CodecError};
    pub use crate::sst::fuzz::{edited, sst_reader};

    /// The key encoding of `key`.
    pub fn encode_key(key: &impl serde::Serialize) -> Result<Vec<u8>, CodecError> {
        let mut bytes = Vec::new();
        codec::encode_key(key, &mut bytes).map(|()| bytes)
    }

    /// The reverse.
    pub fn decode_key<K: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<K, CodecError> {
        codec::decode_key(bytes)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../docs/state.md")]
struct StatePage;

#[cfg(doctest)]
#[doc = include_str!("../docs/ttl.md")]
struct TtlPage;

#[cfg(doctest)]
#[doc = include_str!("../docs/metrics.md")]
struct MetricsPage;
