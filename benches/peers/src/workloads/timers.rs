//! Timers in a steady state. Event `n` happens at `n` milliseconds and sets a timer for the key with index `n`.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::Engine;
use crate::measurement::{Cost, time};

const EVENTS_PER_CANCELLATION: usize = 10;

struct Plan {
    data: Data,
    /// The mean. A timer's own delay is within a quarter of it.
    delay_ms: usize,
    /// For each event, those of the warm-up first.
    jitters_ms: Vec<u32>,
    warm_up_events: usize,
}

impl Plan {
    fn new(mut data: Data, count: u32) -> Self {
        // A tenth of the timers wait only half as long, so this keeps a fifth of `count` pending.
        let delay_ms = (count / 19 * 4).max(4);
        let warm_up_events = delay_ms + delay_ms / 4;
        let mut jitters_ms = data.uniform(warm_up_events, delay_ms / 2);
        jitters_ms.extend(data.uniform(count, delay_ms / 2));
        Self { data, delay_ms: delay_ms as usize, jitters_ms, warm_up_events: warm_up_events as usize }
    }

    #[inline]
    fn due_ms(&self, event: usize) -> i64 {
        (event + self.delay_ms / 4 * 3) as i64 + i64::from(self.jitters_ms[event])
    }

    fn play(&self, engine: &mut impl Engine, events: Range<usize>, checksum: &mut Checksum) -> Result<()> {
        let mut cadence = Cadence::default();
        for event in events {
            cadence.tick(engine)?;
            engine.set_timer(&self.data.key(event as u64), self.due_ms(event))?;
            if event.is_multiple_of(EVENTS_PER_CANCELLATION)
                && let Some(earlier) = event.checked_sub(self.delay_ms / 2)
            {
                engine.cancel_timer(&self.data.key(earlier as u64), self.due_ms(earlier))?;
            }
            fire(engine, event as i64, checksum)?;
        }
        cadence.finish(engine)
    }
}

/// Plays events until timers leave as fast as they come.
pub fn warm_up(engine: &mut impl Engine, data: Data, count: u32) -> Result<()> {
    let plan = Plan::new(data, count);
    plan.play(engine, 0..plan.warm_up_events, &mut Checksum::default())
}

pub fn run(engine: &mut impl Engine, data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let plan = Plan::new(data, count);
    let mut checksum = Checksum::default();
    let cost =
        time(engine, count, |engine| plan.play(engine, plan.warm_up_events..plan.jitters_ms.len(), &mut checksum))?;
    fire(engine, i64::MAX, &mut checksum)?;
    Ok((cost, checksum))
}

/// The checksum covers which timers fired at which watermark. Their order is checked apart, so that ties are free.
#[inline]
fn fire(engine: &mut impl Engine, watermark_ms: i64, checksum: &mut Checksum) -> Result<()> {
    let (mut last_ms, mut in_order) = (i64::MIN, true);
    engine.fire_timers(watermark_ms, |time_ms, key| {
        in_order &= last_ms <= time_ms;
        last_ms = time_ms;
        let (mut timer, mut padded) = (Checksum::default(), [0; 16]);
        padded[..key.len()].copy_from_slice(key);
        timer.add(&padded);
        timer.add(&time_ms.to_le_bytes());
        timer.add(&watermark_ms.to_le_bytes());
        checksum.add_unordered(timer);
    })?;
    ensure!(in_order, "timers fired out of order at watermark {watermark_ms}");
    Ok(())
}
