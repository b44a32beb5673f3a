//! Finds the view that answers a request. No reply may depend on a state that is not queryable.

use std::sync::Arc;

use hyper::StatusCode;
use siltstone::inspect::{StateInfo, View};
use siltstone::{CheckpointId, Reader};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::render::render;
use crate::endpoint::Handler;
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::listing::{Listing, Operator, State};
use crate::reply::{Refusal, Reply};
use crate::route::{Read, Route};

#[derive(Clone, Debug)]
pub(super) enum Served {
    Store(Reader),
    View(Arc<View>),
}

/// A view, with the last checkpoint that had completed when it was looked at.
struct Seen {
    view: Arc<View>,
    completed: Option<CheckpointId>,
}

impl Served {
    fn uid(&self) -> &str {
        match self {
            Self::Store(reader) => reader.uid(),
            Self::View(view) => view.uid(),
        }
    }

    fn see(&self, fresh: bool) -> Result<Seen, String> {
        let view = match self {
            Self::Store(reader) => reader.view(),
            Self::View(view) => Ok(view.clone()),
        };
        // Taken first, so that a fresh view is never older than it.
        let completed = view.as_ref().ok().and_then(|view| view.checkpoint());
        let view = match self {
            Self::Store(reader) if fresh => reader.fresh().view(),
            _ => view,
        };
        view.map(|view| Seen { view, completed }).map_err(|error| match error {
            siltstone::Error::Closed => format!("a store of operator {:?} is closed; wait for its restart", self.uid()),
            error => format!("a store of operator {:?} has no answer until its next checkpoint: {error}", self.uid()),
        })
    }

    fn describe(&self) -> Result<Operator, String> {
        let Seen { view, completed } = self.see(true)?;
        // Some states may be in only one of the two views.
        let older = self.see(false).ok();
        let older = older.iter().flat_map(|it| queryable(&it.view));
        let states = queryable(&view).chain(older.filter(|it| queryable(&view).all(|newer| newer.name != it.name)));
        Ok(Operator {
            uid: view.uid().to_owned(),
            server: None,
            max_parallelism: max_parallelism(&view),
            key_groups: view.key_groups(),
            checkpoint: completed,
            states: states.map(State::of).collect(),
        })
    }
}

fn queryable(view: &View) -> impl Iterator<Item = &StateInfo> {
    view.states().iter().filter(|state| state.queryable)
}

fn max_parallelism(view: &View) -> u16 {
    view.max_parallelism().expect("views of single files are refused at the start")
}

pub(super) struct Stores {
    served: Vec<Served>,
    limits: Limits,
}

impl Stores {
    pub(super) fn new(served: Vec<Served>, limits: Limits) -> Result<Self> {
        if served.is_empty() {
            return Err(Error::Invalid("there is nothing to serve; give the server a reader or a view".into()));
        }
        if served.iter().any(|it| matches!(it, Served::View(view) if view.max_parallelism().is_none())) {
            return Err(Error::Invalid("a single file has no queryable states; serve its checkpoint".into()));
        }
        Ok(Self { served, limits })
    }

    fn list(&self) -> Listing {
        let mut listing = Listing::default();
        for served in &self.served {
            match served.describe() {
                Ok(operator) => listing.operators.push(operator),
                Err(reason) => listing.unavailable.push(reason),
            }
        }
        listing
    }

    fn read(&self, read: &Read, deadline: Instant) -> Result<Reply, Refusal> {
        let (mut seen, mut unavailable) = (Vec::new(), None);
        for served in self.served.iter().filter(|it| it.uid() == read.operator) {
            match served.see(read.fresh) {
                Ok(view) => seen.push(view),
                Err(reason) => unavailable = Some(Refusal::unavailable(reason)),
            }
        }
        seen.sort_by_key(|it| std::cmp::Reverse(it.completed));
        let mut foreign = None;
        for Seen { view, completed } in &seen {
            let Some(state) = queryable(view).find(|state| state.name == read.state) else { continue };
            let keys = read.keys(state)?;
            let (request, completed) = (read.request(&keys), completed.map_or(0, |id| id.0));
            let group = request.group(max_parallelism(view));
            if view.key_groups().contains(group) {
                let json = render(view, state, request, read.exact, &self.limits, deadline)?;
                return Ok(Reply { json: json.into(), completed: Some(completed) });
            }
            foreign = Some(group.0);
        }
        Err(unavailable.unwrap_or_else(|| match foreign {
            Some(group) => {
                let own = Vec::from_iter(seen.iter().map(|it| it.view.key_groups().to_string())).join(", ");
                let message = format!("the key is in key group {group}, and this server has {own}; ask a proxy");
                Refusal::new(StatusCode::MISDIRECTED_REQUEST, message)
            }
            None if seen.is_empty() => read.unknown_operator(self.served.iter().map(Served::uid)),
            None => read.unknown_state(seen.iter().flat_map(|it| queryable(&it.view))),
        }))
    }
}

impl Handler for Stores {
    async fn answer(self: &Arc<Self>, route: Route, deadline: Instant) -> Result<Reply, Refusal> {
        // A read can wait for the disk, and the last user of a view deletes its files.
        let stores = self.clone();
        let mut work = spawn_blocking(move || match route {
            Route::Operators => Ok(Reply::of(&stores.list())),
            Route::Read(read) => stores.read(&read, deadline),
        });
        let Ok(outcome) = timeout_at(deadline, &mut work).await else {
            work.abort();
            return Err(Refusal::too_slow(self.limits.time));
        };
        outcome.map_err(|error| Refusal::internal(format!("the read failed, which is a bug: {error}")))?
    }
}
