//! Results that Java fetches a batch at a time: long lists, the keys of states, and whole snapshots.

use std::sync::mpsc;
use std::{mem, thread};

use siltstone::engine::{ListCursor, RowNames, Snapshot, TimerRef};
use siltstone::{Error, Result};

use crate::handles;
use crate::layout::{Layout, push_timer};
use crate::wire::{malformed, push_field, push_framed, set_u32};

const BATCH_BYTES: usize = 256 << 10;

/// Gives the next batch, or `None` at the end.
pub(crate) type Batches = Box<dyn FnMut() -> Result<Option<Vec<u8>>> + Send>;

fn open(batches: impl FnMut() -> Result<Option<Vec<u8>>> + Send + 'static) -> Result<i64> {
    handles::open::<Batches>(Box::new(batches))
}

/// Appends a count and that many elements, and returns the count.
#[inline(always)]
fn push_elements(cursor: &mut ListCursor, layout: Layout, out: &mut Vec<u8>) -> Result<usize> {
    let (at, mut count) = (out.len(), 0);
    out.extend_from_slice(&[0; 4]);
    while out.len() < BATCH_BYTES
        && let Some(element) = cursor.next_item()?
    {
        layout.push(out, element);
        count += 1;
    }
    set_u32(out, at, count);
    Ok(count)
}

/// Appends a handle on the later batches of a list, or zero, and its first. Returns whether there are elements.
#[inline(always)]
pub(crate) fn first_of_list(cursor: &mut ListCursor, layout: Layout, out: &mut Vec<u8>) -> Result<bool> {
    out.extend_from_slice(&[0; 8]);
    let count = push_elements(cursor, layout, out)?;
    if out.len() >= BATCH_BYTES {
        let mut rest = mem::take(cursor);
        let handle = open(move || {
            let mut batch = Vec::new();
            Ok((push_elements(&mut rest, layout, &mut batch)? > 0).then_some(batch))
        })?;
        out[..8].copy_from_slice(&handle.to_be_bytes());
    }
    Ok(count > 0)
}

/// Batches of keys, each followed by its namespace. With `namespace`, only those in that one.
pub(crate) fn of_rows(mut rows: RowNames, namespace: Option<Vec<u8>>) -> Result<i64> {
    open(move || {
        let mut batch = Vec::new();
        while batch.len() < BATCH_BYTES / 8
            && let Some(row) = rows.next_row()?
        {
            if namespace.as_ref().is_none_or(|namespace| namespace == row.namespace()) {
                push_field(&mut batch, row.key());
                push_field(&mut batch, row.namespace());
            }
        }
        Ok((!batch.is_empty()).then_some(batch))
    })
}

/// Batches of all items of the states with `names`, in the records that `Native.export` documents.
///
/// A row may be larger than memory and the engine pushes its items, so a thread does that, one batch ahead.
pub(crate) fn of_snapshot(snapshot: Snapshot, names: &[String]) -> Result<i64> {
    let numbers = std::collections::HashMap::<_, _>::from_iter(names.iter().zip(0_u32..));
    let states = (snapshot.states().iter())
        .map(|spec| Ok((numbers.get(&spec.name).copied(), Layout::of(spec)?)))
        .collect::<Result<Vec<_>>>()?;
    let (sender, receiver) = mpsc::sync_channel(1);
    let scan = move || {
        let send = |batch| sender.send(batch).map_err(|_| Error::Closed);
        let mut batch = Vec::new();
        let scanned = snapshot.scan(
            |state| states[state].0.is_some(),
            |it| {
                let ((number, layout), map_key) = (states[it.state], it.map_key.unwrap_or_default());
                batch.extend_from_slice(&number.unwrap_or_default().to_be_bytes());
                batch.extend_from_slice(&it.group.0.to_be_bytes());
                batch.push(it.starts_row.into());
                push_field(&mut batch, it.key);
                push_field(&mut batch, it.namespace);
                if layout == Layout::Timers {
                    let timer = TimerRef::of_map_key(it.group, map_key).ok_or_else(malformed)?;
                    push_framed(&mut batch, |out| push_timer(out, timer));
                } else {
                    push_field(&mut batch, map_key);
                }
                push_framed(&mut batch, |out| layout.push(out, it.item));
                if batch.len() >= BATCH_BYTES { send(Ok(Some(mem::take(&mut batch)))) } else { Ok(()) }
            },
        );
        let rest = scanned.and_then(|()| if batch.is_empty() { Ok(()) } else { send(Ok(Some(batch))) });
        send(rest.map(|()| None))
    };
    let spawned = thread::Builder::new().name("silt-export".to_owned()).spawn(scan);
    spawned.map_err(|error| Error::io("start a thread for", "the savepoint", error))?;
    // Only an explicit end counts as one, or a panic would cut a savepoint short.
    open(move || receiver.recv().unwrap_or_else(|_| Err(Error::Panicked("the scan for a savepoint ended".to_owned()))))
}
