//! One suite for every file system, and checks that the simulated one loses what it should.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::Result;
use siltstone::Store;
use siltstone::fs::{DiskFs, Fs, MemoryFs};

use crate::rig::Job;
use crate::sim_fs::SimFs;

fn failure<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

fn suite(fs: impl Fs + Clone, root: &Path) -> Result<()> {
    let dir = root.join("dir");
    let (a, b, lock) = (dir.join("a"), dir.join("b"), root.join("lock"));
    let missing = [
        failure(fs.create_dir(&a)),
        failure(fs.create(&a)),
        failure(fs.list(&dir)),
        failure(fs.sync_dir(&dir)),
        failure(fs.lock(&a)),
    ];
    assert_eq!(missing, [Some(ErrorKind::NotFound); 5], "without the directory");
    fs.create_dir(&dir)?;
    assert_eq!(failure(fs.create_dir(&dir)), Some(ErrorKind::AlreadyExists));

    let mut file = fs.create(&a)?;
    file.write_all(b"one ")?;
    file.write_all(b"two")?;
    file.sync()?;
    drop(file);
    assert_eq!(failure(fs.create(&a)), Some(ErrorKind::AlreadyExists));
    fs.rename(&a, &b)?;
    fs.sync_dir(&dir)?;
    assert_eq!(fs.list(&dir)?, ["b"]);
    let missing = [failure(fs.open(&a)), failure(fs.map(&a)), failure(fs.remove(&a)), failure(fs.rename(&a, &b))];
    assert_eq!(missing, [Some(ErrorKind::NotFound); 4], "without the file");

    let (mapped, mut reader, mut read) = (fs.map(&b)?, fs.open(&b)?, String::new());
    fs.remove(&b)?;
    reader.read_to_string(&mut read)?;
    assert_eq!((&mapped[..], &*read), (&b"one two"[..], "one two"), "a removed file stays readable");
    assert!(fs.list(&dir)?.is_empty());

    let held = fs.lock(&lock)?;
    assert_eq!(failure(fs.lock(&lock)), Some(ErrorKind::WouldBlock));
    drop(held);
    fs.lock(&lock)?;
    assert_ne!(fs.unique_id()?, fs.unique_id()?);

    let open = || {
        Job::open(Store::builder(root.join("nested/work")).backend(siltstone::Backend::custom(fs.clone(), fs.clone())))
    };
    open()?.commit_at(50)?;
    let mut job = open()?;
    assert_eq!(job.position, 50);
    job.verify()
}

#[test]
fn disk() -> Result<()> {
    suite(DiskFs, tempfile::tempdir()?.path())
}

#[cfg(unix)]
#[test]
fn the_disk_tells_its_free_space() -> Result<()> {
    let dir = tempfile::tempdir()?;
    assert!(DiskFs.free_bytes(dir.path()).is_some_and(|free| free > 1 << 20));
    assert_eq!(DiskFs.free_bytes(&dir.path().join("missing")), None);
    Ok(())
}

#[test]
fn memory() -> Result<()> {
    suite(MemoryFs::new(), Path::new("/"))
}

#[test]
fn simulated() -> Result<()> {
    suite(SimFs::default(), Path::new("/"))
}

#[test]
fn a_power_cut_keeps_what_was_synced_and_may_lose_the_rest() -> Result<()> {
    let fs = SimFs::default();
    let mut file = fs.create("file".as_ref())?;
    file.write_all(b"ab")?;
    file.sync()?;
    fs.sync_dir(".".as_ref())?;
    file.write_all(b"cd")?;
    fs.put("removed", "");
    fs.put("from", "");
    fs.remove("removed".as_ref())?;
    fs.rename("from".as_ref(), "to".as_ref())?;
    fs.create("created".as_ref())?;

    let images = Vec::from_iter((0..200).map(|seed| fs.after_power_cut(seed)));
    let contents = BTreeSet::from_iter(images.iter().map(|image| image.get("file").expect("its name was synced")));
    assert_eq!(contents, [&b"ab"[..], b"abc", b"abcd", b"ab\0d", b"ab\0\0"].map(Vec::from).into());
    let names = BTreeSet::from_iter(images.iter().map(|image| Vec::from_iter(image.files("").into_keys())));
    assert_eq!(names.len(), 8, "three changes, each kept or lost");
    assert!(images.iter().all(|image| image.get("from").is_some() != image.get("to").is_some()));
    assert_eq!(fs.after_power_cut(7).files(""), images[7].files(""), "a seed gives one image");
    Ok(())
}
