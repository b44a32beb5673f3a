//! `verify` and `gc`.

use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use siltstone::{CheckpointId, Coordinator, ValueState};

use crate::job::job;
use crate::site::Site;

#[test]
fn verify_names_any_needed_file_with_one_byte_changed() -> Result<()> {
    let site = job()?;
    let sound = "checkpoint 1: sound\ncheckpoint 2: sound\ncheckpoint 3: sound\n";
    assert_eq!(site.run("verify checkpoints").text(), sound);
    let mut files = site.files("checkpoints");
    files.retain(|_, bytes| !bytes.is_empty());
    assert!(files.len() >= 9, "{:?}", files.keys());
    for (name, bytes) in files {
        let path = site.path("checkpoints").join(&name);
        for at in [0, bytes.len() / 2, bytes.len() - 10, bytes.len() - 1] {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            fs::write(&path, changed)?;
            assert!(site.run("verify checkpoints").fails(1, &[&name, "backup"]).out.contains(&name));
        }
        fs::remove_file(&path)?;
        assert!(site.run("verify checkpoints").fails(1, &[&name]).out.contains(&format!("{name} is missing")));
        fs::write(&path, bytes)?;
    }
    Ok(())
}

#[test]
fn verify_names_all_damage_and_the_way_back() -> Result<()> {
    let site = job()?;
    let of_the_last = |folder: &str, ending: &str| {
        let names = site.files(folder).into_keys().filter(|it| it.contains("-0000000003") && it.ends_with(ending));
        Vec::from_iter(names.map(|name| format!("{folder}/{name}")))
    };
    let damaged = of_the_last("checkpoints/data", ".data");
    assert!(damaged.len() >= 3);
    damaged.iter().try_for_each(|name| fs::write(site.path(name), "short"))?;
    let outcome = site.run("verify checkpoints --json").fails(1, &["from checkpoint 2"]);
    let verdicts: Vec<Value> = serde_json::from_str(&outcome.out)?;
    assert_eq!(Value::from_iter(verdicts.iter().map(|it| it["sound"].clone())), json!([true, true, false]));
    let named = verdicts[2]["problems"].as_array().unwrap().iter().map(|it| it["file"].as_str().unwrap());
    assert_eq!(Vec::from_iter(named), damaged);
    site.run("verify checkpoints --checkpoint 3").fails(1, &["files failed"]);

    fs::write(site.path(&of_the_last("checkpoints/commits", ".checkpoint")[0]), "short")?;
    site.run("verify checkpoints").fails(1, &["--checkpoint"]);
    site.run("gc checkpoints --delete").fails(1, &["is damaged"]);
    assert_eq!(site.run("verify checkpoints --checkpoint 2").text(), "checkpoint 2: sound\n");
    Ok(())
}

#[test]
fn a_damaged_file_is_told_from_a_foreign_one() -> Result<()> {
    let site = job()?;
    let (name, mut bytes) = site.files("checkpoints/data").pop_first().unwrap();
    for (name, status, phrase) in [(&*name, 1, "is damaged"), ("renamed", 2, "has lost its end")] {
        fs::write(site.path(name), &bytes[..bytes.len() - 1])?;
        site.run(&format!("dump {name}")).fails(status, &[phrase]);
    }
    // The last byte before the trailer.
    let at = bytes.len() - 37;
    bytes[at] ^= 1;
    fs::write(site.path("renamed"), bytes)?;
    site.run("dump renamed").fails(1, &["is damaged"]);
    Ok(())
}

#[test]
fn gc_deletes_only_what_it_is_told_to() -> Result<()> {
    let site = Site::new();
    let mut coordinator = Coordinator::builder(site.path("checkpoints")).operator("main", 128).open()?;
    let mut store = site.builder::<u8>().join(coordinator.ticket()).open()?;
    let state = store.register(ValueState::<u64>::new("n"))?;
    let mut prepare = |id: u64| {
        store.key(&0).state(state).set(&id)?;
        store.prepare(CheckpointId(id), &())?.wait()
    };
    coordinator.commit([prepare(1)?])?;
    let (first, record) = site.files("checkpoints").into_iter().find(|it| it.0.ends_with(".checkpoint")).unwrap();
    coordinator.commit([prepare(2)?])?;
    assert!(site.run("gc checkpoints").text().contains("nothing to delete"));

    // As if the job had crashed before it cleaned up, and with a checkpoint under way.
    let (orphan, foreign) = (site.path("checkpoints").join(&first), site.path("checkpoints/data/notes.txt"));
    fs::write(&orphan, record)?;
    fs::write(&foreign, "mine")?;
    let pending = prepare(3)?;
    let before = site.files("checkpoints");
    let text = site.run("gc checkpoints").text();
    assert!(text.contains(&first) && text.contains("add --delete)") && text.contains("--take-over"), "{text}");
    site.run("gc checkpoints --take-over").fails(2, &["--delete"]);
    assert_eq!(site.files("checkpoints"), before);

    assert_eq!(site.run("gc checkpoints --delete --json").json()["orphans"], json!([format!("checkpoints/{first}")]));
    assert!(!orphan.exists());
    coordinator.commit([pending])?;

    let pending = prepare(4)?;
    let deleted = site.run("gc checkpoints --delete --take-over --json").json();
    assert!(!site.path(deleted["uncommitted"][0].as_str().unwrap()).exists() && foreign.exists());
    assert!(coordinator.commit([pending]).is_err());
    assert_eq!(site.run("get checkpoints n 0").json()["value"], 3);
    Ok(())
}
