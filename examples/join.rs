//! A stream join: matches orders with payments that come less than 15 minutes before or after them.
//!
//! Each side stores its events and reads the other's. A TTL in event time both bounds the join and frees the state.

use std::time::Duration;

use siltstone::{ListState, Store, Ttl};

const WITHIN: Ttl = Ttl::after_write(Duration::from_mins(15));
const ITEMS: ListState<String> = ListState::new("items").ttl(WITHIN);
const PAYMENTS: ListState<u32> = ListState::new("payments").ttl(WITHIN);

enum Event {
    Order { item: &'static str },
    Payment { cents: u32 },
}

/// The minute, the order's number and what happened, in order of time.
const EVENTS: [(i64, u64, Event); 7] = [
    (0, 1, Event::Order { item: "kettle" }),
    (1, 2, Event::Order { item: "lamp" }),
    (4, 1, Event::Payment { cents: 2500 }),
    (6, 3, Event::Payment { cents: 900 }), // It comes before its order.
    (9, 3, Event::Order { item: "mug" }),
    (16, 2, Event::Payment { cents: 4000 }), // Too late: the lamp has just expired.
    (18, 3, Event::Payment { cents: 100 }),
];

fn run() -> anyhow::Result<Vec<String>> {
    let dir = tempfile::tempdir()?;
    let mut store = Store::<u64>::builder(dir.path()).ttl_in_event_time().open()?;
    let (items, payments) = (store.register(ITEMS)?, store.register(PAYMENTS)?);
    let mut matches = Vec::new();

    for (minute, number, event) in EVENTS {
        store.advance_watermark(minute * 60_000)?;
        let mut order = store.key(&number);
        let mut emit = |item: &str, cents: u32| matches.push(format!("order {number}: {item}, {cents} cents"));
        match event {
            Event::Order { item } => {
                order.state(items).add(&item.to_owned())?;
                for cents in order.state(payments).iter()? {
                    emit(item, cents?);
                }
            }
            Event::Payment { cents } => {
                order.state(payments).add(&cents)?;
                for item in order.state(items).iter()? {
                    emit(&item?, cents);
                }
            }
        }
    }
    Ok(matches)
}

fn main() -> anyhow::Result<()> {
    println!("{}", run()?.join("\n"));
    Ok(())
}

#[test]
fn either_side_may_come_first_and_expired_events_match_nothing() -> anyhow::Result<()> {
    assert_eq!(run()?, ["order 1: kettle, 2500 cents", "order 3: mug, 900 cents", "order 3: mug, 100 cents"]);
    Ok(())
}
