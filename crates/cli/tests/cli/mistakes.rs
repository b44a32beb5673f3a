//! What a new user gets wrong. Each message says what to do next.

use std::fs;

use anyhow::Result;

use crate::job::job;
use crate::site::Site;

#[test]
fn every_command_explains_a_wrong_path() -> Result<()> {
    let site = job()?;
    for dir in ["empty", "flink/0af3/chk-7", "flink/0af3/shared", "flink/0af3/taskowned"] {
        fs::create_dir_all(site.path(dir))?;
    }
    fs::write(site.path("flink/0af3/chk-7/_metadata"), "")?;
    siltstone::Store::<u8>::builder(site.path("young")).open()?.close()?;
    let cases: [(&str, &[&str]); 12] = [
        ("nowhere", &["does not exist", "`checkpoints(..)`"]),
        ("chekpoints", &["does not exist", "did you mean ./checkpoints?"]),
        ("empty", &["is empty", "`checkpoints(..)`"]),
        ("work-0", &["working directory", "did you mean ./checkpoints?"]),
        ("young", &["working directory", "did you mean young/checkpoints?"]),
        ("young/checkpoints", &["no completed checkpoint", "try again"]),
        ("checkpoints/data", &["did you mean checkpoints?"]),
        ("flink", &["Flink", "siltstone dump"]),
        ("flink/0af3", &["Flink"]),
        ("flink/0af3/chk-7", &["Flink"]),
        ("flink/0af3/shared", &["Flink"]),
        ("hdfs://user:secret@host/job", &["use a path"]),
    ];
    let commands = ["list @", "inspect @", "dump @", "get @ a b", "verify @", "gc @ --delete", "savepoint @ saved"];
    for command in commands.into_iter().chain(["rewrite @ saved --rename-to a", "serve @ --listen 127.0.0.1:0"]) {
        for (path, phrases) in cases {
            let outcome = site.run(&command.replace('@', path)).fails(2, phrases);
            assert!(outcome.out.is_empty() && !outcome.err.contains("secret"), "{outcome:?}");
        }
    }
    assert!(!site.path("nowhere").exists() && !site.path("saved").exists());
    site.run("list .").fails(2, &["did you mean ./checkpoints?"]);
    Ok(())
}

#[test]
fn other_slips_are_explained_too() -> Result<()> {
    let site = job()?;
    fs::write(site.path("notes.txt"), "no state here")?;
    fs::write(site.path("nothing.txt"), "")?;
    site.run("savepoint checkpoints saved").text();
    let cases: [(&str, i32, &[&str]); 25] = [
        ("savepoint checkpoints ", 2, &["the path is empty"]),
        ("savepoint checkpoints checkpoints/data/x", 2, &["a store's own files", "a new directory"]),
        ("savepoint checkpoints work-0", 2, &["a store's own files"]),
        ("rewrite checkpoints other --rename-to ", 2, &["--rename-to"]),
        ("serve checkpoints --listen 9069", 2, &["IP:PORT"]),
        ("dump checkpoints --state ordres", 2, &["did you mean \"orders\"?", "\"limits\""]),
        ("inspect checkpoints --state xyz", 2, &["the states are \"alarms\", "]),
        ("inspect checkpoints --operator Shop", 2, &["did you mean \"shop\"?", "\"audit\""]),
        ("inspect checkpoints --checkpoint 9", 2, &["[3, 2, 1]", "siltstone list"]),
        ("inspect checkpoints --since 9", 2, &["[3, 2, 1]", "--since"]),
        ("get checkpoints profile user-1", 2, &["--operator: \"audit\", \"shop\""]),
        ("get checkpoints profile ada -o audit", 2, &["expected i64", "siltstone dump"]),
        ("get checkpoints pages user-1 --namespace 5", 2, &["expected (i64, i64)"]),
        ("get checkpoints mean user-1 --namespace 5", 2, &["leave out --namespace"]),
        ("get checkpoints mean user-1 --map-key 5", 2, &["leave out --map-key"]),
        ("get checkpoints offsets 1", 2, &["operator state", "siltstone dump"]),
        ("get checkpoints mean nobody", 3, &["has nothing for key \"nobody\"", "siltstone dump"]),
        ("get checkpoints orders user-1 --map-key 0", 3, &["no such entry"]),
        ("gc saved --delete", 2, &["is a savepoint", "delete its whole folder"]),
        ("verify notes.txt", 2, &["is a file", "`dump`"]),
        ("dump notes.txt", 2, &["no SST or data file"]),
        ("dump nothing.txt", 2, &["no SST or data file"]),
        ("get notes.txt mean 00", 2, &["no SST or data file"]),
        ("savepoint checkpoints notes.txt", 2, &["is a file", "a new directory"]),
        ("dump checkpoints --scratch nowhere", 2, &["must exist"]),
    ];
    for (line, status, phrases) in cases {
        assert_eq!(site.run(line).fails(status, phrases).out, "");
    }
    Ok(())
}

#[test]
fn each_command_has_help_and_completions() {
    let site = Site::new();
    let (overview, script) = (site.run("--help").text(), site.run("completions bash").text());
    for command in "list inspect get dump verify savepoint rewrite gc serve proxy completions".split(' ') {
        assert!(overview.contains(&format!("\n  {command} ")) && script.contains(command), "{command}");
        let help = site.run(&format!("{command} --help")).text();
        assert!(help.split_once("Example").is_some_and(|it| it.1.contains(&format!("siltstone {command}"))), "{help}");
    }
}

#[test]
fn data_whose_records_are_lost_is_no_garbage() -> Result<()> {
    let site = job()?;
    fs::remove_dir_all(site.path("checkpoints/commits"))?;
    let before = site.files("checkpoints");
    site.run("gc checkpoints --delete --take-over").fails(1, &[".checkpoint is missing"]);
    assert!(!before.is_empty() && site.files("checkpoints") == before);
    fs::remove_dir_all(site.path("checkpoints/epochs"))?;
    let before = site.files("checkpoints");
    site.run("gc checkpoints --delete --take-over").fails(2, &["no commit record", "restore commits/"]);
    assert!(!before.is_empty() && site.files("checkpoints") == before);
    Ok(())
}
