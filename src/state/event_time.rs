//! The watermark, and the TTL clock that may follow it.

use crate::engine::{Engine, StateId};
use crate::error::Result;
use crate::fs::{Clock, ManualClock};

pub(super) struct EventTime {
    pub(super) watermark_ms: i64,
    /// The engine's clock, if TTL is in event time.
    pub(super) ttl_clock: Option<ManualClock>,
    /// The registered event-time timers.
    pub(super) timers: Vec<(String, StateId)>,
}

impl EventTime {
    /// Moves the TTL clock towards the watermark, but not past a timer that has yet to fire. A timer therefore finds
    /// the state of its own time, however far the watermark has jumped.
    #[inline]
    pub(super) fn advance_ttl_clock(&self, engine: &mut Engine) -> Result<()> {
        match &self.ttl_clock {
            // The watermark that ends a stream fires every timer and expires nothing.
            Some(clock) if (clock.now_ms() + 1..i64::MAX).contains(&self.watermark_ms) => self.advance(clock, engine),
            _ => Ok(()),
        }
    }

    fn advance(&self, clock: &ManualClock, engine: &mut Engine) -> Result<()> {
        let (mut writer, mut time_ms) = (engine.writer(), self.watermark_ms);
        for (_, timers) in &self.timers {
            time_ms = writer.first_timer(*timers)?.map_or(time_ms, |timer| timer.time_ms.min(time_ms));
        }
        let starts = clock.now_ms() == i64::MIN;
        clock.advance_to(time_ms);
        if starts {
            // Earlier writes count from the engine's first reading, which must not depend on who reads next.
            writer.read_clock();
        }
        Ok(())
    }
}
