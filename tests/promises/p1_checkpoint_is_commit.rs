//! Promise 1: the checkpoint is the commit.

use std::sync::mpsc;

use anyhow::Result;
use siltstone::{CheckpointId, Error, Store, Tally};

use crate::rig::{COMMITS, DATA, Job, REMOTE, Rig, WORK};

#[test]
fn reopens_at_the_last_checkpoint_with_or_without_the_working_directory() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[20, 50])?;
    job.run_to(80)?;
    assert_eq!(Rig::on(rig.fs.after_kill()).restored()?, 50);
    drop(job);
    assert_eq!(rig.elsewhere().restored()?, 50);
    assert_eq!(rig.restored()?, 50);
    assert_eq!(rig.job()?.commit_at(90)?.id, CheckpointId(3));
    assert_eq!(rig.restored()?, 90);
    Ok(())
}

#[test]
fn on_disk_with_threads_dropping_waits_for_running_checkpoints() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let work = dir.path().join(WORK);
    let open = || Job::open(Store::builder(&work).checkpoints(dir.path().join(REMOTE)));
    let mut job = open()?;
    assert_fails!(open(), Error::Locked { .. });
    for position in (10..=200).step_by(10) {
        job.run_to(position)?;
        job.store.checkpoint(&position)?;
    }
    job.run_to(250)?;
    drop(job);
    for _with_then_without_working_directory in 0..2 {
        let mut job = open()?;
        assert_eq!(job.position, 200);
        job.verify()?;
        job.store.close()?;
        std::fs::remove_dir_all(&work)?;
    }
    Ok(())
}

#[test]
fn nothing_commits_by_itself() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job()?;
    job.run_to(100)?;
    rig.tick(5);
    job.store.settle()?;
    job.store.compact()?;
    job.store.close()?;
    assert_eq!(rig.fs.files(COMMITS).len() + rig.fs.files(DATA).len(), 0);
    assert_eq!(rig.job()?.store.position::<u64>()?, None);
    assert_eq!(rig.restored()?, 0);
    Ok(())
}

#[test]
fn a_checkpoint_holds_nothing_written_after_its_call() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job()?;
    job.run_to(30)?;
    let checkpoint = job.store.checkpoint(&job.position)?;
    assert!(!checkpoint.is_finished());
    job.run_to(90)?;
    job.store.compact()?;
    checkpoint.wait()?;
    assert_eq!(rig.elsewhere().restored()?, 30);
    Ok(())
}

/// A job with a checkpoint at 10, and one at 20 that failed in `dir` while nobody waited.
fn job_with_unseen_failure(rig: &Rig, dir: &'static str) -> Result<Job> {
    let mut job = rig.job_after(&[10])?;
    job.run_to(20)?;
    rig.cut_off(dir);
    let checkpoint = job.store.checkpoint(&job.position)?;
    rig.run_jobs();
    assert!(checkpoint.is_finished());
    rig.fs.heal();
    Ok(job)
}

#[test]
fn an_unwaited_failure_is_reported_once_by_the_next_checkpoint() -> Result<()> {
    for dir in [WORK, DATA, COMMITS] {
        let rig = Rig::new();
        let mut job = job_with_unseen_failure(&rig, dir)?;
        assert_fails!(job.store.checkpoint(&job.position), Error::Io { .. }, dir, "cut off");
        rig.run_jobs();
        assert_eq!(rig.elsewhere().restored()?, 10, "the call that reports starts nothing");
        job.commit_at(30)?;
        job.store.close()?;
        assert_eq!(rig.restored()?, 30);
    }
    Ok(())
}

#[test]
fn an_unwaited_failure_is_reported_by_close() -> Result<()> {
    let rig = Rig::new();
    assert_fails!(job_with_unseen_failure(&rig, DATA)?.store.close(), Error::Io { .. }, "cut off");

    let mut job = rig.job()?;
    job.store.checkpoint(&job.position)?;
    rig.cut_off(REMOTE);
    assert_fails!(job.store.close(), Error::Io { .. }, "cut off");
    Ok(())
}

#[test]
fn a_failure_that_was_waited_for_is_not_reported_again() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job()?;
    rig.cut_off(REMOTE);
    assert_fails!(job.commit_at(10), Error::Io { .. });
    assert_fails!(job.store.checkpoint(&job.position)?.wait(), Error::Io { .. });
    Ok(job.store.close()?)
}

#[test]
fn a_second_open_is_refused_and_does_not_fence_the_first() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[10])?;
    job.run_to(40)?;
    let before = rig.fs.files("");
    assert_fails!(rig.job(), Error::Locked { .. }, WORK);
    assert_eq!(rig.fs.files(""), before);
    job.commit_at(50)?;
    drop(job);
    assert_eq!(rig.restored()?, 50);
    Ok(())
}

#[test]
fn a_checkpoint_is_due_when_the_interval_has_passed_and_none_is_running() -> Result<()> {
    let rig = Rig::new();
    let mut store = rig.job()?.store;
    assert!(!store.checkpoint_due());
    rig.tick(1);
    assert!(store.checkpoint_due());

    store.checkpoint(&0_u64)?.wait()?;
    assert!(!store.checkpoint_due(), "the interval starts again");
    let running = store.checkpoint(&0_u64)?;
    rig.budget.fire_timers();
    assert!(!store.checkpoint_due(), "one is running");
    running.wait()?;
    assert!(store.checkpoint_due());

    rig.cut_off(REMOTE);
    store.checkpoint(&0_u64)?;
    rig.tick(1);
    assert!(store.checkpoint_due(), "a failure must not end the asking");
    assert_fails!(store.checkpoint(&0_u64), Error::Io { .. });
    assert!(store.checkpoint_due(), "reporting it started nothing");
    Ok(())
}

fn tally(lengths: impl Iterator<Item = usize>) -> Tally {
    lengths.fold(Tally::default(), |sum, len| Tally { files: sum.files + 1, bytes: sum.bytes + len as u64 })
}

#[test]
fn reports_count_the_files_really_written() -> Result<()> {
    let (rig, (sender, observed)) = (Rig::new(), mpsc::channel());
    let mut job = Job::open(rig.builder().on_checkpoint(move |report| _ = sender.send(report.to_string())))?;
    let mut reused_files = 0;
    for position in [0, 40, 42, 44, 100, 101] {
        let before = rig.fs.files(DATA);
        let report = job.commit_at(position)?;
        let after = rig.fs.files(DATA);
        let among = |old| tally(after.iter().filter(|(path, _)| before.contains_key(*path) == old).map(|it| *it.1));
        assert_eq!((report.new, report.reused), (among(false), among(true)));
        assert_eq!(report.total(), tally(after.values().copied()));
        assert_eq!(Vec::from_iter(rig.files(COMMITS, "checkpoint").into_values()), [report.record_bytes as usize]);
        assert_eq!(Vec::from_iter(observed.try_iter()), [report.to_string()]);
        reused_files += report.reused.files;
    }
    assert!(reused_files > 0);
    Ok(())
}

#[test]
fn only_new_files_are_uploaded_also_after_a_restore() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job()?;
    job.run_to(100)?;
    job.store.compact()?;
    let first = job.commit_at(100)?;
    assert!(first.new.files > 1);
    for job in [&mut job, &mut rig.elsewhere().job()?] {
        let unchanged = job.commit_at(100)?;
        assert_eq!((unchanged.new, unchanged.reused), (Tally::default(), first.new));
        let one_write = job.commit_at(101)?;
        assert_eq!((one_write.new.files, one_write.reused), (1, first.new));
    }
    Ok(())
}

#[test]
fn retention_keeps_that_many_and_each_restores() -> Result<()> {
    let rig = Rig::new();
    assert_fails!(rig.builder().retain(0).open(), Error::Invalid(_));
    for round in 1..=6 {
        Job::open(rig.builder().retain(3))?.commit_at(round * 20)?;
        assert_eq!(rig.records().len() as u64, round.min(3));
    }
    let rolled_back = rig.elsewhere();
    for (record, position) in rig.records().iter().rev().zip([120, 100, 80]) {
        assert_eq!(rolled_back.restored()?, position);
        rolled_back.fs.delete(record);
        rolled_back.fs.delete(record.with_extension("witness").to_string_lossy().replace("commits", "epochs"));
    }
    let report = rig.job()?.commit_at(130)?;
    assert_eq!((rig.records().len(), rig.fs.files(DATA).len()), (1, report.total().files), "retention was lowered");
    Ok(())
}

#[test]
fn a_location_that_lost_all_its_records_is_no_empty_store() -> Result<()> {
    let rig = Rig::new();
    rig.job()?.commit_at(20)?;
    let moved = rig.elsewhere();
    moved.fs.files(rig.records()[0].parent().unwrap()).into_keys().for_each(|path| moved.fs.delete(path));
    assert!(moved.restored().unwrap_err().to_string().contains(".checkpoint"));
    assert_eq!(moved.fs.files(DATA).len(), rig.fs.files(DATA).len());
    Ok(())
}

#[test]
fn a_restart_downloads_only_what_is_missing_or_damaged() -> Result<()> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[60])?;
    // Enough for compaction to replace the checkpoint's files.
    job.run_to(200)?;
    job.store.settle()?;
    let killed = Rig::on(rig.fs.after_kill());
    drop(job);
    for rig in [&killed, &rig] {
        assert_eq!((rig.restored()?, rig.fs.bytes_read(DATA)), (60, 0));
    }

    for path in rig.files(WORK, "sst").keys() {
        for damage in [Rig::flip_middle_byte, |rig: &Rig, path: &_| rig.fs.delete(path)] {
            let rig = Rig::on(rig.fs.after_kill());
            damage(&rig, path);
            assert_eq!(rig.restored()?, 60);
            assert_eq!(rig.fs.files(DATA).keys().filter(|path| rig.fs.bytes_read(path) > 0).count(), 1);
        }
    }
    Ok(())
}
