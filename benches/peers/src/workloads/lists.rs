//! Workloads on list state. Item `n` is an element of the key with index `n / ITEMS_PER_KEY`.

use anyhow::{Result, ensure};

use super::ITEMS_PER_KEY;
use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, Window};
use crate::measurement::{Cost, time};

const WINDOW: Window = 0;

pub fn append(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let items = data.shuffled(count);
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for &item in &items {
            cadence.tick(engine)?;
            engine.append(&data.key((item / ITEMS_PER_KEY).into()), WINDOW, &data.payload(item.into()))?;
        }
        cadence.finish(engine)
    })?;
    let mut checksum = Checksum::default();
    read_lists(engine, &data, count, 0..count.div_ceil(ITEMS_PER_KEY), &mut checksum)?;
    Ok((cost, checksum))
}

pub fn read(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let indexes = data.uniform(count, count.div_ceil(ITEMS_PER_KEY));
    let mut checksum = Checksum::default();
    let cost = time(engine, count, |engine| read_lists(engine, &data, count, indexes.iter().copied(), &mut checksum))?;
    Ok((cost, checksum))
}

fn read_lists(
    engine: &mut impl Engine,
    data: &Data,
    count: u32,
    indexes: impl Iterator<Item = u32>,
    checksum: &mut Checksum,
) -> Result<()> {
    for index in indexes {
        let mut elements = 0;
        engine.read_list(&data.key(index.into()), WINDOW, |element| {
            checksum.add(element);
            elements += 1;
        })?;
        ensure!(elements == ITEMS_PER_KEY.min(count - index * ITEMS_PER_KEY), "list {index} has {elements} elements");
    }
    Ok(())
}
