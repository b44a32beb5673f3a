//! Cuts a file of unknown length into requests: one PUT if it is small, or else parts, a few at a time.
//!
//! Every buffer is leased until its request has ended. An upload that is dropped unfinished is aborted.

use std::collections::VecDeque;
use std::{io, mem};

use futures_util::{FutureExt, TryFutureExt};
use object_store::path::Path;
use object_store::{PutPayload, PutPayloadMut};

use super::multipart::Multipart;
use super::runtime::{self, Task};
use super::{Client, failure};
use crate::budget::{Budget, Lease};

/// The least that S3 takes, except as the last part.
const PART_BYTES_MIN: usize = 5 << 20;
/// Parts double after this many, so that the 10,000 that S3 allows hold nearly 5 TiB.
const PARTS_PER_SIZE: usize = 1000;
const DOUBLINGS_MAX: usize = 9;
/// With the one that is being filled.
const PARTS_HELD_MAX: usize = 3;
/// A part's memory is taken in blocks, so that a small file takes little.
const BLOCK_BYTES: usize = 64 << 10;

fn part_bytes(index: usize) -> usize {
    PART_BYTES_MIN << (index / PARTS_PER_SIZE).min(DOUBLINGS_MAX)
}

fn empty_part() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(BLOCK_BYTES)
}

pub(super) struct Upload<'a> {
    client: &'a Client,
    path: Path,
    budget: &'a Budget,
    filling: PutPayloadMut,
    lease: Lease,
    multipart: Option<Multipart>,
    /// Oldest first.
    in_flight: VecDeque<(Task<()>, Lease)>,
}

impl<'a> Upload<'a> {
    pub(super) fn new(client: &'a Client, path: Path, budget: &'a Budget) -> Self {
        let (filling, lease) = (empty_part(), budget.lease(0));
        Self { client, path, budget, filling, lease, multipart: None, in_flight: VecDeque::new() }
    }

    pub(super) fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let part_bytes = part_bytes(self.multipart.as_ref().map_or(0, Multipart::parts));
            let room = part_bytes - self.filling.content_length();
            if room == 0 {
                self.send_part()?;
                let held_max = (self.budget.limit_bytes() / 4 / part_bytes).clamp(1, PARTS_HELD_MAX);
                self.wait_until_in_flight(held_max - 1)?;
                continue;
            }
            let block;
            (block, bytes) = bytes.split_at(bytes.len().min(room).min(BLOCK_BYTES));
            self.filling.extend_from_slice(block);
            self.lease.resize(self.filling.content_length().next_multiple_of(BLOCK_BYTES));
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        if self.multipart.is_none() {
            let (payload, _lease) = self.take_part();
            return runtime::run(self.client.clone().put(self.path.clone(), payload));
        }
        self.send_part()?;
        self.wait_until_in_flight(0)?;
        runtime::run(self.multipart.take().expect("a part has been sent").complete())
    }

    fn take_part(&mut self) -> (PutPayload, Lease) {
        (mem::replace(&mut self.filling, empty_part()).freeze(), mem::replace(&mut self.lease, self.budget.lease(0)))
    }

    fn send_part(&mut self) -> io::Result<()> {
        let (payload, lease) = self.take_part();
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(runtime::run(Multipart::begin(self.client.clone(), self.path.clone()))?),
        };
        self.in_flight.push_back((Task::spawn(multipart.put_part(payload).map_err(failure::to_io))?, lease));
        Ok(())
    }

    fn wait_until_in_flight(&mut self, parts_max: usize) -> io::Result<()> {
        let excess = self.in_flight.len().saturating_sub(parts_max);
        self.in_flight.drain(..excess).try_for_each(|(task, _lease)| task.wait())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        // The parts are stopped first, since one that arrives after the abort may be kept and billed.
        self.in_flight.clear();
        if let Some(multipart) = self.multipart.take() {
            _ = runtime::run(multipart.abort().map(Ok));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::part_bytes;

    #[test]
    fn the_parts_that_s3_allows_hold_terabytes() {
        let sizes = Vec::from_iter((0..10_000).map(|index| part_bytes(index) as u64));
        assert!(sizes.iter().all(|bytes| (5 << 20..=5 << 30).contains(bytes)));
        assert!(sizes.iter().sum::<u64>() > 4 << 40);
    }
}
