//! Restores what released versions wrote. The files in `tests/golden` never change, and nor does what they mean.
//!
//! For a new format, `cargo test --test format -- --ignored write_the_current_format` adds a folder.
#![allow(clippy::disallowed_methods)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use siltstone::codec::Raw;
use siltstone::engine::Tuning;
use siltstone::*;

use crate::sum_and_count::SumAndCount;

const FORMATS: [&str; 1] = ["format-1"];
const KEYS: u32 = 300;
const KEY_GROUPS: u16 = 12;
const TTL: Ttl = Ttl::after_write(Duration::from_millis(1000));
/// The times of the two rounds of writes, and one at which only the first has expired.
const TIMES_MS: [i64; 3] = [5000, 5600, 6100];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    View { page: String, seconds: Option<f32> },
    Order(BTreeMap<char, i128>),
}

const LAST: ValueState<Event> = ValueState::new("last");
const BLOB: ValueState<Vec<u8>, (), Raw> = ValueState::new("blob").codec(Raw);
const SEEN: ValueState<u32> = ValueState::new("seen").ttl(TTL);
const LOG: ListState<Event, (i64, i64)> = ListState::new("log");
const RECENT: ListState<u32> = ListState::new("recent").ttl(TTL);
const QUEUE: MapState<i64, Event> = MapState::new("queue");
const TAGS: MapState<str, u32> = MapState::new("tags").ttl(TTL);
const LARGEST: ReducingState<u32> = ReducingState::new("largest", u32::max);
const MEAN: AggregatingState<SumAndCount> = AggregatingState::new("mean", SumAndCount);
const DEADLINES: TimerState<u8> = TimerState::event_time("deadlines");
const ALARMS: TimerState = TimerState::processing_time("alarms");
const OFFSETS: OperatorListState<u64> = OperatorListState::split("offsets");
const PARTITIONS: OperatorListState<u64> = OperatorListState::union("partitions");
const RULES: BroadcastState<str, u32> = BroadcastState::new("rules");

/// Short keys and long ones, which are hashed differently.
fn key(number: u32) -> String {
    format!("{}{number}", ["", "a key of more than sixteen bytes "][number as usize % 2])
}

fn event(number: u32) -> Event {
    match number % 10 {
        0 => Event::Order([('é', -i128::from(number) << 70)].into()),
        _ => Event::View { page: format!("https://shop.example/catalogue/garden/tools/{number}"), seconds: Some(0.5) },
    }
}

/// How many elements the key's list and map have. Those of one key span many blocks.
fn length(number: u32) -> u32 {
    if number == 7 { 400 } else { 2 }
}

fn write_round(store: &mut Store<str>, round: u32) -> Result<()> {
    let (last, seen, log, recent) =
        (store.register(LAST)?, store.register(SEEN)?, store.register(LOG)?, store.register(RECENT)?);
    let (queue, tags, largest, mean) =
        (store.register(QUEUE)?, store.register(TAGS)?, store.register(LARGEST)?, store.register(MEAN)?);
    let (deadlines, alarms) = (store.register(DEADLINES)?, store.register(ALARMS)?);
    for number in 0..KEYS {
        let mut row = store.key(&key(number));
        let own = (0..length(number)).map(|at| 1000 * round + at);
        row.state_in(log, &(-1, number.into())).add_all(own.clone().map(event))?;
        row.state(queue).put_all(own.map(|at| (i64::from(at) - 1, event(at))))?;
        row.state(recent).add(&round)?;
        row.state(tags).put(["old", "new"][round as usize], &number)?;
        row.state(largest).add(number ^ round)?;
        row.state(mean).add(i64::from(number + round))?;
        match (round, number % 3) {
            (0, _) => {
                row.state(last).set(&event(number))?;
                row.state(seen).set(&0)?;
                row.state_in(deadlines, &9).set(number.into())?;
                row.state(alarms).set(i64::from(number) - 1000)?;
            }
            (_, 0) => row.state(last).clear().and_then(|()| row.state(queue).remove_below(&0))?,
            (_, 1) => row.state(last).set(&event(number + 1)).and_then(|()| row.state(queue).remove(&0))?,
            _ => row.state(seen).set(&1).and_then(|()| row.state_in(deadlines, &9).cancel(number.into()))?,
        }
    }
    store.advance_watermark(10 * i64::from(round) - 1)?;
    while store.fire(deadlines)?.is_some() {}
    let (blob, offsets) = (store.register(BLOB)?, store.register_list(OFFSETS)?);
    let (partitions, rules) = (store.register_list(PARTITIONS)?, store.register_broadcast(RULES)?);
    store.key(&key(round)).state(blob).set(&vec![round as u8; 70_000])?;
    store.list(offsets).add(&round.into())?;
    store.list(partitions).add(&round.into())?;
    store.broadcast_mut(rules).put("round", &round)
}

/// Returns its share of the split list.
fn check(mut store: Store<str>) -> Result<Vec<u64>> {
    let (last, seen, log, recent) =
        (store.register(LAST)?, store.register(SEEN)?, store.register(LOG)?, store.register(RECENT)?);
    let (queue, tags, largest, mean) =
        (store.register(QUEUE)?, store.register(TAGS)?, store.register(LARGEST)?, store.register(MEAN)?);
    let (blob, deadlines, alarms) = (store.register(BLOB)?, store.register(DEADLINES)?, store.register(ALARMS)?);
    let owned =
        Vec::from_iter((0..KEYS).filter(|it| store.key_groups().contains(key_group(&*key(*it), KEY_GROUPS).unwrap())));
    assert!(!owned.is_empty());
    for number in owned.iter().copied() {
        let (mut row, case) = (store.key(&key(number)), number as usize % 3);
        let own = (0..length(number)).chain(1000..1000 + length(number));
        assert_eq!(row.state(last).get()?, [None, Some(number + 1), Some(number)][case].map(event));
        assert_eq!(row.state(blob).get()?, (number < 2).then(|| vec![number as u8; 70_000]));
        assert_eq!(row.state(seen).get()?, (case == 2).then_some(1));
        assert_eq!(row.state_in(log, &(-1, number.into())).to_vec()?, Vec::from_iter(own.clone().map(event)));
        let entries = own.filter(|at| case == 2 || *at as usize != case).map(|at| (i64::from(at) - 1, event(at)));
        assert_eq!(row.state(queue).iter().collect::<Result<Vec<_>>>()?, Vec::from_iter(entries));
        assert_eq!(row.state(recent).to_vec()?, [1]);
        assert_eq!(row.state(tags).iter().collect::<Result<Vec<_>>>()?, [("new".to_owned(), number)]);
        assert_eq!(row.state(largest).get()?, Some(number | 1));
        assert_eq!(row.state(mean).get()?, Some([2 * i64::from(number) + 1, 2]));
    }
    store.advance_watermark(i64::MAX)?;
    for number in owned.iter().copied() {
        assert_eq!(
            store.fire(alarms)?,
            Some(Timer { time_ms: i64::from(number) - 1000, key: key(number), namespace: () })
        );
        if number >= 10 && number % 3 != 2 {
            assert_eq!(store.fire(deadlines)?, Some(Timer { time_ms: number.into(), key: key(number), namespace: 9 }));
        }
    }
    assert_eq!((store.fire(alarms)?, store.fire(deadlines)?), (None, None));
    let (offsets, partitions) = (store.register_list(OFFSETS)?, store.register_list(PARTITIONS)?);
    let rules = store.register_broadcast(RULES)?;
    assert_eq!(store.list(partitions).to_vec()?, [0, 1]);
    assert_eq!(store.broadcast(rules).to_vec()?, [("round".to_owned(), 1)]);
    assert_eq!(store.position()?, Some(("source".to_owned(), 2_u64)));
    store.list(offsets).to_vec()
}

fn golden(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(format)
}

fn builder(work: &Path, clock: &ManualClock) -> Builder<str> {
    Store::builder(work).uid("golden").max_parallelism(KEY_GROUPS).clock(clock.clone())
}

#[test]
#[ignore = "it adds to the source tree"]
fn write_the_current_format() -> anyhow::Result<()> {
    let (target, work, clock) =
        (golden(FORMATS[FORMATS.len() - 1]), tempfile::tempdir()?, ManualClock::new(TIMES_MS[0]));
    // This fails if it exists.
    fs::create_dir(&target)?;
    let mut tuning = Tuning::default();
    tuning.uncompressed_bytes_max = 0;
    let mut store =
        builder(work.path(), &clock).checkpoints(target.join("checkpoints")).retain(2).tuning(tuning).open()?;
    write_round(&mut store, 0)?;
    store.compact()?;
    store.checkpoint(&("source".to_owned(), 1_u64))?.wait()?;
    clock.set(TIMES_MS[1]);
    write_round(&mut store, 1)?;
    store.savepoint(&("source".to_owned(), 2_u64), target.join("savepoint"))?.wait()?;
    Ok(store.close()?)
}

#[test]
fn golden_checkpoints_restore_and_go_on() -> anyhow::Result<()> {
    for format in FORMATS {
        let (work, clock) = (tempfile::tempdir()?, ManualClock::new(TIMES_MS[2]));
        for folder in ["commits", "data", "epochs"].map(|it| Path::new("checkpoints").join(it)) {
            fs::create_dir_all(work.path().join(&folder))?;
            for file in fs::read_dir(golden(format).join(&folder))? {
                let file = file?;
                fs::copy(file.path(), work.path().join(&folder).join(file.file_name()))?;
            }
        }
        assert_eq!(check(builder(work.path(), &clock).open()?)?, [0, 1]);
        let files = fs::read_dir(work.path())?.filter_map(|file| fs::read(file.ok()?.path()).ok());
        let dictionaries = |file: Vec<u8>| file.windows(4).filter(|it| it == &[0x37, 0xa4, 0x30, 0xec]).count();
        assert!(files.map(dictionaries).sum::<usize>() >= 3, "values, list elements and map values are compressed");

        let mut store = builder(work.path(), &clock).open()?;
        store.compact()?;
        store.checkpoint(&("source".to_owned(), 2_u64))?.wait()?;
        store.close()?;
        assert_eq!(check(builder(work.path(), &clock).open()?)?, [0, 1]);
    }
    Ok(())
}

#[test]
fn golden_savepoints_restore_at_any_parallelism() -> anyhow::Result<()> {
    for (format, parallelism) in FORMATS.into_iter().flat_map(|format| [(format, 1), (format, 3)]) {
        let (work, clock) = (tempfile::tempdir()?, ManualClock::new(TIMES_MS[2]));
        let location = work.path().join("checkpoints");
        let start = Start::Savepoint(golden(format).join("savepoint").into());
        let coordinator = Coordinator::builder(&location).operator("golden", KEY_GROUPS).start(start.clone()).open()?;
        let mut offsets = Vec::new();
        for index in 0..parallelism {
            let builder = builder(&work.path().join(index.to_string()), &clock).subtask(index, parallelism);
            offsets
                .extend(check(builder.checkpoints(&location).start(start.clone()).join(coordinator.ticket()).open()?)?);
        }
        offsets.sort_unstable();
        assert_eq!(offsets, [0, 1]);
    }
    Ok(())
}
