//! `list` and `inspect`.

use anyhow::Result;
use serde_json::{Value, json};
use siltstone::{ListState, Location, TimerState, ValueState};

use crate::job::{ROUNDS, USERS, expected, job, time_ms};
use crate::site::Site;

fn named<'a>(all: &'a Value, field: &str, name: &str) -> &'a Value {
    all.as_array().unwrap().iter().find(|it| it[field] == name).unwrap()
}

fn fields<const N: usize>(object: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

fn sum(all: &Value, part: impl Fn(&Value) -> &Value) -> u64 {
    all.as_array().unwrap().iter().map(|it| part(it).as_u64().unwrap()).sum()
}

#[test]
fn list_has_the_sizes_of_each_checkpoint() -> Result<()> {
    let site = job()?;
    let listed = site.run("list checkpoints --json").json();
    let infos = Location::from(site.path("checkpoints")).list()?;
    assert_eq!(infos.len(), 3);
    for (at, info) in infos.iter().rev().enumerate() {
        let sizes = fields(&listed[at], ["id", "total_bytes", "new_bytes"]);
        assert_eq!(sizes, json!([at + 1, info.total.bytes, info.new.bytes]));
    }
    let text = site.run(&format!("list file://{}", site.path("checkpoints").display())).text();
    assert_eq!(text.lines().filter(|line| line.ends_with('█')).count(), 3, "{text}");
    Ok(())
}

#[test]
fn inspect_counts_what_was_written() -> Result<()> {
    let site = job()?;
    let inspection = site.run("inspect checkpoints --json").json();
    let shop = named(&inspection["operators"], "uid", "shop");
    assert_eq!(sum(&shop["states"], |it| &it["entries"]), expected(ROUNDS).len() as u64 - u64::from(ROUNDS));
    let state = |name| named(&shop["states"], "name", name);
    let counts = |name| fields(state(name), ["kind", "keys", "rows", "entries", "expired_entries"]);
    assert_eq!(counts("pages"), json!(["list", USERS, 2 * USERS, 4 * USERS, 0]));
    assert_eq!(counts("seen"), json!(["value", USERS, USERS, USERS, 20]));
    assert_eq!(counts("deadlines"), json!(["event-timers", null, USERS, USERS, 0]));
    assert_eq!(counts("limits"), json!(["broadcast", null, 2, 2, 0]));
    assert_eq!(fields(state("seen"), ["ttl_ms", "times_ms"]), json!([900_000, [time_ms(1), time_ms(ROUNDS)]]));
    assert_eq!(state("profile")["types"]["value"], "{ age: u32, city: Option<String> }");
    assert_eq!(fields(&shop["subtasks"][1], ["key_groups", "position"]), json!([[8, 15], [1, ROUNDS]]));

    let operator_bytes: u64 = ["offsets", "all", "limits"].map(|it| state(it)["bytes"].as_u64().unwrap()).iter().sum();
    let keyed_bytes = sum(&shop["states"], |it| &it["bytes"]) - operator_bytes;
    assert_eq!(sum(&shop["key_group_bytes"], |it| it), keyed_bytes);
    assert_eq!(sum(&shop["subtasks"], |it| &it["keyed_bytes"]), keyed_bytes);

    let text = site.run("inspect checkpoints --state seen").text();
    let row = text.lines().find(|line| line.starts_with("seen")).unwrap();
    assert!(row.contains(" 15m ") && row.ends_with(" 33%") && !text.contains("audit"), "{text}");
    Ok(())
}

#[test]
fn a_leak_stands_out() -> Result<()> {
    let site = Site::new();
    let mut store = site.builder::<u32>().retain(2).open()?;
    let steady = store.register(ValueState::<[u8; 16]>::new("steady"))?;
    let windows = store.register(ListState::<u8, u32>::new("windows"))?;
    let timers = store.register(TimerState::<()>::event_time("timers"))?;
    for round in 0..2 {
        for key in 0..1000 {
            store.key(&key).state(steady).set(&[round as u8; 16])?;
            store.key(&key).state(timers).set(key.into())?;
            // One key opens windows that nothing clears, and another sets timers that never fire.
            store.key(&77).state_in(windows, &(round * 1000 + key)).add_all([1, 2])?;
            store.key(&88).state(timers).set((round * 1000 + key).into())?;
        }
        store.checkpoint(&())?.wait()?;
        if round == 0 {
            site.run("savepoint checkpoints earlier").text();
        }
    }
    for since in ["1", "earlier"] {
        let main = &site.run(&format!("inspect checkpoints --json --top 3 --since {since}")).json()["operators"][0];
        let growth = |name| named(&main["states"], "name", name)["growth"]["entries"].clone();
        assert_eq!(["steady", "windows", "timers"].map(growth), [0, 2000, 1000]);
        let largest = |at: usize| fields(&main["largest_keys"][at], ["state", "key", "rows", "entries"]);
        assert_eq!([largest(0), largest(1)], [json!(["timers", 88, 2000, 2000]), json!(["windows", 77, 2000, 4000])]);
        assert_eq!(main["largest_keys"].as_array().unwrap().len(), 3);
    }
    let text = site.run("inspect checkpoints --since 1").text();
    let skew = format!("key group {} is the largest", siltstone::key_group(&88_u32, 128)?.0);
    assert!(text.contains("+2,000") && text.contains(&skew), "{text}");
    Ok(())
}

#[test]
fn since_notes_what_has_changed_once_it_is_fetched() -> Result<()> {
    let site = job()?;
    site.run("rewrite checkpoints later --operator shop --drop-state mean").text();
    site.run("rewrite checkpoints earlier --operator audit --rename-to former").text();
    let outcome = site.run("inspect later --since earlier");
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    let notes = [
        r#"note: --since has no operator "audit", so all its state counts as growth"#,
        r#"note: state "mean" of operator "shop" has since been dropped"#,
    ];
    assert_eq!(Vec::from_iter(outcome.err.lines()), notes);

    // A fetch that fails may be tried again, so it must leave no notes behind.
    std::fs::remove_dir_all(site.path("earlier/data"))?;
    let outcome = site.run("inspect later --since earlier").fails(1, &["is missing"]);
    assert!(!outcome.err.contains("note:"), "{outcome:?}");
    Ok(())
}

#[test]
fn a_key_with_many_timers_is_found_among_more_keys_than_are_kept() -> Result<()> {
    let site = Site::new();
    let mut store = site.builder::<str>().max_parallelism(1).open()?;
    let timers = store.register(TimerState::<()>::event_time("timers"))?;
    // 24 MB of keys in one key group.
    for time_ms in 0..600 {
        store.key(&format!("{time_ms:040000}")).state(timers).set(time_ms)?;
        store.key(&"x".repeat(1000)).state(timers).set(time_ms)?;
    }
    store.checkpoint(&())?.wait()?;
    let largest = &site.run("inspect checkpoints --json --top 1").json()["operators"][0]["largest_keys"][0];
    assert_eq!(fields(largest, ["key", "entries"]), json!(["x".repeat(1000), 600]));
    Ok(())
}

#[test]
fn a_checkpoint_without_state_is_no_error() -> Result<()> {
    let site = Site::new();
    site.builder::<u8>().open()?.checkpoint(&())?.wait()?;
    assert!(site.run("inspect checkpoints").text().contains("it has no states"));
    assert_eq!(site.run("dump checkpoints").text(), "");
    site.run("get checkpoints visits 1").fails(2, &["no states at all"]);
    Ok(())
}
