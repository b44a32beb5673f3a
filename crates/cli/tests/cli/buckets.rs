//! Object storage, through the mock. It can also stall a download while the job moves on.

use std::collections::BTreeMap;
use std::sync::mpsc;

use anyhow::Result;
use siltstone::ValueState;

use crate::job::{ROUNDS, job, live};
use crate::s3::{Fault, Op, create_bucket};
use crate::site::{Site, by_row};

fn objects(site: &Site) -> BTreeMap<String, Vec<u8>> {
    site.files("checkpoints").into_iter().map(|(name, bytes)| (format!("job/{name}"), bytes)).collect()
}

#[test]
fn a_bucket_reads_like_a_directory() -> Result<()> {
    let (site, bucket) = (job()?, create_bucket("reads"));
    bucket.lock().unwrap().objects = objects(&site);
    for command in ["list @", "inspect @", "verify @", "get @ mean user-1", "gc @"] {
        let [local, remote] = ["checkpoints", "s3://reads/job"].map(|it| site.run(&command.replace('@', it)).text());
        assert_eq!(local, remote);
    }
    assert!(bucket.lock().unwrap().log.iter().all(|(op, _)| matches!(op, Op::Get | Op::Head | Op::List)));

    site.run("rewrite s3://reads/job s3://reads/saved -o shop --max-parallelism 8").text();
    assert_eq!(by_row(site.run("dump s3://reads/saved").lines()), live(ROUNDS));
    site.run("list s3://reads/other").fails(2, &["check the prefix"]);
    site.run("list s3://absent/job").fails(4, &["NoSuchBucket", "the bucket's name"]);

    let lost = objects(&site).into_keys().find(|name| name.ends_with(".data")).unwrap();
    bucket.lock().unwrap().objects.remove(&lost);
    site.run("verify s3://reads/job").fails(1, &[&lost]);
    let refusal = |_, key: &str| key.ends_with(".data").then_some(Fault::Refuse(403, "AccessDenied"));
    bucket.lock().unwrap().script = Some(Box::new(refusal));
    site.run("verify s3://reads/job").fails(4, &["cannot read", "permissions"]);
    Ok(())
}

#[test]
fn a_checkpoint_that_is_retired_meanwhile_gives_way_to_the_newest() -> Result<()> {
    let (site, bucket) = (Site::new(), create_bucket("retires"));
    let mut store = site.builder::<u8>().open()?;
    let (state, mut moments) = (store.register(ValueState::<u8>::new("n"))?, Vec::new());
    for value in [1, 2] {
        store.key(&0).state(state).set(&value)?;
        store.compact()?;
        store.checkpoint(&())?.wait()?;
        moments.push(objects(&site));
    }
    let run = |line: &str| {
        let (sender, asked) = mpsc::channel();
        let stall =
            move |_, key: &str| key.ends_with(".data").then(|| sender.send(())).map(|_| Fault::Refuse(503, "SlowDown"));
        let mut before = bucket.lock().unwrap();
        before.objects = moments[0].clone();
        before.script = Some(Box::new(stall));
        drop(before);
        let child = site.spawn(&line.replace('@', "s3://retires/job"));
        asked.recv_timeout(std::time::Duration::from_mins(2)).expect("the command asks for a data file");
        let mut after = bucket.lock().unwrap();
        (after.objects, after.script) = (moments[1].clone(), None);
        drop(after);
        site.finish(child)
    };
    let cases = [
        ("dump @", "\"value\":2}"),
        ("get @ n 0", "\"value\":2}"),
        ("verify @", "checkpoint 2: sound"),
        ("savepoint @ saved", "savepoint 2"),
    ];
    for (line, result) in cases {
        let out = run(line).fails(0, &["retired checkpoint 1"]).out;
        assert!(out.contains(result) && out.lines().count() == 1, "{out}");
    }
    for line in ["dump @ --checkpoint 1", "verify @ --checkpoint 1"] {
        run(line).fails(4, &["retired checkpoint 1", "leave out --checkpoint"]);
    }
    Ok(())
}
