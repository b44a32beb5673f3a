//! Replays traces recorded from Flink through the typed API, and compares every result. `FORMAT.md` has the rules.
//!
//! `SILTSTONE_TRACES=DIR` replays the `.jsonl` files of that folder instead of this one's.
#![allow(clippy::disallowed_methods)]

#[macro_use]
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/site.rs"]
mod site;
mod states;
#[path = "../support/sum_and_count.rs"]
mod sum_and_count;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use siltstone::engine::{KeyGroup, KeyGroups, Tuning};
use siltstone::{CheckpointId, ManualClock, Start, Store};

use site::{Medium, Site};
use states::{Header, State, field};

on_each_backend!(default_settings, forced_flushes_and_compactions);

fn default_settings(medium: Medium) {
    replay_all(medium, false);
}

fn forced_flushes_and_compactions(medium: Medium) {
    replay_all(medium, true);
}

fn replay_all(medium: Medium, forced: bool) {
    let usual = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/flink_traces");
    let dir = std::env::var_os("SILTSTONE_TRACES").map_or_else(usual, PathBuf::from);
    let entries = fs::read_dir(&dir).unwrap_or_else(|error| panic!("cannot list {}: {error}", dir.display()));
    let mut traces: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    traces.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    traces.sort();
    assert!(!traces.is_empty(), "{} holds no .jsonl file", dir.display());
    for trace in traces {
        replay(&trace, medium, forced).unwrap_or_else(|error| panic!("{}: {error:#}", trace.display()));
    }
}

fn replay(trace: &Path, medium: Medium, forced: bool) -> Result<()> {
    let text = fs::read_to_string(trace)?;
    let mut lines = text.lines().zip(1..);
    let header: Header = serde_json::from_str(lines.next().context("there is no header")?.0)?;
    ensure!(header.format == 1, "format {} is unknown", header.format);
    let clock = ManualClock::new(header.now);
    let site = Site::new(medium);
    let open = |start: Start| -> Result<Running> {
        let tuning = if forced { Tuning::TINY } else { Tuning::default() };
        let builder = site.builder().max_parallelism(header.max_parallelism).clock(clock.clone());
        let mut store = builder.tuning(tuning).retain(3).start(start).open()?;
        Ok(Running { states: header.register(&mut store)?, store })
    };
    let mut current = Some(open(Start::Newest)?);

    for (line, number) in lines {
        let mut step = || -> Result<()> {
            let line: Value = serde_json::from_str(line)?;
            let op: String = field(&line, "op")?;
            if op == "restore" {
                current.take().map(|running| running.store.close()).transpose()?;
                current = Some(open(Start::Checkpoint(CheckpointId(field(&line, "id")?)))?);
            }
            let running = current.as_mut().context("the store is closed")?;
            match &*op {
                "clock" => clock.set(field(&line, "now")?),
                // Nobody waits for it, so later writes have their chance to leak in.
                "checkpoint" => _ = running.store.checkpoint(&field::<u64>(&line, "id")?)?,
                "restore" => ensure!(running.store.position()? == Some(field::<u64>(&line, "id")?), "wrong checkpoint"),
                op => {
                    let state = running.states.get(&field::<String>(&line, "state")?).context("unknown state")?;
                    let result = state.apply(&mut running.store, op, &line)?;
                    ensure!(result.as_ref() == line.get("result"), "got {}", result.unwrap_or_default());
                }
            }
            match number {
                _ if !forced => {}
                _ if number % 101 == 0 => running.store.compact()?,
                _ if number % 13 == 0 => running.store.settle()?,
                _ => {}
            }
            Ok(())
        };
        step().with_context(|| format!("line {number}: {line}"))?;
    }
    Ok(current.map_or(Ok(()), |running| running.store.close())?)
}

struct Running {
    store: Store<str>,
    states: HashMap<String, State>,
}

#[test]
fn subtasks_own_the_key_groups_that_flink_gives_them() {
    let rows: Vec<_> = include_str!("key-group-ranges.tsv").lines().skip(1).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let numbers: Vec<u16> = row.split('\t').map(|number| number.parse().unwrap()).collect();
        let [max_parallelism, parallelism, subtask, first, last] = numbers.try_into().unwrap();
        let groups = KeyGroups::of_subtask(subtask, parallelism, max_parallelism).unwrap();
        assert_eq!((groups.first(), groups.last()), (KeyGroup(first), KeyGroup(last)), "{row}");
        assert!((first..=last).all(|group| KeyGroup(group).subtask(parallelism, max_parallelism) == subtask), "{row}");
    }
}
