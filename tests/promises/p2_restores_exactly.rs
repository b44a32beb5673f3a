//! Promise 2: a completed, retained checkpoint always restores exactly.
//!
//! These tests race a job against its replacement. `tests/crash_sweep` holds the promise through power cuts, I/O errors
//! and full disks, and `tests/simulation` through all of them at once.

use anyhow::Result;
use siltstone::Error;

use crate::rig::{DATA, Job, REMOTE, Rig, interleave};
use crate::sim_fs::SimFs;

/// Opens the job from another working directory, as a replacement on another machine would.
fn take_over(fs: &SimFs) -> siltstone::Result<Job> {
    Job::open(Rig::on(fs.clone()).builder_in("successor"))
}

/// A job with a checkpoint at 15 that has run on to 30, so that its next commit uploads and deletes.
fn doomed_job(rig: &Rig) -> Result<Job> {
    let mut job = rig.job_after(&[15])?;
    job.run_to(30)?;
    job.store.compact()?;
    Ok(job)
}

fn assert_fenced_for_good(rig: &Rig, mut zombie: Job) {
    let before = rig.fs.files(REMOTE);
    assert_fails!(zombie.commit_at(45), Error::Fenced { .. }, REMOTE);
    drop(zombie);
    assert_eq!(rig.fs.files(REMOTE), before);
}

#[test]
fn a_takeover_at_any_point_of_a_commit_fences_the_zombie() -> Result<()> {
    for successor_commits in [false, true] {
        let (mut acknowledged, mut fenced) = (0, 0);
        for offset in 0.. {
            let rig = Rig::new();
            let (mut zombie, fs) = (doomed_job(&rig)?, rig.fs.clone());
            let successor = move || -> siltstone::Result<_> {
                let mut job = take_over(&fs)?;
                let restored = job.position;
                if successor_commits {
                    job.commit_at(60)?;
                }
                Ok((job, restored))
            };
            let Some((outcome, successor)) = interleave(&rig.fs, offset, || zombie.commit_at(30), successor) else {
                break;
            };
            let (mut successor, restored) = successor?;
            match outcome {
                Ok(_) => {
                    assert_eq!(restored, 30, "offset {offset}: the successor missed an acknowledged checkpoint");
                    acknowledged += 1;
                }
                Err(Error::Fenced { .. }) => fenced += 1,
                Err(error) => panic!("offset {offset}: the zombie was not told that it is fenced: {error}"),
            }
            assert_fenced_for_good(&rig, zombie);
            let newest = rig.elsewhere().restored()?;
            assert!(newest == successor.position || (!successor_commits && newest == 30), "offset {offset}");

            successor.verify()?;
            let report = successor.commit_at(61)?;
            assert_eq!(rig.elsewhere().restored()?, 61);
            assert_eq!((rig.records().len(), rig.fs.files(DATA).len()), (1, report.total().files));
        }
        assert!(acknowledged > 0 && fenced > 10, "{acknowledged} acknowledged, {fenced} fenced");
    }
    Ok(())
}

#[test]
fn a_commit_at_any_point_of_a_takeover_is_either_seen_or_fenced() -> Result<()> {
    let mut positions = Vec::new();
    for offset in 0.. {
        let rig = Rig::new();
        let mut zombie = doomed_job(&rig)?;
        let commit = move || (zombie.commit_at(30), zombie);
        let Some((successor, (outcome, zombie))) = interleave(&rig.fs, offset, || take_over(&rig.fs), commit) else {
            break;
        };
        let mut successor = successor?;
        successor.verify()?;
        assert!(matches!((&outcome, successor.position), (Ok(_), 30) | (Err(Error::Fenced { .. }), 15)), "{outcome:?}");
        assert_fenced_for_good(&rig, zombie);
        positions.push(successor.position);
    }
    positions.dedup();
    assert_eq!(positions, [30, 15]);
    Ok(())
}
