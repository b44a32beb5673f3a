//! The scope of one key.

use std::borrow::Borrow;

use smallvec::SmallVec;

use super::cell::{Cell, Scratch, Selected, parts};
use super::descriptor::{Handle, Key, Kind, Mergeable, sealed::View};
use super::operator::{Broadcast, BroadcastHandle, OperatorStates};
use crate::codec::{CodecError, encode_key, encode_short_key};
use crate::cpu::Loaded;
use crate::engine::{KeyGroup, RowKey, WriterGuard};
use crate::error::{Error, Result};
use crate::sst::key_hash;

/// The key group that a store with this maximum parallelism puts `key` in. A host routes events by it.
#[inline]
pub fn key_group<K: Key + ?Sized>(key: &K, max_parallelism: u16) -> Result<KeyGroup> {
    if let Some((padded, len)) = encode_short_key(key) {
        return Ok(group_of(Loaded { bytes: &padded.to_le_bytes()[..len], short: Some(padded) }, max_parallelism));
    }
    let mut bytes = Vec::new();
    encode_key(key, &mut bytes).map_err(unencodable("key"))?;
    Ok(group_of(Loaded::new(&bytes), max_parallelism))
}

/// Takes the low half of the hash, since the high half orders the rows within a group.
#[inline(always)]
pub(super) fn group_of(key: Loaded<'_>, max_parallelism: u16) -> KeyGroup {
    KeyGroup(((u64::from(key_hash(key) as u32) * u64::from(max_parallelism)) >> 32) as u16)
}

#[inline(always)]
pub(super) fn unencodable(what: &'static str) -> impl FnOnce(CodecError) -> Error {
    move |source| Error::Codec { subject: format!("cannot encode the {what}"), source }
}

/// The encoded key or namespace, or why there is none.
#[derive(Debug, Default)]
struct Slot {
    short: [u8; 16],
    long: Vec<u8>,
    error: Option<Box<Error>>,
}

#[inline(always)]
fn refused(slot: &mut Option<Box<Error>>, error: Error) -> Selected<'_> {
    Selected { row: RowKey::NONE, error: Some(keep(slot, error)) }
}

#[cold]
fn keep(slot: &mut Option<Box<Error>>, error: Error) -> &Error {
    slot.insert(Box::new(error))
}

impl Slot {
    #[inline(always)]
    fn fill<'a, K: Key + ?Sized>(
        &'a mut self,
        what: &'static str,
        key: &K,
        row: impl FnOnce(Loaded<'a>) -> Result<RowKey<'a>>,
    ) -> Selected<'a> {
        let loaded = if let Some((padded, len)) = encode_short_key(key) {
            self.short = padded.to_le_bytes();
            Loaded { bytes: &self.short[..len], short: Some(padded) }
        } else {
            self.long.clear();
            if let Err(error) = encode_key(key, &mut self.long) {
                return refused(&mut self.error, unencodable(what)(error));
            }
            Loaded::new(&self.long)
        };
        match row(loaded) {
            Ok(row) => Selected { row, error: None },
            Err(error) => refused(&mut self.error, error),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Buffers {
    key: Slot,
    namespace: Slot,
    scratch: Scratch,
}

/// The state of one key. Keep it for one event: while it exists, the store gives no memory back to a shared budget.
#[derive(Debug)]
pub struct Keyed<'s> {
    writer: WriterGuard<'s>,
    row: Selected<'s>,
    namespace: &'s mut Slot,
    scratch: &'s mut Scratch,
    operator: &'s OperatorStates,
}

impl<'s> Keyed<'s> {
    #[inline(always)]
    pub(super) fn new<K: Key + ?Sized>(
        key: &K,
        max_parallelism: u16,
        writer: WriterGuard<'s>,
        buffers: &'s mut Buffers,
        operator: &'s OperatorStates,
    ) -> Self {
        let row = buffers.key.fill(
            "key",
            key,
            #[inline(always)]
            |key| RowKey::of_loaded(group_of(key, max_parallelism), key),
        );
        Self { writer, row, namespace: &mut buffers.namespace, scratch: &mut buffers.scratch, operator }
    }

    /// This key's part of a state without namespaces.
    #[inline(always)]
    pub fn state<S: Kind<T, C>, T, C>(&mut self, state: Handle<S, T, (), C>) -> S::View<'_> {
        let Handle { id, rules, kind, codec, .. } = state;
        View::new(
            kind,
            codec,
            Cell { writer: &mut self.writer, state: id, rules, key: self.row, scratch: self.scratch },
        )
    }

    /// This key's part of a state in one namespace, such as a window.
    #[inline(always)]
    pub fn state_in<S: Kind<T, C>, T, N: Key + ?Sized, C>(
        &mut self,
        state: Handle<S, T, N, C>,
        namespace: &N,
    ) -> S::View<'_> {
        let cell = self.cell(&state, namespace);
        View::new(state.kind, state.codec, cell)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn cell<S, T, N: Key + ?Sized, C>(&mut self, state: &Handle<S, T, N, C>, namespace: &N) -> Cell<'_> {
        let key = match self.row {
            Selected { row, error: None } => self.namespace.fill(
                "namespace",
                namespace,
                #[inline(always)]
                |it| row.in_loaded_namespace(it),
            ),
            failed => failed,
        };
        Cell { writer: &mut self.writer, state: state.id, rules: state.rules, key, scratch: self.scratch }
    }

    /// Moves what the namespaces `sources` hold into `target`, as when session windows meet.
    ///
    /// Lists are appended to the target in the order given. Reduced values and accumulators are folded in that
    /// order, and the target's own comes last. A source that repeats or equals the target is passed over.
    pub fn merge_namespaces<S: Mergeable<T, C>, T, N: Key + ?Sized, C>(
        &mut self,
        state: Handle<S, T, N, C>,
        target: &N,
        sources: impl IntoIterator<Item: Borrow<N>>,
    ) -> Result<()> {
        let mut cell = self.cell(&state, target);
        let (target, mut bytes, mut ends) =
            (cell.key()?, std::mem::take(&mut cell.scratch.map_key), SmallVec::<_, 4>::new());
        bytes.clear();
        for source in sources {
            encode_key(source.borrow(), &mut bytes).map_err(unencodable("namespace"))?;
            ends.push(bytes.len());
        }
        let mut distinct: SmallVec<_, 4> = parts(&bytes, &ends).zip(0_usize..).collect();
        distinct.sort_unstable();
        distinct.dedup_by_key(|(namespace, _)| *namespace);
        distinct.sort_unstable_by_key(|(_, at)| *at);
        let others = distinct.into_iter().filter(|(namespace, _)| *namespace != target.namespace());
        let sources: SmallVec<_, 4> =
            others.map(|(namespace, _)| target.in_namespace(namespace)).collect::<Result<_>>()?;
        let merged = state.kind.merge(&state.codec, &mut cell, &sources);
        drop(sources);
        cell.scratch.map_key = bytes;
        merged
    }

    /// Reads broadcast state while a key is selected. The view does not borrow this scope.
    pub fn broadcast<M: ?Sized, T>(&self, state: BroadcastHandle<M, T>) -> Broadcast<'s, M, T> {
        self.operator.broadcast(state)
    }
}
