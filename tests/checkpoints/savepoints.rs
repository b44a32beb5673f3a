//! Savepoints belong to the user.

use std::fs;

use anyhow::Result;
use siltstone::{Cleanup, Error, Location, Start, Store};

use crate::cluster::{Cluster, Topology, coordinator};
use crate::rig::{Job, REMOTE, Rig, WORK};

const SAVED: &str = "saved";

fn saved() -> Start {
    Start::Savepoint(SAVED.into())
}

/// A machine with nothing but a savepoint at 40.
fn with_savepoint() -> Result<Rig> {
    let rig = Rig::new();
    let mut job = rig.job_after(&[20])?;
    job.run_to(40)?;
    job.store.savepoint(&job.position, SAVED)?.wait()?;
    let rig = rig.elsewhere();
    rig.fs.delete(REMOTE);
    Ok(rig)
}

#[test]
fn on_disk_a_savepoint_can_be_moved_and_outlives_its_job() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let [first, second, taken, moved] = ["first", "second", "taken", "moved"].map(|name| dir.path().join(name));
    let mut job = Job::open(Store::builder(&first))?;
    job.run_to(50)?;
    let id = job.store.savepoint(&job.position, &taken)?.wait()?.id;
    drop(job);
    fs::remove_dir_all(first)?;
    fs::rename(taken, &moved)?;

    let moved = Location::from(format!("file://{}", moved.display()));
    moved.verify(id)?;
    assert!(moved.list()?[0].is_savepoint);
    let mut job = Job::open(Store::builder(second).start(Start::Savepoint(moved)))?;
    assert_eq!(job.position, 50);
    job.verify()
}

#[test]
fn two_jobs_start_from_one_savepoint_leave_it_untouched_and_outlive_it() -> Result<()> {
    for checkpoints in [1, 10] {
        let rig = with_savepoint()?;
        let before = rig.bytes(SAVED);
        let open = |name: &str| Job::open(rig.builder_in(WORK).checkpoints(name).start(saved()));
        for name in ["a", "b"] {
            let mut job = open(name)?;
            assert_eq!(job.position, 40);
            (1..=checkpoints).try_for_each(|round| job.commit_at(40 + round).map(drop))?;
            drop(job);
            assert_eq!(open(name)?.position, 40 + checkpoints, "a restart does not go back");
        }
        assert_eq!(rig.bytes(SAVED), before);
        rig.fs.delete(SAVED);
        for name in ["a", "b"] {
            rig.fs.delete(WORK);
            let mut job = open(name)?;
            assert_eq!(job.position, 40 + checkpoints);
            job.verify()?;
        }
    }
    Ok(())
}

#[test]
fn a_job_forked_from_anothers_checkpoints_keeps_its_own_state() -> Result<()> {
    let rig = Rig::new();
    let mut original = rig.job_after(&[20])?;
    let fork = || Job::open(rig.builder_in("fork-work").checkpoints("fork").start(Start::Savepoint(REMOTE.into())));
    fork()?.commit_at(25)?;
    original.commit_at(90)?;
    let mut job = fork()?;
    assert_eq!(job.position, 25);
    job.verify()
}

#[test]
fn a_job_goes_back_to_a_savepoint_that_it_did_not_start_from() -> Result<()> {
    let rig = with_savepoint()?;
    rig.job_after(&[10, 70, 80])?;
    let mut job = Job::open(rig.builder().start(saved()))?;
    assert_eq!((job.position, job.commit_at(41)?.id.0), (40, 4));
    assert_eq!(rig.elsewhere().restored()?, 41);
    Ok(())
}

#[test]
fn a_savepoint_is_never_written_to() -> Result<()> {
    let rig = with_savepoint()?;
    let before = rig.bytes(SAVED);
    assert_fails!(rig.builder().checkpoints(SAVED).open(), Error::Invalid(_), SAVED, "is a savepoint");
    assert_fails!(rig.location(SAVED).clean_up(Cleanup::TakeOver), Error::Invalid(_), "is a savepoint");
    assert_fails!(
        rig.builder().start(Start::Savepoint("typo".into())).open(),
        Error::Invalid(_),
        "no savepoint in typo"
    );
    let mut job = rig.job()?;
    for taken in [SAVED, REMOTE] {
        assert_fails!(job.store.savepoint(&job.position, taken)?.wait(), Error::Invalid(_), taken, "already");
    }
    assert_eq!(rig.bytes(SAVED), before);
    Ok(())
}

#[test]
fn unmatched_state_is_refused_by_name_unless_it_is_skipped() -> Result<()> {
    const JOB: Topology<'_> = &[("join", 2), ("window", 3)];
    let rig = Rig::new();
    let mut cluster = Cluster::empty(&rig, JOB)?;
    assert_fails!(cluster.coordinator.savepoint(rig.location(SAVED)), Error::Invalid(_), "no checkpoint");
    cluster.run(200)?;
    cluster.checkpoint()?;
    assert_eq!(cluster.coordinator.savepoint(rig.location(SAVED))?.operators.len(), 2);
    let rig = rig.elsewhere();
    rig.fs.delete(REMOTE);

    let start = || Start::Savepoint(rig.location(SAVED));
    let only_join = || coordinator(&rig, &JOB[..1]).start(start());
    assert_fails!(only_join().open(), Error::Incompatible(_), "\"window\"", "skip");
    for skip in [false, true] {
        let changed = only_join().operator("window", 64).skip_unmatched_state(skip);
        assert_fails!(changed.open(), Error::Incompatible(_), "\"window\"", "128, not 64");
    }
    assert!(rig.fs.files(REMOTE).is_empty());
    Cluster::open(&rig, &[("join", 5), ("window", 1)], start(), &cluster.model)?.verify()?;

    let alone = || rig.builder_in::<u32>("alone").uid("join").start(start());
    assert_fails!(alone().open(), Error::Incompatible(_), "\"window\"");
    alone().skip_unmatched_state(true).open()?.checkpoint(&cluster.model.position)?.wait()?;
    assert_eq!(rig.location(REMOTE).list()?[0].operators.len(), 1);
    Cluster::open(&rig, &JOB[..1], Start::Newest, &cluster.model)?.verify()
}
