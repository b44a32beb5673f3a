//! One worker's part of a job: it builds the operators, starts checkpoints and passes on what becomes of them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use siltstone::{CheckpointId, OperatorListHandle, OperatorListState, Preparation, Store, Ticket};
use timely::dataflow::StreamVec;
use timely::dataflow::channels::pact::{Exchange, ParallelizationContract, Pipeline};
use timely::worker::Worker;

use crate::control::{Barrier, Message};
use crate::error::{BoxError, Error};
use crate::member::Member;
use crate::operator::{self, End, Link, Logic};
use crate::options::Options;
use crate::process::{Process, Processor, owner};
use crate::sink::{Batch, Sink};

/// Timely does not wake a worker when an upload or a commit ends.
const POLL: Duration = Duration::from_millis(2);
const FRONTIER: OperatorListState<u64> = OperatorListState::union("frontier");

/// The stateful operators of one worker, and their checkpoints. Times are milliseconds of event time.
///
/// Step the worker through the job, and end with [`Self::close`]. An error from any method stops the job on all
/// workers, and so does dropping it unclosed. A stopped job removes its worker's dataflows when it is dropped.
pub struct Job {
    /// Holds this worker's source position, and the frontier that goes with it.
    sources: Store<()>,
    frontier: OperatorListHandle<u64>,
    uploads: VecDeque<(Barrier, Preparation)>,
    member: Member,
    options: Options,
    ticket: Ticket,
    start: Barrier,
    asked: Barrier,
    committed: Barrier,
    /// The last checkpoint of the workers that are closing.
    final_id: Option<CheckpointId>,
    closed_workers: usize,
}

impl Job {
    /// Joins the other workers, which must all make this call, and restores the source positions.
    pub fn open(worker: &mut Worker, options: Options) -> Result<Self, Error> {
        let mut member = Member::new(worker);
        let opened = member.join(&options).and_then(|ticket| {
            let mut sources = options.store(worker, 0, &ticket).open()?;
            let frontier = sources.register_list(FRONTIER)?;
            let resumed_at = sources.list(frontier).to_vec()?.pop().unwrap_or(0);
            Ok((Barrier { id: ticket.last_id(), frontier: resumed_at }, ticket, sources, frontier))
        });
        let (start, ticket, sources, frontier) = opened.inspect_err(|error| member.stop(error))?;
        let (uploads, asked, committed, (final_id, closed_workers)) = (VecDeque::new(), start, start, (None, 0));
        Ok(Self {
            sources,
            frontier,
            uploads,
            member,
            options,
            ticket,
            start,
            asked,
            committed,
            final_id,
            closed_workers,
        })
    }

    /// The frontier of the checkpoint that the job started from, or 0. Sources go on from this time.
    pub fn resumed_at(&self) -> u64 {
        self.start.frontier
    }

    /// The source positions in that checkpoint: one from each worker that took it, which may be more or fewer than now.
    pub fn positions<P: Serialize + DeserializeOwned>(&mut self) -> Result<Vec<P>, Error> {
        self.attempt(|job| Ok(job.sources.positions()?))
    }

    /// The frontier of the newest committed checkpoint. No crash takes back input or output from before it.
    pub fn committed(&self) -> u64 {
        self.committed.frontier
    }

    /// Adds a keyed operator, which gets each pair of `input` on the worker that owns its key. `open` registers the
    /// operator's states in the restored store. Their TTL is in event time.
    pub fn process<'scope, P: Process>(
        &mut self,
        input: StreamVec<'scope, u64, (P::Key, P::Input)>,
        uid: &str,
        open: impl FnOnce(&mut Store<P::Key>) -> Result<P, BoxError>,
    ) -> Result<StreamVec<'scope, u64, P::Output>, Error> {
        let (workers, groups) = (self.member.worker.peers() as u16, self.options.max_parallelism);
        let by_key = Exchange::new(move |(key, _): &(P::Key, P::Input)| owner(key, workers, groups).into());
        self.add(input, by_key, uid, |job, place| {
            let mut store = job.options.store(&job.member.worker, place, &job.ticket).ttl_in_event_time().open()?;
            Processor::new(open(&mut store)?, store)
        })
    }

    /// Holds `input` until the checkpoint that covers it is committed, and then calls `deliver` with it.
    pub fn sink<T: Serialize + DeserializeOwned + 'static>(
        &mut self,
        input: StreamVec<'_, u64, T>,
        uid: &str,
        deliver: impl FnMut(Batch<'_, T>) -> Result<(), BoxError> + 'static,
    ) -> Result<(), Error> {
        let output = self.add(input, Pipeline, uid, |job, place| {
            let (worker, groups) = (&job.member.worker, job.options.max_parallelism);
            let is_own = |shard: &u32| usize::from(owner(shard, worker.peers() as u16, groups)) == worker.index();
            let shard = (0..=u32::MAX).find(is_own).expect("each worker has a key group");
            Ok(Sink::new(deliver, job.options.store(worker, place, &job.ticket).open()?, shard)?)
        });
        output.map(drop)
    }

    fn add<'scope, L: Logic>(
        &mut self,
        input: StreamVec<'scope, u64, L::Input>,
        pact: impl ParallelizationContract<u64, Vec<L::Input>>,
        uid: &str,
        open: impl FnOnce(&Self, usize) -> Result<L, BoxError>,
    ) -> Result<StreamVec<'scope, u64, L::Output>, Error> {
        self.attempt(|job| {
            let refuse = |problem: &str| Err(Error::Invalid(format!("the uid {uid:?} {problem}")));
            let place = match job.options.uids.iter().position(|listed| listed == uid) {
                None | Some(0) => return refuse("is not among those given to `Options::new`"),
                Some(place) if job.member.operators.contains_key(&place) => return refuse("is used twice"),
                Some(place) => place,
            };
            let logic = open(job, place).map_err(Error::in_operator(uid))?;
            let link = Rc::new(RefCell::new(Link { committed: Some(job.start), ..Link::default() }));
            let (output, activator) = operator::build(input, pact, uid, (logic, job.start), link.clone());
            job.member.operators.insert(place, (link, activator));
            Ok(output)
        })
    }

    /// Starts a checkpoint of everything before `frontier`. `position` is where this worker's sources resume: at their
    /// first record of that time or later. `u64::MAX` ends the stream and fires all timers. It returns at once, unless
    /// eight checkpoints are uploading already.
    ///
    /// All workers must ask for the same frontiers, each before its inputs advance beyond that one.
    pub fn checkpoint<P>(&mut self, frontier: u64, position: &P) -> Result<(), Error>
    where
        P: Serialize + DeserializeOwned + 'static,
    {
        self.attempt(|job| {
            for (place, uid) in job.options.uids.iter().enumerate().skip(1) {
                let unbuilt =
                    || Error::Invalid(format!("the uid {uid:?} is listed, but no operator was built with it"));
                let reached = job.member.operators.get(&place).ok_or_else(unbuilt)?.0.borrow().frontier;
                job.check_ahead(frontier, reached)?;
            }
            job.check_ahead(frontier, job.asked.frontier)?;
            let barrier = Barrier { id: CheckpointId(job.asked.id.0 + 1), frontier };
            job.sources.list(job.frontier).set([frontier])?;
            job.uploads.push_back((barrier, job.sources.prepare(barrier.id, position)?));
            job.member.tell_operators(|link| link.barriers.push_back(barrier));
            job.want(frontier);
            job.asked = barrier;
            Ok(())
        })
    }

    fn want(&self, time: u64) {
        self.member.tell_operators(|link| link.wanted = link.wanted.max(time));
    }

    fn check_ahead(&self, frontier: u64, reached: u64) -> Result<(), Error> {
        if frontier < reached {
            return Err(Error::Invalid(format!(
                "a checkpoint at {frontier} is too late, since the job has reached {reached}; ask before the inputs advance"
            )));
        }
        Ok(())
    }

    /// Steps the worker once, and moves checkpoints along.
    pub fn step(&mut self) -> Result<(), Error> {
        self.step_or_park(Duration::ZERO)
    }

    /// Steps once, and then until this worker's operators have applied everything before `time`. Waiting for a time a
    /// little behind the inputs bounds the records in flight.
    pub fn step_until(&mut self, time: u64) -> Result<(), Error> {
        self.want(time);
        self.step()?;
        while self.member.operators.values().any(|(link, _)| link.borrow().frontier < time) {
            self.step_or_park(POLL)?;
        }
        Ok(())
    }

    /// Waits until the last checkpoint is committed and all sinks have had its output, and closes the stores.
    /// The inputs must have reached that checkpoint's frontier. What came after it is discarded, as in a crash.
    pub fn close(mut self) -> Result<(), Error> {
        self.member.tell_workers(&Message::Closing(self.asked.id));
        self.step()?;
        while self.committed != self.asked {
            self.step_or_park(POLL)?;
        }
        self.step()?;
        self.member.tell_operators(|link| link.end = Some(End::Closed));
        self.member.tell_workers(&Message::Closed);
        // A worker that fails leaves its dataflows unfinished, and Timely would keep this one waiting for them.
        while self.closed_workers < self.member.worker.peers() {
            self.step_or_park(POLL)?;
        }
        self.member.closed = true;
        Ok(())
    }

    fn step_or_park(&mut self, limit: Duration) -> Result<(), Error> {
        self.attempt(|job| {
            job.member.worker.step_or_park(Some(limit));
            job.send_parts()?;
            job.receive()
        })
    }

    fn send_parts(&mut self) -> Result<(), Error> {
        let Member { control, operators, .. } = &mut self.member;
        let mut send = |uploads: &mut VecDeque<(Barrier, Preparation)>| {
            while let Some((barrier, upload)) = uploads.pop_front_if(|(_, upload)| upload.is_finished()) {
                control.send(0..1, &Message::Part(barrier, Box::new(upload.wait()?)));
            }
            Ok(())
        };
        for (link, _) in operators.values() {
            let link = &mut *link.borrow_mut();
            link.failure.take().map_or_else(|| send(&mut link.uploads), Err)?;
        }
        send(&mut self.uploads)
    }

    fn receive(&mut self) -> Result<(), Error> {
        while let Some(message) = self.member.control.receive(|_| true) {
            match (message, &mut self.member.committer) {
                (Message::Part(barrier, part), Some(committer)) => committer.add(barrier, *part)?,
                (Message::Committed(barrier), _) => {
                    self.committed = barrier;
                    self.member.tell_operators(|link| link.committed = Some(barrier));
                }
                (Message::Closing(id), _) => self.final_id = Some(self.final_id.map_or(id, |other| other.min(id))),
                (Message::Closed, _) => self.closed_workers += 1,
                (Message::Stopped(worker, reason), _) => return Err(Error::Stopped { worker, reason }),
                (Message::Start(_) | Message::Part(..), _) => unreachable!("there is one start, and one committer"),
            }
        }
        while let Some(committer) = &self.member.committer
            && let Some(barrier) = committer.next_committed()?
        {
            self.member.tell_workers(&Message::Committed(barrier));
        }
        if self.final_id.is_some_and(|id| id < self.asked.id) {
            let at = self.asked.frontier;
            return Err(Error::Invalid(format!("another worker has closed without asking for the checkpoint at {at}")));
        }
        Ok(())
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.member.check_running()?;
        work(self).inspect_err(|error| self.member.stop(error))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("resumed_at", &self.resumed_at())
            .field("committed", &self.committed())
            .finish_non_exhaustive()
    }
}
