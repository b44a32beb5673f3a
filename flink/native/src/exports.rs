//! The methods of `Native.java`, which documents them. They only convert arguments and results.
// Exporting a symbol under a fixed name counts as unsafe. Each of these names has our package in it.
#![allow(unsafe_code, unreachable_pub, clippy::too_many_arguments)]

use std::sync::Arc;

use jni::objects::{JByteArray, JByteBuffer, JClass, JIntArray, JLongArray, JObject, JObjectArray, JString, JValue};
use jni::{Env, EnvUnowned, jni_mangle, jni_sig, jni_str};
use siltstone::Budget;
use siltstone::engine::{KeyGroups, Manifest, RowKind, StateSpec};

use crate::batches::{self, Batches};
use crate::boundary::{Thrown, from_strings, guarded, guarded_plain, to_array, to_array_or_null, to_strings};
use crate::handles;
use crate::layout::Layout;
use crate::mailbox::Mailbox;
use crate::snapshots::{self, Held};
use crate::store::{Opening, Store};
use crate::streams::Stream;
use crate::wire::malformed;

type Strings<'l> = JObjectArray<'l, JString<'l>>;

fn still_in_use() -> siltstone::Error {
    siltstone::Error::Invalid("files are still being downloaded".to_owned())
}

fn spec(env: &Env<'_>, name: &JString<'_>, kind: i32, layout: i32, ttl_ms: i64) -> Thrown<StateSpec> {
    let kind = *[RowKind::Value, RowKind::List, RowKind::Map].get(kind as usize).ok_or_else(malformed)?;
    Ok(Layout::of_ordinal(layout)?.spec(name.try_to_string(env)?, kind, ttl_ms))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn close<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, handle: i64) {
    guarded(&mut env, |_| {
        drop(handles::close(handle));
        Ok(())
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn budget<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, bytes: i64, slots: i32) -> i64 {
    let maps = Budget::DEFAULT_MAPS / slots.max(1) as usize;
    guarded_plain(&mut env, || handles::open(Budget::new(bytes.max(0) as usize).with_maps_max(maps)))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn budget_used_bytes<'l>(_: EnvUnowned<'l>, _: JClass<'l>, budget: i64) -> i64 {
    handles::cloned(budget).map_or(0, |budget: Budget| budget.used_bytes() as i64)
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn begin<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    budget: i64,
    dir: JString<'l>,
    first_group: i32,
    last_group: i32,
    system_clock: bool,
) -> i64 {
    guarded(&mut env, |env| {
        let groups = KeyGroups::new(first_group.try_into()?, last_group.try_into()?)?;
        let opening = Opening::begin(dir.try_to_string(env)?, groups, handles::cloned(budget)?, system_clock)?;
        Ok(handles::open(Arc::new(opening))?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn adopt<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    opening: i64,
    manifests: JObjectArray<'l, JByteArray<'l>>,
) -> Strings<'l> {
    guarded(&mut env, |env| {
        let mut parsed = Vec::new();
        for at in 0..manifests.len(env)? {
            let bytes = env.with_local_frame(1, |env| {
                manifests.get_element(env, at).and_then(|manifest| env.convert_byte_array(manifest))
            })?;
            parsed.push(Manifest::from_bytes(&bytes, "the checkpoint's manifest")?);
        }
        let adopt = |it: &mut Arc<Opening>| Arc::get_mut(it).ok_or_else(still_in_use)?.restore.adopt(&parsed);
        to_strings(env, &snapshots::names(&handles::with(opening, adopt)?))
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn unpack<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    opening: i64,
    record: JByteArray<'l>,
    origin: JString<'l>,
    source: JObject<'l>,
) -> i64 {
    guarded(&mut env, |env| {
        let (opening, origin) = (handles::cloned::<Arc<Opening>>(opening)?, origin.try_to_string(env)?);
        let packed = snapshots::packed(&env.convert_byte_array(&record)?, &origin)?;
        let source = Stream::new(env, &source, packed.bytes)?;
        Ok(opening.restore.unpack(&packed, origin.as_ref(), |range| Ok(source.at(range.start)?), |_| ())? as i64)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn finish<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, opening: i64, mailbox: JByteBuffer<'l>) -> i64 {
    guarded(&mut env, |env| {
        let opening = Arc::into_inner(handles::take::<Arc<Opening>>(opening)?).ok_or_else(still_in_use)?;
        Ok(handles::open(opening.finish(Mailbox::new(env, &mailbox)?)?)?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn register<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    store: i64,
    name: JString<'l>,
    kind: i32,
    layout: i32,
    ttl_ms: i64,
) -> i32 {
    guarded(&mut env, |env| {
        let spec = spec(env, &name, kind, layout, ttl_ms)?;
        Ok(handles::with(store, |store: &mut Store| store.register(&spec))? as i32)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn migrate<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    store: i64,
    name: JString<'l>,
    kind: i32,
    layout: i32,
    converter: JObject<'l>,
) {
    guarded(&mut env, |env| {
        let spec = spec(env, &name, kind, layout, i64::MAX)?;
        let convert = |env: &mut Env<'_>, bytes: &[u8]| -> Thrown<Vec<u8>> {
            let old = to_array(env, bytes)?;
            let new = env.call_method(&converter, jni_str!("convert"), jni_sig!("([B)[B"), &[JValue::Object(&old)])?;
            let new = env.cast_local::<JByteArray<'_>>(new.l()?)?;
            Ok(env.convert_byte_array(new)?)
        };
        let each = |bytes: &[u8]| Ok(env.with_local_frame(4, |env| convert(env, bytes))?);
        Ok(handles::with(store, |store: &mut Store| store.migrate(&spec, each))?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn exchange<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64, len: i32) -> i32 {
    guarded_plain(&mut env, || {
        let reply_len = handles::with(store, |store: &mut Store| store.exchange(len as usize))?;
        Ok(reply_len.map_or(-1, |len| len.try_into().unwrap_or(i32::MAX)))
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn take_reply<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64) -> JByteArray<'l> {
    guarded(&mut env, |env| handles::with(store, |store: &mut Store| Ok(store.take_reply(|it| to_array(env, it))))?)
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn call<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64, input: JByteArray<'l>, len: i32) -> JByteArray<'l> {
    guarded(&mut env, |env| {
        let mut commands = vec![0_u8; len.try_into()?];
        input.get_region(env, 0, zerocopy::transmute_mut!(&mut commands[..]))?;
        to_array_or_null(env, handles::with(store, |store: &mut Store| store.call(&commands))?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn set_time<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64, now_ms: i64) {
    guarded_plain(&mut env, || {
        handles::with(store, |store: &mut Store| Ok(store.clock.clone())).map(|it| it.set(now_ms))
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn compact<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64) {
    guarded_plain(&mut env, || handles::with(store, |store: &mut Store| store.engine.compact()))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn stats<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64, figures: JLongArray<'l>) {
    guarded(&mut env, |env| {
        let stats = handles::try_with(store, |store: &mut Store| Ok(store.stats()));
        Ok(stats.map_or(Ok(()), |stats| figures.set_region(env, 0, &stats))?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn keys<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    store: i64,
    states: JIntArray<'l>,
    only: JByteArray<'l>,
) -> i64 {
    guarded(&mut env, |env| {
        let mut numbers = vec![0; states.len(env)?];
        states.get_region(env, 0, &mut numbers)?;
        let namespace = (!only.is_null()).then(|| env.convert_byte_array(&only)).transpose()?;
        Ok(handles::with(store, |store: &mut Store| store.keys(&numbers, namespace))?)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn next_batch<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, batches: i64) -> JByteArray<'l> {
    guarded(&mut env, |env| to_array_or_null(env, handles::with(batches, |next: &mut Batches| next())?))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn snapshot<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, store: i64) -> i64 {
    guarded_plain(&mut env, || {
        handles::open(Held::new(handles::with(store, |store: &mut Store| store.engine.snapshot())?))
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn settle<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, snapshot: i64, stored: Strings<'l>) -> Strings<'l> {
    guarded(&mut env, |env| {
        let names = handles::cloned::<Held>(snapshot)?.settle(&from_strings(env, &stored)?)?;
        to_strings(env, &names)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn is_whole<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, snapshot: i64) -> bool {
    guarded_plain(&mut env, || Ok(handles::cloned::<Held>(snapshot)?.get()?.is_whole()))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn manifest<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, snapshot: i64) -> JByteArray<'l> {
    guarded(&mut env, |env| to_array(env, &handles::cloned::<Held>(snapshot)?.get()?.manifest().to_bytes()))
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn pack<'l>(
    mut env: EnvUnowned<'l>,
    _: JClass<'l>,
    snapshot: i64,
    name: JString<'l>,
    target: JObject<'l>,
) -> JByteArray<'l> {
    guarded(&mut env, |env| {
        let (snapshot, name) = (handles::cloned::<Held>(snapshot)?, name.try_to_string(env)?);
        let target = Stream::new(env, &target, u64::MAX)?;
        let record = snapshot.pack(&name, |bytes| Ok(target.write(bytes)?))?;
        to_array(env, &record)
    })
}

#[jni_mangle("io.siltstone.flink.Native")]
pub fn export<'l>(mut env: EnvUnowned<'l>, _: JClass<'l>, snapshot: i64, states: Strings<'l>) -> i64 {
    guarded(&mut env, |env| {
        Ok(batches::of_snapshot(handles::cloned::<Held>(snapshot)?.get()?, &from_strings(env, &states)?)?)
    })
}
