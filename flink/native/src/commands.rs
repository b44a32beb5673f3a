//! Runs the commands that `Channel.java` writes.
//!
//! A command is a word with its code and its state, then a row (key group, key, namespace), then what its code says.
//! Any number of writes come in one buffer, and at most one read, at the end.

use std::ops::ControlFlow;

use siltstone::Result;
use siltstone::engine::{KeyGroup, ListCursor, RowKey, StateId, TimerRef, Writer};

use crate::batches;
use crate::layout::{Layout, push_timer};
use crate::wire::{Reader, malformed, push_field, push_framed, set_u32};

// The codes of `Command.java`, which documents their arguments and replies.
const PUT: u32 = 0;
const CLEAR: u32 = 1;
const APPEND: u32 = 2;
const REPLACE_LIST: u32 = 3;
const MOVE_LIST: u32 = 4;
const MAP_PUT: u32 = 5;
const MAP_REMOVE: u32 = 6;
const SET_TIMER: u32 = 7;
const CANCEL_TIMER: u32 = 8;
const POP_TIMER: u32 = 9;
const GET: u32 = 10;
const READ_LIST: u32 = 11;
const MAP_GET: u32 = 12;
const MAP_CONTAINS: u32 = 13;
const MAP_SCAN: u32 = 14;
const FIRST_TIMER: u32 = 15;

/// A scan's reply ends at this size, so that it usually fits the mailbox.
const SCAN_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Copy)]
pub(crate) struct State {
    pub(crate) id: StateId,
    pub(crate) layout: Layout,
}

/// Returns whether the buffer ended in a read that found something.
#[inline]
pub(crate) fn run(
    writer: &mut Writer,
    states: &[State],
    cursor: &mut ListCursor,
    commands: &[u8],
    reply: &mut Vec<u8>,
) -> Result<bool> {
    let mut input = Reader(commands);
    while !input.0.is_empty() {
        let word = input.u32()?;
        let (code, state) = (word >> 24, *states.get(word as usize & 0xff_ffff).ok_or_else(malformed)?);
        if code >= GET {
            return read(writer, code, state, cursor, &mut input, reply);
        }
        // Java has taken these writes for done, so the state without them must never reach a checkpoint.
        write(writer, code, state, cursor, &mut input).inspect_err(|error| writer.abandon(error.clone()))?;
    }
    Ok(false)
}

#[inline(always)]
fn row<'a>(input: &mut Reader<'a>) -> Result<RowKey<'a>> {
    RowKey::new(KeyGroup(input.u16()?), input.field()?, input.field()?)
}

#[inline(always)]
fn write(writer: &mut Writer, code: u32, state: State, cursor: &mut ListCursor, input: &mut Reader<'_>) -> Result<()> {
    let State { id, layout } = state;
    if code == POP_TIMER {
        return writer.remove_first_timer(id);
    }
    let row = &row(input)?;
    match code {
        PUT => writer.put(id, row, layout.item(input.field()?)?),
        CLEAR => writer.clear(id, row),
        APPEND | REPLACE_LIST => {
            writer.extend(id, row, code == REPLACE_LIST, (0..input.u32()?).map(|_| layout.item(input.field()?)))
        }
        MOVE_LIST => move_list(writer, id, row, &row.in_namespace(input.field()?)?, cursor),
        MAP_PUT => match input.u32()? {
            1 => writer.map_put(id, row, input.field()?, layout.item(input.field()?)?),
            count => {
                writer.map_put_all(id, row, (0..count).map(|_| Ok((input.field()?, layout.item(input.field()?)?))))
            }
        },
        MAP_REMOVE => writer.map_remove(id, row, input.field()?),
        SET_TIMER => writer.set_timer(id, row, input.i64()?),
        CANCEL_TIMER => writer.cancel_timer(id, row, input.i64()?),
        _ => Err(malformed()),
    }
}

fn move_list(
    writer: &mut Writer,
    id: StateId,
    from: &RowKey<'_>,
    to: &RowKey<'_>,
    list: &mut ListCursor,
) -> Result<()> {
    writer.read_list(id, from, list)?;
    writer.clear(id, from)?;
    while let Some(element) = list.next_item()? {
        writer.append(id, to, element)?;
    }
    Ok(())
}

#[inline(always)]
fn read(
    writer: &mut Writer,
    code: u32,
    State { id, layout }: State,
    cursor: &mut ListCursor,
    input: &mut Reader<'_>,
    reply: &mut Vec<u8>,
) -> Result<bool> {
    if code == FIRST_TIMER {
        return Ok(writer.first_timer(id)?.map(|timer| push_timer(reply, timer)).is_some());
    }
    let row = &row(input)?;
    match code {
        GET => Ok(writer.get(id, row)?.map(|item| layout.push(reply, item)).is_some()),
        READ_LIST => {
            writer.read_list(id, row, cursor)?;
            batches::first_of_list(cursor, layout, reply)
        }
        MAP_GET => Ok(writer.map_get(id, row, input.field()?)?.map(|item| layout.push(reply, item)).is_some()),
        MAP_CONTAINS => Ok(writer.map_get(id, row, input.field()?)?.is_some()),
        MAP_SCAN => scan(writer, State { id, layout }, row, input, reply),
        _ => Err(malformed()),
    }
}

fn scan(
    writer: &mut Writer,
    state: State,
    row: &RowKey<'_>,
    input: &mut Reader<'_>,
    out: &mut Vec<u8>,
) -> Result<bool> {
    let (entries_max, from, mut entries) = (input.u32()? as usize, input.field()?, 0);
    out.extend_from_slice(&[0; 5]);
    let more = writer.map_scan(state.id, row, from, |map_key, item| {
        if entries == entries_max || out.len() >= SCAN_BYTES_MAX {
            return ControlFlow::Break(());
        }
        entries += 1;
        push_field(out, map_key);
        push_framed(out, |out| match state.layout {
            Layout::Timers => TimerRef::of_map_key(row.group(), map_key).into_iter().for_each(|it| push_timer(out, it)),
            layout => layout.push(out, item),
        });
        ControlFlow::Continue(())
    })?;
    out[0] = more.is_some().into();
    set_u32(out, 1, entries);
    Ok(entries > 0 || more.is_some())
}
