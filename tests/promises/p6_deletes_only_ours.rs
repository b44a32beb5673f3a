//! Promise 6: we delete only what we created.

use std::fs;
use std::path::Path;

use anyhow::Result;
use siltstone::engine::Tuning;
use siltstone::{Error, Store};

use crate::rig::{COMMITS, DATA, Job, REMOTE, Rig, WORK, file_name};
use crate::sim_fs::OpKind;

/// Names that nearly are `ours`.
fn lookalikes(ours: &str) -> [String; 6] {
    let (stem, extension) = ours.rsplit_once('.').unwrap_or((ours, ""));
    [
        format!("{ours}.bak"),
        format!("0{ours}"),
        format!("+{}", &ours[1..]),
        format!("{stem}-1.{extension}"),
        format!("{stem} copy.{extension}"),
        format!("{stem}.tmp"),
    ]
}

#[test]
fn foreign_files_survive_in_every_folder() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?;
    let ours = rig.fs.files("");
    let common = [
        "notes.txt",
        "000001.sst",
        "silt-1.sst",
        "1.epoch",
        "1_1.epoch",
        "1_1-1-0-1.data",
        "9-9.checkpoint",
        ".hidden",
        "LOCK",
    ];
    let names =
        Vec::from_iter(ours.keys().flat_map(|path| lookalikes(file_name(path))).chain(common.map(String::from)));
    let mut folders = Vec::from_iter(ours.keys().filter_map(|path| path.parent()).chain([Path::new(REMOTE)]));
    folders.dedup();
    let foreign = Vec::from_iter(folders.iter().flat_map(|dir| names.iter().map(|name| dir.join(name))));
    foreign.iter().for_each(|path| rig.fs.put(path, "theirs"));

    for position in [40, 60] {
        let mut job = rig.job()?;
        job.run_to(position)?;
        job.store.compact()?;
        assert!(job.commit_at(position)?.cleanup_failure.is_none());
    }
    assert_eq!(rig.restored()?, 60);
    let cleaned = |path: &&std::path::PathBuf| path.starts_with(REMOTE) || path.extension() == Some("sst".as_ref());
    assert_eq!(ours.keys().filter(cleaned).find(|path| rig.fs.get(path).is_some()), None, "cleanup has run");
    assert_eq!(foreign.iter().find(|path| rig.fs.get(path).as_deref() != Some(b"theirs")), None);
    Ok(())
}

#[test]
fn one_directory_on_disk_serves_for_work_checkpoints_and_other_files() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let foreign = ["input.csv", "data/input.csv", "data/nested/1.sst", "commits/log"].map(|it| dir.path().join(it));
    for path in &foreign {
        fs::create_dir_all(path.parent().expect("it is in the directory"))?;
        fs::write(path, "theirs")?;
    }
    for position in [0, 30, 60] {
        let mut job = Job::open(Store::builder(dir.path()).checkpoints(dir.path()).tuning(Tuning::TINY))?;
        assert_eq!(job.position, position);
        job.verify()?;
        assert!(job.commit_at(position + 30)?.cleanup_failure.is_none());
        job.run_to(position + 50)?;
        job.store.compact()?;
    }
    for path in &foreign {
        assert_eq!(fs::read_to_string(path)?, "theirs");
    }
    Ok(())
}

#[test]
fn our_orphans_are_removed() -> Result<()> {
    // Killed with its files uploaded and its record written, just before that would have appeared.
    let (rig, (sender, killed)) = (Rig::new(), std::sync::mpsc::channel());
    let mut job = rig.job_after(&[20])?;
    rig.fs.before_each(move |fs, op| {
        if op.kind == OpKind::Rename {
            let _ = sender.send(fs.after_kill());
        }
        Ok(())
    });
    job.commit_at(60)?;

    let rig = Rig::on(killed.try_recv()?);
    let (working, uploaded) = (rig.files(WORK, "sst").len(), rig.fs.files(DATA).len());
    assert_eq!(rig.files(COMMITS, "draft").len(), 1);
    let mut job = rig.job()?;
    let files = job.store.stats().files;
    assert!(job.position == 20 && files < working && files < uploaded);
    assert_eq!(rig.files(WORK, "sst").len(), files);
    let report = job.commit_at(20)?;
    assert_eq!(rig.fs.files(DATA).len(), report.total().files);
    assert_eq!((rig.records().len(), rig.files(COMMITS, "draft").len(), rig.files(REMOTE, "epoch").len()), (1, 0, 1));
    Ok(())
}

#[test]
fn nothing_is_deleted_while_a_retained_record_is_unreadable() -> Result<()> {
    let rig = Rig::new();
    let open = || Job::open(rig.builder().retain(3));
    for position in [20, 40, 60] {
        open()?.commit_at(position)?;
    }
    let record = &rig.records()[1];
    rig.flip_middle_byte(record);
    let (before, mut job) = (rig.fs.files(REMOTE), open()?);
    let failure = job.commit_at(80)?.cleanup_failure;
    assert_fails!(failure.map_or(Ok(()), Err), Error::Corrupt { .. }, file_name(record));
    assert_eq!(before.keys().find(|path| rig.fs.get(path).is_none()), None);

    assert!(job.commit_at(100)?.cleanup_failure.is_none(), "it is no longer retained");
    assert_eq!(rig.records().len(), 3);
    Ok(())
}
