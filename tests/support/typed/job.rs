//! An open store with one state of each kind.

use std::time::Duration;

use siltstone::{
    AggregatingHandle, AggregatingState, BroadcastHandle, BroadcastState, Descriptor, ListHandle, ListState, MapHandle,
    MapState, OperatorListHandle, OperatorListState, ReducingHandle, ReducingState, Result, Store, TimerHandle,
    TimerState, Ttl, ValueHandle, ValueState,
};

use super::model::{AGGREGATING, Expiry, LIST, MAP, Model, REDUCING, State, VALUE, reduce};
use super::sum_and_count::SumAndCount;

/// The names of the keyed states, in the model's order.
pub const NAMES: [&str; 5] = ["value", "list", "map", "reducing", "aggregating"];

pub struct Job {
    pub store: Store<str>,
    pub value: ValueHandle<i64, u8>,
    pub list: ListHandle<i64, u8>,
    pub map: MapHandle<i32, i64, u8>,
    pub reducing: ReducingHandle<i64, u8>,
    pub aggregating: AggregatingHandle<SumAndCount, u8>,
    pub timers: [TimerHandle<u8>; 2],
    pub lists: [OperatorListHandle<i64>; 2],
    pub broadcast: BroadcastHandle<i32, i64>,
}

fn like<S, T>(state: &State, descriptor: Descriptor<S, T, u8>) -> Descriptor<S, T, u8> {
    let Some(Expiry { ttl_ms, on_access }) = state.expiry else { return descriptor };
    let ttl = if on_access { Ttl::after_access } else { Ttl::after_write };
    descriptor.ttl(ttl(Duration::from_millis(ttl_ms as u64)))
}

impl Job {
    /// Registers every state, with the TTL that it has in `model`.
    pub fn new(mut store: Store<str>, Model { states, .. }: &Model) -> Result<Self> {
        Ok(Self {
            value: store.register(like(&states[VALUE], ValueState::new(NAMES[VALUE])))?,
            list: store.register(like(&states[LIST], ListState::new(NAMES[LIST])))?,
            map: store.register(like(&states[MAP], MapState::new(NAMES[MAP])))?,
            reducing: store.register(like(&states[REDUCING], ReducingState::new(NAMES[REDUCING], reduce)))?,
            aggregating: store
                .register(like(&states[AGGREGATING], AggregatingState::new(NAMES[AGGREGATING], SumAndCount)))?,
            timers: [
                store.register(TimerState::event_time("event"))?,
                store.register(TimerState::processing_time("processing"))?,
            ],
            lists: [
                store.register_list(OperatorListState::split("split"))?,
                store.register_list(OperatorListState::union("union"))?,
            ],
            broadcast: store.register_broadcast(BroadcastState::new("broadcast"))?,
            store,
        })
    }
}
