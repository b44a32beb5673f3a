//! Tumbling windows on list state. An operation is one append, with its share of the reading and clearing.

use anyhow::{Result, ensure};

use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, Window};
use crate::measurement::{Cost, time};

const APPENDS_PER_WINDOW: u32 = 200_000;
const APPENDS_PER_KEY: u32 = 10;

struct Round {
    window: Window,
    key_count: u32,
    /// The index of each append's key.
    appends: Vec<u32>,
}

pub fn run(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let rounds = plan(&mut data, count);
    let mut checksum = Checksum::default();
    let mut drained = 0_u64;
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        let mut appended = 0;
        for round in &rounds {
            for &index in &round.appends {
                cadence.tick(engine)?;
                engine.append(&data.key(index.into()), round.window, &data.payload(appended))?;
                appended += 1;
            }
            drained += drain(engine, &data, round, &mut checksum)?;
        }
        cadence.finish(engine)
    })?;
    ensure!(drained == u64::from(count), "appended {count} elements but read {drained}");
    for round in &rounds {
        let left = drain(engine, &data, round, &mut checksum)?;
        ensure!(left == 0, "window {} holds {left} elements after it was cleared", round.window);
    }
    Ok((cost, checksum))
}

/// A short last round has fewer keys, so that its lists are as long as any others.
fn plan(data: &mut Data, count: u32) -> Vec<Round> {
    let round = |window| {
        let append_count = APPENDS_PER_WINDOW.min(count - window * APPENDS_PER_WINDOW);
        let key_count = append_count.div_ceil(APPENDS_PER_KEY);
        Round { window: Window::from(window), key_count, appends: data.uniform(append_count, key_count) }
    };
    (0..count.div_ceil(APPENDS_PER_WINDOW)).map(round).collect()
}

/// Reads and clears every list of a round, and returns how many elements they had.
fn drain(engine: &mut impl Engine, data: &Data, round: &Round, checksum: &mut Checksum) -> Result<u64> {
    let mut elements = 0_u64;
    for index in 0..round.key_count {
        engine.drain(&data.key(index.into()), round.window, |element| {
            checksum.add(element);
            elements += 1;
        })?;
        // Marks where the list ended.
        checksum.add(&elements.to_le_bytes());
    }
    Ok(elements)
}
