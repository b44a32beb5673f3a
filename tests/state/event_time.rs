//! TTL that follows the watermark.

use siltstone::{ManualClock, Store, TimerState, ValueHandle, ValueState};

use crate::site::{Medium, Site};
use crate::{TTL, restart};

on_each_backend!(
    what_is_written_before_the_first_watermark_counts_from_it,
    the_first_watermark_counts_even_if_no_state_is_used_at_it,
    the_final_watermark_fires_everything_and_expires_nothing,
    the_clock_is_checkpointed,
    a_timer_sees_the_state_of_its_own_time,
);

const TIMERS: TimerState = TimerState::event_time("timers");

struct Job {
    store: Store<str>,
    seen: ValueHandle<()>,
    site: Site,
}

impl Job {
    fn new(medium: Medium) -> Self {
        let site = Site::new(medium);
        Self::with(Self::builder(&site).open().unwrap(), site)
    }

    /// The processing time is far ahead, and must not matter.
    fn builder(site: &Site) -> siltstone::Builder<str> {
        site.builder().clock(ManualClock::new(1 << 50)).ttl_in_event_time()
    }

    fn with(mut store: Store<str>, site: Site) -> Self {
        Self { seen: store.register(ValueState::new("seen").ttl(TTL)).unwrap(), store, site }
    }

    fn restart(self) -> Self {
        Self::with(restart(self.store, Self::builder(&self.site)), self.site)
    }

    fn write(&mut self, key: &str) {
        self.store.key(key).state(self.seen).set(&()).unwrap();
    }

    fn has(&mut self, key: &str) -> bool {
        self.store.key(key).state(self.seen).get().unwrap().is_some()
    }

    fn has_at(&mut self, watermark_ms: i64, key: &str) -> bool {
        self.store.advance_watermark(watermark_ms).unwrap();
        self.has(key)
    }
}

fn what_is_written_before_the_first_watermark_counts_from_it(medium: Medium) {
    let mut job = Job::new(medium);
    job.write("k");
    job.store.compact().unwrap();
    let mut job = job.restart();
    assert!(job.has("k") && job.has_at(5000, "k"));
    job.store.compact().unwrap();
    let mut job = job.restart();
    assert!(job.has_at(5099, "k") && !job.has_at(5100, "k"));
}

fn the_first_watermark_counts_even_if_no_state_is_used_at_it(medium: Medium) {
    let mut job = Job::new(medium);
    job.write("k");
    job.store.advance_watermark(5000).unwrap();
    assert!(job.has_at(5099, "k") && !job.has_at(5100, "k"));
}

fn the_final_watermark_fires_everything_and_expires_nothing(medium: Medium) {
    let mut job = Job::new(medium);
    let timers = job.store.register(TIMERS).unwrap();
    job.store.advance_watermark(0).unwrap();
    job.write("k");
    [i64::MAX, 5000].into_iter().for_each(|time_ms| job.store.key("k").state(timers).set(time_ms).unwrap());
    assert!(job.has_at(i64::MAX, "k"));
    let fired = std::iter::from_fn(|| job.store.fire(timers).unwrap());
    assert_eq!(Vec::from_iter(fired.map(|timer| timer.time_ms)), [5000, i64::MAX]);
    job.store.compact().unwrap();

    let mut job = job.restart();
    assert!(job.has_at(99, "k") && !job.has_at(100, "k"));
}

fn the_clock_is_checkpointed(medium: Medium) {
    let mut job = Job::new(medium);
    job.store.advance_watermark(1000).unwrap();
    job.write("expired");
    job.store.advance_watermark(1050).unwrap();
    job.write("live");
    job.store.advance_watermark(1100).unwrap();

    let mut job = job.restart();
    job.write("new");
    assert!(!job.has("expired") && !job.has_at(0, "expired"));
    assert!(job.has_at(1149, "live") && !job.has_at(1150, "live"));
    assert!(job.has_at(1199, "new") && !job.has_at(1200, "new"));

    // A replay from the checkpoint finds what has expired since.
    job.store.compact().unwrap();
    job.store.close().unwrap();
    assert!(Job::with(Job::builder(&job.site).open().unwrap(), job.site).has("live"));
}

fn a_timer_sees_the_state_of_its_own_time(medium: Medium) {
    let mut job = Job::new(medium);
    let timers = job.store.register(TIMERS).unwrap();
    job.store.advance_watermark(0).unwrap();
    for (key, time_ms) in [("early", 10), ("last moment", 99), ("too late", 100)] {
        job.write(key);
        job.store.key(key).state(timers).set(time_ms).unwrap();
    }
    job.store.advance_watermark(1_000_000).unwrap();
    job.store.compact().unwrap();

    let mut job = job.restart();
    let timers = job.store.register(TIMERS).unwrap();
    job.store.advance_watermark(1_000_000).unwrap();
    let mut found = Vec::new();
    while let Some(timer) = job.store.fire(timers).unwrap() {
        found.push((timer.time_ms, job.has(&timer.key)));
        job.write("written by a timer");
    }
    assert_eq!(found, [(10, true), (99, true), (100, false)]);
    assert!(!job.has("written by a timer"));
}
