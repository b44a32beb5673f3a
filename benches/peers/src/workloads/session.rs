//! Session windows. An operation is one event, with its share of the merging and of the final reading and clearing.
//!
//! Event `n` arrives at `n` milliseconds, and is late by a random time. Only a late event can join two sessions.

use anyhow::{Result, ensure};

use super::ITEMS_PER_KEY;
use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::Engine;
use crate::measurement::{Cost, time};
use crate::sessions::Session;

const LATENESS_GAPS_MAX: u32 = 4;

pub fn run(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let key_count = count.div_ceil(ITEMS_PER_KEY);
    // The mean time between two events of a key.
    let gap_ms = key_count;
    let (indexes, delays_ms) = (data.uniform(count, key_count), data.uniform(count, LATENESS_GAPS_MAX * gap_ms));
    let mut checksum = Checksum::default();
    let mut drained = 0;
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for (event, (&index, &delay_ms)) in (0..).zip(indexes.iter().zip(&delays_ms)) {
            cadence.tick(engine)?;
            let start_ms = event as i64 - i64::from(delay_ms);
            let session = Session { start_ms, end_ms: start_ms + i64::from(gap_ms), window: event };
            engine.add_to_session(&data.key(index.into()), session, &data.payload(event))?;
        }
        drained = drain(engine, &data, key_count, &mut checksum)?;
        cadence.finish(engine)
    })?;
    ensure!(drained == u64::from(count), "added {count} events but read {drained}");
    let mut left = drain(engine, &data, key_count, &mut checksum)?;
    // No session names the lists any more, so this asks for every one that there may have been.
    for (window, &index) in (0..).zip(&indexes) {
        engine.read_list(&data.key(index.into()), window, |_| left += 1)?;
    }
    ensure!(left == 0, "{left} events are left after every session was cleared");
    Ok((cost, checksum))
}

/// Reads and clears every session, and returns how many events they had.
fn drain(engine: &mut impl Engine, data: &Data, key_count: u32, checksum: &mut Checksum) -> Result<u64> {
    let mut events = 0;
    for index in 0..key_count {
        engine.drain_sessions(&data.key(index.into()), |session, element| {
            checksum.add(&session.start_ms.to_le_bytes());
            checksum.add(&session.end_ms.to_le_bytes());
            checksum.add(element);
            events += 1;
        })?;
    }
    Ok(events)
}
