//! Passing keys ahead.

use std::borrow::Borrow;

use super::cell::parts;
use super::descriptor::{Handle, Key};
use super::keyed::group_of;
use super::store::Store;
use crate::codec::encode_key;
use crate::cpu::Loaded;
use crate::engine::RowKey;

impl<K: Key + ?Sized> Store<K> {
    /// Starts loading what `state` holds for `keys`, so that reading them next does not wait for one after another.
    /// Pass a few dozen to a few hundred at a time. It helps most once state has outgrown the machine's memory.
    ///
    /// It is only a hint, which changes no answer and refreshes no TTL. A key that cannot be used is passed over.
    pub fn prefetch<S, T, C>(&mut self, state: Handle<S, T, (), C>, keys: impl IntoIterator<Item: Borrow<K>>) {
        self.prefetch_in(state, keys.into_iter().map(|key| (key, ())));
    }

    /// Like [`Self::prefetch`], for pairs of a key and a namespace.
    pub fn prefetch_in<S, T, N: Key + ?Sized, C>(
        &mut self,
        state: Handle<S, T, N, C>,
        rows: impl IntoIterator<Item = (impl Borrow<K>, impl Borrow<N>)>,
    ) {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for (key, namespace) in rows {
            let start = bytes.len();
            let key_end = encode_key(key.borrow(), &mut bytes).map(|()| bytes.len());
            match (key_end, encode_key(namespace.borrow(), &mut bytes)) {
                (Ok(key_end), Ok(())) => ends.extend([key_end, bytes.len()]),
                _ => bytes.truncate(start),
            }
        }
        let (mut parts, mut keys) = (parts(&bytes, &ends), Vec::with_capacity(ends.len() / 2));
        while let (Some(key), Some(namespace)) = (parts.next(), parts.next()) {
            keys.extend(RowKey::new(group_of(Loaded::new(key), self.max_parallelism), key, namespace));
        }
        self.engine.writer().prefetch(state.id, &keys);
    }
}
