//! A join of two streams on ever-increasing keys, like those of Nexmark. An operation is one event with its matches.

use anyhow::{Result, ensure};

use super::ITEMS_PER_KEY;
use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::{Element, Engine, Key, MapKey, Side};
use crate::measurement::{Cost, time};

/// An event picks one of this many newest keys.
const RECENT_KEYS: u32 = 1000;
const SIDES: [Side; 2] = [Side::Left, Side::Right];

pub fn run(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let (sides, offsets) = (data.uniform(count, 2), data.uniform(count, RECENT_KEYS));
    let mut checksum = Checksum::default();
    let mut add = |map_key: MapKey, element: &Element| {
        checksum.add(&map_key.to_le_bytes());
        checksum.add(element);
    };
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for (event, (&side, &offset)) in (0..count).zip(sides.iter().zip(&offsets)) {
            cadence.tick(engine)?;
            let key = key(event / ITEMS_PER_KEY + offset);
            engine.join(SIDES[side as usize], &key, event.into(), &data.payload(event.into()), &mut add)?;
        }
        cadence.finish(engine)
    })?;
    let mut stored = 0_u64;
    for id in 0..count / ITEMS_PER_KEY + RECENT_KEYS {
        for side in SIDES {
            engine.map_scan(side, &key(id), |map_key, element| {
                add(map_key, element);
                stored += 1;
            })?;
        }
    }
    ensure!(stored == u64::from(count), "put {count} events but read {stored}");
    Ok((cost, checksum))
}

/// Keys sort as their ids do.
#[inline]
fn key(id: u32) -> Key {
    let mut key = Key::default();
    key[size_of::<Key>() - size_of::<u32>()..].copy_from_slice(&id.to_be_bytes());
    key
}
