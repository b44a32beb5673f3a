//! List state.

use std::borrow::Borrow;
use std::marker::PhantomData;

use super::cell::{AfterRead, Cell, failed, parts};
use super::descriptor::{Descriptor, Handle, Kind, Mergeable, sealed};
use super::schema::Role;
use crate::codec::{Codec, Serde};
use crate::engine::{Item, ListCursor, RowKey, VALUE_BYTES_MAX, check_len};
use crate::error::Result;

/// Declares a list of `T` for each key, in each namespace of type `N`. A list may be larger than memory.
pub type ListState<T, N = (), C = Serde> = Descriptor<ListKind, T, N, C>;

/// A registered [`ListState`].
pub type ListHandle<T, N = (), C = Serde> = Handle<ListKind, T, N, C>;

impl<T, N: ?Sized> ListState<T, N> {
    /// List state under `name`.
    pub const fn new(name: &'static str) -> Self {
        Self::of(name, ListKind)
    }
}

/// The kind of a [`ListState`].
#[derive(Clone, Copy, Debug)]
pub struct ListKind;

impl<T, C: Codec<T>> Kind<T, C> for ListKind {
    type View<'k> = List<'k, T, C>;
}

impl sealed::Kind for ListKind {
    fn role(&self) -> Role {
        Role::List
    }
}

impl<T, C: Codec<T>> Mergeable<T, C> for ListKind {}

impl<T, C> sealed::Merge<T, C> for ListKind {
    /// Elements keep their stamps, so those need not ascend within a list.
    fn merge(&self, _: &C, target: &mut Cell<'_>, sources: &[RowKey<'_>]) -> Result<()> {
        let key = target.key()?;
        target.together(|Cell { writer, state, scratch, .. }| {
            for source in sources {
                writer.read_list(*state, source, &mut scratch.cursor)?;
                while let Some(item) = scratch.cursor.next_item()? {
                    writer.append(*state, &key, item)?;
                }
                writer.clear(*state, source)?;
            }
            Ok(())
        })
    }
}

/// The list of one key.
#[derive(Debug)]
pub struct List<'k, T, C = Serde> {
    codec: C,
    cell: Cell<'k>,
    element: PhantomData<fn(T) -> T>,
}

impl<'k, T, C> sealed::View<'k, ListKind, C> for List<'k, T, C> {
    #[inline(always)]
    fn new(_: ListKind, codec: C, cell: Cell<'k>) -> Self {
        Self { codec, cell, element: PhantomData }
    }
}

impl<'k, T, C: Codec<T>> List<'k, T, C> {
    /// Adds an element at the end, without reading the list.
    #[inline]
    pub fn add(&mut self, element: &T) -> Result<()> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        cell.scratch.value.clear();
        cell.encode(&self.codec, element)?;
        let written = cell.writer.append(cell.state, &key, &cell.scratch.value);
        cell.scratch.trim();
        written
    }

    /// Adds elements at the end. They are all encoded first, so if one cannot be, nothing is added.
    pub fn add_all(&mut self, elements: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        self.write_all(false, elements)
    }

    /// Replaces the list. The elements are all encoded first, so if one cannot be, the list stays as it is.
    pub fn set(&mut self, elements: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        self.write_all(true, elements)
    }

    fn write_all(&mut self, replace: bool, elements: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        cell.scratch.value.clear();
        cell.scratch.ends.clear();
        for element in elements {
            let start = cell.scratch.value.len();
            cell.encode(&self.codec, element.borrow())?;
            check_len("the value", cell.scratch.value.len() - start, VALUE_BYTES_MAX)?;
            cell.scratch.ends.push(cell.scratch.value.len());
        }
        cell.together(|Cell { writer, state, scratch, .. }| {
            writer.extend(*state, &key, replace, parts(&scratch.value, &scratch.ends).map(|element| Ok(element.into())))
        })
    }

    /// Streams the elements, oldest first, however many there are.
    #[inline]
    pub fn iter(&mut self) -> Result<ListIter<'_, 'k, T, C>> {
        let (key, cell) = (self.cell.key()?, &mut self.cell);
        cell.writer.read_list(cell.state, &key, &mut cell.scratch.cursor)?;
        if cell.rules.may_write() {
            after_read(cell).inspect_err(|_| cell.scratch.cursor.clear())?;
        }
        Ok(ListIter(self))
    }

    /// All the elements, oldest first.
    pub fn to_vec(&mut self) -> Result<Vec<T>> {
        self.iter()?.collect()
    }

    /// Removes all elements, at a cost that does not depend on their number.
    #[inline]
    pub fn clear(&mut self) -> Result<()> {
        self.cell.clear()
    }
}

/// Applies the TTL rules to a list that is being read. A list cannot be edited in place, so expired elements go only
/// when it is rewritten anyway or when no live one is left.
fn after_read(cell: &mut Cell<'_>) -> Result<()> {
    let (key, mut cursor) = (cell.key()?, ListCursor::new());
    cell.writer.read_list(cell.state, &key, &mut cursor)?;
    let mut dead = 0;
    let first_live = loop {
        match cursor.next_item()? {
            Some(item) if cell.after_read(item.stamp_ms)? == AfterRead::Remove => dead += 1,
            Some(item) => break item,
            None if dead == 0 => return Ok(()),
            None => return cell.clear(),
        }
    };
    if !cell.rules.refreshes {
        return Ok(());
    }
    let first_live = first_live.bytes.to_vec();
    cell.together(|cell| {
        cell.clear()?;
        cell.writer.append(cell.state, &key, &first_live)?;
        while let Some(Item { bytes, stamp_ms }) = cursor.next_item()? {
            if cell.after_read(stamp_ms)? == AfterRead::Refresh {
                cell.writer.append(cell.state, &key, bytes)?;
            }
        }
        Ok(())
    })
}

/// The elements of a [`List`]. It ends after a failure to read.
#[derive(Debug)]
#[must_use = "an iterator does nothing until it is consumed"]
pub struct ListIter<'l, 'k, T, C = Serde>(&'l mut List<'k, T, C>);

impl<T, C: Codec<T>> Iterator for ListIter<'_, '_, T, C> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let List { codec, cell: Cell { writer, state, scratch, .. }, .. } = self.0;
        Some(match scratch.cursor.next_item().transpose()? {
            Ok(item) => codec.decode(item.bytes).map_err(|error| failed(writer, *state, "decode a value", error)),
            Err(error) => {
                scratch.cursor.clear();
                Err(error)
            }
        })
    }
}

impl<T, C> Drop for ListIter<'_, '_, T, C> {
    #[inline]
    fn drop(&mut self) {
        // The cursor is the store's, and would keep files on disk until its next use.
        self.0.cell.scratch.cursor.clear();
    }
}
