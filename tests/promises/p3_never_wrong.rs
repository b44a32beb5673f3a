//! Promise 3: never a wrong value. `p3_damage` damages each byte and each file of a checkpoint.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use siltstone::engine::{KEY_BYTES_MAX, Tuning};
use siltstone::{Error, Store, ValueState};

use crate::rig::{COMMITS, DATA, REMOTE, Rig, WORK, file_name, noise};

#[test]
fn an_unreadable_or_missing_location_is_no_empty_store() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?;
    rig.cut_off(COMMITS);
    assert_fails!(rig.job(), Error::Io { .. }, COMMITS);
    rig.fs.heal();

    // One directory has written a checkpoint, and the other has only been restored from it.
    let restored = rig.elsewhere();
    restored.job()?;
    for rig in [rig, restored] {
        let working_files = rig.fs.files(WORK);
        rig.fs.delete(REMOTE);
        assert_fails!(rig.job(), Error::Incompatible(_), REMOTE, "holds no checkpoint");
        assert_eq!(rig.fs.files(WORK), working_files);
    }
    Ok(())
}

#[test]
fn a_damaged_working_file_fails_the_checkpoint_and_keeps_the_previous() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[20])?;
    let old_files = rig.fs.files(WORK);
    job.run_to(40)?;
    job.store.compact()?;
    let path = rig.files(WORK, "sst").into_keys().rfind(|path| !old_files.contains_key(path)).expect("a new file");
    rig.flip_middle_byte(&path);
    let remote = rig.bytes(REMOTE);
    assert_fails!(job.commit_at(40), Error::Corrupt { .. }, file_name(&path));
    // The sound files that were uploaded first stay, for the next attempt.
    let id = file_name(&path).trim_start_matches("silt-").trim_end_matches(".sst");
    let mut after = rig.bytes(REMOTE);
    after.retain(|path, _| remote.contains_key(path) || !path.starts_with(DATA) || file_name(path).contains(id));
    assert_eq!(after, remote);
    drop(job);
    assert_eq!(rig.restored()?, 20);
    rig.job()?.commit_at(40)?;
    assert_eq!(rig.elsewhere().restored()?, 40);
    Ok(())
}

#[test]
fn damage_under_a_live_map_is_an_error_on_read() -> Result<()> {
    use std::io::{Seek, SeekFrom, Write};

    let dir = tempfile::tempdir()?;
    let open = || -> Result<_> {
        let mut store = Store::<u32>::builder(dir.path()).open()?;
        Ok((store.register(ValueState::<String>::new("text"))?, store))
    };
    let ((state, mut store), value) = (open()?, noise(1, 4000));
    store.key(&1).state(state).set(&value)?;
    store.checkpoint(&())?.wait()?;
    drop(store);

    // Reopened, so that the row is not cached.
    let (state, mut store) = open()?;
    let mut paths = std::fs::read_dir(dir.path())?.flatten().map(|entry| entry.path());
    let path = paths.find(|path| path.extension().is_some_and(|it| it == "sst")).expect("a working file");
    let mut file = std::fs::File::options().write(true).open(&path)?;
    file.seek(SeekFrom::Start(1000))?;
    file.write_all(b"????")?;
    assert_fails!(store.key(&1).state(state).get(), Error::Corrupt { .. }, file_name(&path));
    assert_fails!(store.compact(), Error::Corrupt { .. }, file_name(&path));
    drop(store);

    let (state, mut store) = open()?;
    assert_eq!(store.key(&1).state(state).get()?, Some(value), "reopening repairs it");
    Ok(())
}

#[test]
fn an_unknown_format_version_is_refused_by_name() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?;
    let record = rig.records().pop().expect("a record");
    // Every file ends in its version and eight magic bytes.
    rig.edit(&record, |bytes| {
        let at = bytes.len() - 12;
        bytes[at..at + 4].copy_from_slice(&77_u32.to_le_bytes());
    });
    assert_fails!(rig.job(), Error::UnknownVersion { found: 77, .. }, file_name(&record), "version 77");
    Ok(())
}

#[test]
fn changed_types_and_parallelism_are_refused() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?;
    let data = rig.fs.files(DATA);

    let mut store = rig.builder().open()?;
    // A byte vector has the very encoding of a string, and a signed position would decode too.
    assert_fails!(store.register(ValueState::<Vec<u8>>::new("log")), Error::Incompatible(_), "\"log\"");
    assert_fails!(store.register(ValueState::<String, u8>::new("log")), Error::Incompatible(_), "namespace u8");
    assert_fails!(store.position::<i64>(), Error::Incompatible(_), "u64", "i64");
    drop(store);
    let other_key = rig.builder_in::<i32>(WORK).open()?.register(ValueState::<String>::new("log"));
    assert_fails!(other_key, Error::Incompatible(_), "key u32", "key i32");
    assert_fails!(rig.builder().max_parallelism(64).open(), Error::Incompatible(_), "128", "64");

    assert_eq!((rig.restored()?, rig.fs.files(DATA)), (20, data));
    Ok(())
}

#[test]
fn reordered_fields_are_refused() -> Result<()> {
    mod old {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct Trip {
            from: u32,
            to: u32,
        }
    }
    #[derive(Serialize, Deserialize)]
    struct Trip {
        to: u32,
        from: u32,
    }
    let rig = Rig::new();
    let mut store = rig.builder().open()?;
    store.register(ValueState::<old::Trip>::new("trip"))?;
    store.checkpoint(&())?;
    store.close()?;
    assert_fails!(rig.builder().open()?.register(ValueState::<Trip>::new("trip")), Error::Incompatible(_), "trip");
    Ok(())
}

#[test]
fn types_that_cannot_be_read_back_are_refused() -> Result<()> {
    #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u8),
        Text(String),
    }
    #[derive(Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }
    let rig = Rig::new();
    assert_fails!(rig.builder_in::<Untagged>(WORK).open(), Error::Codec { .. }, "key type");
    let mut job = rig.job()?;
    let store = &mut job.store;
    assert_fails!(store.register(ValueState::<Untagged>::new("a")), Error::Codec { .. }, "\"a\"");
    assert_fails!(store.register(ValueState::<Sparse>::new("b")), Error::Codec { .. }, "skip_serializing_if");
    assert_fails!(store.register(ValueState::<serde_json::Value>::new("c")), Error::Codec { .. });
    assert_fails!(store.register(ValueState::<u8, Untagged>::new("d")), Error::Codec { .. });
    assert_fails!(store.checkpoint(&Untagged::Number(1)), Error::Codec { .. }, "position");
    job.commit_at(10)?;
    assert_eq!(rig.elsewhere().restored()?, 10);
    Ok(())
}

#[test]
fn a_handle_from_another_store_is_refused() -> Result<()> {
    let rig = Rig::new();
    let from_earlier_open = rig.job_after(&[20])?.log;
    let mut job = rig.job()?;
    for foreign in [from_earlier_open, Rig::new().job()?.log] {
        let mut key = job.store.key(&1);
        assert_fails!(key.state(foreign).get(), Error::Invalid(_), "another store");
        assert_fails!(key.state(foreign).set(&"wrong".into()), Error::Invalid(_), "another store");
        assert_fails!(key.state(foreign).clear(), Error::Invalid(_), "another store");
        drop(key);
        assert_fails!(job.store.keys(foreign), Error::Invalid(_), "another store");
    }
    job.verify()
}

#[test]
fn a_key_that_is_too_long_is_an_error_and_the_store_stays_usable() -> Result<()> {
    const STATE: ValueState<u8, str> = ValueState::new("state");
    let (long, too_long) = ("k".repeat(KEY_BYTES_MAX - 16), "k".repeat(KEY_BYTES_MAX + 1));
    for tuning in [Tuning::TINY, Tuning::default()] {
        let rig = Rig::new();
        let mut store = rig.builder_in::<str>(WORK).tuning(tuning).open()?;
        let state = store.register(STATE)?;
        for (key, namespace) in [(&*too_long, ""), ("", &*too_long), (&*long, &*long)] {
            assert_fails!(store.key(key).state_in(state, namespace).set(&1), Error::Invalid(_), "key", "65535");
            assert_fails!(store.key(key).state_in(state, namespace).get(), Error::Invalid(_), "key", "65535");
        }
        store.key(&long).state_in(state, "").set(&2)?;
        store.checkpoint(&())?.wait()?;

        let mut store = rig.elsewhere().builder_in::<str>(WORK).open()?;
        let state = store.register(STATE)?;
        assert_eq!(store.key(&long).state_in(state, "").get()?, Some(2));
        assert_eq!(store.keys(state)?.count(), 1);
    }
    Ok(())
}
