//! List state.

use std::fmt;
use std::marker::PhantomData;

use super::cell::Cell;
use super::descriptor::{Descriptor, Kind, sealed};
use super::schema::{Layout, Role};
use crate::codec::{Codec, CodecError, Serde};
use crate::engine::{ListCursor, RowKind};
use crate::error::Result;

/// Declares a list of `T` for each key, in each namespace of type `N`. A list may be larger than memory.
pub type ListState<T, N = (), C = Serde> = Descriptor<ListKind<T, C>, N>;

impl<T, N: ?Sized> ListState<T, N> {
    /// List state with the default codec.
    pub const fn new(name: &'static str) -> Self {
        Self::of(name, ListKind { codec: Serde, element: PhantomData })
    }
}

/// The [`Kind`] of a [`ListState`].
pub struct ListKind<T, C = Serde> {
    codec: C,
    element: PhantomData<fn(T) -> T>,
}

impl<T, C: Clone> Clone for ListKind<T, C> {
    fn clone(&self) -> Self {
        Self { codec: self.codec.clone(), element: PhantomData }
    }
}

impl<T, C: Copy> Copy for ListKind<T, C> {}

impl<T, C> fmt::Debug for ListKind<T, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ListKind")
    }
}

impl<T, C: Codec<T>> Kind for ListKind<T, C> {
    type View<'k> = List<'k, T, C>;
}

impl<T, C: Codec<T>> sealed::Kind for ListKind<T, C> {
    const ROWS: RowKind = RowKind::List;

    fn layout(&self) -> Result<Layout, CodecError> {
        Ok(Layout { role: Role::List, map_key: None, value: self.codec.shape()? })
    }
}

/// The list of one key.
#[derive(Debug)]
pub struct List<'k, T, C = Serde> {
    kind: ListKind<T, C>,
    cell: Cell<'k>,
}

impl<'k, T, C> sealed::View<'k, ListKind<T, C>> for List<'k, T, C> {
    #[inline(always)]
    fn new(kind: ListKind<T, C>, cell: Cell<'k>) -> Self {
        Self { kind, cell }
    }
}

impl<'k, T, C: Codec<T>> List<'k, T, C> {
    /// Adds an element at the end, without reading the list.
    #[inline]
    pub fn add(&mut self, element: &T) -> Result<()> {
        self.cell.write(&self.kind.codec, element, |writer, state, key, bytes| writer.append(state, key, bytes))
    }

    /// Streams the elements, oldest first.
    #[inline]
    pub fn iter(&mut self) -> Result<ListIter<'_, 'k, T, C>> {
        let mut cursor = ListCursor::new();
        self.cell.writer.read_list(self.cell.state, &self.cell.key()?, &mut cursor)?;
        Ok(ListIter { list: self, cursor })
    }

    /// Removes all elements.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}

/// The elements of a [`List`].
#[derive(Debug)]
pub struct ListIter<'l, 'k, T, C = Serde> {
    list: &'l List<'k, T, C>,
    cursor: ListCursor,
}

impl<T, C: Codec<T>> Iterator for ListIter<'_, '_, T, C> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let List { kind, cell } = self.list;
        let item = self.cursor.next_item().transpose()?;
        Some(item.and_then(|item| kind.codec.decode(item.bytes).map_err(|error| cell.failed("decode a value", error))))
    }
}
