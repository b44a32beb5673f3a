//! The traits that programs rely on. A private field could take one away unnoticed; this file would then not compile.

use std::fmt::Debug;
use std::rc::Rc;

use siltstone::codec::{CodecError, Shape};
use siltstone::engine::{Engine, ListCursor, Manifest, PendingSnapshot, Restore, RowNames, Snapshot};
use siltstone::inspect::{Saved, View};
use siltstone::kinds::ValueKind;
use siltstone::views::Keys;
use siltstone::*;

const fn moves<T: Debug + Send + 'static>() {}
const fn is_shared<T: Debug + Send + Sync + 'static>() {}
const fn is_handle<T: Copy + Debug + Send + Sync>() {}
const fn is_error<T: std::error::Error + Clone + Send + Sync + 'static>() {}

const _: () = {
    moves::<(Store<str>, Builder<str>, Coordinator, CoordinatorBuilder, Publication, Keys<str>)>();
    moves::<(Engine, ListCursor, PendingSnapshot, RowNames)>();
    is_shared::<(Backend, Budget, Checkpoint, Location, Preparation, Prepared, Reader, Ticket)>();
    is_shared::<(Manifest, Restore, Saved, Shape, Snapshot, View)>();
    is_shared::<(ValueState<u8>, OperatorListState<u8>, BroadcastState<str, u8>, Query<str, ValueKind, u8>)>();
    // A handle holds no item, so it does not matter what the items are.
    is_handle::<(ValueHandle<Rc<u8>>, ListHandle<Rc<u8>>, MapHandle<str, Rc<u8>>, TimerHandle<str>)>();
    is_handle::<(OperatorListHandle<Rc<u8>>, BroadcastHandle<str, Rc<u8>>)>();
    is_error::<Error>();
    is_error::<CodecError>();
};
