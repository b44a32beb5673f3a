//! The keyed process operator.

use std::fmt;
use std::ops::{Deref, DerefMut};

use siltstone::{Key, Keyed, Store, TimerHandle, TimerState, key_group};
use timely::ExchangeData;

use crate::error::BoxError;
use crate::operator::{Emit, Logic, signed};

const TIMERS: TimerState = TimerState::event_time("timely.timers");

/// The code of a keyed operator. Keep in `self` only handles and settings: what is not in the store is lost in a crash.
pub trait Process: 'static {
    /// What records are routed by, and state belongs to.
    type Key: Key<Owned = Self::Key> + ExchangeData;
    /// A record without its key.
    type Input: ExchangeData;
    /// What it emits.
    type Output: 'static;

    /// Records come in order of time. Those of one time come in any order.
    fn on_record(
        &mut self,
        key: &Self::Key,
        record: Self::Input,
        context: &mut Context<'_, Self::Output>,
    ) -> Result<(), BoxError>;

    /// A timer fires after all records of its time, and before any later one.
    fn on_timer(&mut self, _key: &Self::Key, _context: &mut Context<'_, Self::Output>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// One key at one time. It dereferences to the key's [state](Keyed::state).
pub struct Context<'a, T> {
    keyed: Keyed<'a>,
    timers: TimerHandle,
    time: u64,
    output: &'a mut Vec<T>,
}

impl<T> Context<'_, T> {
    /// The time of the record or the timer.
    #[inline]
    pub fn time(&self) -> u64 {
        self.time
    }

    /// Sends a record downstream, at this time.
    pub fn emit(&mut self, record: T) {
        self.output.push(record);
    }

    /// Has [`Process::on_timer`] called for this key at `time`, once however often it is set. A time that has passed
    /// fires at the present one.
    pub fn set_timer(&mut self, time: u64) -> siltstone::Result<()> {
        self.keyed.state(self.timers).set(signed(time))
    }

    /// Cancels this key's timer at `time`, if there is one.
    pub fn cancel_timer(&mut self, time: u64) -> siltstone::Result<()> {
        self.keyed.state(self.timers).cancel(signed(time))
    }
}

impl<'a, T> Deref for Context<'a, T> {
    type Target = Keyed<'a>;

    fn deref(&self) -> &Keyed<'a> {
        &self.keyed
    }
}

impl<T> DerefMut for Context<'_, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.keyed
    }
}

impl<T> fmt::Debug for Context<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("time", &self.time).finish_non_exhaustive()
    }
}

/// The worker that owns `key`. One that cannot be encoded goes to worker 0, whose store says what is wrong with it.
pub(crate) fn owner<K: Key>(key: &K, workers: u16, max_parallelism: u16) -> u16 {
    key_group(key, max_parallelism).map_or(0, |group| group.subtask(workers, max_parallelism))
}

pub(crate) struct Processor<P: Process> {
    process: P,
    store: Store<P::Key>,
    timers: TimerHandle,
    time: u64,
    output: Vec<P::Output>,
}

impl<P: Process> Processor<P> {
    pub(crate) fn new(process: P, mut store: Store<P::Key>) -> Result<Self, BoxError> {
        if let Some(name) = store.event_timer_names().next() {
            return Err(format!("nothing would fire the timers {name:?}; use `Context::set_timer`").into());
        }
        Ok(Self { process, timers: store.register(TIMERS)?, store, time: 0, output: Vec::new() })
    }

    fn move_to(&mut self, time: u64, emit: Emit<P::Output>) -> siltstone::Result<()> {
        if time > self.time {
            emit(self.time, &mut self.output);
            self.time = time;
        }
        self.store.advance_watermark(signed(self.time))
    }
}

impl<P: Process> Logic for Processor<P> {
    type Key = P::Key;
    type Input = (P::Key, P::Input);
    type Output = P::Output;

    fn store(&mut self) -> &mut Store<P::Key> {
        &mut self.store
    }

    fn apply(&mut self, records: Vec<Self::Input>, _: u64, emit: Emit<P::Output>) -> Result<(), BoxError> {
        let Self { process, store, timers, time, output } = self;
        for (key, record) in records {
            let mut context = Context { keyed: store.key(&key), timers: *timers, time: *time, output };
            process.on_record(&key, record, &mut context)?;
        }
        emit(*time, output);
        Ok(())
    }

    /// Time moves from one timer to the next, so what has expired for a timer does not depend on how the frontier moves.
    fn advance(&mut self, time: u64, emit: Emit<P::Output>) -> Result<(), BoxError> {
        while self.time < time
            && let Some(due) = self.store.next_timer_ms(self.timers)?.map(i64::cast_unsigned).filter(|due| *due < time)
        {
            self.move_to(due, emit)?;
            while let Some(timer) = self.store.fire(self.timers)? {
                let (keyed, output) = (self.store.key(&timer.key), &mut self.output);
                self.process
                    .on_timer(&timer.key, &mut Context { keyed, timers: self.timers, time: self.time, output })?;
            }
        }
        Ok(self.move_to(time, emit)?)
    }
}
