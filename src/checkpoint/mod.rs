//! Makes snapshots durable: upload, commit, retention, savepoints and restore.
//!
//! A checkpoint is the files of each subtask's snapshot, and one commit record that names them. What must stay true:
//! 1. Files are durable before the record, and the record appears atomically.
//! 2. A name is written once. It carries the job attempt's epoch, which is unique, and the checkpoint's id, so no retry
//!    and no other writer can produce it again.
//! 3. The newest record lists the older checkpoints that are retained. Whatever is older than it and not needed by
//!    those is garbage, and nothing else is ever deleted. A file is in every snapshot between its first and its last,
//!    so one that a commit leaves out is not in any later checkpoint either.

mod checkpointer;
mod cleanup;
mod commit;
mod coordinator;
mod folder;
mod handle;
mod location;
mod name;
mod opened;
mod operator;
mod report;
mod savepoint;
mod share;
mod storage;
mod stored;
mod subtask;
mod transfer;

pub(crate) use checkpointer::{Checkpointer, Observer, OnResumable, OnStored, Purpose};
pub use cleanup::{Cleanup, CleanupReport};
pub(crate) use commit::{Contents, Part, Position, Reading, Subtask};
pub use coordinator::{Coordinator, CoordinatorBuilder, Start, Ticket};
pub use handle::{Checkpoint, Preparation};
pub use location::{CheckpointInfo, Location, OperatorInfo};
pub use name::CheckpointId;
pub(crate) use opened::Opened;
pub(crate) use operator::{OperatorData, OperatorState};
pub use report::{CheckpointReport, CheckpointTotals, RestoreReport, Tally};
pub(crate) use savepoint::SavepointWriter;
pub use subtask::Prepared;
pub(crate) use subtask::{Restored, Uploader};
pub use transfer::Progress;
pub(crate) use transfer::{ProgressObserver, Transfers};

#[cfg(doctest)]
#[doc = include_str!("../../docs/checkpoints.md")]
struct Manual;
