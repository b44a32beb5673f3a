//! The order of calls, held output, and what mistakes and failures lead to.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use siltstone::{Location, Start, Ttl, ValueHandle, ValueState};
use siltstone_timely::{BoxError, Context, Error, Job, Options, Process};
use timely::dataflow::InputHandleVec;

/// A record counts itself and sets a timer at its value. A timer reports the count, which lives for 100 ms.
struct Counter(ValueHandle<u64>);

impl Process for Counter {
    type Key = String;
    type Input = u64;
    type Output = String;

    fn on_record(&mut self, key: &String, timer: u64, context: &mut Context<String>) -> Result<(), BoxError> {
        match key.as_str() {
            "fails" => return Err("no such customer".into()),
            "panics" => panic!("a bug in an operator"),
            _ => context.state(self.0).update(|count| count.unwrap_or(0) + 1)?,
        };
        context.set_timer(timer + 1)?;
        context.cancel_timer(timer + 1)?;
        Ok(context.set_timer(timer)?)
    }

    fn on_timer(&mut self, key: &String, context: &mut Context<String>) -> Result<(), BoxError> {
        let (time, count) = (context.time(), context.state(self.0).get()?);
        if key == "repeats" {
            context.set_timer(time + 10)?;
        }
        context.emit(format!("{time:03} {key} {count:?}"));
        Ok(())
    }
}

const UNDELIVERABLE: u64 = 666;

struct Driver {
    job: Job,
    input: InputHandleVec<u64, (String, u64)>,
    index: usize,
    delivered: Arc<Mutex<Vec<String>>>,
}

impl Driver {
    /// Only worker 0 sends.
    fn send(&mut self, time: u64, key: &str, timer: u64) {
        self.input.advance_to(time);
        if self.index == 0 {
            self.input.send((key.to_owned(), timer));
        }
    }

    fn end_at(mut self, frontier: u64) -> Result<(), Error> {
        self.job.checkpoint(frontier, &self.index)?;
        drop(self.input);
        self.job.close()
    }
}

fn options(dir: &Path) -> Options {
    Options::new(dir.join("work"), dir.join("checkpoints"), ["count/../", "out"])
}

/// Returns what was delivered, with its epochs, or each worker's error.
fn run(options: Options, workers: usize, drive: fn(Driver) -> Result<(), Error>) -> Result<Vec<String>, Vec<String>> {
    let delivered = Arc::new(Mutex::new(Vec::new()));
    let all = delivered.clone();
    let outcomes = timely::execute(timely::Config::process(workers), move |worker| {
        let (mut job, mut input, rows) = (Job::open(worker, options.clone())?, InputHandleVec::new(), all.clone());
        worker.dataflow(|scope| {
            let count = ValueState::new("count").ttl(Ttl::after_write(Duration::from_millis(100)));
            let reports =
                job.process(input.to_stream(scope), "count/../", |store| Ok(Counter(store.register(count)?)))?;
            job.sink(reports, "out", move |mut batch| {
                let epoch = batch.epoch;
                if epoch == UNDELIVERABLE {
                    return Err("the disk is full".into());
                }
                batch.try_for_each(|row| Ok(row.map(|row| rows.lock().unwrap().push(format!("{epoch}: {row}")))?))
            })
        })?;
        drive(Driver { job, input, index: worker.index(), delivered: all.clone() })
    });
    let errors =
        outcomes.unwrap().join().into_iter().filter_map(|it| it.map_or_else(Some, |it| Some(it.err()?.to_string())));
    let (errors, mut rows) = (Vec::from_iter(errors), delivered.lock().unwrap().clone());
    rows.sort();
    if errors.is_empty() { Ok(rows) } else { Err(errors) }
}

fn assert_all_say(outcome: Result<Vec<String>, Vec<String>>, workers: usize, text: &str) {
    let errors = outcome.unwrap_err();
    assert!(errors.len() == workers && errors.iter().all(|error| error.contains(text)), "{errors:?}");
}

#[test]
fn timers_follow_the_records_of_their_time_and_see_its_state() {
    for workers in [1, 3] {
        let dir = tempfile::tempdir().unwrap();
        let rows = run(options(dir.path()), workers, |mut driver| {
            for (time, key, timer) in
                [(1, "a", 5), (5, "a", 5), (6, "a", 105), (6, "b", 106), (9, "c", 2), (9, "d", u64::MAX - 1)]
            {
                driver.send(time, key, timer);
            }
            driver.end_at(u64::MAX)
        });
        assert_eq!(
            rows.unwrap(),
            [
                "0: 005 a Some(2)",
                "0: 009 c Some(1)",
                "0: 105 a Some(3)",
                "0: 106 b None",
                "0: 9223372036854775806 d None"
            ]
        );
    }
}

#[test]
fn output_waits_for_its_commit_and_timers_for_the_next_run() {
    let dir = tempfile::tempdir().unwrap();
    let rows = run(options(dir.path()), 2, |mut driver| {
        for (time, key, timer) in [(1, "a", 2), (1, "b", 20), (1, "c", 30)] {
            driver.send(time, key, timer);
        }
        driver.job.checkpoint(20, &driver.index)?;
        driver.input.advance_to(19);
        driver.job.step_until(19)?;
        // The other worker may be further, but no commit is possible without this one.
        assert_eq!((driver.job.committed(), driver.delivered.lock().unwrap().len()), (0, 0));
        driver.send(25, "after the last checkpoint", 26);
        drop(driver.input);
        driver.job.close()
    });
    assert_eq!(rows.unwrap(), ["0: 002 a Some(1)"]);

    let (location, saved) = (Location::from(dir.path().join("checkpoints")), dir.path().join("saved"));
    location.savepoint(location.list().unwrap()[0].id, &saved).unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    for options in [options(dir.path()), options(elsewhere.path()).start(Start::Savepoint(saved.into()))] {
        let rows = run(options, 3, |mut driver| {
            assert_eq!((driver.job.resumed_at(), driver.job.positions::<usize>()?), (20, vec![0, 1]));
            driver.send(20, "c", 30);
            driver.end_at(u64::MAX)
        });
        assert_eq!(rows.unwrap(), ["0: 002 a Some(1)", "20: 020 b Some(1)", "20: 030 c Some(2)"]);
    }
}

#[test]
fn a_failure_stops_every_worker_and_commits_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let failing = run(options(dir.path()), 3, |mut driver| {
        driver.send(1, "a", 2);
        driver.send(3, "fails", 4);
        driver.end_at(u64::MAX)
    });
    assert_all_say(failing, 3, "operator \"count/../\" failed: no such customer");

    let panicking = run(options(dir.path()), 2, |mut driver| {
        driver.send(1, "panics", 2);
        driver.end_at(u64::MAX)
    });
    let errors = panicking.unwrap_err();
    assert!(errors.len() == 2 && errors.iter().any(|error| error.contains("without closing")), "{errors:?}");

    let leaving = run(options(dir.path()), 2, |driver| if driver.index == 1 { Ok(()) } else { driver.end_at(5) });
    assert_all_say(leaving, 1, "worker 1 stopped the job: it dropped the job without closing it");
    assert_eq!(run(options(dir.path()), 2, |driver| driver.end_at(u64::MAX)), Ok(vec![]));
    assert_eq!(Location::from(dir.path().join("checkpoints")).list().unwrap()[0].id.0, 1);
}

#[test]
fn mistakes_are_named() {
    let dir = tempfile::tempdir().unwrap();
    let (plain, end) = (|| options(dir.path()), (|driver| driver.end_at(50)) as fn(Driver) -> _);
    let with_uids =
        |uids: &[&str]| Options::new(dir.path().join("work"), dir.path().join("checkpoints"), uids.to_vec());
    for (options, text) in [
        (with_uids(&["count/../"]), "\"out\" is not among those given"),
        (with_uids(&["count/../", "out", "spare"]), "\"spare\" is listed, but no operator"),
        (with_uids(&["out", "out"]), "\"out\" is listed twice"),
        (with_uids(&["sources"]), "\"sources\" is reserved"),
        (plain().max_parallelism(1), "2 workers are more than the maximum parallelism of 1"),
    ] {
        assert_all_say(run(options, 2, end), 2, text);
    }
    let differing = run(plain(), 2, |driver| {
        let frontier = 10 + driver.index as u64;
        driver.end_at(frontier)
    });
    assert_all_say(differing, 2, "all must ask for the same ones");
    let fewer = run(plain(), 2, |driver| if driver.index == 1 { driver.job.close() } else { driver.end_at(5) });
    assert_all_say(fewer, 2, "has closed without asking for the checkpoint at 5");
    let late = run(plain(), 2, |mut driver| {
        driver.input.advance_to(9);
        driver.job.step_until(9)?;
        driver.end_at(8)
    });
    assert_all_say(late, 2, "a checkpoint at 8 is too late");

    run(plain(), 2, end).unwrap();
    let replaying = run(plain(), 2, |mut driver| {
        driver.send(49, "a", 60);
        driver.end_at(70)
    });
    assert_all_say(replaying, 2, "a record at time 49, but has resumed at 50");
    assert_all_say(run(plain().max_parallelism(64), 2, end), 2, "has a maximum parallelism of 128, not 64");
}

#[test]
fn closed_inputs_fire_nothing_beyond_the_last_checkpoint() {
    let dir = tempfile::tempdir().unwrap();
    let rows = run(options(dir.path()), 2, |mut driver| {
        driver.send(1, "repeats", 10);
        driver.end_at(30)
    });
    assert_eq!(rows.unwrap(), ["0: 010 repeats Some(1)", "0: 020 repeats Some(1)"]);
}

#[test]
fn a_sink_that_fails_on_its_last_batch_fails_every_worker() {
    let dir = tempfile::tempdir().unwrap();
    let outcome = run(options(dir.path()), 3, |mut driver| {
        driver.job.checkpoint(UNDELIVERABLE, &driver.index)?;
        driver.send(UNDELIVERABLE, "a", 700);
        driver.end_at(u64::MAX)
    });
    assert_all_say(outcome, 3, "the disk is full");
}

#[test]
fn timers_that_nothing_would_fire_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let options = options(dir.path());
    let error = timely::execute_directly(|worker| {
        let mut job = Job::open(worker, options).unwrap();
        let open = |store: &mut siltstone::Store<String>| {
            store.register(<siltstone::TimerState>::event_time("own"))?;
            Ok(Counter(store.register(ValueState::new("count"))?))
        };
        worker.dataflow(|scope| job.process(InputHandleVec::new().to_stream(scope), "out", open).err())
    });
    assert!(error.unwrap().to_string().contains("nothing would fire the timers \"own\""));
}
