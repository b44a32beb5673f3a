//! The Timely operator around a store.
//!
//! It keeps records back until the frontier has passed them, and then applies them in order of time. So there is always
//! a time before which everything has been applied and from which nothing has, and a checkpoint is that moment in
//! every operator. Nothing needs aligning, and no record in flight is saved.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use siltstone::{Key, Preparation, Store};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::ParallelizationContract;
use timely::dataflow::operators::Operator;
use timely::scheduling::Activator;

use crate::control::Barrier;
use crate::error::{BoxError, Error};

/// Sends records downstream at a time, and leaves the vector empty.
pub(crate) type Emit<'a, T> = &'a mut dyn FnMut(u64, &mut Vec<T>);

/// A time as the store takes it. The store's own end of time would leave TTL wherever the frontier last was.
#[inline]
pub(crate) fn signed(time: u64) -> i64 {
    time.min(i64::MAX as u64 - 1).cast_signed()
}

/// What an operator does with its store.
pub(crate) trait Logic: 'static {
    type Key: Key + 'static;
    type Input: 'static;
    type Output: 'static;

    fn store(&mut self) -> &mut Store<Self::Key>;

    /// Applies records of the time that [`Self::advance`] was last given. `epoch` is the last checkpoint's frontier.
    fn apply(&mut self, records: Vec<Self::Input>, epoch: u64, emit: Emit<Self::Output>) -> Result<(), BoxError>;

    /// No record before `time` is left.
    fn advance(&mut self, _time: u64, _emit: Emit<Self::Output>) -> Result<(), BoxError> {
        Ok(())
    }

    /// The checkpoint at `frontier` is committed, or has been restored.
    fn committed(&mut self, _frontier: u64) -> Result<(), BoxError> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Closed,
    Failed,
}

/// What an operator and its job tell each other.
#[derive(Default)]
pub(crate) struct Link {
    /// From the job: checkpoints to take.
    pub(crate) barriers: VecDeque<Barrier>,
    /// From the job: the newest commit, until the operator has acted on it.
    pub(crate) committed: Option<Barrier>,
    /// From the job: how far to go once the input has ended. Closed inputs alone fire no timer, since they may only
    /// mean that the job is being suspended.
    pub(crate) wanted: u64,
    /// From the job: how it has ended. The operator then closes its store, and discards whatever else comes.
    pub(crate) end: Option<End>,
    /// From the operator: all before this time is applied.
    pub(crate) frontier: u64,
    pub(crate) uploads: VecDeque<(Barrier, Preparation)>,
    pub(crate) failure: Option<Error>,
}

struct Running<L: Logic> {
    logic: L,
    waiting: BTreeMap<u64, Vec<Vec<L::Input>>>,
    /// The last checkpoint that the store has prepared, or the one that it started from.
    last: Barrier,
}

impl<L: Logic> Running<L> {
    fn run(&mut self, link: &mut Link, frontier: u64, emit: Emit<L::Output>) -> Result<(), BoxError> {
        if self.waiting.contains_key(&u64::MAX) {
            return Err("it got a record at time u64::MAX, which stands for the end of the stream".into());
        }
        if let Some(barrier) = link.committed.take() {
            self.logic.store().notify_committed(barrier.id);
            self.logic.committed(barrier.frontier)?;
        }
        while let Some(barrier) = link.barriers.pop_front_if(|barrier| barrier.frontier <= frontier) {
            self.apply_before(barrier.frontier, emit)?;
            link.uploads.push_back((barrier, self.logic.store().prepare(barrier.id, &barrier.frontier)?));
            self.last = barrier;
        }
        link.frontier = frontier;
        self.apply_before(frontier, emit)
    }

    fn apply_before(&mut self, limit: u64, emit: Emit<L::Output>) -> Result<(), BoxError> {
        while let Some(first) = self.waiting.first_entry().filter(|first| *first.key() < limit) {
            let (time, batches) = first.remove_entry();
            if time < self.last.frontier {
                let from = self.last.frontier;
                return Err(format!(
                    "it got a record at time {time}, but has resumed at {from}; start each source at `Job::resumed_at`"
                )
                .into());
            }
            self.logic.advance(time, emit)?;
            batches.into_iter().try_for_each(|records| self.logic.apply(records, self.last.frontier, emit))?;
        }
        self.logic.advance(limit, emit)
    }
}

/// Adds the operator to the dataflow of `input`. The activator makes it look at its link.
pub(crate) fn build<'scope, L: Logic>(
    input: StreamVec<'scope, u64, L::Input>,
    pact: impl ParallelizationContract<u64, Vec<L::Input>>,
    uid: &str,
    (logic, start): (L, Barrier),
    link: Rc<RefCell<Link>>,
) -> (StreamVec<'scope, u64, L::Output>, Activator) {
    let (scope, mut activator) = (input.scope(), None);
    let output = input.unary_frontier(pact, uid, |capability, info| {
        activator = Some(scope.activator_for(info.address));
        let (uid, mut capability) = (uid.to_owned(), Some(capability));
        let mut running = Some(Running { logic, waiting: BTreeMap::new(), last: start });
        move |(input, frontier), output| {
            input.for_each(|stamp, records| {
                if let (Some(running), Some(time)) = (&mut running, stamp.least()) {
                    running.waiting.entry(*time).or_default().push(std::mem::take(records));
                }
            });
            let link = &mut *link.borrow_mut();
            running.take_if(|_| link.end.is_some());
            // Until the job is closed, the capability keeps Timely from dropping the operator with its store. After
            // a failure it holds back what is downstream, so that nothing there acts on partial input.
            capability.take_if(|_| link.end == Some(End::Closed));
            let (Some(operator), Some(capability)) = (&mut running, &mut capability) else { return };
            let frontier = frontier.frontier().first().copied().filter(|time| *time < u64::MAX);
            let frontier = frontier.unwrap_or(link.wanted.max(link.frontier));
            let mut emit = |time: u64, records: &mut Vec<L::Output>| {
                if !records.is_empty() {
                    output.session(&capability.delayed(&time)).give_container(records);
                    records.clear();
                }
            };
            match operator.run(link, frontier, &mut emit) {
                Ok(()) => capability.downgrade(&frontier),
                Err(error) => (link.failure, running) = (Some(Error::in_operator(&uid)(error)), None),
            }
        }
    });
    (output, activator.expect("Timely calls the constructor at once"))
}
