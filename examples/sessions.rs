//! Session windows: counts each user's clicks until they pause for longer than a gap.
//!
//! Each click opens a window of its own, and windows that touch are merged. A window is a namespace, with a count and
//! a timer at its end.

use siltstone::{MapState, ReducingState, Result, Store, Timer, TimerState};

/// Its start and end, in milliseconds.
type Window = (i64, i64);

/// The end of each open window, by its start.
const OPEN: MapState<i64, i64> = MapState::new("open");
const COUNTS: ReducingState<u64, Window> = ReducingState::new("counts", |a, b| a + b);
const ENDS: TimerState<Window> = TimerState::event_time("ends");
const GAP_MS: i64 = 30;

enum Event {
    Click(&'static str, i64),
    Watermark(i64),
}

const EVENTS: [Event; 8] = [
    Event::Click("ada", 0),
    Event::Click("bob", 10),
    Event::Click("ada", 50),
    Event::Click("ada", 25), // Out of order: it joins Ada's two windows.
    Event::Watermark(100),
    Event::Click("bob", 120),
    Event::Click("bob", 130),
    Event::Watermark(i64::MAX), // The end of the stream closes every window.
];

fn run() -> anyhow::Result<Vec<String>> {
    let dir = tempfile::tempdir()?;
    let mut store = Store::<str>::builder(dir.path()).open()?;
    let (open, counts, ends) = (store.register(OPEN)?, store.register(COUNTS)?, store.register(ENDS)?);
    let mut sessions = Vec::new();

    for event in EVENTS {
        match event {
            Event::Click(user, time_ms) => {
                let (mut user, own) = (store.key(user), (time_ms, time_ms + GAP_MS));
                let mut touched: Vec<Window> = user.state(open).range(..=own.1)?.collect::<Result<_>>()?;
                touched.retain(|window| window.1 >= own.0);
                let merged = touched.iter().fold(own, |a, b| (a.0.min(b.0), a.1.max(b.1)));

                for window in &touched {
                    user.state(open).remove(&window.0)?;
                    user.state_in(ends, window).cancel(window.1)?;
                }
                user.merge_namespaces(counts, &merged, touched)?;
                user.state_in(counts, &merged).add(1)?;
                user.state(open).put(&merged.0, &merged.1)?;
                user.state_in(ends, &merged).set(merged.1)?;
            }
            Event::Watermark(time_ms) => {
                store.advance_watermark(time_ms)?;
                while let Some(Timer { key, namespace: window, .. }) = store.fire(ends)? {
                    let mut user = store.key(&key);
                    let clicks = user.state_in(counts, &window).get()?.unwrap_or(0);
                    sessions.push(format!("{key} {}..{} clicks={clicks}", window.0, window.1));
                    user.state_in(counts, &window).clear()?;
                    user.state(open).remove(&window.0)?;
                }
            }
        }
    }
    Ok(sessions)
}

fn main() -> anyhow::Result<()> {
    println!("{}", run()?.join("\n"));
    Ok(())
}

#[test]
fn windows_merge_and_close_in_order_of_their_ends() -> anyhow::Result<()> {
    assert_eq!(run()?, ["bob 10..40 clicks=1", "ada 0..80 clicks=3", "bob 120..160 clicks=2"]);
    Ok(())
}
