//! A power cut before each operation of a savepoint, a two-phase commit and a takeover.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use siltstone::{Cleanup, Error, Start};

use crate::cluster::{Cluster, Topology, restores};
use crate::rig::{COMMITS, Job, REMOTE, Rig};
use crate::sim_fs::SimFs;

const SEEDS: u64 = 4;

/// Calls `check` with what each power cut during and after `action` leaves, and whether that had returned. `check`
/// says whether the action took effect. Whatever `dir` lists must be complete.
fn sweep(
    rig: &Rig,
    dir: &str,
    action: impl FnOnce() -> Result<()>,
    check: impl Fn(&Rig) -> Result<bool>,
) -> Result<()> {
    let (sender, cuts) = mpsc::channel();
    let cut = move |fs: &SimFs, returned: bool| {
        for seed in fs.ops() * SEEDS..(fs.ops() + 1) * SEEDS {
            let _ = sender.send((seed, returned, fs.after_power_cut(seed)));
        }
    };
    let last_cut = cut.clone();
    rig.fs.before_each(move |fs, _| {
        cut(fs, false);
        Ok(())
    });
    action()?;
    rig.fs.heal();
    last_cut(&rig.fs, true);
    let mut without_effect = 0;
    for (seed, returned, image) in cuts.try_iter() {
        let rig = Rig::on(image);
        let location = rig.location(dir);
        location.list()?.iter().try_for_each(|info| location.verify(info.id)).context(seed)?;
        let took_effect = check(&rig).context(seed)?;
        ensure!(took_effect || !returned, "seed {seed}: it was acknowledged, and is lost");
        without_effect += u64::from(!took_effect);
    }
    ensure!(without_effect > 5 * SEEDS);
    Ok(())
}

#[test]
fn a_savepoint_is_whole_or_absent() -> Result<()> {
    let rig = Rig::new();
    let mut job = Job::open(rig.builder().tuning(Default::default()))?;
    job.commit_at(20)?;
    job.run_to(40)?;
    let save = || Ok(job.store.savepoint(&40_u64, "saved")?.wait().map(drop)?);
    sweep(&rig, "saved", save, |rig| {
        let position = rig.elsewhere().restored()?;
        let was_saved = !rig.location("saved").list()?.is_empty();
        ensure!(position == 40 || (position == 20 && !was_saved));
        if !was_saved {
            let (source, target) = (rig.location(REMOTE), rig.location("saved"));
            source.savepoint(source.list()?[0].id, target).context("a second try")?;
        }
        rig.fs.delete(REMOTE);
        ensure!(rig.restored_from(Start::Savepoint("saved".into()))? == position);
        Ok(was_saved)
    })
}

#[test]
fn the_first_checkpoint_after_a_savepoint_is_whole_or_absent() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?.store.savepoint(&20_u64, "saved")?.wait()?;
    rig.fs.delete(REMOTE);
    let start = || Start::Savepoint("saved".into());
    let resume = || Ok(Job::open(rig.builder().start(start()))?.commit_at(25).map(drop)?);
    sweep(&rig, REMOTE, resume, |rig| {
        let position = rig.restored_from(start())?;
        ensure!(position == if rig.listed()?.is_empty() { 20 } else { 25 });
        Ok(position == 25)
    })
}

#[test]
fn all_subtasks_commit_or_none() -> Result<()> {
    const JOB: Topology<'_> = &[("join", 2), ("window", 1)];
    let rig = Rig::new();
    let mut cluster = Cluster::empty(&rig, JOB)?;
    for _ in 0..2 {
        cluster.run(30)?;
        cluster.checkpoint()?;
        cluster.stores().try_for_each(|store| store.compact())?;
    }
    let old = cluster.model.clone();
    cluster.run(30)?;
    let new = cluster.model.clone();
    let commit = || cluster.checkpoint().map(drop);
    sweep(&rig, REMOTE, commit, |rig| {
        let committed = rig.listed()? == [3, 2];
        restores(rig, JOB, Start::Newest, if committed { &new } else { &old }).map(|()| committed)
    })
}

#[test]
fn a_takeover_loses_no_checkpoint() -> Result<()> {
    let rig = Rig::new();
    let mut job = Job::open(rig.builder().tuning(Default::default()).retain(2))?;
    job.commit_at(20)?;
    job.commit_at(40)?;
    rig.cut_off(COMMITS);
    assert_fails!(job.commit_at(60), Error::Io { .. });
    rig.fs.heal();
    let take_over = || Ok(rig.location(REMOTE).clean_up(Cleanup::TakeOver).map(drop)?);
    sweep(&rig, REMOTE, take_over, |rig| {
        ensure!(rig.listed()? == [2, 1] && rig.elsewhere().restored()? == 40);
        let left = rig.location(REMOTE).clean_up(Cleanup::TakeOver)?;
        ensure!(rig.elsewhere().restored()? == 40);
        Ok(left.uncommitted.is_empty())
    })?;
    assert_fails!(job.commit_at(70), Error::Fenced { .. });
    Ok(())
}
