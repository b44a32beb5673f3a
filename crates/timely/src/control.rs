//! The messages between workers, and the small dataflow that carries them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use siltstone::{CheckpointId, Prepared, Ticket};
use timely::dataflow::InputHandleVec;
use timely::dataflow::operators::{Exchange, Inspect};
use timely::worker::Worker;

/// A checkpoint, which holds the effect of everything before `frontier` and of nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Barrier {
    pub(crate) id: CheckpointId,
    pub(crate) frontier: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Message {
    /// From worker 0, first of all.
    Start(Ticket),
    /// To worker 0, from each store.
    Part(Barrier, Box<Prepared>),
    /// From worker 0.
    Committed(Barrier),
    /// The sender asks for no checkpoint after this one.
    Closing(CheckpointId),
    /// The sender has delivered its output and closed its stores, so it can no longer fail.
    Closed,
    /// The worker that has stopped the job, and why.
    Stopped(usize, String),
}

pub(crate) struct Control {
    pub(crate) dataflow: usize,
    outbox: InputHandleVec<u64, (usize, Message)>,
    inbox: Rc<RefCell<VecDeque<Message>>>,
}

impl Control {
    pub(crate) fn new(worker: &mut Worker) -> Self {
        let (mut outbox, inbox) = (InputHandleVec::new(), Rc::new(RefCell::new(VecDeque::new())));
        let (received, dataflow) = (inbox.clone(), worker.next_dataflow_index());
        worker.dataflow(|scope| {
            let messages = outbox.to_stream(scope).exchange(|(to, _): &(usize, Message)| *to as u64);
            messages.inspect(move |(_, message)| received.borrow_mut().push_back(message.clone()));
        });
        Self { dataflow, outbox, inbox }
    }

    pub(crate) fn send(&mut self, workers: Range<usize>, message: &Message) {
        workers.for_each(|to| self.outbox.send((to, message.clone())));
        self.outbox.advance_to(self.outbox.time() + 1);
    }

    /// The oldest message that is `wanted`. The others stay.
    pub(crate) fn receive(&self, wanted: impl Fn(&Message) -> bool) -> Option<Message> {
        let mut inbox = self.inbox.borrow_mut();
        inbox.iter().position(wanted).and_then(|at| inbox.remove(at))
    }
}
