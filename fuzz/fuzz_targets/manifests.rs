//! No manifest, and no SST file that it vouches for, makes an engine panic, hang or allocate without bound.

#![no_main]

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use siltstone::engine::{
    Config, Engine, FileInfo, KeyGroup, KeyGroups, ListCursor, Manifest, Restore, RowKey, RowKind, StateSpec, Tuning,
};
use siltstone::fs::MemoryFs;
use siltstone::fuzz::edited;
use siltstone::{Budget, ManualClock, Result};
use siltstone_fuzz as _;
use xxhash_rust::xxh3::xxh3_128;

const KINDS: [RowKind; 3] = [RowKind::Value, RowKind::List, RowKind::Map];

type Sample = (Vec<u8>, Vec<(FileInfo, Vec<u8>)>);

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| sample().unwrap());

fn config(first_group: u16, now_ms: i64) -> Result<Config> {
    let mut config = Config::new("work", KeyGroups::new(first_group, 3)?);
    (config.fs, config.clock) = (Arc::new(MemoryFs::new()), Arc::new(ManualClock::new(now_ms)));
    (config.budget, config.tuning.block_bytes) = (Budget::simulated(1 << 20), Tuning::TINY.block_bytes);
    Ok(config)
}

fn spec(kind: RowKind) -> StateSpec {
    StateSpec::new(kind.to_string(), kind).ttl(Duration::from_millis(100))
}

fn write(engine: &mut Engine, round: u8) -> Result<()> {
    let [value, list, map] = KINDS.map(|kind| engine.register(&spec(kind)));
    let (value, list, map, groups) = (value?, list?, map?, engine.key_groups());
    let mut writer = engine.writer();
    for (number, KeyGroup(group)) in (round..).zip(groups.iter()) {
        let key = RowKey::new(KeyGroup(group), b"key", &b"n"[..usize::from(number % 2)])?;
        if number % 3 == 0 {
            writer.clear(value, &key)?
        } else {
            writer.put(value, &key, b"value")?
        }
        writer.map_remove_below(map, &key, &[round])?;
        writer.map_remove(map, &key, &[round + 1])?;
        for entry in round + 2..round + 2 * number {
            writer.append(list, &key, &[entry; 9])?;
            writer.map_put(map, &key, &[entry], b"entry")?;
        }
    }
    Ok(())
}

fn sample() -> Result<Sample> {
    let mut engine = Engine::new(config(0, 0)?)?;
    (0..3).try_for_each(|round| write(&mut engine, round).and_then(|()| engine.flush()))?;
    let (snapshot, mut files) = (engine.snapshot()?.wait()?, Vec::new());
    for file in snapshot.manifest().files() {
        let mut bytes = Vec::new();
        snapshot.read_file(*file, |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        files.push((*file, bytes));
    }
    Ok((snapshot.manifest().to_bytes(), files))
}

fn read(engine: &mut Engine, kind: RowKind) -> Result<()> {
    let state = engine.register(&spec(kind))?;
    let (mut rows, mut list) = (engine.rows(state)?, ListCursor::new());
    while let Some(row) = rows.next_row()? {
        let mut writer = engine.writer();
        match kind {
            RowKind::Value => _ = writer.get(state, &row)?,
            RowKind::List => writer.read_list(state, &row, &mut list)?,
            RowKind::Map => {
                writer.map_get(state, &row, &[4])?;
                writer.map_scan(state, &row, &[], |_, _| ControlFlow::<()>::Continue(()))?;
            }
        }
        while list.next_item()?.is_some() {}
    }
    Ok(())
}

fn restore(choice: u8, edits: &[u8]) -> Result<()> {
    let (mut manifest, mut files) = (SAMPLE.0.clone(), HashMap::new());
    let edited_at = usize::from(choice % 8);
    for (at, (file, bytes)) in SAMPLE.1.iter().enumerate() {
        let bytes = if at == edited_at { edited(bytes, edits) } else { bytes.clone() };
        let digest = manifest.windows(16).position(|it| *it == file.digest.to_le_bytes()).unwrap();
        manifest[digest..digest + 16].copy_from_slice(&xxh3_128(&bytes).to_le_bytes());
        files.insert(file.id, bytes);
    }
    if edited_at >= files.len() {
        manifest = edited(&manifest, edits);
    }

    let config = config(u16::from(choice >> 3 & 1), [0, 99, 100, i64::MAX - 1][usize::from(choice >> 4 & 3)])?;
    let (budget, mut restore) = (config.budget.clone(), Restore::begin(config)?);
    for file in restore.adopt(&[Manifest::from_bytes(&manifest, "manifest")?])? {
        restore.supply(file, "file".as_ref(), files.get(&file.id).map_or(&[][..], |it| it))?;
    }
    let mut engine = restore.finish()?;
    KINDS.into_iter().for_each(|kind| _ = read(&mut engine, kind));
    write(&mut engine, 3)?;
    budget.fire_timers();
    engine.settle()?;
    engine.compact()?;
    let snapshot = engine.snapshot()?.wait()?;
    assert_eq!(&Manifest::from_bytes(&snapshot.manifest().to_bytes(), "own").unwrap(), snapshot.manifest());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = Manifest::from_bytes(input, "input");
    input.split_first().inspect(|(choice, edits)| _ = restore(**choice, edits));
});
