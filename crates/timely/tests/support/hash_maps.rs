//! The example's dataflow on hash maps, with no checkpoints and none of the adapter.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use timely::ExchangeData;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Concat, Inspect, Operator, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle, StreamVec};
use timely::worker::Worker;

use crate::dataflow::{LEAD_MS, keyed};
use crate::queries::{CATEGORY, GAP_MS, JOIN_MS, Row, SLIDE_MS, WINDOW_MS};
use crate::source::{Event, Source, TICK_MS};

/// The keys with a timer at each time. No query sets one twice.
type Timers = BTreeMap<u64, Vec<u64>>;

/// Calls `logic` in order of time, with a record or, for a timer, with `None`.
fn ordered<'scope, I: ExchangeData, O: 'static>(
    input: StreamVec<'scope, u64, (u64, I)>,
    mut logic: impl FnMut(u64, u64, Option<I>, &mut Timers, &mut Vec<O>) + 'static,
) -> StreamVec<'scope, u64, O> {
    let by_key = Exchange::new(|(key, _): &(u64, I)| FixedState::default().hash_one(key));
    input.unary_frontier(by_key, "hash maps", |capability, _| {
        let (mut capability, mut timers) = (Some(capability), Timers::new());
        let (mut waiting, mut out) = (BTreeMap::<u64, Vec<Vec<_>>>::new(), Vec::new());
        move |(input, frontier), output| {
            input.for_each(|at, batch| waiting.entry(*at.least().unwrap()).or_default().push(std::mem::take(batch)));
            while let Some(time) = waiting.keys().take(1).chain(timers.keys().take(1)).min().copied()
                && !frontier.less_equal(&time)
            {
                for (key, record) in waiting.remove(&time).into_iter().flatten().flatten() {
                    logic(time, key, Some(record), &mut timers, &mut out);
                }
                for key in timers.remove(&time).into_iter().flatten() {
                    logic(time, key, None, &mut timers, &mut out);
                }
                if !out.is_empty() {
                    output.session(&capability.as_ref().unwrap().delayed(&time)).give_container(&mut out);
                    out.clear();
                }
            }
            capability = frontier.frontier().first().map(|time| capability.as_ref().unwrap().delayed(time));
        }
    })
}

fn hot_items(bids: StreamVec<'_, u64, (u64, ())>) -> StreamVec<'_, u64, Row> {
    let mut panes = HashMap::<u64, VecDeque<(u64, u64)>>::default();
    let counts = ordered(bids, move |time, auction, bid, timers, out| {
        let (end, own) = ((time / SLIDE_MS + 1) * SLIDE_MS, panes.entry(auction).or_default());
        if bid.is_some() {
            if own.is_empty() {
                timers.entry(end - 1).or_default().push(auction);
            }
            match own.back_mut() {
                Some((pane, bids)) if *pane == end => *bids += 1,
                _ => own.push_back((end, 1)),
            }
        } else {
            out.push((end, (own.iter().map(|(_, bids)| bids).sum::<u64>(), auction)));
            own.pop_front_if(|(pane, _)| *pane + WINDOW_MS == end + SLIDE_MS);
            if own.is_empty() {
                panes.remove(&auction);
            } else {
                timers.entry(time + SLIDE_MS).or_default().push(auction);
            }
        }
    });
    let mut best = HashMap::<u64, (u64, u64)>::default();
    ordered(counts, move |time, window_end, count, timers, out| match count {
        Some(count) => {
            let best = best.entry(window_end).or_insert_with(|| {
                timers.entry(time).or_default().push(window_end);
                count
            });
            *best = count.max(*best);
        }
        None => out.extend(best.remove(&window_end).map(|(bids, auction)| Row::Hot { window_end, auction, bids })),
    })
}

fn join(events: StreamVec<'_, u64, (u64, Event)>) -> StreamVec<'_, u64, Row> {
    let mut auctions = HashMap::<u64, (u64, u64, u64)>::default();
    let mut early = HashMap::<u64, Vec<(u64, u64, u64)>>::default();
    ordered(events, move |time, auction, event, timers, out| match event {
        Some(Event::Auction { seller, category, .. }) => {
            auctions.insert(auction, (time, seller, category));
            timers.entry(time + JOIN_MS - 1).or_default().push(auction);
            let bids = early.get(&auction).filter(|_| category == CATEGORY).into_iter().flatten();
            let live = bids.filter(|(at, ..)| at + JOIN_MS > time);
            out.extend(live.map(|&(_, bidder, price)| Row::Match { auction, seller, bidder, price }));
        }
        Some(Event::Bid { bidder, price, .. }) => match auctions.get(&auction) {
            Some(&(_, seller, CATEGORY)) => out.push(Row::Match { auction, seller, bidder, price }),
            Some(_) => {}
            None => {
                let bids = early.entry(auction).or_default();
                if bids.last().is_none_or(|(at, ..)| *at < time) {
                    timers.entry(time + JOIN_MS - 1).or_default().push(auction);
                }
                bids.push((time, bidder, price));
            }
        },
        None => {
            if auctions.get(&auction).is_some_and(|(at, ..)| at + JOIN_MS == time + 1) {
                auctions.remove(&auction);
            }
            if early.get(&auction).and_then(|bids| bids.last()).is_some_and(|(at, ..)| at + JOIN_MS == time + 1) {
                early.remove(&auction);
            }
        }
    })
}

fn sessions(bids: StreamVec<'_, u64, (u64, ())>) -> StreamVec<'_, u64, Row> {
    let mut open = HashMap::<u64, (u64, u64, u64)>::default();
    ordered(bids, move |time, bidder, bid, timers, out| {
        let (start, end, bids) = open.entry(bidder).or_insert_with(|| {
            timers.entry(time + GAP_MS).or_default().push(bidder);
            (time, time, 0)
        });
        if bid.is_some() {
            (*end, *bids) = (time, *bids + 1);
        } else if *end + GAP_MS > time {
            timers.entry(*end + GAP_MS).or_default().push(bidder);
        } else {
            out.push(Row::Session { bidder, start: *start, end: *end, bids: *bids });
            open.remove(&bidder);
        }
    })
}

pub fn run(worker: &mut Worker, mut source: impl Source, deliver: impl FnMut(&Row) + 'static) {
    let (mut input, probe) = (InputHandleVec::new(), ProbeHandle::new());
    worker.dataflow(|scope| {
        let (by_auction, all, by_bidder) = keyed(input.to_stream(scope));
        hot_items(by_auction).concat(join(all)).concat(sessions(by_bidder)).inspect(deliver).probe_with(&probe);
    });
    while source.read_before(input.time() + TICK_MS, |event| input.send(event)) {
        input.advance_to(input.time() + TICK_MS);
        worker.step();
        worker.step_or_park_while(None, || probe.less_than(&input.time().saturating_sub(LEAD_MS)));
    }
    drop(input);
    worker.step_or_park_while(None, || !probe.done());
}
