//! Makes snapshots durable: upload, commit, retention and restore.
//!
//! A checkpoint is the files of a snapshot and one commit record that names them. What must stay true:
//! 1. Files are durable before the record, and the record appears atomically.
//! 2. A name is written once. It carries the writer's epoch and the checkpoint's id, so no retry and no other writer
//!    can produce it again.
//! 3. The newest record lists the older checkpoints that are retained. Whatever is older than it and not needed by
//!    those is garbage, and nothing else is ever deleted.

mod checkpointer;
mod commit;
mod location;
mod name;
mod operator;
mod owner;
mod report;

pub use checkpointer::Checkpoint;
pub(crate) use checkpointer::{Checkpointer, Observer};
pub(crate) use commit::{Contents, Position};
pub(crate) use location::Location;
pub use name::CheckpointId;
pub(crate) use operator::{OperatorData, OperatorState};
pub(crate) use owner::Owner;
pub use report::{CheckpointReport, Tally};
