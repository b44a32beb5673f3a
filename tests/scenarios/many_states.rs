//! Stores with thousands of states.

use anyhow::{Result, ensure};
use siltstone::{Budget, ListState, MapState, OperatorListState, Store, TimerState, ValueState};

use crate::job::{Machine, own_keys, owns};
use crate::{HOUR, MIB};

/// State n has a row for key n.
fn states_of_every_kind(states: u32, route: &[u16]) -> Result<()> {
    let machine = Machine::new(Budget::simulated(64 * MIB))?;
    let names: Vec<&str> = (0..states).map(|number| &*format!("state {number}").leak()).collect();
    let each = |store: &mut Store<u32>, rounds: u32, write: bool| {
        for (name, key) in names.iter().copied().zip(0..) {
            let (owned, last) = (owns(store, &key), rounds.checked_sub(1).map(|round| key + round));
            match key % 5 {
                0 => {
                    let state = store.register(ValueState::<u32>::new(name).ttl(HOUR))?;
                    ensure!(!owned || store.key(&key).state(state).get()? == last);
                    (owned && write).then(|| store.key(&key).state(state).set(&(key + rounds)))
                }
                1 => {
                    let state = store.register(ListState::<u32>::new(name))?;
                    ensure!(!owned || store.key(&key).state(state).to_vec()?.into_iter().eq(key..key + rounds));
                    (owned && write).then(|| store.key(&key).state(state).add(&(key + rounds)))
                }
                2 => {
                    let state = store.register(MapState::<u8, u32>::new(name))?;
                    ensure!(!owned || store.key(&key).state(state).get(&0)? == last);
                    (owned && write).then(|| store.key(&key).state(state).put(&0, &(key + rounds)))
                }
                3 => {
                    let state = store.register(TimerState::<()>::event_time(name))?;
                    ensure!(!owned || store.next_timer_ms(state)? == last.map(|last| -i64::from(last)));
                    (owned && write).then(|| store.key(&key).state(state).set(-i64::from(key + rounds)))
                }
                _ => {
                    let state = store.register_list(OperatorListState::<u32>::union(name))?;
                    ensure!(store.list(state).to_vec()?.last().copied() == last);
                    write.then(|| store.list(state).set([key + rounds]))
                }
            }
            .transpose()?;
            machine.assert_within_budget();
        }
        ensure!(store.state_names().len() == names.len());
        // Neither they nor their timer queues leave the memtable so little room that writes are flushed one by one.
        ensure!(store.stats().files < 10, "{:?}", store.stats());
        Ok(())
    };
    machine.journey(route, |store, round| each(store, round, true), |store, rounds| each(store, rounds, false))
}

#[test]
fn two_thousand_states() -> Result<()> {
    states_of_every_kind(2000, &[1, 2])
}

#[test]
#[ignore = "full size"]
fn ten_thousand_states() -> Result<()> {
    states_of_every_kind(10_000, &[1, 3, 2])
}

/// Nearly every row has a section of its own, which is the most metadata that files can have.
fn states_in_every_key_group(states: u32, budget_bytes: usize) -> Result<()> {
    let machine = Machine::new(Budget::simulated(budget_bytes))?;
    let each = |store: &mut Store<u32>, rounds: u32, write: bool| {
        let keys = own_keys(store, 100);
        for number in 0..states {
            let state = store.register(ValueState::<u32>::new("").named(number.to_string()).ttl(HOUR))?;
            for key in &keys {
                match write {
                    true => store.key(key).state(state).set(&(number + key + rounds + 1))?,
                    false => ensure!(store.key(key).state(state).get()? == (rounds > 0).then(|| number + key + rounds)),
                }
            }
            machine.assert_within_budget();
        }
        Ok(())
    };
    machine.journey(&[1, 2], |store, round| each(store, round, true), |store, rounds| each(store, rounds, false))
}

#[test]
fn three_hundred_states_in_every_key_group() -> Result<()> {
    states_in_every_key_group(300, 8 * MIB)
}

#[test]
#[ignore = "full size"]
fn ten_thousand_states_in_every_key_group() -> Result<()> {
    states_in_every_key_group(10_000, 256 * MIB)
}

#[test]
fn metadata_that_cannot_fit_is_an_error_that_names_it() -> Result<()> {
    let machine = Machine::new(Budget::simulated(MIB))?;
    let mut store = machine.open::<u32>()?;
    let mut fill = |number: u32| {
        let state = store.register(ValueState::<u32>::new("").named(number.to_string()))?;
        (0..200).try_for_each(|key| store.key(&key).state(state).set(&key))
    };
    let error = (0..1000).find_map(|number| fill(number).err()).expect("4 MB of metadata fitted in 1 MiB");
    ensure!(error.to_string().contains("the metadata of open files takes"), error);
    Ok(())
}

#[test]
fn the_timer_queues_of_all_stores_share_one_allowance() -> Result<()> {
    let (budget, mut stores) = (Budget::simulated(8 * MIB), Vec::new());
    for _ in 0..8 {
        let machine = Machine::new(budget.clone())?;
        let mut store = machine.open::<u32>()?;
        for number in 0..100 {
            let timers = store.register(TimerState::<()>::event_time("").named(number.to_string()))?;
            store.key(&0).state(timers).set(0)?;
        }
        stores.push((store, machine));
    }
    ensure!(budget.peak_bytes() <= budget.limit_bytes(), "{budget:?}");
    Ok(())
}

#[test]
fn more_sets_of_timers_than_the_budget_has_queues_for() -> Result<()> {
    let machine = Machine::new(Budget::simulated(2 * MIB))?;
    let mut store = machine.open::<u32>()?;
    let register = |number: u32| store.register(TimerState::<()>::event_time("").named(number.to_string()));
    let sets = (0..100).map(register).collect::<Result<Vec<_>, _>>()?;
    for key in 0..8 {
        sets.iter().try_for_each(|timers| store.key(&key).state(*timers).set(key.into()))?;
        machine.assert_within_budget();
    }
    store.advance_watermark(i64::MAX)?;
    for key in 0..=8 {
        let gone = key as usize;
        ensure!(store.drop_state(&gone.to_string()) && store.fire(sets[gone]).is_err());
        for timers in &sets[gone + 1..] {
            assert_eq!(store.fire(*timers)?.map(|timer| timer.key), (key < 8).then_some(key));
            machine.assert_within_budget();
        }
    }
    Ok(())
}
