//! What happens when the server misbehaves.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use siltstone::{Budget, Checkpoint, Cleanup, Error, Location};

use crate::rig::{KEY_ID, LARGE, Rig, check, commit, write};
use crate::s3::{Fault, Op};

const THROTTLE: Fault = Fault::Refuse(503, "SlowDown");
const DENY: Fault = Fault::Refuse(403, "AccessDenied");

fn is_io(error: &Error, kind: ErrorKind) -> bool {
    matches!(error, Error::Io { source, .. } if source.kind() == kind)
}

#[test]
fn a_record_is_sent_again_after_any_passing_failure() {
    let refusals = [(409, "ConditionalRequestConflict"), (429, "Busy"), (500, "Oops"), (400, "RequestTimeout")];
    for rig in Rig::both() {
        let mut store = rig.open();
        let faults = refusals.map(|(status, code)| Fault::Refuse(status, code));
        for (round, fault) in (1..).zip(faults.into_iter().chain([Fault::DropReply])) {
            rig.fail(Op::Put, ".checkpoint", &[fault]);
            commit(&mut store, 0..round);
            assert_eq!(rig.location.retries(), round);
        }
        check(&mut rig.open(), 5);
    }
}

#[test]
fn a_request_that_times_out_is_sent_again() {
    let rig = Rig::with_own_client(Duration::from_secs(1));
    rig.fail(Op::Put, ".data", &[Fault::Stall]);
    commit(&mut rig.open(), 0..10);
    assert!(rig.location.retries() >= 1);
    check(&mut rig.open(), 10);
}

#[test]
fn a_rival_that_arrives_during_the_commit_is_reported() {
    let rig = Rig::new();
    let mut store = rig.open();
    commit(&mut store, 0..10);
    let deletes = rig.requests(Op::Delete);
    rig.fail(Op::Put, ".checkpoint", &[Fault::AlsoStore("jobs/job/epochs/000002_00000000.epoch")]);
    let outcome = store.checkpoint(&10_u64).unwrap().wait();
    assert!(matches!(outcome, Err(Error::Fenced { epoch: 1, newer: 2, .. })), "{outcome:?}");
    assert_eq!(rig.requests(Op::Delete), deletes);
    check(&mut rig.open(), 10);
}

#[test]
fn only_the_failed_part_is_resent_and_buffers_are_leased() {
    for rig in Rig::both() {
        let (budget, peak) = (Budget::new(512 << 20), Arc::new(AtomicUsize::new(0)));
        let mut store = rig.builder().budget(&budget).open().unwrap();
        write(&mut store, LARGE);
        // A first try flushes, so that the second takes memory only to upload.
        rig.fail(Op::Begin, "", &[DENY]);
        store.checkpoint(&LARGE.end).unwrap().wait().unwrap_err();
        store.settle().unwrap();
        let (before, seen, mut faults) = (budget.used_bytes(), peak.clone(), vec![THROTTLE, Fault::DropReply]);
        rig.script(move |op, _| {
            seen.fetch_max(budget.used_bytes().saturating_sub(before), Ordering::Relaxed);
            if op == Op::Part(3) { faults.pop() } else { None }
        });
        store.checkpoint(&LARGE.end).unwrap().wait().unwrap();
        assert_eq!([1, 2, 3, 4, 5].map(|part| rig.requests(Op::Part(part))), [1, 1, 3, 1, 1]);
        assert_eq!(rig.location.retries(), 2);
        assert!((5 << 20..=18 << 20).contains(&peak.load(Ordering::Relaxed)), "{peak:?}");
        check(&mut rig.open(), LARGE.end);
    }
}

#[test]
fn an_upload_completes_although_the_reply_is_lost() {
    let [by_url, own] = Rig::both();
    for (rig, faults) in [(by_url, &[THROTTLE, Fault::DropReply][..]), (own, &[Fault::DropReply])] {
        rig.fail(Op::Complete, "", faults);
        commit(&mut rig.open(), 0..1500);
        assert_eq!((rig.requests(Op::Begin), rig.mock().uploads.len()), (1, 0));
        check(&mut rig.open(), 1500);
    }
}

#[test]
fn cancelling_leaves_no_open_upload() {
    for rig in Rig::both() {
        let mut store = rig.open();
        write(&mut store, LARGE);
        let (sender, running) = mpsc::channel::<Checkpoint>();
        let running = Mutex::new(running);
        rig.script(move |op, _| {
            assert!(op != Op::Begin || running.lock().unwrap().recv().unwrap().abort());
            None
        });
        let checkpoint = store.checkpoint(&LARGE.end).unwrap();
        sender.send(checkpoint.clone()).unwrap();
        assert!(matches!(checkpoint.wait(), Err(Error::Cancelled { .. })));
        let started = Instant::now();
        while rig.requests(Op::Abort) == 0 {
            assert!(started.elapsed() < Duration::from_secs(20), "the upload was not aborted");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert_eq!((rig.requests(Op::Complete), rig.mock().uploads.len()), (0, 0));
    }
}

#[test]
fn a_refusal_fails_at_once_and_leaves_no_open_upload() {
    for rig in Rig::both() {
        let mut store = rig.open();
        commit(&mut store, 0..10);
        write(&mut store, 10..1500);
        for op in [Op::Begin, Op::Part(2), Op::Part(1), Op::Complete, Op::Put] {
            rig.fail(op, "", &[DENY]);
            let error = store.checkpoint(&1500_u64).unwrap().wait().unwrap_err();
            assert!(is_io(&error, ErrorKind::PermissionDenied), "{op:?}: {error}");
            assert!(error.to_string().contains("AccessDenied") && !format!("{error:?}").contains(KEY_ID), "{error}");
            assert_eq!((rig.location.retries(), rig.mock().uploads.len()), (0, 0));
        }
        commit(&mut store, 1500..1510);
        check(&mut rig.open(), 1510);
    }
}

#[test]
fn throttling_is_survived_and_counted_and_every_page_is_seen() {
    let rig = Rig::new();
    let mut requests = 0;
    rig.script(move |_, _| {
        requests += 1;
        [2, 3, 7].contains(&(requests % 10)).then_some(THROTTLE)
    });
    let mut store = rig.builder().retain(12).open().unwrap();
    for round in 0..12 {
        commit(&mut store, round..round + 1);
    }
    commit(&mut store, 12..1500);
    drop(store);
    let name = rig.mock().objects.keys().find(|key| key.ends_with(".data")).unwrap().clone();
    let orphans = (1..=35).map(|subtask| (name.replace("-0-", &format!("-{subtask}-")), Vec::new()));
    rig.mock().objects.extend(orphans);

    assert_eq!(rig.location.clean_up(Cleanup::Orphans).unwrap().orphans.len(), 35);
    assert_eq!(rig.location.clean_up(Cleanup::DryRun).unwrap(), Default::default());
    assert_eq!(rig.location.list().unwrap().len(), 12);
    check(&mut rig.open(), 1500);
    assert_eq!(rig.location.retries(), rig.mock().faults);
    assert!(rig.location.retries() > 30);
}

#[test]
fn a_broken_download_goes_on_where_it_broke() {
    for rig in Rig::both() {
        commit(&mut rig.open(), 0..500);
        // Each reply holds half of what is left, so a reader that started over would never end.
        let mut gets = 0;
        rig.script(move |op, key| {
            gets += u32::from(op == Op::Get && key.ends_with(".data"));
            (op == Op::Get && (2..18).contains(&gets)).then_some(Fault::CutReply)
        });
        check(&mut rig.open(), 500);
        assert_eq!(rig.location.retries(), 16);
    }
}

#[test]
fn a_short_or_missing_object_is_named() {
    let rig = Rig::new();
    let report = commit(&mut rig.open(), 0..100);
    let key = rig.mock().objects.keys().find(|key| key.ends_with(".data")).unwrap().clone();
    for len in [report.new.bytes as usize - 1, 1000, 0] {
        rig.mock().objects.get_mut(&key).unwrap().truncate(len);
        let error = rig.builder().open().unwrap_err();
        assert!(matches!(&error, Error::Corrupt { path, .. } if path.ends_with(&key)), "{error}");
    }
    rig.mock().objects.remove(&key);
    let error = rig.builder().open().unwrap_err();
    assert!(is_io(&error, ErrorKind::NotFound) && error.to_string().contains(&key), "{error}");
    assert_eq!(rig.location.retries(), 0);

    let error = Location::from("s3://absent/job").list().unwrap_err();
    assert!(error.to_string().contains("NoSuchBucket"), "{error}");
}

#[test]
fn data_is_deleted_in_bulk_and_only_after_its_record() {
    let rig = Rig::new();
    let mut store = rig.open();
    commit(&mut store, 0..10);
    commit(&mut store, 10..20);
    store.compact().unwrap();
    rig.mock().deletes.clear();
    let mut faults = [None, Some(DENY)].into_iter();
    rig.script(move |op, _| if op == Op::Delete { faults.next().flatten() } else { None });
    assert!(store.checkpoint(&20_u64).unwrap().wait().unwrap().cleanup_failure.is_some());
    commit(&mut store, 20..20);
    let deletes = rig.mock().deletes.clone();
    let batches = Vec::from_iter(deletes.iter().map(|keys| (keys[0].rsplit('.').next().unwrap(), keys.len())));
    assert_eq!(batches, [("witness", 1), ("witness", 1), ("checkpoint", 2), ("data", 2)]);
}
