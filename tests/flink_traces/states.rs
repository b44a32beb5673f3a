//! The states that a trace declares, and the call that each of its operations stands for.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use siltstone::codec::Serde;
use siltstone::kinds::Kind;
use siltstone::{
    AggregatingHandle, AggregatingState, Descriptor, Handle, ListHandle, ListState, MapHandle, MapState,
    ReducingHandle, ReducingState, Store, Ttl, ValueHandle, ValueState,
};

use crate::sum_and_count::SumAndCount;

#[derive(Deserialize)]
pub struct Header {
    pub format: u32,
    pub max_parallelism: u16,
    pub now: i64,
    background_cleanup: bool,
    states: Vec<Declared>,
}

#[derive(Deserialize)]
struct Declared {
    name: String,
    kind: String,
    ttl: Option<DeclaredTtl>,
}

#[derive(Deserialize)]
struct DeclaredTtl {
    millis: u64,
    update: Update,
    visibility: Visibility,
}

#[derive(Deserialize)]
enum Update {
    OnCreateAndWrite,
    OnReadAndWrite,
}

#[derive(Deserialize)]
enum Visibility {
    NeverReturnExpired,
    ReturnExpiredIfNotCleanedUp,
}

pub enum State {
    Value(ValueHandle<i64, str>),
    List(ListHandle<i64, str>),
    Map(MapHandle<str, i64, str>),
    Reducing(ReducingHandle<i64, str>),
    Aggregating(AggregatingHandle<SumAndCount, str>),
}

pub fn field<T: DeserializeOwned>(line: &Value, name: &str) -> Result<T> {
    T::deserialize(&line[name]).with_context(|| format!("field {name:?}"))
}

impl Header {
    pub fn register(&self, store: &mut Store<str>) -> Result<HashMap<String, State>> {
        let register = |state: &Declared| {
            let registered = match &*state.kind {
                "value" => State::Value(self.declare(store, state, ValueState::new(""))?),
                "list" => State::List(self.declare(store, state, ListState::new(""))?),
                "map" => State::Map(self.declare(store, state, MapState::new(""))?),
                "reducing" => State::Reducing(self.declare(store, state, ReducingState::new("", i64::wrapping_add))?),
                "aggregating" => {
                    State::Aggregating(self.declare(store, state, AggregatingState::new("", SumAndCount))?)
                }
                kind => bail!("kind {kind:?} is unknown"),
            };
            Ok((state.name.clone(), registered))
        };
        self.states.iter().map(register).collect()
    }

    fn declare<S: Kind<T, Serde>, T: serde::Serialize + DeserializeOwned>(
        &self,
        store: &mut Store<str>,
        state: &Declared,
        descriptor: Descriptor<S, T, str>,
    ) -> siltstone::Result<Handle<S, T, str>> {
        let descriptor = descriptor.named(&state.name);
        let Some(DeclaredTtl { millis, update, visibility }) = &state.ttl else { return store.register(descriptor) };
        let ttl = match update {
            Update::OnCreateAndWrite => Ttl::after_write(Duration::from_millis(*millis)),
            Update::OnReadAndWrite => Ttl::after_access(Duration::from_millis(*millis)),
        };
        let ttl = match visibility {
            Visibility::NeverReturnExpired => ttl,
            Visibility::ReturnExpiredIfNotCleanedUp => ttl.return_expired(),
        };
        store.register(descriptor.ttl(if self.background_cleanup { ttl } else { ttl.without_cleanup() }))
    }
}

impl State {
    /// Returns the result of a read, and `None` for a write.
    pub fn apply(&self, store: &mut Store<str>, op: &str, line: &Value) -> Result<Option<Value>> {
        let (mut keyed, ns) = (store.key(&field::<String>(line, "key")?), &*field::<String>(line, "ns")?);
        let (value, values) = (|| field::<i64>(line, "value"), || field::<Vec<i64>>(line, "values"));
        let (map_key, sources) = (|| field::<String>(line, "map_key"), || field::<Vec<String>>(line, "sources"));
        let read = |result| Ok(Some(result));
        match (self, op) {
            (Self::Value(state), "get") => return read(json!(keyed.state_in(*state, ns).get()?)),
            (Self::Value(state), "update") => keyed.state_in(*state, ns).set(&value()?),
            (Self::Value(state), "clear") => keyed.state_in(*state, ns).clear(),

            (Self::List(state), "get") => return read(json!(keyed.state_in(*state, ns).to_vec()?)),
            (Self::List(state), "add") => keyed.state_in(*state, ns).add(&value()?),
            (Self::List(state), "add_all") => keyed.state_in(*state, ns).add_all(values()?),
            (Self::List(state), "update") => keyed.state_in(*state, ns).set(values()?),
            (Self::List(state), "merge_namespaces") => keyed.merge_namespaces(*state, ns, sources()?),
            (Self::List(state), "clear") => keyed.state_in(*state, ns).clear(),

            (Self::Map(state), "get") => return read(json!(keyed.state_in(*state, ns).get(&map_key()?)?)),
            (Self::Map(state), "contains") => return read(json!(keyed.state_in(*state, ns).contains(&map_key()?)?)),
            (Self::Map(state), "is_empty") => return read(json!(keyed.state_in(*state, ns).is_empty()?)),
            (Self::Map(state), "entries") => {
                return read(json!(keyed.state_in(*state, ns).iter().collect::<Result<Vec<_>, _>>()?));
            }
            (Self::Map(state), "put") => keyed.state_in(*state, ns).put(&map_key()?, &value()?),
            (Self::Map(state), "put_all") => {
                keyed.state_in(*state, ns).put_all(field::<Vec<(String, i64)>>(line, "entries")?)
            }
            (Self::Map(state), "remove") => keyed.state_in(*state, ns).remove(&map_key()?),
            (Self::Map(state), "clear") => keyed.state_in(*state, ns).clear(),

            (Self::Reducing(state), "get") => return read(json!(keyed.state_in(*state, ns).get()?)),
            (Self::Reducing(state), "add") => keyed.state_in(*state, ns).add(value()?),
            (Self::Reducing(state), "merge_namespaces") => keyed.merge_namespaces(*state, ns, sources()?),
            (Self::Reducing(state), "clear") => keyed.state_in(*state, ns).clear(),

            (Self::Aggregating(state), "get") => return read(json!(keyed.state_in(*state, ns).get()?)),
            (Self::Aggregating(state), "add") => keyed.state_in(*state, ns).add(value()?),
            (Self::Aggregating(state), "merge_namespaces") => keyed.merge_namespaces(*state, ns, sources()?),
            (Self::Aggregating(state), "clear") => keyed.state_in(*state, ns).clear(),

            _ => bail!("this kind of state has no such operation"),
        }?;
        Ok(None)
    }
}
