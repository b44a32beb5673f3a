//! Promise 4: expired state is invisible at once and leaves the disk soon.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use siltstone::engine::Tuning;
use siltstone::{CheckpointReport, Store, Ttl, ValueState};

use crate::rig::{DATA, Rig, Texts, WORK, contents, noise};

const KEYS: u32 = 200;
const TTL_MS: i64 = 1000;
/// Each tick stands for a second.
const TICKS_MAX: usize = 30;

/// A store with one state, whose TTL the test chooses.
struct Sessions {
    store: Store<u32>,
    state: Texts,
}

fn descriptor(ttl_ms: Option<i64>) -> ValueState<String> {
    let ttl = ttl_ms.map(|ms| Ttl::after_write(Duration::from_millis(ms.unsigned_abs())));
    ttl.into_iter().fold(ValueState::new("sessions"), ValueState::ttl)
}

impl Sessions {
    /// Files are small, and memtables are flushed only when a test asks.
    fn open(rig: &Rig, ttl_ms: Option<i64>) -> Result<Self> {
        let mut tuning = Tuning::TINY;
        (tuning.memtable_bytes_max, tuning.file_bytes_max, tuning.step_bytes) = (1 << 20, 4000, 2000);
        let mut store = rig.builder().tuning(tuning).open()?;
        Ok(Self { state: store.register(descriptor(ttl_ms))?, store })
    }

    fn with(rig: &Rig, keys: Range<u32>) -> Result<Self> {
        let mut sessions = Self::open(rig, Some(TTL_MS))?;
        sessions.write(keys)?;
        Ok(sessions)
    }

    fn write(&mut self, mut keys: Range<u32>) -> Result<()> {
        Ok(keys.try_for_each(|key| self.store.key(&key).state(self.state).set(&noise(key.into(), 60)))?)
    }

    fn commit(&mut self) -> Result<CheckpointReport> {
        Ok(self.store.checkpoint(&())?.wait()?)
    }

    #[track_caller]
    fn assert_live(&mut self, keys: Range<u32>) {
        let found = contents(&mut self.store, self.state, KEYS).expect("the state is readable");
        assert_eq!(Vec::from_iter(found.keys().copied()), Vec::from_iter(keys));
        assert!(found.iter().all(|(key, value)| *value == noise((*key).into(), 60)));
    }
}

fn working_bytes(rig: &Rig) -> usize {
    rig.files(WORK, "sst").values().sum()
}

#[test]
fn a_value_expires_exactly_at_its_last_write_plus_the_ttl() -> Result<()> {
    for place in ["memtable", "file", "checkpoint"] {
        let rig = Rig::new();
        let mut sessions = Sessions::with(&rig, 0..2)?;
        rig.clock.set(1);
        sessions.write(1..2)?;
        if place != "memtable" {
            sessions.commit()?;
        }
        if place == "checkpoint" {
            drop(sessions);
            sessions = Sessions::open(&rig, Some(TTL_MS))?;
        }
        for (now_ms, expected) in [(TTL_MS - 1, [true, true]), (TTL_MS, [false, true]), (TTL_MS + 1, [false, false])] {
            rig.clock.set(now_ms);
            let live = [0, 1].map(|key| sessions.store.key(&key).state(sessions.state).get().unwrap().is_some());
            assert_eq!(live, expected, "in a {place} at {now_ms}");
        }
        sessions.assert_live(0..0);
    }
    Ok(())
}

#[test]
fn a_clock_that_jumps_back_revives_nothing_and_shortens_no_life() -> Result<()> {
    let rig = Rig::new();
    let mut sessions = Sessions::with(&rig, 0..10)?;
    sessions.commit()?;
    rig.clock.set(TTL_MS);
    sessions.assert_live(0..0);
    rig.clock.set(-5 * TTL_MS);
    sessions.write(10..20)?;
    sessions.assert_live(10..20);
    sessions.commit()?;
    drop(sessions);

    let mut sessions = Sessions::with(&rig, 20..30)?;
    sessions.assert_live(10..30);
    rig.clock.set(2 * TTL_MS - 1);
    sessions.assert_live(10..30);
    rig.clock.set(2 * TTL_MS);
    sessions.assert_live(0..0);
    Ok(())
}

#[test]
fn the_watermark_that_ends_a_stream_expires_nothing() -> Result<()> {
    let rig = Rig::new();
    let mut sessions = Sessions::with(&rig, 0..10)?;
    rig.clock.set(i64::MAX);
    sessions.write(10..20)?;
    sessions.store.compact()?;
    sessions.commit()?;
    sessions.assert_live(0..20);
    drop(sessions);

    let mut sessions = Sessions::with(&rig, 20..30)?;
    sessions.assert_live(0..30);
    rig.clock.set(TTL_MS - 1);
    sessions.assert_live(0..30);
    rig.clock.set(TTL_MS);
    sessions.assert_live(0..0);
    Ok(())
}

#[test]
fn expired_data_leaves_the_disk_without_writes() -> Result<()> {
    for restored in [false, true] {
        let rig = Rig::new();
        let mut sessions = Sessions::open(&rig, Some(TTL_MS))?;
        for key in 0..KEYS {
            rig.clock.set(key.into());
            sessions.write(key..key + 1)?;
        }
        sessions.store.compact()?;
        let (peak, local_peak) = (sessions.commit()?.total().bytes, working_bytes(&rig));
        if restored {
            drop(sessions);
            rig.fs.delete(WORK);
            sessions = Sessions::open(&rig, Some(TTL_MS))?;
        }

        rig.clock.set(TTL_MS + 179);
        rig.tick(TICKS_MAX);
        assert!(working_bytes(&rig) < local_peak / 3, "{} of {local_peak} bytes are left", working_bytes(&rig));
        assert!(sessions.commit()?.total().bytes < peak / 3);
        sessions.assert_live(180..KEYS);

        rig.clock.set(2 * TTL_MS);
        rig.tick(TICKS_MAX);
        assert_eq!(working_bytes(&rig), 0);
        assert_eq!((sessions.commit()?.total().files, rig.fs.files(DATA).len()), (0, 0));
    }
    Ok(())
}

#[test]
fn a_burst_that_shares_files_with_live_data_leaves_within_a_quarter_of_a_long_ttl() -> Result<()> {
    const DAY_MS: i64 = 86_400_000;
    let rig = Rig::new();
    let mut sessions = Sessions::open(&rig, Some(DAY_MS))?;
    sessions.write(0..180)?;
    rig.clock.set(DAY_MS - 1);
    sessions.write(180..KEYS)?;
    sessions.commit()?;
    let peak = working_bytes(&rig);
    rig.clock.set(DAY_MS + DAY_MS / 4);
    rig.tick(TICKS_MAX);
    assert!(working_bytes(&rig) < peak / 3, "{} of {peak} bytes are left", working_bytes(&rig));
    sessions.assert_live(180..KEYS);
    Ok(())
}

#[test]
fn data_that_expires_during_its_upload_leaves_the_working_directory() -> Result<()> {
    let rig = Rig::new();
    let mut sessions = Sessions::with(&rig, 0..KEYS)?;
    sessions.store.settle()?;
    let checkpoint = sessions.store.checkpoint(&())?;
    rig.clock.set(TTL_MS);
    sessions.store.settle()?;
    assert_eq!(sessions.store.stats().files, 0);
    checkpoint.wait()?;
    rig.tick(TICKS_MAX);
    assert_eq!(working_bytes(&rig), 0);
    Ok(())
}

#[test]
fn expired_data_that_an_ordinary_merge_dropped_leaves_the_working_directory() -> Result<()> {
    let rig = Rig::new();
    let mut sessions = Sessions::with(&rig, 0..KEYS)?;
    sessions.commit()?;
    let committed = rig.files(WORK, "sst");
    // Rewritten shortly before they expire, so that the live files never hold anything to clean up.
    rig.clock.set(TTL_MS - 1);
    for _ in 0..8 {
        sessions.write(0..KEYS)?;
        sessions.store.settle()?;
    }
    rig.clock.set(TTL_MS);
    rig.tick(TICKS_MAX);
    assert_eq!(rig.files(WORK, "sst").keys().filter(|path| committed.contains_key(*path)).count(), 0);
    sessions.assert_live(0..KEYS);
    Ok(())
}

#[test]
fn expiry_never_uncovers_an_older_value() -> Result<()> {
    for flushed_while_live in [false, true] {
        let rig = Rig::new();
        // The older values lie in a large run, which cleanup has no reason to rewrite at first.
        let mut sessions = Sessions::with(&rig, 0..KEYS)?;
        let lasting = sessions.store.register(ValueState::<String>::new("lasting"))?;
        (0..KEYS).try_for_each(|key| sessions.store.key(&key).state(lasting).set(&noise(0, 600)))?;
        sessions.store.compact()?;
        rig.clock.set(10);
        sessions.write(0..KEYS / 2)?;
        if flushed_while_live {
            sessions.commit()?;
        }
        rig.clock.set(20);
        sessions.write(KEYS / 2..KEYS)?;
        rig.clock.set(10 + TTL_MS);
        for _ in 0..5 {
            sessions.assert_live(KEYS / 2..KEYS);
            sessions.commit()?;
            // With the clock at zero and no TTL, only what the checkpoint says keeps the older values hidden.
            Sessions::open(&rig.elsewhere(), None)?.assert_live(KEYS / 2..KEYS);
            rig.tick(1);
        }
    }
    Ok(())
}

#[test]
fn lengthening_or_removing_a_ttl_revives_nothing() -> Result<()> {
    for (ttl_ms, reopens) in [(Some(100 * TTL_MS), false), (Some(100 * TTL_MS), true), (None, false), (None, true)] {
        let rig = Rig::new();
        let mut sessions = Sessions::with(&rig, 0..5)?;
        rig.clock.set(1);
        sessions.write(5..KEYS)?;
        sessions.commit()?;
        rig.clock.set(TTL_MS);
        if reopens {
            sessions.commit()?;
            drop(sessions);
            sessions = Sessions::open(&rig, ttl_ms)?;
        } else {
            sessions.state = sessions.store.register(descriptor(ttl_ms))?;
        }
        sessions.assert_live(5..KEYS);
        rig.clock.set(50 * TTL_MS);
        sessions.store.compact()?;
        sessions.assert_live(5..KEYS);
    }
    Ok(())
}

#[test]
fn values_from_before_a_ttl_count_as_written_when_it_was_added() -> Result<()> {
    let rig = Rig::new();
    let mut sessions = Sessions::open(&rig, None)?;
    sessions.write(0..KEYS)?;
    sessions.commit()?;
    drop(sessions);
    rig.clock.set(5 * TTL_MS);
    let mut sessions = Sessions::open(&rig, Some(TTL_MS))?;
    rig.clock.set(6 * TTL_MS - 1);
    sessions.assert_live(0..KEYS);
    rig.clock.set(6 * TTL_MS);
    sessions.assert_live(0..0);
    rig.tick(TICKS_MAX);
    assert_eq!(working_bytes(&rig), 0);
    Ok(())
}

#[test]
fn a_restored_state_is_not_filtered_until_it_is_registered() -> Result<()> {
    let rig = Rig::new();
    Sessions::with(&rig, 0..KEYS)?.commit()?;
    rig.clock.set(10 * TTL_MS);
    let mut store = rig.builder().open()?;
    rig.tick(TICKS_MAX);
    store.compact()?;
    store.checkpoint(&())?;
    store.close()?;
    Sessions::open(&rig, Some(100 * TTL_MS))?.assert_live(0..KEYS);
    Sessions::open(&rig, Some(TTL_MS))?.assert_live(0..0);
    Ok(())
}

#[test]
fn a_delayed_checkpoint_holds_all_that_was_live_at_its_own_time() -> Result<()> {
    const COMPACTIONS_FIRST: usize = 1;
    let rig = Rig::new();
    let mut sessions = Sessions::with(&rig, 0..KEYS / 2)?;
    sessions.store.settle()?;
    sessions.write(KEYS / 2..KEYS)?;
    rig.clock.set(TTL_MS - 1);
    let checkpoint = sessions.store.checkpoint(&())?;
    rig.clock.set(10 * TTL_MS);
    for _ in 0..TICKS_MAX {
        // Each tick queues a compaction, so the flush never gets its turn.
        rig.budget.fire_timers();
        assert!(rig.budget.run_job(COMPACTIONS_FIRST));
    }
    assert!(sessions.store.stats().memtable_bytes > 0 && !checkpoint.is_finished());
    checkpoint.wait()?;
    sessions.assert_live(0..0);

    let replay = rig.elsewhere();
    let mut restored = Sessions::open(&replay, Some(TTL_MS))?;
    restored.assert_live(0..KEYS);
    replay.clock.set(TTL_MS);
    restored.assert_live(0..0);
    Ok(())
}

#[test]
fn ever_new_keys_leave_in_whole_files_without_a_rewrite() -> Result<()> {
    let rig = Rig::new();
    let mut store = rig.builder().tuning(Tuning::default()).open()?;
    let (state, mut peak_bytes) = (store.register(descriptor(Some(TTL_MS)))?, 0);
    for key in 0..4 * TTL_MS as u32 {
        rig.clock.set(key.into());
        store.key(&key).state(state).set(&noise(key.into(), 200))?;
        if key % 100 == 99 {
            store.checkpoint(&())?.wait()?;
            peak_bytes = peak_bytes.max(working_bytes(&rig));
        }
    }
    let live_bytes = 200 * TTL_MS as usize;
    assert!((live_bytes..live_bytes * 3 / 2).contains(&peak_bytes), "{peak_bytes}");
    assert_eq!(store.stats().totals.compacted_bytes, 0);
    Ok(())
}
