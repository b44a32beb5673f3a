//! Value state.

use std::fmt;
use std::marker::PhantomData;

use super::cell::Cell;
use super::descriptor::{Descriptor, Kind, sealed};
use super::schema::{Layout, Role};
use crate::codec::{Codec, CodecError, Serde};
use crate::engine::RowKind;
use crate::error::Result;

/// Declares one value of type `T` for each key, in each namespace of type `N`.
///
/// ```
/// use siltstone::{Ttl, ValueState};
/// use std::time::Duration;
///
/// const VISITS: ValueState<u64> = ValueState::new("visits").ttl(Ttl::after_write(Duration::from_secs(3600)));
/// ```
pub type ValueState<T, N = (), C = Serde> = Descriptor<ValueKind<T, C>, N>;

impl<T, N: ?Sized> ValueState<T, N> {
    /// Value state with the default codec.
    pub const fn new(name: &'static str) -> Self {
        Self::with_codec(name, Serde)
    }
}

impl<T, N: ?Sized, C> ValueState<T, N, C> {
    /// Value state with a codec of your choice.
    pub const fn with_codec(name: &'static str, codec: C) -> Self {
        Self::of(name, ValueKind { codec, value: PhantomData })
    }
}

/// The [`Kind`] of a [`ValueState`].
pub struct ValueKind<T, C = Serde> {
    codec: C,
    value: PhantomData<fn(T) -> T>,
}

impl<T, C: Clone> Clone for ValueKind<T, C> {
    fn clone(&self) -> Self {
        Self { codec: self.codec.clone(), value: PhantomData }
    }
}

impl<T, C: Copy> Copy for ValueKind<T, C> {}

impl<T, C> fmt::Debug for ValueKind<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ValueKind")
    }
}

impl<T, C: Codec<T>> Kind for ValueKind<T, C> {
    type View<'k> = Value<'k, T, C>;
}

impl<T, C: Codec<T>> sealed::Kind for ValueKind<T, C> {
    const ROWS: RowKind = RowKind::Value;

    fn layout(&self) -> Result<Layout, CodecError> {
        Ok(Layout { role: Role::Value, map_key: None, value: self.codec.shape()? })
    }
}

/// The value of one key.
#[derive(Debug)]
pub struct Value<'k, T, C = Serde> {
    kind: ValueKind<T, C>,
    cell: Cell<'k>,
}

impl<'k, T, C> sealed::View<'k, ValueKind<T, C>> for Value<'k, T, C> {
    #[inline(always)]
    fn new(kind: ValueKind<T, C>, cell: Cell<'k>) -> Self {
        Self { kind, cell }
    }
}

impl<T, C: Codec<T>> Value<'_, T, C> {
    /// The value, unless there is none or it has expired.
    #[inline]
    pub fn get(&mut self) -> Result<Option<T>> {
        let key = self.cell.key()?;
        let Some(item) = self.cell.writer.get(self.cell.state, &key)? else { return Ok(None) };
        self.kind.codec.decode(item.bytes).map(Some).map_err(|error| self.cell.failed("decode a value", error))
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&mut self, value: &T) -> Result<()> {
        self.cell.write(&self.kind.codec, value, |writer, state, key, bytes| writer.put(state, key, bytes))
    }

    /// Replaces the value with what `change` makes of it, and returns the new one.
    #[inline]
    pub fn update(&mut self, change: impl FnOnce(Option<T>) -> T) -> Result<T> {
        let value = change(self.get()?);
        self.set(&value)?;
        Ok(value)
    }

    /// Removes the value.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}
