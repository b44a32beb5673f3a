//! Nexmark's events as a source with partitions, like a Kafka topic.

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event as Generated;
use serde::{Deserialize, Serialize};

/// Events are sent at the start of their tick, since Timely pays for each distinct time. A tick has 1,000 events.
pub const TICK_MS: u64 = 100;
const PARTITIONS: u64 = 6;

/// The fields that the queries use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Event {
    Auction { id: u64, seller: u64, category: u64 },
    Bid { auction: u64, bidder: u64, price: u64 },
}

/// The number of the next event in each of a worker's partitions.
pub type Position = Vec<u64>;

pub trait Source {
    /// Sends what is left before `time`, and returns whether there is more.
    fn read_before(&mut self, time: u64, send: impl FnMut(Event)) -> bool;

    fn position(&self) -> Position;
}

/// Event `n` is in partition `n % PARTITIONS`, and partitions are dealt out to the workers.
pub struct Generator {
    partitions: Vec<EventGenerator>,
    events: u64,
    last_ms: u64,
}

impl Generator {
    /// `saved` are the positions of all former workers, whichever partitions they had.
    pub fn new(events: u64, (worker, workers): (usize, usize), saved: &[Position]) -> Self {
        let generator = EventGenerator::new(NexmarkConfig { base_time: 0, ..NexmarkConfig::default() });
        let partitions = (worker as u64..PARTITIONS).step_by(workers).map(|partition| {
            let next = saved.iter().flatten().find(|next| *next % PARTITIONS == partition).unwrap_or(&partition);
            generator.clone().with_offset(*next).with_step(PARTITIONS)
        });
        Self {
            partitions: partitions.collect(),
            events,
            last_ms: generator.with_offset(events.saturating_sub(1)).timestamp(),
        }
    }
}

impl Source for Generator {
    fn read_before(&mut self, time: u64, mut send: impl FnMut(Event)) -> bool {
        for partition in &mut self.partitions {
            while partition.offset() < self.events && partition.timestamp() < time {
                match partition.next() {
                    Some(Generated::Auction(it)) => {
                        send(Event::Auction {
                            id: it.id as u64,
                            seller: it.seller as u64,
                            category: it.category as u64,
                        });
                    }
                    Some(Generated::Bid(it)) => {
                        send(Event::Bid {
                            auction: it.auction as u64,
                            bidder: it.bidder as u64,
                            price: it.price as u64,
                        });
                    }
                    Some(Generated::Person(_)) | None => {}
                }
            }
        }
        // The same answer on every worker, so that all take the same checkpoints.
        self.last_ms >= time
    }

    fn position(&self) -> Position {
        self.partitions.iter().map(EventGenerator::offset).collect()
    }
}
