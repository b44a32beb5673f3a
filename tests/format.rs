//! Holds `sst-format.md` to the bytes that the engine writes.

#[path = "format/golden.rs"]
mod golden;
#[path = "format/reader.rs"]
mod reader;
#[path = "support/sum_and_count.rs"]
mod sum_and_count;

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use siltstone::engine::{Config, Engine, KeyGroup, KeyGroups, RowKey, RowKind, StateSpec, Tuning};
use siltstone::fs::{FileWriter, Fs, MemoryFs};
use siltstone::{Budget, Clock, Result};

/// Fixes the one random input to a file's bytes.
#[derive(Debug)]
struct FixedId(MemoryFs);

impl Fs for FixedId {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.create_dir(dir)
    }
    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.0.sync_dir(dir)
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }
    fn create(&self, path: &Path) -> io::Result<Box<dyn FileWriter>> {
        self.0.create(path)
    }
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + Send>> {
        self.0.open(path)
    }
    fn map(&self, path: &Path) -> io::Result<Bytes> {
        self.0.map(path)
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.0.lock(path)
    }
    fn unique_id(&self) -> io::Result<u64> {
        Ok(0x0123_4567_89ab_cdef)
    }
}

#[derive(Debug)]
struct Millis(AtomicI64);

impl Clock for Millis {
    fn now_ms(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

fn engine(tuning: Tuning) -> Result<(Engine, Arc<Millis>)> {
    let clock = Arc::new(Millis(AtomicI64::new(1000)));
    let mut config = Config::new("work", KeyGroups::new(0, 127)?);
    (config.fs, config.clock) = (Arc::new(FixedId(MemoryFs::new())), clock.clone());
    (config.budget, config.tuning) = (Budget::simulated(16 << 20), tuning);
    Ok((Engine::new(config)?, clock))
}

type Files = BTreeMap<String, Vec<u8>>;

/// The manifest of a snapshot, and its files by id.
fn snapshot(engine: &mut Engine) -> Result<(Vec<u8>, Files)> {
    let (snapshot, mut files) = (engine.snapshot()?.wait()?, Files::new());
    for file in snapshot.manifest().files() {
        let bytes = files.entry(file.id.to_string()).or_default();
        snapshot.read_file(*file, |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
    }
    Ok((snapshot.manifest().to_bytes(), files))
}

/// The bytes of the listing under `heading`. Each line is an offset, bytes, and after two spaces a comment.
fn listing(heading: &str) -> Vec<u8> {
    let section = include_str!("../sst-format.md").split_once(heading).unwrap().1;
    let mut bytes = Vec::new();
    for line in section.split("```").nth(1).unwrap().lines().skip(1).filter(|line| !line.starts_with(' ')) {
        let mut columns = line.split("  ");
        assert_eq!(usize::from_str_radix(columns.next().unwrap(), 16), Ok(bytes.len()), "{line}");
        bytes.extend(columns.next().unwrap().split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()));
    }
    bytes
}

#[test]
fn the_example_is_what_the_engine_writes() -> Result<()> {
    let (mut engine, _) = engine(Tuning::default())?;
    let count = engine.register(&StateSpec::new("count", RowKind::Value))?;
    let tags = engine.register(&StateSpec::new("tags", RowKind::Map).ttl(Duration::from_millis(100)))?;
    let key = |key, namespace| RowKey::new(KeyGroup(5), key, namespace);
    engine.writer().put(count, &key(b"ada", b"")?, b"7")?;
    engine.writer().put(count, &key(b"bob", b"")?, b"42")?;
    engine.writer().map_put(tags, &key(b"ada", b"w")?, b"k", b"v")?;
    let (manifest, files) = snapshot(&mut engine)?;
    assert_eq!(files.into_values().collect::<Vec<_>>(), [listing("### An SST file")]);
    assert_eq!(manifest, listing("### Its manifest"));
    Ok(())
}

#[test]
fn a_reader_that_follows_the_document_agrees_with_a_model() -> Result<()> {
    const STATES: [(&str, RowKind); 3] = [("v", RowKind::Value), ("l", RowKind::List), ("m", RowKind::Map)];
    const TTL_MS: i64 = 700;
    let mut compressing = Tuning::TINY;
    (compressing.uncompressed_bytes_max, compressing.memtable_bytes_max) = (0, 20_000);
    (compressing.step_bytes, compressing.file_bytes_max) = (8000, 50_000);
    let mut compressed = [false; 3];
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut engine, clock) =
            engine([Tuning::TINY, Tuning::default(), compressing][if seed < 6 { seed as usize % 2 } else { 2 }])?;
        let ttl = (seed % 3 == 0).then_some(Duration::from_millis(TTL_MS as u64));
        let ids = STATES.map(|(name, kind)| engine.register(&StateSpec::new(name, kind).ttl(ttl)).unwrap());
        // For each row, its map keys, values and times of writing.
        let mut model = BTreeMap::<_, Vec<(Vec<u8>, Vec<u8>, i64)>>::new();
        for step in 1..=2000 {
            let now_ms = clock.0.fetch_add(1, Ordering::Relaxed) + 1;
            let (state, group) = (rng.usize(..3), [0, 5, 127][rng.usize(..3)]);
            // Keys of up to 16 bytes are hashed differently from longer ones.
            let key_bytes = [0, 1, 5, 9, 16, 17][rng.usize(..6)];
            let (key, namespace) = (&b"abcdefghijklmnopq"[..key_bytes], &b"n"[..rng.usize(..2)]);
            let (id, row) = (ids[state], RowKey::new(KeyGroup(group), key, namespace)?);
            let entries = model.entry((state, group, key, namespace)).or_default();
            let value = vec![rng.u8(..); if rng.u16(..300) == 0 { 70_000 } else { rng.usize(..90) }];
            let map_key = vec![rng.u8(..12)];
            match (STATES[state].1, rng.u8(..20)) {
                (_, 0) => {
                    engine.writer().clear(id, &row)?;
                    entries.clear();
                }
                (RowKind::Value, _) => {
                    engine.writer().put(id, &row, &value)?;
                    *entries = vec![(Vec::new(), value, now_ms)];
                }
                (RowKind::List, _) => {
                    engine.writer().append(id, &row, &value)?;
                    entries.push((Vec::new(), value, now_ms));
                }
                (RowKind::Map, 1 | 2) => {
                    engine.writer().map_remove_below(id, &row, &map_key)?;
                    entries.retain(|entry| entry.0 >= map_key);
                }
                (RowKind::Map, 3..=6) => {
                    engine.writer().map_remove(id, &row, &map_key)?;
                    entries.retain(|entry| entry.0 != map_key);
                }
                (RowKind::Map, _) => {
                    engine.writer().map_put(id, &row, &map_key, &value)?;
                    entries.retain(|entry| entry.0 != map_key);
                    entries.push((map_key, value, now_ms));
                    entries.sort();
                }
            }
            if step % 700 == 0 {
                engine.settle()?;
            }
            if step % 250 == 0 {
                let (manifest, files) = snapshot(&mut engine)?;
                let read = reader::Snapshot::open(&manifest, &files);
                compressed.iter_mut().zip(STATES).for_each(|(seen, (name, _))| *seen |= read.has_dictionary(name));
                for (&(state, group, key, namespace), entries) in &model {
                    let live = entries.iter().filter(|entry| ttl.is_none() || entry.2 + TTL_MS > now_ms);
                    let live: Vec<_> = live.map(|(key, value, _)| (key.clone(), value.clone())).collect();
                    let name = reader::Name { state: STATES[state].0, group, key, namespace };
                    assert!(read.row(&name) == live, "seed {seed}, step {step}, row {:?}", (state, group, key));
                    assert_eq!(read.row(&reader::Name { namespace: b"absent", ..name }), []);
                }
            }
        }
    }
    assert_eq!(compressed[1..], [true; 2], "lists and maps were compressed");
    Ok(())
}
