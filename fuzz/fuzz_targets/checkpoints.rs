//! No commit record or data file makes a restore, a rescale or a cleanup panic, hang or allocate without bound.

#![no_main]

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use siltstone::fs::{Fs, MemoryFs};
use siltstone::fuzz::edited;
use siltstone::{
    Backend, BroadcastState, Budget, CheckpointId, Cleanup, Coordinator, Location, MapState, OperatorListState, Result,
    Store, TimerState, key_group,
};
use siltstone_fuzz as _;

const FOLDERS: [&str; 3] = ["job/commits", "job/data", "job/epochs"];
const KEY_GROUPS: u16 = 4;

/// The files of a location with two checkpoints.
static SAMPLE: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let fs = MemoryFs::new();
    [1, 2].into_iter().for_each(|parallelism| run(&fs, parallelism).unwrap());
    let paths =
        FOLDERS.iter().flat_map(|dir| fs.list(dir.as_ref()).unwrap().into_iter().map(|it| Path::new(*dir).join(it)));
    paths.map(|path| (path.clone(), fs.map(&path).unwrap().to_vec())).collect()
});

fn run(fs: &MemoryFs, parallelism: u16) -> Result<()> {
    let (location, budget) = (Location::on(fs.clone(), "job"), Budget::simulated(1 << 20));
    let mut coordinator = Coordinator::builder(location.clone()).operator("main", KEY_GROUPS).retain(2).open()?;
    let (id, mut parts) = (CheckpointId(coordinator.ticket().last_id().0.saturating_add(1)), Vec::new());
    for index in 0..parallelism {
        let builder =
            Store::<u8>::builder("work").backend(Backend::custom(MemoryFs::new(), fs.clone())).budget(&budget);
        let builder = builder.checkpoints(location.clone()).max_parallelism(KEY_GROUPS).subtask(index, parallelism);
        let mut store = builder.join(coordinator.ticket()).open()?;
        let _ = store.position::<(u64, String)>();
        let map = store.register(MapState::<u16, String>::new("map"))?;
        let timers = store.register(TimerState::<()>::event_time("timers"))?;
        let list = store.register_list(OperatorListState::<u32>::split("list"))?;
        let broadcast = store.register_broadcast(BroadcastState::<str, u32>::new("broadcast"))?;
        store.advance_watermark(3)?;
        while store.fire(timers)?.is_some() {}
        for key in 0..8 {
            if store.key_groups().contains(key_group(&key, KEY_GROUPS)?) {
                let mut keyed = store.key(&key);
                keyed.state(map).iter().try_for_each(|entry| entry.map(drop))?;
                // Enough for a frame of its own, and compressible.
                keyed.state(map).put(&parallelism, &"text".repeat(if parallelism == 1 { 1100 } else { 1 }))?;
                keyed.state(timers).set(key.into())?;
            }
        }
        store.list(list).to_vec()?;
        store.list(list).add(&7)?;
        store.broadcast(broadcast).get("limit")?;
        store.broadcast_mut(broadcast).put("limit", &5)?;
        parts.push(store.prepare(id, &(id.0, "source".to_owned()))?.wait()?);
    }
    coordinator.commit(parts).map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[file, parallelism], edits)) = input.split_first_chunk() else { return };
    let fs = MemoryFs::new();
    ["job"].iter().chain(&FOLDERS).for_each(|dir| fs.create_dir(dir.as_ref()).unwrap());
    for (at, (path, bytes)) in SAMPLE.iter().enumerate() {
        let chosen = at == usize::from(file) % SAMPLE.len() && !bytes.is_empty();
        fs.create(path).unwrap().write_all(&edited(bytes, if chosen { edits } else { &[] })).unwrap();
    }
    let location = Location::on(fs.clone(), "job");
    for checkpoint in location.list().unwrap_or_default() {
        let _ = location.verify(checkpoint.id);
    }
    let _ = location.clean_up(Cleanup::DryRun);
    let _ = run(&fs, u16::from(parallelism) % KEY_GROUPS + 1);
});
