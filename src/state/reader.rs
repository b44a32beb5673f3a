//! Hands views of a running store to other threads.
//!
//! What must stay true: each kind of view only ever moves forward, and the default one is a committed checkpoint.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::view::{Expiry, Identity, Request, Row, Source, View};
use crate::budget::{Budget, Promise};
use crate::checkpoint::{CheckpointId, OnStored, Reading};
use crate::engine::{Engine, Published, Snapshot};
use crate::error::{Error, Result};
use crate::sync::Mutex;

/// A store that is not told of commits keeps the files of only this many checkpoints for its readers.
const PREPARED_MAX: usize = 4;

/// Reads a store from any thread, without locks and without slowing its writer. Clones share one store.
///
/// Read typed state through a [`Query`](crate::Query). Once the store is closed, reads fail with [`Error::Closed`].
#[derive(Clone)]
pub struct Reader {
    board: Arc<Board>,
    fresh: bool,
}

impl Reader {
    /// A reader that also sees what the store has [published](crate::Store::publish) since its last checkpoint.
    #[must_use]
    pub fn fresh(&self) -> Self {
        Self { board: self.board.clone(), fresh: true }
    }

    /// The uid of the store's operator.
    pub fn uid(&self) -> &str {
        &self.board.identity.uid
    }

    /// What it sees now, for several reads that must agree with each other.
    pub fn view(&self) -> Result<Arc<View>> {
        let shown = self.board.shown.load();
        let unavailable =
            || Error::Unavailable("no checkpoint has completed since the store's first reader".to_owned());
        match if self.fresh { &shown.fresh } else { &shown.completed } {
            _ if shown.closed => Err(Error::Closed),
            Some((_, view)) => Ok(view.clone()),
            None => Err(unavailable()),
        }
    }
}

impl Source for Reader {
    type Error = Error;

    fn row(&self, request: Request<'_>) -> Result<Row> {
        self.view()?.row(request)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("uid", &self.board.identity.uid).field("fresh", &self.fresh).finish()
    }
}

/// A view on its way to fresh readers. Dropping this does not stop it.
pub struct Publication(Promise<Result<()>>);

impl Publication {
    /// Waits until they see it.
    pub fn wait(self) -> Result<()> {
        self.0.wait()
    }
}

impl fmt::Debug for Publication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Publication").field("done", &self.0.is_fulfilled()).finish()
    }
}

/// A view, after its place in the order in which the store took them.
type Numbered = (u64, Arc<View>);

#[derive(Clone, Default)]
struct Shown {
    completed: Option<Numbered>,
    fresh: Option<Numbered>,
    closed: bool,
}

struct Board {
    shown: Published<Shown>,
    /// Only those who change what is shown take this lock.
    backstage: Mutex<Backstage>,
    identity: Identity,
    expiry: Expiry,
}

#[derive(Default)]
struct Backstage {
    /// Keeps alive what has been published.
    shown: Arc<Shown>,
    /// Until someone wants a view, none is kept.
    wanted: bool,
    prepared: VecDeque<Numbered>,
}

impl Board {
    fn view(&self, snapshot: Snapshot, checkpoint: Option<CheckpointId>, reading: &Reading) -> Arc<View> {
        Arc::new(View::new(snapshot, self.identity.clone(), checkpoint, reading.queryable.clone(), self.expiry.clone()))
    }

    fn change(&self, change: impl FnOnce(&mut Shown)) {
        let mut backstage = self.backstage.lock();
        let mut shown = Shown::clone(&backstage.shown);
        change(&mut shown);
        let shown = Arc::new(if shown.closed { Shown { closed: true, ..Shown::default() } } else { shown });
        self.shown.publish(&shown);
        let replaced = std::mem::replace(&mut backstage.shown, shown);
        drop(backstage);
        drop(replaced);
    }

    fn show(&self, view: &Numbered, is_completed: bool) {
        self.change(|shown| {
            for place in [Some(&mut shown.fresh), is_completed.then_some(&mut shown.completed)].into_iter().flatten() {
                if place.as_ref().is_none_or(|(number, _)| *number < view.0) {
                    *place = Some(view.clone());
                }
            }
        });
    }
}

/// The store's side.
pub(super) struct Views {
    board: Arc<Board>,
    reading: Arc<Reading>,
    budget: Budget,
    taken: u64,
    has_checkpointed: bool,
}

impl Views {
    pub(super) fn new(uid: String, max_parallelism: u16, reading: Reading, engine: &Engine, budget: &Budget) -> Self {
        // A watermark is rolled back with the state, so a view keeps its own.
        let expiry = if reading.ttl_in_event_time { Expiry::Never } else { Expiry::Store(engine.time()) };
        let (backstage, identity) = (Backstage::default(), Identity { uid, max_parallelism: Some(max_parallelism) });
        let board =
            Board { shown: Published::new(&backstage.shown), backstage: Mutex::new(backstage), identity, expiry };
        let (board, reading) = (Arc::new(board), Arc::new(reading));
        Self { board, reading, budget: budget.clone(), taken: 0, has_checkpointed: false }
    }

    pub(super) fn reading(&self) -> Arc<Reading> {
        self.reading.clone()
    }

    pub(super) fn mark(&mut self, state: &str, queryable: bool) {
        if self.reading.queryable.contains(state) != queryable {
            let marked = &mut Arc::make_mut(&mut self.reading).queryable;
            _ = if queryable { marked.insert(state.to_owned()) } else { marked.remove(state) };
        }
    }

    fn next_number(&mut self) -> u64 {
        self.taken += 1;
        self.taken
    }

    pub(super) fn reader(&mut self, engine: &mut Engine, restored: Option<CheckpointId>) -> Result<Reader> {
        self.board.backstage.lock().wanted = true;
        // Until its first write, a store is the checkpoint that it was opened at.
        if !self.has_checkpointed && engine.is_untouched() {
            let view = self.board.view(engine.snapshot()?.wait()?, restored, &self.reading);
            let number = self.next_number();
            self.board.show(&(number, view), true);
        }
        Ok(Reader { board: self.board.clone(), fresh: false })
    }

    pub(super) fn publish(&mut self, engine: &mut Engine) -> Result<Publication> {
        let (number, board, reading) = (self.next_number(), self.board.clone(), self.reading());
        let promise = Promise::new(&self.budget);
        let publication = Publication(promise.clone());
        engine.snapshot()?.then(move |snapshot| {
            promise.fulfil(snapshot.map(|snapshot| board.show(&(number, board.view(snapshot, None, &reading)), false)));
        });
        Ok(publication)
    }

    /// For the checkpoint that is being started.
    pub(super) fn on_stored(&mut self) -> OnStored {
        self.has_checkpointed = true;
        let (number, board, reading) = (self.next_number(), self.board.clone(), self.reading());
        Box::new(move |id, snapshot, committed| {
            let mut backstage = board.backstage.lock();
            let Some(view) = backstage.wanted.then(|| board.view(snapshot.clone(), Some(id), &reading)) else { return };
            if committed {
                drop(backstage);
                return board.show(&(number, view), true);
            }
            backstage.prepared.push_back((number, view));
            let surplus = backstage.prepared.len().saturating_sub(PREPARED_MAX);
            backstage.prepared.drain(..surplus);
        })
    }

    pub(super) fn committed(&self, id: CheckpointId) {
        let mut backstage = self.board.backstage.lock();
        let count = backstage.prepared.partition_point(|(_, view)| view.checkpoint() <= Some(id));
        let passed = Vec::from_iter(backstage.prepared.drain(..count));
        drop(backstage);
        if let Some(view) = passed.last().filter(|(_, view)| view.checkpoint() == Some(id)) {
            self.board.show(view, true);
        }
    }

    pub(super) fn close(&self) {
        let mut backstage = self.board.backstage.lock();
        (backstage.wanted, backstage.prepared) = Default::default();
        drop(backstage);
        self.board.change(|shown| shown.closed = true);
    }
}
