//! A list and a value that are many times the budget.

use anyhow::{Result, ensure};
use siltstone::codec::Raw;
use siltstone::engine::VALUE_BYTES_MAX;
use siltstone::{Budget, ListState, Store, ValueState};

use crate::MIB;
use crate::job::{Machine, own_keys, owns, written_bytes};

/// The process's anonymous resident memory, where the system tells.
fn anonymous_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

/// Returns the most anonymous memory that it saw.
fn one_list(bytes: usize, budget_bytes: usize) -> Result<usize> {
    const LIST: ListState<Vec<u8>, (), Raw> = ListState::new("list").codec(Raw);
    let (machine, elements) = (Machine::new(Budget::new(budget_bytes))?, bytes / 1024);
    let element = |number: usize| number.to_le_bytes().repeat(128);
    let mut peak = 0;
    let mut watch = |number: usize| {
        machine.assert_within_budget();
        peak = peak.max(number.is_multiple_of(4096).then(anonymous_bytes).flatten().unwrap_or(0));
    };
    for (round, parallelism) in [1, 2].into_iter().enumerate() {
        machine.run(parallelism, |store: &mut Store<str>| {
            let list = store.register(LIST)?;
            if !owns(store, "key") {
                return Ok(());
            }
            if round == 0 {
                for number in 0..elements {
                    store.key("key").state(list).add(&element(number))?;
                    watch(number);
                }
            }
            let mut count = 0;
            for found in store.key("key").state(list).iter()? {
                ensure!(found? == element(count), "element {count} is wrong");
                watch(count);
                count += 1;
            }
            ensure!(count == elements);
            if round == 0 {
                store.compact()?;
                let written = written_bytes(store) as f64 / bytes as f64;
                println!("list: each byte was written {written:.2} times");
                ensure!(written < 6.0);
            } else {
                store.key("key").state(list).clear()?;
                store.settle()?;
                ensure!(store.stats().file_bytes == 0 && written_bytes(store) < 4096, "{:?}", store.stats());
            }
            Ok(())
        })?;
    }
    Ok(peak)
}

#[test]
fn a_list_of_24_budgets() -> Result<()> {
    one_list(48 * MIB, 2 * MIB).map(drop)
}

#[test]
#[ignore = "full size: needs 10 GiB of disk, and --test-threads=1 since it measures the process"]
fn a_list_of_3_gib_under_128_mib() -> Result<()> {
    let before = anonymous_bytes().unwrap_or(0);
    let grown = one_list(3072 * MIB, 128 * MIB)?.saturating_sub(before);
    println!("list: anonymous memory grew by {} MiB at most", grown / MIB);
    assert!(grown <= 160 * MIB);
    Ok(())
}

fn one_value(bytes: usize, budget_bytes: usize) -> Result<()> {
    const BLOB: ValueState<Vec<u8>, (), Raw> = ValueState::new("blob").codec(Raw);
    let machine = Machine::new(Budget::new(budget_bytes))?;
    let mut large = Vec::from_iter(0..251).repeat(bytes / 251 + 1);
    large.truncate(bytes);
    let small = vec![1];
    for (round, parallelism) in [1, 2].into_iter().enumerate() {
        machine.run(parallelism, |store: &mut Store<u32>| {
            let blob = store.register(BLOB)?;
            for key in own_keys(store, 500) {
                let value = if key == 250 { &large } else { &small };
                match round {
                    0 => store.key(&key).state(blob).set(value)?,
                    _ => ensure!(store.key(&key).state(blob).get()?.as_ref() == Some(value), "key {key} is wrong"),
                }
                machine.assert_within_budget();
            }
            Ok(if round == 0 { store.compact() } else { Ok(()) }?)
        })?;
    }
    Ok(())
}

#[test]
fn a_value_of_8_budgets_among_small_ones() -> Result<()> {
    one_value(16 * MIB, 2 * MIB)
}

#[test]
#[ignore = "full size: needs 6 GiB of memory and of disk"]
fn a_value_of_2_gib_among_small_ones() -> Result<()> {
    one_value(VALUE_BYTES_MAX, 128 * MIB)
}
