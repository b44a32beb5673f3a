//! Rescaling adopts files, and fetches only each subtask's share of them.

use anyhow::Result;
use siltstone::{Error, Start};

use crate::cluster::{Cluster, Model, restores};
use crate::rig::{DATA, Job, REMOTE, Rig, WORK, file_name};

const EVENTS: u32 = 24_000;
/// Compaction leaves adopted files alone for the first 60.
const TICKS: usize = 80;

fn open(rig: &Rig, parallelism: u16, model: &Model) -> Result<Cluster> {
    Cluster::open(rig, &[("main", parallelism)], Start::Newest, model)
}

fn check(rig: &Rig, parallelism: u16, model: &Model) -> Result<()> {
    restores(rig, &[("main", parallelism)], Start::Newest, model)
}

/// The model of one checkpoint of `parallelism` subtasks, and its size.
fn loaded(rig: &Rig, parallelism: u16) -> Result<(Model, u64)> {
    let mut cluster = open(rig, parallelism, &Model::default())?;
    cluster.run(EVENTS)?;
    let bytes = cluster.checkpoint()?.total().bytes;
    Ok((cluster.model, bytes))
}

/// Opens a cluster without working files, and checks that it has only fetched its shares of `total_bytes`.
fn rescaled(rig: &Rig, parallelism: u16, model: &Model, total_bytes: u64) -> Result<Cluster> {
    rescaled_from(rig, (Start::Newest, DATA), parallelism, model, total_bytes)
}

fn rescaled_from(
    rig: &Rig,
    (start, data): (Start, &str),
    parallelism: u16,
    model: &Model,
    total_bytes: u64,
) -> Result<Cluster> {
    rig.fs.delete(WORK);
    let read_before = rig.fs.bytes_read(data);
    let (mut cluster, mut reported) = (Cluster::open(rig, &[("main", parallelism)], start, model)?, 0);
    for store in cluster.stores() {
        let bytes = store.restored().expect("it was restored").downloaded.bytes;
        let shares = bytes as f64 * f64::from(parallelism) / total_bytes as f64;
        assert!(shares <= 1.5, "one of {parallelism} subtasks downloaded {shares:.2} times its share");
        assert_eq!((store.stats().totals.flushed_bytes, store.stats().memtable_bytes), (0, 0));
        reported += bytes;
    }
    assert_eq!(rig.fs.bytes_read(data) - read_before, reported);
    Ok(cluster)
}

#[test]
fn two_three_seven_one_four() -> Result<()> {
    let rig = Rig::new();
    let (mut model, mut total_bytes) = loaded(&rig, 2)?;
    for parallelism in [3, 7, 1, 4] {
        check(&rig, parallelism, &model)?;
        let mut cluster = rescaled(&rig, parallelism, &model, total_bytes)?;
        cluster.run(20)?;
        let first = cluster.checkpoint()?;
        assert!(first.new.bytes < total_bytes / 20, "at {parallelism}: {first}");

        cluster.run(EVENTS)?;
        cluster.checkpoint()?;
        rig.tick(TICKS);
        total_bytes = cluster.checkpoint()?.total().bytes;
        let on_disk = Vec::from_iter(cluster.stores().map(|store| store.stats().file_bytes));
        cluster.stores().try_for_each(|store| store.compact())?;
        for (store, settled) in cluster.stores().zip(on_disk) {
            let owned = store.stats().file_bytes;
            // Overwritten rows may stay, up to the bound on a checkpoint's size.
            assert!(10 * settled < 23 * owned, "one of {parallelism} keeps {settled} bytes for {owned}");
        }
        model = cluster.model;
    }
    check(&rig, 4, &model)
}

#[test]
fn a_key_group_that_returns_brings_no_stale_state() -> Result<()> {
    let (rig, mut model) = (Rig::new(), Model::default());
    // Nothing settles, and each working directory keeps the files of its earlier subtasks.
    for parallelism in [2, 3, 7, 1, 4, 2, 3, 2] {
        let mut cluster = open(&rig, parallelism, &model)?;
        cluster.run(2000)?;
        cluster.checkpoint()?;
        model = cluster.model;
        check(&rig, parallelism, &model)?;
    }
    Ok(())
}

#[test]
fn files_fetched_in_part_survive_a_restart_a_savepoint_and_further_rescales() -> Result<()> {
    let rig = Rig::new();
    let (model, total_bytes) = loaded(&rig, 1)?;
    let mut cluster = rescaled(&rig, 4, &model, total_bytes)?;
    let report = cluster.checkpoint()?;
    assert_eq!((report.new.files, report.reused.bytes), (0, total_bytes));
    assert_eq!(cluster.coordinator.savepoint(rig.location("saved"))?.total.bytes, total_bytes);
    drop(cluster);

    open(&rig, 4, &model)?.verify()?;
    open(&rig, 1, &model)?.verify()?;
    for parallelism in [7, 2, 16] {
        let mut cluster = rescaled(&rig, parallelism, &model, total_bytes)?;
        assert_eq!(cluster.checkpoint()?.new.files, 0);
        cluster.verify()?;
    }

    rig.fs.delete(REMOTE);
    Cluster::open(&rig, &[("main", 3)], Start::Savepoint(rig.location("saved")), &model)?.checkpoint()?;
    rig.fs.delete("saved");
    check(&rig, 2, &model)
}

#[test]
fn a_rescale_from_a_savepoint_downloads_and_uploads_only_each_share() -> Result<()> {
    for parallelism in [2, 3, 7] {
        let rig = Rig::new();
        let (model, total_bytes) = loaded(&rig, 1)?;
        open(&rig, 1, &model)?.coordinator.savepoint(rig.location("saved"))?;
        rig.fs.delete(REMOTE);
        let start = (Start::Savepoint(rig.location("saved")), "saved/data");
        let mut cluster = rescaled_from(&rig, start, parallelism, &model, total_bytes)?;
        let first = cluster.checkpoint()?;
        assert!(first.new.bytes < total_bytes * 11 / 10, "{total_bytes} bytes at {parallelism}: {first}");
        rig.fs.delete("saved");

        // The store goes over to the files that it has uploaded, so it has nothing left to rewrite.
        assert_eq!(cluster.checkpoint()?.new.files, 0);
        rig.tick(TICKS);
        assert_eq!(cluster.checkpoint()?.new.files, 0);
        cluster.verify()?;
        assert!(open(&rig, parallelism, &model)?.stores().all(|it| it.restored().unwrap().downloaded.files == 0));
        check(&rig, 2, &model)?;
    }
    Ok(())
}

#[test]
fn after_scaling_out_the_disk_settles_at_the_owned_share_and_uploads_end() -> Result<()> {
    let rig = Rig::new();
    let (model, total_bytes) = loaded(&rig, 1)?;
    let whole_bytes: usize = rig.files(WORK, "sst").values().sum();
    let mut cluster = rescaled(&rig, 4, &model, total_bytes)?;
    rig.tick(TICKS);
    cluster.checkpoint()?;
    let split_bytes: usize = rig.files(WORK, "sst").values().sum();
    assert!(split_bytes < whole_bytes * 11 / 10, "{whole_bytes} bytes have become {split_bytes}");
    rig.tick(TICKS);
    assert_eq!(cluster.checkpoint()?.new.files, 0);
    check(&rig, 4, &model)
}

#[test]
fn damage_in_a_file_that_is_fetched_in_part_is_named() -> Result<()> {
    let rig = Rig::new();
    let (model, total_bytes) = loaded(&rig, 1)?;
    rescaled(&rig.elsewhere(), 4, &model, total_bytes)?;
    for (path, len) in rig.fs.files(DATA) {
        for at in (0..len).step_by(total_bytes as usize / 40).chain([len - 1]) {
            let rig = rig.elsewhere();
            rig.edit(&path, |bytes| bytes[at] ^= 1);
            let outcome = open(&rig, 4, &model).map_err(|error| error.downcast().expect("it is the store's"));
            assert_fails!(outcome, Error::Corrupt { .. }, file_name(&path));
        }
    }
    Ok(())
}

#[test]
fn a_lone_store_does_not_drop_the_key_groups_of_others() -> Result<()> {
    let rig = Rig::new();
    rig.job_after(&[20])?;
    assert_fails!(Job::open(rig.builder().subtask(0, 2)), Error::Incompatible(_), "rescale through");
    assert_eq!(rig.restored()?, 20);
    Ok(())
}
