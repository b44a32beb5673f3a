//! Workloads on value state. A loaded store holds the keys whose index is below the number of operations.

use anyhow::{Context, Result, ensure};

use super::cadence::Cadence;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, Value};
use crate::measurement::{Cost, time};

pub fn insert(engine: &mut impl Engine, data: &Data, count: u32) -> Result<(Cost, Checksum)> {
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for index in 0..u64::from(count) {
            cadence.tick(engine)?;
            engine.put(&data.key(index), &data.payload(index))?;
        }
        cadence.finish(engine)
    })?;
    let mut checksum = Checksum::default();
    read(engine, data, 0..count, &mut checksum)?;
    Ok((cost, checksum))
}

pub fn get(engine: &mut impl Engine, indexes: &[u32], data: &Data) -> Result<(Cost, Checksum)> {
    let mut checksum = Checksum::default();
    let cost = time(engine, indexes.len() as u32, |engine| read(engine, data, indexes.iter().copied(), &mut checksum))?;
    Ok((cost, checksum))
}

/// Reads nothing, so any value found is an error rather than a different checksum.
pub fn miss(engine: &mut impl Engine, data: &Data, count: u32) -> Result<(Cost, Checksum)> {
    let cost = time(engine, count, |engine| {
        for index in u64::from(count)..2 * u64::from(count) {
            ensure!(engine.get(&data.key(index))?.is_none(), "found key {index}, which was never written");
        }
        Ok(())
    })?;
    Ok((cost, Checksum::default()))
}

pub fn update(engine: &mut impl Engine, indexes: &[u32], data: &Data) -> Result<(Cost, Checksum)> {
    let count = indexes.len() as u32;
    let mut checksum = Checksum::default();
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for &index in indexes {
            cadence.tick(engine)?;
            engine.update(&data.key(index.into()), |value| {
                let value = value.unwrap_or_default();
                checksum.add(&value);
                incremented(value)
            })?;
        }
        cadence.finish(engine)
    })?;
    read(engine, data, 0..count, &mut checksum)?;
    Ok((cost, checksum))
}

fn read(
    engine: &mut impl Engine,
    data: &Data,
    indexes: impl Iterator<Item = u32>,
    checksum: &mut Checksum,
) -> Result<()> {
    for index in indexes {
        checksum.add(&engine.get(&data.key(index.into()))?.with_context(|| format!("lost key {index}"))?);
    }
    Ok(())
}

/// Treats the first eight bytes as a counter.
#[inline]
pub fn incremented(mut value: Value) -> Value {
    let counter = &mut value.as_chunks_mut().0[0];
    *counter = u64::from_le_bytes(*counter).wrapping_add(1).to_le_bytes();
    value
}
