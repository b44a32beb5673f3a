//! Three queries, as four keyed operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use siltstone::{ListHandle, ListState, Store, Ttl, ValueHandle, ValueState};
use siltstone_timely::{BoxError, Context, Process};

use super::source::Event;

pub const SLIDE_MS: u64 = 2_000;
pub const WINDOW_MS: u64 = 10_000;
const PANES: usize = (WINDOW_MS / SLIDE_MS) as usize;
pub const JOIN_MS: u64 = 2_000;
pub const CATEGORY: u64 = 10;
pub const GAP_MS: u64 = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Row {
    /// The auction with the most bids in a window; of equals, the newest.
    Hot { window_end: u64, auction: u64, bids: u64 },
    /// A bid on an auction of [`CATEGORY`], less than [`JOIN_MS`] before or after it opened.
    Match { auction: u64, seller: u64, bidder: u64, price: u64 },
    /// A bidder's bids, up to a pause of more than [`GAP_MS`].
    Session { bidder: u64, start: u64, end: u64, bids: u64 },
}

/// Counts an auction's bids in sliding windows. A bid is counted once, in the pane of one slide that it falls in.
pub struct Count {
    /// The bids in the last slides, as a ring.
    panes: ValueHandle<[u64; PANES]>,
}

impl Count {
    pub fn open(store: &mut Store<u64>) -> Result<Self, BoxError> {
        Ok(Self { panes: store.register(ValueState::new("panes"))? })
    }
}

impl Process for Count {
    type Key = u64;
    type Input = ();
    /// The window's end, the bids and the auction.
    type Output = (u64, (u64, u64));

    fn on_record(&mut self, _: &u64, _: (), context: &mut Context<Self::Output>) -> Result<(), BoxError> {
        let (slide, mut is_new) = (context.time() / SLIDE_MS, false);
        context.state(self.panes).update(|panes| {
            is_new = panes.is_none();
            let mut panes = panes.unwrap_or_default();
            panes[slide as usize % PANES] += 1;
            panes
        })?;
        if is_new {
            context.set_timer((slide + 1) * SLIDE_MS - 1)?;
        }
        Ok(())
    }

    fn on_timer(&mut self, auction: &u64, context: &mut Context<Self::Output>) -> Result<(), BoxError> {
        let (end, mut panes) = (context.time() + 1, context.state(self.panes).get()?.unwrap_or_default());
        context.emit((end, (panes.iter().sum(), *auction)));
        // The next slide takes the place of the oldest.
        let oldest = std::mem::take(&mut panes[(end / SLIDE_MS) as usize % PANES]);
        if panes == [0; PANES] {
            return Ok(context.state(self.panes).clear()?);
        }
        if oldest > 0 {
            context.state(self.panes).set(&panes)?;
        }
        Ok(context.set_timer(end + SLIDE_MS - 1)?)
    }
}

/// Picks each window's highest count.
pub struct Hottest {
    best: ValueHandle<(u64, u64)>,
}

impl Hottest {
    pub fn open(store: &mut Store<u64>) -> Result<Self, BoxError> {
        Ok(Self { best: store.register(ValueState::new("best"))? })
    }
}

impl Process for Hottest {
    type Key = u64;
    type Input = (u64, u64);
    type Output = Row;

    fn on_record(&mut self, window_end: &u64, count: (u64, u64), context: &mut Context<Row>) -> Result<(), BoxError> {
        let best = context.state(self.best).get()?;
        if best < Some(count) {
            context.state(self.best).set(&count)?;
        }
        if best.is_none() {
            context.set_timer(window_end - 1)?;
        }
        Ok(())
    }

    fn on_timer(&mut self, window_end: &u64, context: &mut Context<Row>) -> Result<(), BoxError> {
        if let Some((bids, auction)) = context.state(self.best).get()? {
            context.emit(Row::Hot { window_end: *window_end, auction, bids });
        }
        Ok(context.state(self.best).clear()?)
    }
}

/// Joins auctions and bids, whichever comes first. The TTL both bounds the join and frees its state.
pub struct Join {
    /// The seller and the category.
    auction: ValueHandle<(u64, u64)>,
    /// The bidder and the price of bids that have found no auction.
    early_bids: ListHandle<(u64, u64)>,
}

impl Join {
    pub fn open(store: &mut Store<u64>) -> Result<Self, BoxError> {
        let ttl = Ttl::after_write(Duration::from_millis(JOIN_MS));
        let auction = store.register(ValueState::new("auction").ttl(ttl))?;
        Ok(Self { auction, early_bids: store.register(ListState::new("early bids").ttl(ttl))? })
    }
}

impl Process for Join {
    type Key = u64;
    type Input = Event;
    type Output = Row;

    fn on_record(&mut self, _: &u64, event: Event, context: &mut Context<Row>) -> Result<(), BoxError> {
        match event {
            Event::Auction { id, seller, category } => {
                context.state(self.auction).set(&(seller, category))?;
                if category == CATEGORY {
                    for (bidder, price) in context.state(self.early_bids).to_vec()? {
                        context.emit(Row::Match { auction: id, seller, bidder, price });
                    }
                }
            }
            Event::Bid { auction, bidder, price } => match context.state(self.auction).get()? {
                Some((seller, CATEGORY)) => context.emit(Row::Match { auction, seller, bidder, price }),
                Some(_) => {}
                None => context.state(self.early_bids).add(&(bidder, price))?,
            },
        }
        Ok(())
    }
}

/// Counts a bidder's bids in sessions. Records come in order of time, so there is one open session at most.
pub struct Sessions {
    /// The first time, the last time and the bids.
    open: ValueHandle<(u64, u64, u64)>,
}

impl Sessions {
    pub fn open(store: &mut Store<u64>) -> Result<Self, BoxError> {
        Ok(Self { open: store.register(ValueState::new("open"))? })
    }
}

impl Process for Sessions {
    type Key = u64;
    type Input = ();
    type Output = Row;

    fn on_record(&mut self, _: &u64, _: (), context: &mut Context<Row>) -> Result<(), BoxError> {
        let time = context.time();
        let extend = |open: Option<_>| open.map_or((time, time, 1), |(start, _, bids)| (start, time, bids + 1));
        if let (_, _, 1) = context.state(self.open).update(extend)? {
            context.set_timer(time + GAP_MS)?;
        }
        Ok(())
    }

    fn on_timer(&mut self, bidder: &u64, context: &mut Context<Row>) -> Result<(), BoxError> {
        match context.state(self.open).get()? {
            Some((_, last, _)) if last + GAP_MS > context.time() => context.set_timer(last + GAP_MS)?,
            Some((start, end, bids)) => {
                context.emit(Row::Session { bidder: *bidder, start, end, bids });
                context.state(self.open).clear()?;
            }
            None => {}
        }
        Ok(())
    }
}
