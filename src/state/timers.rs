//! Timers.

use super::cell::Cell;
use super::descriptor::{Descriptor, Handle, Kind, sealed};
use super::schema::Role;
use crate::error::Result;

/// Declares a set of timers, each with a key, a namespace of type `N` and a time. There may be more than fit in memory.
///
/// Set them through [`Keyed::state`](crate::Keyed::state), and fire them with [`Store::fire`](crate::Store::fire).
pub type TimerState<N = ()> = Descriptor<TimerKind, (), N>;

/// A registered [`TimerState`].
pub type TimerHandle<N = ()> = Handle<TimerKind, (), N>;

impl<N: ?Sized> TimerState<N> {
    /// Timers that are due when the watermark reaches them.
    pub const fn event_time(name: &'static str) -> Self {
        Self::of(name, TimerKind { event_time: true })
    }

    /// Timers that are due when the store's clock reaches them.
    pub const fn processing_time(name: &'static str) -> Self {
        Self::of(name, TimerKind { event_time: false })
    }
}

/// The kind of a [`TimerState`].
#[derive(Clone, Copy, Debug)]
pub struct TimerKind {
    pub(super) event_time: bool,
}

impl<C> Kind<(), C> for TimerKind {
    type View<'k> = Timers<'k>;
}

impl sealed::Kind for TimerKind {
    fn role(&self) -> Role {
        if self.event_time { Role::EventTimers } else { Role::ProcessingTimers }
    }
}

/// The timers of one key in one namespace.
#[derive(Debug)]
pub struct Timers<'k>(Cell<'k>);

impl<'k, C> sealed::View<'k, TimerKind, C> for Timers<'k> {
    #[inline(always)]
    fn new(_: TimerKind, _: C, cell: Cell<'k>) -> Self {
        Self(cell)
    }
}

impl Timers<'_> {
    /// Sets a timer. Setting it again changes nothing. One that is already due fires next time.
    #[inline]
    pub fn set(&mut self, time_ms: i64) -> Result<()> {
        self.0.writer.set_timer(self.0.state, &self.0.key()?, time_ms)
    }

    /// Cancels the timer at `time_ms`, if there is one.
    #[inline]
    pub fn cancel(&mut self, time_ms: i64) -> Result<()> {
        self.0.writer.cancel_timer(self.0.state, &self.0.key()?, time_ms)
    }
}

/// A timer that has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer<K, N = ()> {
    /// The time that it was set for.
    pub time_ms: i64,
    /// Its key.
    pub key: K,
    /// Its namespace.
    pub namespace: N,
}
