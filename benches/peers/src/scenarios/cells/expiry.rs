//! The disk that ever-new keys with a TTL take, and how much of it comes back. A write takes a millisecond.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::Cells;
use super::dataset::incompressible;
use crate::args::Args;
use crate::data::{Checksum, Data};
use crate::engine::{Key, Setup, States};
use crate::scenarios::{Outcome, Row, outcome};
use crate::system;

const VALUE_BYTES: usize = 100;
const LIFETIMES: u32 = 3;
const CHECKPOINTS_PER_LIFETIME: u32 = 10;
const SAMPLES_PER_CHECKPOINT: u32 = 5;
const IDLE_SECONDS: u32 = 60;

pub fn run<C: Cells<Key>>(root: &Path, args: &Args) -> Result<Outcome> {
    let (ttl_ms, data) = (args.keys, Data::new(args.seed, Row::TtlDisk as u64));
    let setup = Setup::create(root, args.memory_bytes(), States::ExpiringValues { ttl_ms })?;
    let mut store = C::open(std::slice::from_ref(&setup), 1)?.remove(0);
    let (writes, per_sample) = (LIFETIMES * ttl_ms, ttl_ms.div_ceil(CHECKPOINTS_PER_LIFETIME * SAMPLES_PER_CHECKPOINT));
    let (mut value, mut peak_bytes) = (Vec::new(), 1);
    for index in 0..writes {
        store.set_time(index.into());
        incompressible(&data, index, VALUE_BYTES, &mut value);
        store.put(0, &data.key(index.into()), &value)?;
        if (index + 1).is_multiple_of(per_sample) {
            peak_bytes = peak_bytes.max(system::directory_bytes(&setup.work));
        }
        if (index + 1).is_multiple_of(per_sample * SAMPLES_PER_CHECKPOINT) {
            store.wait()?;
            store.checkpoint()?;
        }
    }
    let mut checksum = Checksum::default();
    for index in (writes - ttl_ms..writes).step_by(100) {
        store.get(0, &data.key(index.into()), |value| checksum.add_slice(value))?;
    }

    store.set_time((writes + ttl_ms).into());
    let (mut left, mut seconds) = (1.0, 0);
    while left >= 0.01 && seconds < IDLE_SECONDS {
        store.checkpoint()?;
        store.wait()?;
        thread::sleep(Duration::from_secs(1));
        (left, seconds) = (system::directory_bytes(&setup.work) as f64 / peak_bytes as f64, seconds + 1);
    }
    let live_bytes = f64::from(ttl_ms) * (size_of::<Key>() + VALUE_BYTES) as f64;
    Ok(outcome(vec![(Row::TtlDisk, peak_bytes as f64 / live_bytes), (Row::TtlDiskLeft, left)], checksum))
}
