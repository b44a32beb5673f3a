//! A worker as a member of its job: joining, and telling its operators and the other workers how the job ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use siltstone::Ticket;
use timely::scheduling::Activator;
use timely::worker::Worker;

use crate::committer::Committer;
use crate::control::{Control, Message};
use crate::error::Error;
use crate::operator::{End, Link};
use crate::options::Options;

pub(crate) struct Member {
    pub(crate) worker: Worker,
    pub(crate) control: Control,
    /// On worker 0.
    pub(crate) committer: Option<Committer>,
    /// By their place among the uids.
    pub(crate) operators: BTreeMap<usize, (Rc<RefCell<Link>>, Activator)>,
    /// The worker that stopped the job, and why.
    stopped: Option<(usize, String)>,
    pub(crate) closed: bool,
}

impl Member {
    pub(crate) fn new(worker: &mut Worker) -> Self {
        let (control, operators) = (Control::new(worker), BTreeMap::new());
        Self { worker: worker.clone(), control, committer: None, operators, stopped: None, closed: false }
    }

    /// Worker 0 opens the coordinator, and all wait for its ticket.
    pub(crate) fn join(&mut self, options: &Options) -> Result<Ticket, Error> {
        options.check(self.worker.peers())?;
        if self.worker.index() == 0 {
            let coordinator = options.open_coordinator()?;
            self.tell_workers(&Message::Start(coordinator.ticket().clone()));
            self.committer = Some(Committer::start(coordinator, options.uids.len() * self.worker.peers()));
        }
        loop {
            match self.control.receive(|message| matches!(message, Message::Start(_) | Message::Stopped(..))) {
                Some(Message::Start(ticket)) => return Ok(ticket),
                Some(Message::Stopped(worker, reason)) => return Err(Error::Stopped { worker, reason }),
                _ => _ = self.worker.step_or_park(None),
            }
        }
    }

    pub(crate) fn tell_workers(&mut self, message: &Message) {
        self.control.send(0..self.worker.peers(), message);
    }

    pub(crate) fn tell_operators(&self, change: impl Fn(&mut Link)) {
        for (link, activator) in self.operators.values() {
            change(&mut link.borrow_mut());
            activator.activate();
        }
    }

    pub(crate) fn check_running(&self) -> Result<(), Error> {
        self.stopped.clone().map_or(Ok(()), |(worker, reason)| Err(Error::Stopped { worker, reason }))
    }

    /// Makes the first error final, here and on the other workers.
    pub(crate) fn stop(&mut self, error: &Error) {
        if self.stopped.is_none() {
            let (worker, reason) = match error {
                Error::Stopped { worker, reason } => (*worker, reason.clone()),
                other => (self.worker.index(), other.to_string()),
            };
            self.tell_operators(|link| link.end = Some(End::Failed));
            self.tell_workers(&Message::Stopped(worker, reason.clone()));
            self.stopped = Some((worker, reason));
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if !self.closed {
            self.stop(&Error::Invalid("it dropped the job without closing it".to_owned()));
        }
        if !self.closed && !std::thread::panicking() {
            // Before the step, or the other workers would take this one's dropped inputs for complete.
            for dataflow in self.worker.installed_dataflows().into_iter().filter(|it| *it != self.control.dataflow) {
                self.worker.drop_dataflow(dataflow);
            }
            // It hands the last message to the network.
            self.worker.step();
            self.worker.drop_dataflow(self.control.dataflow);
        }
        self.committer.take().into_iter().for_each(Committer::finish);
    }
}
