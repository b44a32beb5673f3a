//! Each store prepares, and one record commits the job.

use anyhow::Result;
use siltstone::{CheckpointId, Coordinator, Error, Start};

use crate::cluster::{Cluster, GROUPS, Topology, coordinator, restores};
use crate::rig::{DATA, REMOTE, Rig};

const JOB: Topology<'_> = &[("join", 3), ("sink", 1), ("window", 2)];

#[test]
fn one_record_commits_all_operators() -> Result<()> {
    let rig = Rig::new();
    let mut cluster = Cluster::empty(&rig, JOB)?;
    cluster.run(200)?;
    let (model, mut parts) = (cluster.model.clone(), cluster.prepare()?);
    assert!(rig.listed()?.is_empty());
    cluster.run(200)?;
    parts.reverse();
    cluster.coordinator.commit(parts)?;
    assert_eq!(rig.records().len(), 1);
    let listed = &rig.location(REMOTE).list()?[0].operators;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| (&*it.uid, it.parallelism))), JOB);
    restores(&rig, JOB, Start::Newest, &model)?;
    restores(&rig, &[("join", 1), ("new", 2), ("sink", 2), ("window", 2)], Start::Newest, &model)
}

#[test]
fn missing_duplicate_and_stale_parts_are_refused() -> Result<()> {
    let rig = Rig::new();
    let earlier_run = Cluster::empty(&rig, JOB)?.prepare()?;
    let mut cluster = Cluster::empty(&rig, JOB)?;
    cluster.run(50)?;
    let (old, parts) = (cluster.prepare()?, cluster.prepare()?);
    for (parts, problem) in [
        (Vec::new(), "no parts"),
        (parts[1..].to_vec(), "\"join\" needs one part from each subtask, and has [1 of 3, 2 of 3]"),
        ([&parts[..3], &parts[4..]].concat(), "\"sink\""),
        ([&parts[..], &parts[5..]].concat(), "\"window\""),
        ([&parts[..5], &parts[4..5]].concat(), "[0 of 2, 0 of 2]"),
        ([&parts[..5], &old[5..]].concat(), "not all of one checkpoint"),
        ([&old[..5], &earlier_run[5..]].concat(), "of this run"),
        (earlier_run.clone(), "of this run"),
    ] {
        assert_fails!(cluster.coordinator.commit(parts), Error::Invalid(_), problem);
    }
    assert!(rig.listed()?.is_empty());
    cluster.coordinator.commit(parts.clone())?;
    for stale in [old, parts] {
        assert_fails!(cluster.coordinator.commit(stale), Error::Invalid(_), "not newer than 2");
    }
    restores(&rig, JOB, Start::Newest, &cluster.model)
}

#[test]
fn parts_may_be_dropped_delayed_and_reordered() -> Result<()> {
    const JOB: Topology<'_> = &[("join", 2)];
    let (rig, mut rng) = (Rig::new(), fastrand::Rng::with_seed(4));
    let mut cluster = Cluster::empty(&rig, JOB)?;
    let (mut in_flight, mut committed, mut late) = (Vec::new(), Vec::new(), 0);
    for _ in 0..60 {
        cluster.run(40)?;
        if rng.u8(..4) == 0 {
            cluster.stores().try_for_each(|store| store.compact())?;
        }
        in_flight.push((cluster.prepare()?, cluster.model.clone()));
        if in_flight.len() < 4 {
            continue;
        }
        let (parts, model) = in_flight.swap_remove(rng.usize(..4));
        let id = parts[0].id();
        if committed.last().is_some_and(|(last, _)| id < *last) {
            assert_fails!(cluster.coordinator.commit(parts), Error::Invalid(_), "not newer");
            late += 1;
        } else if rng.u8(..4) > 0 {
            cluster.coordinator.commit(parts)?;
            committed.push((id, model));
            for (id, model) in committed.iter().rev().take(2) {
                restores(&rig, JOB, Start::Checkpoint(*id), model)?;
            }
        }
    }
    assert!(late > 5 && committed.len() > 10);
    cluster.checkpoint()?;
    assert_eq!(cluster.checkpoint()?.total().files, rig.fs.files(DATA).len());
    Ok(())
}

#[test]
fn a_new_coordinator_fences_the_old_one_and_its_stores() -> Result<()> {
    let rig = Rig::new();
    let mut cluster = Cluster::empty(&rig, JOB)?;
    cluster.run(50)?;
    let parts = cluster.prepare()?;
    coordinator(&rig, JOB).open()?;
    assert_fails!(cluster.coordinator.commit(parts), Error::Fenced { .. });
    let late = rig.builder_in::<u32>("late").uid("sink").join(cluster.coordinator.ticket());
    assert_fails!(late.open(), Error::Fenced { .. });
    for store in cluster.stores() {
        assert_fails!(store.prepare(CheckpointId(2), &())?.wait(), Error::Fenced { .. });
    }
    assert!(rig.listed()?.is_empty());
    Ok(())
}

#[test]
fn misuse_of_a_ticket_is_refused() -> Result<()> {
    let rig = Rig::new();
    let mut coordinator = Coordinator::builder(rig.location(REMOTE)).operator("main", GROUPS).open()?;
    let ticket = coordinator.ticket().clone();
    let joined = || rig.builder().join(&ticket);
    assert_fails!(joined().uid("other").open(), Error::Invalid(_), "\"other\"");
    assert_fails!(joined().max_parallelism(64).open(), Error::Invalid(_), "\"main\"", "128", "64");
    assert_fails!(joined().checkpoints("other").open(), Error::Invalid(_), "not for the location");

    let mut store = joined().open()?;
    assert_fails!(store.checkpoint(&()), Error::Invalid(_), "prepares");
    let aborted = store.prepare(CheckpointId(5), &())?;
    assert!(aborted.abort());
    assert_fails!(aborted.wait(), Error::Cancelled { id: 5, .. });
    assert_fails!(store.prepare(CheckpointId(5), &()), Error::Invalid(_), "not newer");
    coordinator.commit([store.prepare(CheckpointId(9), &())?.wait()?])?;
    drop(store);
    assert_fails!(joined().open(), Error::Invalid(_), "restart it as a whole");
    assert_fails!(rig.builder().open()?.prepare(CheckpointId(10), &()), Error::Invalid(_), "joined");
    Ok(())
}

#[test]
fn a_subtask_that_has_seen_a_commit_does_not_start_empty() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let open = |location: &str| -> siltstone::Result<_> {
        let location = dir.path().join(location);
        let coordinator = Coordinator::builder(&location).operator("main", 128).open()?;
        let builder = siltstone::Store::<u32>::builder(dir.path().join("work")).checkpoints(&location);
        Ok((builder.join(coordinator.ticket()).open()?, coordinator))
    };
    let (mut store, mut coordinator) = open("mounted")?;
    for id in [1, 2] {
        coordinator.commit([store.prepare(CheckpointId(id), &id)?.wait()?])?;
    }
    drop(store);
    assert_fails!(open("not mounted"), Error::Incompatible(_), "holds no checkpoint");
    assert_eq!(open("mounted")?.0.position()?, Some(2_u64));
    Ok(())
}
