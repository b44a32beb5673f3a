//! What must work on any S3 server.

use std::env;
use std::process::Command;
use std::sync::Arc;

use siltstone::object_store::memory::InMemory;
use siltstone::{CheckpointId, Cleanup, Coordinator, Error, Location, Start, Store};

use crate::rig::{ENDPOINT, KEY_ID, LARGE, Rig, SECRET, check, commit, variables, write};

#[test]
fn resumes_without_the_working_directory() {
    for rig in Rig::both() {
        let mut store = rig.open();
        let report = commit(&mut store, 0..100);
        write(&mut store, 100..110);
        drop(store);
        let mut store = rig.open();
        assert_eq!(store.restored().unwrap().downloaded, report.new);
        check(&mut store, 100);
    }
}

#[test]
fn uploads_only_what_is_new() {
    let rig = Rig::new();
    let first = commit(&mut rig.open(), 0..300);
    let mut store = rig.open();
    let second = commit(&mut store, 300..303);
    assert_eq!(second.reused, first.new);
    assert!(second.new.bytes < first.new.bytes / 20, "{second}");
    assert_eq!(commit(&mut store, 303..303).new.files, 0);
    check(&mut rig.open(), 303);
}

#[test]
fn retains_the_newest_and_deletes_the_rest() {
    for rig in Rig::both() {
        let mut store = rig.builder().retain(2).open().unwrap();
        for round in 0..4 {
            store.compact().unwrap();
            commit(&mut store, round * 10..round * 10 + 10);
        }
        assert_eq!(Vec::from_iter(rig.location.list().unwrap().iter().map(|it| it.id.0)), [4, 3]);
        assert_eq!(rig.names("job/commits").iter().filter(|name| name.ends_with(".checkpoint")).count(), 2);
        assert_eq!(rig.location.clean_up(Cleanup::DryRun).unwrap(), Default::default());
        check(&mut rig.builder().start(Start::Checkpoint(CheckpointId(3))).open().unwrap(), 30);
    }
}

#[test]
fn a_newer_writer_fences_the_older() {
    let rig = Rig::new();
    let mut older = rig.open();
    commit(&mut older, 0..10);
    commit(&mut rig.open(), 10..20);
    write(&mut older, 10..30);
    let outcome = older.checkpoint(&30_u64).unwrap().wait();
    assert!(matches!(outcome, Err(Error::Fenced { epoch: 1, newer: 2, .. })), "{outcome:?}");
    check(&mut rig.open(), 20);
}

#[test]
fn savepoints_move_to_and_from_a_bucket() {
    let rig = Rig::new();
    let (dir, in_bucket) = (rig.dir.path(), Location::from(rig.url("savepoint")));
    let mut store = Store::builder(dir.join("local")).open().unwrap();
    write(&mut store, 0..50);
    store.savepoint(&50_u64, in_bucket.clone()).unwrap().wait().unwrap();
    let saved = rig.names("savepoint");

    let mut store = rig.builder().start(Start::Savepoint(in_bucket)).open().unwrap();
    check(&mut store, 50);
    let id = commit(&mut store, 50..60).id;
    assert_eq!(rig.names("savepoint"), saved);

    rig.location.savepoint(id, dir.join("saved")).unwrap();
    check(&mut Store::builder(dir.join("back")).start(Start::Savepoint(dir.join("saved").into())).open().unwrap(), 60);
}

#[test]
fn a_rescale_downloads_only_each_share() {
    let rig = Rig::new();
    let run = |parallelism| {
        let job = Coordinator::builder(rig.location.clone()).operator("main", 128).open().unwrap();
        let open = |index| rig.builder().join(job.ticket()).subtask(index, parallelism).open().unwrap();
        (Vec::from_iter((0..parallelism).map(open)), job)
    };
    let prepare = |store: &mut Store<u64>, id| store.prepare(CheckpointId(id), &1500_u64).unwrap().wait().unwrap();
    let (mut stores, mut job) = run(2);
    stores.iter_mut().for_each(|store| write(store, 0..1500));
    let total_bytes = job.commit(stores.iter_mut().map(|store| prepare(store, 1))).unwrap().new.bytes;

    let (mut stores, mut job) = run(3);
    for store in &mut stores {
        let downloaded = store.restored().unwrap().downloaded;
        assert!(downloaded.bytes <= total_bytes / 2, "{downloaded} of {total_bytes} bytes");
        check(store, 1500);
    }
    assert!(job.commit(stores.iter_mut().map(|store| prepare(store, 2))).unwrap().reused.files > 0);
    run(1).0.iter_mut().for_each(|store| check(store, 1500));
}

#[test]
fn clean_up_deletes_orphans_and_nothing_else() {
    let rig = Rig::new();
    commit(&mut rig.open(), 0..10);
    let name = rig.names("job/data").remove(0);
    let orphan = format!("000000{}", &name[6..]);
    rig.put("job/data/notes.txt");
    rig.put(&format!("job/data/nested/{orphan}"));
    rig.put(&format!("job2/data/{orphan}"));
    let before = rig.names("");
    rig.put(&format!("job/data/{orphan}"));

    for mode in [Cleanup::DryRun, Cleanup::Orphans] {
        let orphans = rig.location.clean_up(mode).unwrap().orphans;
        assert_eq!(orphans, [std::path::PathBuf::from(rig.url(&format!("job/data/{orphan}")))]);
    }
    assert_eq!(rig.names(""), before);
    check(&mut rig.open(), 10);
}

#[test]
fn large_files_go_in_parts() {
    for rig in Rig::both() {
        let report = commit(&mut rig.open(), LARGE);
        assert!(report.new.bytes / report.new.files as u64 > 20 << 20, "{report}");
        check(&mut rig.open(), LARGE.end);
    }
}

#[test]
fn works_inside_a_tokio_runtime() {
    use tokio::runtime::Builder;
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime = runtime.enable_all().build().unwrap();
        let job = runtime.spawn(async {
            let rig = Rig::new();
            commit(&mut rig.open(), 0..100);
            check(&mut rig.open(), 100);
        });
        runtime.block_on(job).unwrap();
    }
}

#[test]
fn works_on_a_store_without_http() {
    let mut rig = Rig::new();
    rig.location = Location::object_store(Arc::new(InMemory::new()), "");
    commit(&mut rig.open(), 0..1500);
    commit(&mut rig.open(), 1500..1510);
    check(&mut rig.open(), 1510);
}

#[test]
fn a_url_takes_its_credentials_from_the_environment() {
    if let Ok(url) = env::var("CHILD_URL") {
        let dir = tempfile::tempdir().unwrap();
        commit(&mut Store::builder(dir.path()).checkpoints(url).open().unwrap(), 0..10);
        return;
    }
    let rig = Rig::new();
    let child = |overrides: &[(&str, &str)]| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "suite::a_url_takes_its_credentials_from_the_environment"]).env_clear();
        command.envs(variables(&ENDPOINT)).envs(overrides.iter().copied()).env("CHILD_URL", rig.url("job"));
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (succeeded, output) = child(&[("AWS_ACCESS_KEY_ID", "unknown-key-id")]);
    assert!(!succeeded && output.contains("PermissionDenied"), "{output}");
    assert!(!output.contains("unknown-key-id") && !output.contains(SECRET), "{output}");

    let (succeeded, output) = child(&[]);
    assert!(succeeded, "{output}");
    check(&mut rig.open(), 10);
}

#[test]
fn a_bad_url_is_refused_without_quoting_credentials() {
    let rig = Rig::new();
    for (url, expected) in [
        (format!("ftp://{KEY_ID}:{SECRET}@bucket/job"), "ftp:// URL"),
        (format!("s3://{KEY_ID}:{SECRET}@bucket/job"), "s3://bucket/prefix"),
        (format!("s3://bucket/job?secret={SECRET}"), "s3://bucket/prefix"),
        ("s3:///job".to_owned(), "s3://bucket/prefix"),
        ("s3://bucket/a/../b".to_owned(), "prefix"),
    ] {
        let error = rig.builder().checkpoints(url).open().unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(expected) && !text.contains(SECRET)), "{error}");
    }
}
