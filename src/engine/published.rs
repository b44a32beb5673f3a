//! Hands the latest value from one thread to others, which never wait for it.
//!
//! The cell holds only a weak reference, and a reader is pinned only while it upgrades that. So what epoch
//! reclamation defers is a few bytes; the value itself, with its maps and files, goes as soon as its last user does.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use crossbeam_epoch::{self as epoch, Atomic, Owned};

use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::switch_point;

pub(crate) struct Published<T> {
    /// Never null.
    latest: Atomic<Weak<T>>,
    count: AtomicU64,
}

impl<T: Send + Sync + 'static> Published<T> {
    pub(crate) fn new(value: &Arc<T>) -> Self {
        Self { latest: Atomic::new(Arc::downgrade(value)), count: AtomicU64::new(0) }
    }

    /// The caller keeps `value` alive until it has published another.
    pub(crate) fn publish(&self, value: &Arc<T>) {
        let guard = epoch::pin();
        let old = self.latest.swap(Owned::new(Arc::downgrade(value)), Ordering::AcqRel, &guard);
        // SAFETY: the swap unlinked `old`, so only threads that are pinned now can still hold it, and it is
        // destroyed only after they have all unpinned. `Weak<T>` is `Send` and `'static`.
        unsafe { guard.defer_destroy(old) };
        self.count.fetch_add(1, Ordering::Release);
    }

    /// Rises with each publication, so that a reader can tell cheaply whether to load.
    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    pub(crate) fn load(&self) -> Arc<T> {
        loop {
            let guard = epoch::pin();
            // SAFETY: the pointer is never null, and what it points to outlives every guard pinned before its swap.
            let weak = unsafe { self.latest.load(Ordering::Acquire, &guard).deref() };
            switch_point();
            // This fails only if a newer value has been published since the load.
            if let Some(value) = weak.upgrade() {
                return value;
            }
        }
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        // SAFETY: `&mut self` means that no thread is loading, and the current pointer was never deferred.
        drop(unsafe { std::mem::replace(&mut self.latest, Atomic::null()).into_owned() });
    }
}

/// `shuttle` does not see into `crossbeam-epoch`. This covers our use of it, in every order, and not its reclamation.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::sync::thread;

    #[test]
    fn a_reader_never_gets_a_value_older_than_the_count_that_it_saw() {
        shuttle::check_dfs(
            || {
                let mut latest = Arc::new(0);
                let published = Arc::new(Published::new(&latest));
                let reader = thread::spawn({
                    let published = published.clone();
                    move || (0..2).for_each(|_| assert!(published.count() <= *published.load()))
                });
                for number in 1..=3 {
                    let value = Arc::new(number);
                    published.publish(&value);
                    latest = value;
                }
                reader.join().unwrap();
                assert_eq!((published.load(), Arc::strong_count(&latest)), (Arc::new(3), 2));
            },
            None,
        );
    }
}
