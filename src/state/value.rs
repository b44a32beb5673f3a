//! Value state.

use std::marker::PhantomData;

use super::cell::Cell;
use super::descriptor::{Descriptor, Handle, Kind, sealed};
use super::schema::Role;
use crate::codec::{Codec, Serde};
use crate::error::Result;

/// Declares one value of type `T` for each key, in each namespace of type `N`.
///
/// ```
/// use siltstone::{Ttl, ValueState};
/// use std::time::Duration;
///
/// const VISITS: ValueState<u64> = ValueState::new("visits").ttl(Ttl::after_write(Duration::from_secs(3600)));
/// ```
pub type ValueState<T, N = (), C = Serde> = Descriptor<ValueKind, T, N, C>;

/// A registered [`ValueState`].
pub type ValueHandle<T, N = (), C = Serde> = Handle<ValueKind, T, N, C>;

impl<T, N: ?Sized> ValueState<T, N> {
    /// Value state under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self::of(name, ValueKind)
    }
}

/// The kind of a [`ValueState`].
#[derive(Clone, Copy, Debug)]
pub struct ValueKind;

impl<T, C: Codec<T>> Kind<T, C> for ValueKind {
    type View<'k> = Value<'k, T, C>;
}

impl sealed::Kind for ValueKind {
    fn role(&self) -> Role {
        Role::Value
    }
}

/// The value of one key.
#[derive(Debug)]
pub struct Value<'k, T, C = Serde> {
    codec: C,
    cell: Cell<'k>,
    value: PhantomData<fn(T) -> T>,
}

impl<'k, T, C> sealed::View<'k, ValueKind, C> for Value<'k, T, C> {
    #[inline(always)]
    fn new(_: ValueKind, codec: C, cell: Cell<'k>) -> Self {
        Self { codec, cell, value: PhantomData }
    }
}

impl<T, C: Codec<T>> Value<'_, T, C> {
    /// The value, unless there is none or it has expired.
    #[inline(always)]
    pub fn get(&mut self) -> Result<Option<T>> {
        self.cell.get(&self.codec)
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&mut self, value: &T) -> Result<()> {
        self.cell.set(&self.codec, value, None)
    }

    /// Replaces the value with what `change` makes of it, and returns the new one.
    #[inline(always)]
    pub fn update(&mut self, change: impl FnOnce(Option<T>) -> T) -> Result<T> {
        let value = change(self.cell.peek(&self.codec, &self.cell.key()?)?.map(|(value, _)| value));
        self.set(&value)?;
        Ok(value)
    }

    /// Removes the value.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}
