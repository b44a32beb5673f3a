//! The writer as other threads reach it.
//!
//! It sits behind a lock that only the writer ever waits for. Other threads try it, to relieve an idle engine of
//! memory or of files that have been replaced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::background::Shared;
use super::catalog::Catalog;
use super::writer::Writer;
use crate::budget::{Holding, Member, Reclaimed};
use crate::sync::Mutex;

/// An engine that nobody has used for this many ticks gives up all its memory before a busy one gives any.
const IDLE_TICKS: u32 = 3;

pub(super) struct Slot {
    pub(super) writer: Mutex<Writer>,
    shared: Arc<Shared>,
    pub(super) activity: Arc<Activity>,
}

/// What a writer tells others without being locked.
#[derive(Default)]
pub(super) struct Activity {
    pub(super) cache_bytes: AtomicUsize,
    pub(super) memtable_bytes: AtomicUsize,
    /// Since it was last used.
    pub(super) ticks: AtomicU32,
}

impl Slot {
    pub(super) fn new(shared: &Arc<Shared>, catalog: Arc<Catalog>) -> Arc<Self> {
        let activity = Arc::<Activity>::default();
        let writer = Mutex::new(Writer::new(shared, catalog, activity.clone()));
        let slot = Arc::new(Self { writer, shared: shared.clone(), activity });
        let weak = shared.slot.get_or_init(|| Arc::downgrade(&slot));
        shared.budget().join(weak.clone());
        slot
    }

    /// Makes an idle writer let go of the memtables and files that a new version has replaced.
    pub(super) fn release_replaced(&self) {
        let released = self.writer.try_lock().and_then(|mut writer| writer.refresh());
        drop(released);
    }

    pub(super) fn tick(&self) {
        if let Some(mut writer) = self.writer.try_lock() {
            writer.notice_next_use();
            self.activity.ticks.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Member for Slot {
    fn holding(&self) -> Holding {
        let idle = self.activity.ticks.load(Ordering::Relaxed) > IDLE_TICKS;
        let Activity { cache_bytes, memtable_bytes, .. } = &*self.activity;
        Holding { idle, bytes: cache_bytes.load(Ordering::Relaxed) + memtable_bytes.load(Ordering::Relaxed) }
    }

    fn try_reclaim(&self) -> Reclaimed {
        let writer = self.writer.try_lock().filter(|_| self.shared.dir.is_running());
        writer.map_or(Reclaimed::Nothing, |mut writer| match writer.reclaim() {
            // Nobody else waits for a flush that keeps failing.
            Reclaimed::Soon if self.shared.flush_has_failed() => Reclaimed::Nothing,
            reclaimed => reclaimed,
        })
    }

    fn shed_files(&self) {
        self.shared.compact_while(|_| self.shared.budget().maps().is_used_up());
    }
}
