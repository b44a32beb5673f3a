//! Times the example beside the same dataflow on hash maps. Under `cargo test` it has few events.

#[path = "../examples/nexmark/dataflow.rs"]
mod dataflow;
#[path = "../tests/support/hash_maps.rs"]
mod hash_maps;
#[path = "../examples/nexmark/queries.rs"]
mod queries;
#[path = "../examples/nexmark/source.rs"]
mod source;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use siltstone_timely::{BoxError, Options};
use timely::worker::Worker;

use crate::source::{Event, Generator, Position, Source, TICK_MS};

/// A million events, which is several checkpoints a second.
const CHECKPOINT_MS: u64 = 100_000;
const RUNS: usize = 3;

/// One worker's share of events that were generated beforehand, so that nothing but the dataflow is timed.
struct Replay {
    ticks: Arc<Vec<Vec<Event>>>,
    place: (usize, usize),
}

impl Source for Replay {
    fn read_before(&mut self, time: u64, send: impl FnMut(Event)) -> bool {
        let (tick, (worker, workers)) = ((time / TICK_MS) as usize, self.place);
        let events = &self.ticks[tick - 1];
        events[events.len() * worker / workers..events.len() * (worker + 1) / workers].iter().copied().for_each(send);
        tick < self.ticks.len()
    }

    fn position(&self) -> Position {
        Vec::new()
    }
}

fn work(worker: &mut Worker, options: Option<Options>, source: impl Source) -> Result<u64, BoxError> {
    let rows = Rc::new(Cell::new(0));
    let count = rows.clone();
    match options {
        None => hash_maps::run(worker, source, move |_| count.update(|rows| rows + 1)),
        Some(options) => dataflow::run(
            worker,
            options,
            CHECKPOINT_MS,
            |_| source,
            move |mut batch| Ok(batch.try_for_each(|row| row.map(|_| count.update(|rows| rows + 1)))?),
        )?,
    }
    Ok(rows.get())
}

/// Returns the seconds and the rows.
fn time<S: Source>(
    stored: bool,
    workers: usize,
    source: impl Fn((usize, usize)) -> S + Send + Sync + 'static,
) -> Result<(f64, u64), BoxError> {
    let (dir, start) = (tempfile::tempdir()?, Instant::now());
    let options = stored.then(|| Options::new(dir.path().join("work"), dir.path().join("checkpoints"), dataflow::UIDS));
    let workers = timely::execute(timely::Config::process(workers), move |worker| {
        work(worker, options.clone(), source((worker.index(), worker.peers())))
    })?;
    let rows = workers.join().into_iter().map(|outcome| outcome?).sum::<Result<_, _>>()?;
    Ok((start.elapsed().as_secs_f64(), rows))
}

fn compare<S: Source>(
    name: &str,
    events: u64,
    source: impl Fn((usize, usize)) -> S + Clone + Send + Sync + 'static,
) -> Result<(), BoxError> {
    let (mut seconds, mut expected) = ([[0.0; RUNS]; 4], None);
    // The four take turns, so that other load falls on all alike.
    for run in 0..RUNS {
        for (seconds, (stored, workers)) in seconds.iter_mut().zip([(false, 1), (true, 1), (false, 2), (true, 2)]) {
            let rows;
            (seconds[run], rows) = time(stored, workers, source.clone())?;
            assert_eq!(rows, *expected.get_or_insert(rows));
        }
    }
    let rate = |mut runs: [f64; RUNS]| events as f64 / 1e6 / *runs.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1;
    let [maps, stored, maps_2, stored_2] = seconds.map(rate);
    println!("{name}, million events a second");
    println!("  1 worker   hash maps {maps:5.2}  Siltstone {stored:5.2}  ratio {:.2}", stored / maps);
    println!("  2 workers  hash maps {maps_2:5.2}  Siltstone {stored_2:5.2}  ratio {:.2}", stored_2 / maps_2);
    println!("  gain       hash maps {:5.2}  Siltstone {:5.2}", maps_2 / maps, stored_2 / stored);
    Ok(())
}

fn main() -> Result<(), BoxError> {
    let events = if std::env::args().any(|arg| arg == "--bench") { 5_000_000 } else { 5_000 };
    compare("From the generator", events, move |place| Generator::new(events, place, &[]))?;

    let (mut generator, mut ticks, mut more) = (Generator::new(events, (0, 1), &[]), Vec::new(), true);
    while more {
        let mut tick = Vec::new();
        more = generator.read_before((ticks.len() as u64 + 1) * TICK_MS, |event| tick.push(event));
        ticks.push(tick);
    }
    let ticks = Arc::new(ticks);
    compare("From memory", events, move |place| Replay { ticks: ticks.clone(), place })
}
