//! One worker: it builds the dataflow, feeds it and takes checkpoints.

use siltstone_timely::{Batch, BoxError, Error, Job, Options};
use timely::dataflow::operators::Concat;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::{InputHandleVec, StreamVec};
use timely::worker::Worker;

use super::queries::{Count, Hottest, Join, Row, Sessions};
use super::source::{Event, Position, Source, TICK_MS};

pub const UIDS: [&str; 5] = ["count", "hottest", "join", "sessions", "results"];
/// How far the source may be ahead of the slowest operator.
pub const LEAD_MS: u64 = 20 * TICK_MS;

type Keyed<'scope, T> = StreamVec<'scope, u64, (u64, T)>;

/// Bids by auction, all events by auction, and bids by bidder.
pub fn keyed(events: StreamVec<'_, u64, Event>) -> (Keyed<'_, ()>, Keyed<'_, Event>, Keyed<'_, ()>) {
    let bids = |key: fn(u64, u64) -> u64| {
        events.clone().flat_map(move |event| match event {
            Event::Bid { auction, bidder, .. } => Some((key(auction, bidder), ())),
            Event::Auction { .. } => None,
        })
    };
    let (by_auction, by_bidder) = (bids(|auction, _| auction), bids(|_, bidder| bidder));
    let all = events.map(|event @ (Event::Auction { id, .. } | Event::Bid { auction: id, .. })| (id, event));
    (by_auction, all, by_bidder)
}

/// `checkpoint_ms` is event time, and a multiple of [`TICK_MS`].
pub fn run<S: Source>(
    worker: &mut Worker,
    options: Options,
    checkpoint_ms: u64,
    source: impl FnOnce(&[Position]) -> S,
    deliver: impl FnMut(Batch<Row>) -> Result<(), BoxError> + 'static,
) -> Result<(), Error> {
    let (mut job, mut input) = (Job::open(worker, options)?, InputHandleVec::new());
    worker.dataflow(|scope| {
        let (by_auction, all, by_bidder) = keyed(input.to_stream(scope));
        let counts = job.process(by_auction, "count", Count::open)?;
        let hottest = job.process(counts, "hottest", Hottest::open)?;
        let matches = job.process(all, "join", Join::open)?;
        let sessions = job.process(by_bidder, "sessions", Sessions::open)?;
        job.sink(hottest.concat(matches).concat(sessions), "results", deliver)
    })?;

    let (mut source, mut time) = (source(&job.positions()?), job.resumed_at());
    input.advance_to(time);
    while time < u64::MAX {
        let more = source.read_before(time + TICK_MS, |event| input.send(event));
        time = if more { time + TICK_MS } else { u64::MAX };
        if !more || time.is_multiple_of(checkpoint_ms) {
            job.checkpoint(time, &source.position())?;
        }
        input.advance_to(time);
        job.step_until(time.saturating_sub(LEAD_MS))?;
    }
    job.close()
}
