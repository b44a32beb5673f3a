//! Workloads on map state. Item `n` is the entry `n % ITEMS_PER_KEY` of the key with index `n / ITEMS_PER_KEY`.

use anyhow::{Context, Result, ensure};

use super::ITEMS_PER_KEY;
use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, Key, MapKey, Side};
use crate::measurement::{Cost, time};

pub fn put(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let items = data.shuffled(count);
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for &item in &items {
            cadence.tick(engine)?;
            let (key, map_key) = locate(&data, item);
            engine.map_put(Side::Left, &key, map_key, &data.payload(item.into()))?;
        }
        cadence.finish(engine)
    })?;
    let mut checksum = Checksum::default();
    scan_maps(engine, &data, count, 0..count.div_ceil(ITEMS_PER_KEY), &mut checksum)?;
    Ok((cost, checksum))
}

pub fn get(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let items = data.uniform(count, count);
    let mut checksum = Checksum::default();
    let cost = time(engine, count, |engine| {
        for &item in &items {
            let (key, map_key) = locate(&data, item);
            checksum.add(&engine.map_get(Side::Left, &key, map_key)?.with_context(|| format!("lost entry {item}"))?);
        }
        Ok(())
    })?;
    Ok((cost, checksum))
}

pub fn scan(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let indexes = data.uniform(count, count.div_ceil(ITEMS_PER_KEY));
    let mut checksum = Checksum::default();
    let cost = time(engine, count, |engine| scan_maps(engine, &data, count, indexes.iter().copied(), &mut checksum))?;
    Ok((cost, checksum))
}

#[inline]
fn locate(data: &Data, item: u32) -> (Key, MapKey) {
    (data.key((item / ITEMS_PER_KEY).into()), (item % ITEMS_PER_KEY).into())
}

fn scan_maps(
    engine: &mut impl Engine,
    data: &Data,
    count: u32,
    indexes: impl Iterator<Item = u32>,
    checksum: &mut Checksum,
) -> Result<()> {
    for index in indexes {
        let mut entries = 0;
        engine.map_scan(Side::Left, &data.key(index.into()), |map_key, element| {
            checksum.add(&map_key.to_le_bytes());
            checksum.add(element);
            entries += 1;
        })?;
        ensure!(entries == ITEMS_PER_KEY.min(count - index * ITEMS_PER_KEY), "map {index} has {entries} entries");
    }
    Ok(())
}
