//! Background threads, in lanes so that a slow upload or a long compaction never holds up a flush.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::cpu::yield_to_wakers;
use crate::error::{Error, Result};
use crate::fs::monotonic_now;
use crate::sync::{Condvar, Mutex, MutexGuard, thread};

type Job = Box<dyn FnOnce() + Send>;

/// A job may wait for work in an earlier lane, never in its own or a later one.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Flush,
    Compact,
    Upload,
}

const LANE_NAMES: [&str; 3] = ["silt-flush", "silt-compact", "silt-upload"];

/// The threads end once this is dropped and their queues are empty.
pub(crate) struct Workers(Arc<Pool>);

struct Pool {
    /// Per lane; `None` in a simulation.
    threads_max: Option<[usize; 3]>,
    state: Mutex<State>,
    job_ready: [Condvar; 3],
    timer_set: Condvar,
}

#[derive(Default)]
struct State {
    lanes: [LaneState; 3],
    /// By deadline, then by the order in which they were set.
    timers: BTreeMap<(Instant, u64), Job>,
    timers_set: u64,
    timer_thread: bool,
    closed: bool,
}

#[derive(Default)]
struct LaneState {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

impl Workers {
    pub(super) fn threaded() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::new(Some([cores.min(4), (cores / 2).clamp(1, 4), 4]))
    }

    pub(super) fn simulated() -> Self {
        Self::new(None)
    }

    fn new(threads_max: Option<[usize; 3]>) -> Self {
        let (state, job_ready, timer_set) = Default::default();
        Self(Arc::new(Pool { threads_max, state, job_ready, timer_set }))
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.0.threads_max.is_none()
    }

    /// Makes sure that each lane and the timers have a thread, so that no job can be left without one.
    pub(crate) fn start(&self) -> io::Result<()> {
        let mut state = self.0.state.lock();
        for (at, lane) in state.lanes.iter_mut().enumerate().filter(|(_, it)| it.threads == 0 && !self.is_simulated()) {
            self.spawn(LANE_NAMES[at], move |pool| pool.serve(at))?;
            lane.threads = 1;
        }
        if !state.timer_thread && !self.is_simulated() {
            self.spawn("silt-timer", Pool::serve_timers)?;
            state.timer_thread = true;
        }
        Ok(())
    }

    pub(crate) fn submit(&self, lane: Lane, job: impl FnOnce() + Send + 'static) {
        let at = lane as usize;
        let mut state = self.0.state.lock();
        let lane = &mut state.lanes[at];
        lane.jobs.push_back(Box::new(job));
        if lane.jobs.len() > lane.idle && self.0.threads_max.is_some_and(|max| lane.threads < max[at]) {
            // Without it the job waits for the thread that `start` made sure of.
            lane.threads += usize::from(self.spawn(LANE_NAMES[at], move |pool| pool.serve(at)).is_ok());
        }
        drop(state);
        self.0.job_ready[at].notify_one();
    }

    /// Runs `job`, which must be brief, once `delay` has passed.
    pub(crate) fn after(&self, delay: Duration, job: impl FnOnce() + Send + 'static) {
        let Some(deadline) = monotonic_now().checked_add(delay) else { return };
        let mut state = self.0.state.lock();
        state.timers_set += 1;
        let order = state.timers_set;
        state.timers.insert((deadline, order), Box::new(job));
        if state.timers.first_key_value().is_some_and(|(first, _)| first.1 == order) {
            self.0.timer_set.notify_one();
        }
    }

    fn spawn(&self, name: &str, body: impl FnOnce(&Pool) + Send + 'static) -> io::Result<()> {
        let pool = self.0.clone();
        let run = move || {
            yield_to_wakers();
            body(&pool);
        };
        thread::Builder::new().name(name.into()).spawn(run).map(drop)
    }

    /// Lets background work advance, for a caller that has nothing in particular to wait on.
    pub(crate) fn pause(&self, duration: Duration) {
        if !self.run_job(0) {
            thread::sleep(duration);
        }
    }

    pub(super) fn run_job(&self, choice: usize) -> bool {
        if !self.is_simulated() {
            return false;
        }
        let mut state = self.0.state.lock();
        let job = (0..3).find_map(|step| state.lanes[(choice % 3 + step) % 3].jobs.pop_front());
        drop(state);
        job.map(|job| job()).is_some()
    }

    pub(super) fn fire_timers(&self) {
        if self.is_simulated() {
            let mut timers = Vec::from_iter(mem::take(&mut self.0.state.lock().timers));
            timers.sort_by_key(|((_, order), _)| *order);
            timers.into_iter().for_each(|(_, job)| job());
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.0.state.lock().closed = true;
        for condvar in self.0.job_ready.iter().chain([&self.0.timer_set]) {
            condvar.notify_all();
        }
    }
}

impl Pool {
    fn serve(&self, at: usize) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.lanes[at].jobs.pop_front() {
                MutexGuard::unlocked(&mut state, || run(job));
            } else if state.closed {
                return;
            } else {
                state.lanes[at].idle += 1;
                self.job_ready[at].wait(&mut state);
                state.lanes[at].idle -= 1;
            }
        }
    }

    fn serve_timers(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            match state.timers.first_entry() {
                None => self.timer_set.wait(&mut state),
                Some(first) if first.key().0 > monotonic_now() => {
                    let deadline = first.key().0;
                    self.timer_set.wait_until(&mut state, deadline);
                }
                Some(first) => {
                    let job = first.remove();
                    MutexGuard::unlocked(&mut state, || run(job));
                }
            }
        }
    }
}

/// Jobs report their own failures. This only keeps the thread alive for the other stores.
fn run(job: Job) {
    let _ = panic::catch_unwind(AssertUnwindSafe(job));
}

/// Turns a panic into an error, so that whoever waits for `work` learns of it instead of hanging.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::Panicked(message.unwrap_or("no message").to_owned()))
    })
}
