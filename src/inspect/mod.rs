//! Reads checkpoints, savepoints and running stores without their types. The command line and the query server are
//! built on this.
//!
//! ```
//! use siltstone::inspect::Saved;
//! use siltstone::{Store, ValueState};
//! # let dir = tempfile::tempdir()?;
//! # let (work, checkpoints, scratch) = (dir.path().join("a"), dir.path().join("b"), dir.path().join("c"));
//!
//! let mut store = Store::<str>::builder(work).checkpoints(&checkpoints).open()?;
//! let visits = store.register(ValueState::<(u8, bool)>::new("visits"))?;
//! store.key("ada").state(visits).set(&(7, true))?;
//! store.checkpoint(&())?.wait()?;
//!
//! let (view, mut json) = (Saved::open(&checkpoints, None)?.fetch("main", None, &scratch)?, Vec::new());
//! view.scan(|_| true, |entry| {
//!     Ok::<_, Box<dyn std::error::Error>>(view.states()[entry.state].value.value_to_json(entry.value, &mut json)?)
//! })?;
//! assert_eq!(json, b"[7,true]");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod rewrite;
mod saved;

pub use rewrite::Rewrite;
pub use saved::{OperatorItems, Saved, SavedOperator, SavedSubtask, view_of_file};

pub use crate::state::{Entry, Request, Role, Row, Source, StateInfo, View};
