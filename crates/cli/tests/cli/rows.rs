//! `dump` and `get`, and what all reading commands have in common.

use std::fs;
use std::io::{BufRead, BufReader};

use anyhow::Result;
use serde_json::{Value, json};
use siltstone::codec::{Codec, CodecError, Shape};
use siltstone::engine::{Config, Engine, Item, KeyGroup, KeyGroups, RowKey, RowKind, StateSpec};
use siltstone::{ListState, ValueState};

use crate::job::{ROUNDS, expected, job, live};
use crate::site::{Site, by_row, tree};

fn live_where(keep: impl Fn(&Value) -> bool) -> Vec<Value> {
    let lines = Vec::from_iter(live(ROUNDS).into_iter().filter(keep));
    assert!(!lines.is_empty());
    lines
}

#[test]
fn a_dump_has_every_kind_of_state() -> Result<()> {
    let site = job()?;
    let dump = |options: &str| by_row(site.run(&format!("dump checkpoints{options}")).lines());
    assert_eq!(dump(""), live(ROUNDS));
    assert_eq!(dump(" --expired"), expected(ROUNDS));
    assert_eq!(dump(" --checkpoint 1"), expected(1));
    assert_eq!(dump(" --operator audit"), live_where(|it| it["operator"] == "audit"));
    for state in ["profile", "deadlines", "limits"] {
        assert_eq!(dump(&format!(" --state {state}")), live_where(|it| it["state"] == state));
    }
    Ok(())
}

#[test]
fn get_prints_the_lines_of_one_key() -> Result<()> {
    let site = job()?;
    let get = |rest: &str| by_row(site.run(&format!("get checkpoints {rest}")).lines());
    for (state, user) in ["seen", "pages", "orders", "largest", "mean", "blob", "deadlines", "alarms"].iter().zip(30..)
    {
        let key = format!("user-{user}");
        assert_eq!(get(&format!("{state} {key}")), live_where(|it| it["state"] == *state && it["key"] == key));
    }
    let values = |rest: &str| Value::from_iter(get(rest).iter().map(|line| line["value"].clone()));
    assert_eq!(values("pages user-4 --namespace [0,30]"), json!([9, 4, 9]));
    assert_eq!(values("orders user-4 --map-key -2"), json!(["jam"]));
    assert_eq!(values("profile -2 --operator audit"), json!([true]));
    assert_eq!(values("profile user-4 --operator shop"), json!([{ "age": 4, "city": "Oslo" }]));

    site.run("get checkpoints seen user-4").fails(3, &["expired", "--expired"]);
    assert_eq!(get("seen user-4 --expired")[0]["expired"], true);
    assert_eq!(values("seen user-4 --checkpoint 2"), json!([1]));
    Ok(())
}

#[test]
fn get_needs_no_file_of_another_subtask() -> Result<()> {
    let site = job()?;
    let owner = siltstone::key_group("user-4", 16)?.subtask(2, 16);
    for name in site.files("checkpoints/data").keys().filter(|it| it.split('-').nth(2) != Some(&owner.to_string())) {
        fs::remove_file(site.path("checkpoints/data").join(name))?;
    }
    assert_eq!(site.run("get checkpoints largest user-4").json()["value"], 4);
    site.run("dump checkpoints").fails(1, &["is missing", "siltstone verify"]);
    Ok(())
}

/// The Flink backend drives the engine so, and stores what `pack` gives it under a name of Flink's.
#[test]
fn single_files_print_as_hex() -> Result<()> {
    let site = Site::new();
    let mut engine = Engine::new(Config::new(site.path("work"), KeyGroups::new(64, 127)?))?;
    let counts = engine.register(&StateSpec::new("counts", RowKind::Value))?;
    let scores = engine.register(&StateSpec::new("scores", RowKind::Map))?;
    engine.writer().put(counts, &RowKey::new(KeyGroup(70), &[0xab], &[0])?, Item::from(&[1_u8, 2][..]))?;
    engine.writer().map_put(scores, &RowKey::new(KeyGroup(99), &[0xcd], &[0])?, &[7], Item::from(&[8_u8][..]))?;
    let (snapshot, mut packed) = (engine.snapshot()?.wait()?, Vec::new());
    let file = snapshot.manifest().files()[0];
    snapshot.pack(file, |bytes, _| Ok(bytes).map(|bytes| packed.extend_from_slice(bytes)))?;
    fs::write(site.path("5f0c-77"), packed)?;

    let lines = [
        json!({ "state": "counts", "key_group": 70, "key": "ab", "namespace": "00", "value": "0102" }),
        json!({ "state": "scores", "key_group": 99, "key": "cd", "namespace": "00", "map_key": "07", "value": "08" }),
    ];
    for path in ["5f0c-77".to_owned(), format!("work/{}", file.id.file_name())] {
        assert_eq!(site.run(&format!("dump {path}")).lines(), lines);
        assert_eq!(site.run(&format!("get {path} scores cd")).json(), lines[1]);
        site.run(&format!("get {path} scores ab")).fails(3, &["nothing"]);
        site.run(&format!("get {path} scores ada")).fails(2, &["hex digits"]);
        site.run(&format!("dump {path} --state score")).fails(2, &["did you mean \"scores\""]);
    }
    Ok(())
}

#[test]
fn bytes_that_belie_their_shape_print_as_hex() -> Result<()> {
    #[derive(Clone, Copy)]
    struct Decimal;

    impl Codec<u8> for Decimal {
        fn encode(&self, value: &u8, out: &mut Vec<u8>) -> Result<(), CodecError> {
            out.extend(value.to_string().bytes());
            Ok(())
        }

        fn decode(&self, bytes: &[u8]) -> Result<u8, CodecError> {
            String::from_utf8_lossy(bytes).parse().map_err(CodecError::new)
        }

        fn shape(&self) -> Result<Shape, CodecError> {
            Shape::of::<u8>()
        }
    }

    let site = Site::new();
    let mut store = site.builder::<u8>().open()?;
    let state = store.register(ValueState::<u8>::new("n").codec(Decimal))?;
    store.key(&1).state(state).set(&42)?;
    store.checkpoint(&())?.wait()?;
    let line = json!({ "operator": "main", "state": "n", "key": 1, "value_hex": "3432" });
    assert_eq!(site.run("dump checkpoints").json(), line);
    Ok(())
}

#[test]
fn reading_leaves_the_location_as_it_was() -> Result<()> {
    let site = job()?;
    // Root may write to read-only files, so the times tell too.
    let stamps =
        || Vec::from_iter(tree(&site.path("checkpoints")).iter().map(|it| it.metadata().unwrap().modified().ok()));
    let (before, paths) = ((site.files("checkpoints"), stamps()), tree(&site.path("checkpoints")));
    let modes = Vec::from_iter(paths.iter().map(|path| path.metadata().unwrap().permissions()));
    for (path, mut mode) in paths.iter().zip(modes.clone()) {
        mode.set_readonly(true);
        fs::set_permissions(path, mode)?;
    }
    let commands = ["list @", "inspect @", "dump @", "get @ mean user-1", "verify @", "gc @", "savepoint @ a"];
    for command in commands.into_iter().chain(["rewrite @ b -o shop --drop-state mean"]) {
        assert_ne!(site.run(&command.replace('@', "checkpoints")).text(), "");
    }
    site.run("dump checkpoints --scratch checkpoints/data").fails(2, &["is within", "--scratch"]);
    assert_eq!((site.files("checkpoints"), stamps()), before);
    Ok(paths.iter().zip(modes).try_for_each(|(path, mode)| fs::set_permissions(path, mode))?)
}

#[test]
fn a_working_directory_is_safe_as_scratch() -> Result<()> {
    let site = job()?;
    let before = tree(&site.path("work-0"));
    assert_eq!(by_row(site.run("dump checkpoints --scratch work-0").lines()), live(ROUNDS));
    assert_eq!(tree(&site.path("work-0")), before);
    Ok(())
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() -> Result<()> {
    let site = Site::new();
    let mut store = site.builder::<u8>().open()?;
    let list = store.register(ListState::<u32>::new("long"))?;
    store.key(&1).state(list).add_all(0..50_000)?;
    store.checkpoint(&())?.wait()?;

    let (mut child, mut first) = (site.spawn("dump checkpoints"), String::new());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut first)?;
    assert_eq!(first, "{\"operator\":\"main\",\"state\":\"long\",\"key\":1,\"value\":0}\n");
    site.finish(child).text();

    let unread =
        |args: &[&str]| -> Result<_> { Ok(site.finish(site.command(args).stdout(std::io::pipe()?.1).spawn()?)) };
    for args in [&["list", "checkpoints"][..], &["completions", "bash"], &["--help"]] {
        unread(args)?.text();
    }
    fs::remove_dir_all(site.path("checkpoints/data"))?;
    unread(&["verify", "checkpoints"])?.fails(1, &["failed verification"]);
    Ok(())
}

#[test]
fn hostile_names_stay_text() -> Result<()> {
    let (site, text) = (Site::new(), "../\u{1b}[2J\"\\\n\u{9b}\u{202e}é");
    let mut store = site.builder::<str>().uid(text).open()?;
    let state = store.register(ValueState::<String>::new("").named(text))?;
    store.key(text).state(state).set(&text.to_owned())?;
    store.checkpoint(&text.to_owned())?.wait()?;

    let line = json!({ "operator": text, "state": text, "key": text, "value": text });
    assert_eq!(site.run("dump checkpoints").lines(), std::slice::from_ref(&line));
    assert_eq!(site.run_args(&["get", "checkpoints", text, text, "--operator", text]).json(), line);
    assert_eq!(site.run("inspect checkpoints --json").json()["operators"][0]["states"][0]["name"], text);
    let shown = [
        site.run("inspect checkpoints").text(),
        site.run("get checkpoints other key").fails(2, &[]).err,
        site.run_args(&["list", text]).fails(2, &[]).err,
    ];
    for shown in shown {
        assert!(shown.contains("[2J") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
        assert!(!shown.contains("\\\n"), "{shown:?}");
    }
    Ok(())
}
