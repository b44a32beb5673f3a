//! Waiting for background work. Every wait goes through here, so that a simulation can do the work in its place.

use std::sync::Arc;
use std::time::Duration;

use super::Budget;
use crate::sync::{Condvar, Mutex, MutexGuard};

/// A value that threads change and wait on.
#[derive(Default)]
pub(crate) struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
}

impl<T> Monitor<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Condvar::default() }
    }

    /// For changes that nobody waits for.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_all();
        result
    }

    /// Waits until `ready` returns something.
    pub(crate) fn wait<R>(&self, budget: &Budget, mut ready: impl FnMut(&mut T) -> Option<R>) -> R {
        let mut value = self.value.lock();
        loop {
            if let Some(result) = ready(&mut value) {
                return result;
            }
            if !budget.workers().is_simulated() {
                self.changed.wait(&mut value);
            } else {
                MutexGuard::unlocked(&mut value, || budget.workers().pause(Duration::from_millis(1)));
            }
        }
    }
}

/// A result that one thread produces and others wait for.
#[derive(Clone)]
pub(crate) struct Promise<T> {
    slot: Arc<Monitor<Slot<T>>>,
    budget: Budget,
}

struct Slot<T> {
    result: Option<T>,
    then: Option<Box<dyn FnOnce() + Send>>,
}

impl<T: Clone> Promise<T> {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { slot: Arc::new(Monitor::new(Slot { result: None, then: None })), budget: budget.clone() }
    }

    pub(crate) fn fulfil(&self, result: T) {
        self.change(|slot| slot.result = Some(result));
    }

    /// Calls `then`, which must be brief, as soon as there is a result.
    pub(crate) fn then(&self, then: impl FnOnce() + Send + 'static) {
        self.change(|slot| slot.then = Some(Box::new(then)));
    }

    fn change(&self, change: impl FnOnce(&mut Slot<T>)) {
        let then = self.slot.update(|slot| {
            change(slot);
            slot.then.take_if(|_| slot.result.is_some())
        });
        then.into_iter().for_each(|then| then());
    }

    pub(crate) fn is_fulfilled(&self) -> bool {
        self.slot.lock().result.is_some()
    }

    pub(crate) fn wait(&self) -> T {
        self.slot.wait(&self.budget, |slot| slot.result.clone())
    }
}
