//! Read-modify-write on values that expire. The clock advances a millisecond with each write.
//!
//! A value lives as long as the load takes, so the loaded ones expire one by one during the run. A read finds its key
//! expired with a probability of 1 - 2/e, about a quarter.

use anyhow::Result;

use super::cadence::Cadence;
use super::values::incremented;
use crate::data::{Checksum, Data};
use crate::engine::{Engine, States};
use crate::measurement::{Cost, time};

pub fn states(count: u32) -> States {
    States::ExpiringValues { ttl_ms: count }
}

pub fn load(engine: &mut impl Engine, data: &Data, count: u32) -> Result<()> {
    let mut cadence = Cadence::default();
    for index in 0..count {
        cadence.tick(engine)?;
        engine.set_time(index.into());
        engine.put(&data.key(index.into()), &data.payload(index.into()))?;
    }
    cadence.finish(engine)
}

pub fn run(engine: &mut impl Engine, mut data: Data, count: u32) -> Result<(Cost, Checksum)> {
    let indexes = data.uniform(count, count);
    let mut checksum = Checksum::default();
    // Warms the caches, as the check after `insert` does for `rmw`.
    read_all(engine, &data, count, &mut checksum)?;
    let cost = time(engine, count, |engine| {
        let mut cadence = Cadence::default();
        for (now_ms, &index) in (i64::from(count)..).zip(&indexes) {
            cadence.tick(engine)?;
            engine.set_time(now_ms);
            engine.update(&data.key(index.into()), |value| {
                checksum.add(&value.unwrap_or_default());
                value.map_or_else(|| data.payload(now_ms as u64), incremented)
            })?;
        }
        cadence.finish(engine)
    })?;
    read_all(engine, &data, count, &mut checksum)?;
    Ok((cost, checksum))
}

fn read_all(engine: &mut impl Engine, data: &Data, count: u32, checksum: &mut Checksum) -> Result<()> {
    for index in 0..count {
        checksum.add(&engine.get(&data.key(index.into()))?.unwrap_or_default());
    }
    Ok(())
}
