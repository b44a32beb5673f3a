//! Cleanup deletes all orphans and nothing else, whatever runs beside it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::Result;
use siltstone::{CheckpointId, Cleanup, Error, Start};

use crate::rig::{COMMITS, DATA, Job, REMOTE, Rig, WORK, file_name, interleave};

/// The data files, drafts and records that verifying each checkpoint does not read.
fn unreferenced(rig: &Rig) -> Result<BTreeSet<PathBuf>> {
    let copy = rig.elsewhere();
    copy.listed()?.into_iter().try_for_each(|id| copy.location(REMOTE).verify(CheckpointId(id)))?;
    Ok(rig.fs.files(REMOTE).into_keys().filter(|path| !is_marker(path) && copy.fs.bytes_read(path) == 0).collect())
}

fn is_marker(path: &std::path::Path) -> bool {
    path.extension().is_some_and(|it| it == "epoch" || it == "witness")
}

#[test]
fn after_a_kill_at_any_operation_cleanup_finds_exactly_the_orphans() -> Result<()> {
    let (rig, (sender, kills)) = (Rig::new(), mpsc::channel());
    let mut job = Job::open(rig.builder().retain(2))?;
    rig.fs.before_each(move |fs, op| {
        let _ = op.path.starts_with(REMOTE).then(|| sender.send(fs.after_kill()));
        Ok(())
    });
    for position in [20, 40, 60, 80] {
        job.run_to(position)?;
        job.store.compact()?;
        job.commit_at(position)?;
    }
    let (mut orphans, mut uncommitted) = (0, 0);
    let kills = Vec::from_iter(kills.try_iter());
    assert!(kills.len() >= 100);
    for killed in kills.into_iter().map(Rig::on) {
        let (location, before, listed) = (killed.location(REMOTE), killed.fs.files(REMOTE), killed.listed()?);
        let found = location.clean_up(Cleanup::DryRun)?;
        assert_eq!(killed.fs.files(REMOTE), before);
        let all = found.orphans.iter().chain(&found.uncommitted).filter(|path| !is_marker(path));
        assert_eq!(BTreeSet::from_iter(all.cloned()), unreferenced(&killed)?);

        assert_eq!(location.clean_up(Cleanup::Orphans)?, found);
        assert!(killed.fs.files(REMOTE).keys().eq(before.keys().filter(|path| !found.orphans.contains(path))));
        location.clean_up(Cleanup::TakeOver)?;
        assert_eq!((unreferenced(&killed)?, killed.listed()?), (BTreeSet::new(), listed.clone()));
        assert_eq!(location.clean_up(Cleanup::DryRun)?, Default::default());
        assert_eq!(killed.elsewhere().restored()?, listed.first().map_or(0, |id| id * 20));
        orphans += u32::from(!found.orphans.is_empty());
        uncommitted += u32::from(!found.uncommitted.is_empty());
    }
    assert!(orphans > 5 && orphans + uncommitted > 80, "{orphans} with orphans, {uncommitted} with uncommitted files");
    Ok(())
}

#[test]
fn nothing_is_deleted_if_a_retained_record_is_unreadable() -> Result<()> {
    let rig = Rig::new();
    let mut job = Job::open(rig.builder().retain(2))?;
    job.commit_at(20)?;
    let retired = rig.bytes(DATA);
    for position in [40, 60] {
        job.store.compact()?;
        job.commit_at(position)?;
    }
    retired.into_iter().for_each(|(path, bytes)| rig.fs.put(path, bytes));
    assert!(!unreferenced(&rig)?.is_empty());
    for record in rig.records() {
        let rig = rig.elsewhere();
        rig.flip_middle_byte(&record);
        let before = rig.fs.files(REMOTE);
        for mode in [Cleanup::DryRun, Cleanup::Orphans, Cleanup::TakeOver] {
            assert_fails!(rig.location(REMOTE).clean_up(mode), Error::Corrupt { .. }, file_name(&record));
        }
        assert_eq!(rig.fs.files(REMOTE), before);
    }
    Ok(())
}

#[test]
fn deletes_that_arrive_after_a_restart_harm_no_checkpoint() -> Result<()> {
    let (rig, mut held_back) = (Rig::new(), Vec::new());
    for id in 1..=8 {
        let mut job = Job::open(rig.builder().retain(2))?;
        let before = rig.bytes(REMOTE);
        job.commit_at(id * 20)?;
        let retired = Vec::from_iter(before.into_iter().filter(|(path, _)| rig.fs.get(path).is_none()));
        held_back.drain(..).for_each(|path| rig.fs.delete(path));
        for (path, bytes) in retired {
            rig.fs.put(&path, bytes);
            held_back.push(path);
        }
        assert!(id < 3 || !held_back.is_empty());
        for id in rig.listed()? {
            assert_eq!(rig.elsewhere().restored_from(Start::Checkpoint(CheckpointId(id)))?, id * 20);
        }
    }
    Ok(())
}

#[test]
fn cleanup_at_any_point_spares_a_paused_iterator_compaction_and_checkpoint() -> Result<()> {
    let mut points = 0;
    for offset in 0.. {
        let rig = Rig::new();
        let mut job = rig.job_after(&[10, 20])?;
        let keys = job.store.keys(job.log)?.collect::<siltstone::Result<Vec<_>>>()?;
        let (paused, outside) = (job.store.keys(job.log)?, rig.clone());
        job.run_to(30)?;
        let work = || job.store.compact().and_then(|()| job.commit_at(30));
        let clean_up = move || {
            outside.clock.set(7 * 86_400_000);
            outside.location(REMOTE).clean_up(Cleanup::Orphans)
        };
        let Some((report, cleaned)) = interleave(&rig.fs, offset, work, clean_up) else { break };
        assert!(cleaned.and(report)?.cleanup_failure.is_none());
        assert_eq!(paused.collect::<siltstone::Result<Vec<_>>>()?, keys);
        assert_eq!((rig.elsewhere().restored()?, unreferenced(&rig)?), (30, BTreeSet::new()));
        job.store.settle()?;
        job.commit_at(30)?;
        assert_eq!(rig.files(WORK, "sst").len(), job.store.stats().files);
        points += 1;
    }
    assert!(points > 30);
    Ok(())
}

#[test]
fn checkpoints_at_any_point_of_a_cleanup_lose_nothing() -> Result<()> {
    for mode in [Cleanup::Orphans, Cleanup::TakeOver] {
        let mut points = 0;
        for offset in 0.. {
            let rig = Rig::new();
            rig.job_after(&[20])?;
            let mut job = rig.job()?;
            rig.cut_off(COMMITS);
            assert_fails!(job.commit_at(30), Error::Io { .. });
            rig.fs.heal();
            let clean_up = || rig.location(REMOTE).clean_up(mode);
            let Some((cleaned, committed)) = interleave(&rig.fs, offset, clean_up, move || job.commit_at(31)) else {
                break;
            };
            cleaned?;
            let fenced = mode == Cleanup::TakeOver && matches!(committed, Err(Error::Fenced { .. }));
            assert!(fenced || committed.is_ok(), "{committed:?}");
            assert_eq!(rig.elsewhere().restored()?, if fenced { 20 } else { 31 }, "{mode:?} at {offset}");
            points += 1;
        }
        assert!(points > 5);
    }
    Ok(())
}
