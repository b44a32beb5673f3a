//! The values of the scenarios' records. Each is decided by its key's index and the round that wrote it.

use crate::data::Data;

const VALUE_BYTES: usize = 100;

pub type Values = fn(&Data, u32, u32) -> Vec<u8>;

fn version(index: u32, round: u32) -> u64 {
    u64::from(round) << 32 | u64::from(index)
}

pub fn incompressible(data: &Data, index: u32, round: u32) -> Vec<u8> {
    // A payload is random only in whole words.
    data.payload::<{ VALUE_BYTES.next_multiple_of(8) }>(version(index, round))[..VALUE_BYTES].to_vec()
}

/// An event of about the same length, whose field names repeat and whose field values vary.
pub fn json(data: &Data, index: u32, round: u32) -> Vec<u8> {
    const EVENTS: [&str; 8] = ["view", "view", "view", "click", "click", "search", "cart", "purchase"];
    const COUNTRIES: [&str; 12] = ["US", "US", "US", "DE", "GB", "FR", "IN", "BR", "JP", "CA", "ES", "NL"];
    let random = data.payload::<48>(version(index, round));
    let draw = |field: usize, bound: usize| u64::from_le_bytes(random.as_chunks().0[field]) as usize % bound;
    let (user, time_ms) = (draw(0, 100_000_000), 1_750_000_000_000 + round as usize * 10_000 + draw(1, 10_000));
    let (event, country) = (EVENTS[draw(2, EVENTS.len())], COUNTRIES[draw(3, COUNTRIES.len())]);
    let (item, price) = (draw(4, 1 << 20), draw(5, 50_000) as f64 / 100.0);
    format!(
        r#"{{"user":{user},"ts":{time_ms},"event":"{event}","country":"{country}","item":"{item:05x}","price":{price:.2}}}"#
    )
    .into_bytes()
}
