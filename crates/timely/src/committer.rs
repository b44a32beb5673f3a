//! Worker 0's extra duty: it collects the parts of each checkpoint, and commits them off the worker's thread.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use siltstone::{CheckpointId, Coordinator, Prepared};

use crate::control::Barrier;
use crate::error::Error;

pub(crate) struct Committer {
    /// The parts in a whole checkpoint.
    stores: usize,
    incomplete: BTreeMap<CheckpointId, (Barrier, Vec<Prepared>)>,
    complete: mpsc::Sender<(Barrier, Vec<Prepared>)>,
    outcomes: mpsc::Receiver<siltstone::Result<Barrier>>,
    thread: JoinHandle<()>,
}

impl Committer {
    pub(crate) fn start(mut coordinator: Coordinator, stores: usize) -> Self {
        let ((complete, queue), (done, outcomes)) = (mpsc::channel::<(_, Vec<_>)>(), mpsc::channel());
        let thread = thread::spawn(move || {
            for (barrier, parts) in queue {
                if done.send(coordinator.commit(parts).map(|_| barrier)).is_err() {
                    break;
                }
            }
        });
        Self { stores, incomplete: BTreeMap::new(), complete, outcomes, thread }
    }

    /// Each store sends its parts in order, so checkpoints become complete in order.
    pub(crate) fn add(&mut self, barrier: Barrier, part: Prepared) -> Result<(), Error> {
        let (agreed, parts) = self.incomplete.entry(barrier.id).or_insert((barrier, Vec::new()));
        if *agreed != barrier {
            let (id, one, other) = (barrier.id, agreed.frontier, barrier.frontier);
            return Err(Error::Invalid(format!(
                "workers asked for checkpoint {id} at the frontiers {one} and {other}; all must ask for the same ones"
            )));
        }
        parts.push(part);
        if parts.len() == self.stores {
            let whole = self.incomplete.remove(&barrier.id).expect("it was just added to");
            self.complete.send(whole).expect("the thread runs until `finish`");
        }
        Ok(())
    }

    pub(crate) fn next_committed(&self) -> siltstone::Result<Option<Barrier>> {
        self.outcomes.try_recv().ok().transpose()
    }

    /// Waits for a commit that has begun, so that nothing writes to the location once the job has ended.
    pub(crate) fn finish(self) {
        drop((self.complete, self.outcomes));
        // A panic there has been printed already.
        let _ = self.thread.join();
    }
}
