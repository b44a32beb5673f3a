//! One keyed backend's engine, and the states that Java knows by number.

use std::sync::Arc;

use siltstone::engine::{Config, Engine, KeyGroups, ListCursor, Restore, StateSpec};
use siltstone::{Budget, ManualClock, Result};

use crate::batches;
use crate::commands::{self, State};
use crate::layout::Layout;
use crate::mailbox::Mailbox;
use crate::wire::malformed;

/// A buffer that has grown past this is freed after use.
const KEPT_BYTES_MAX: usize = 1 << 20;

/// A store that is gathering its files.
pub(crate) struct Opening {
    pub(crate) restore: Restore,
    clock: ManualClock,
}

impl Opening {
    /// Without `system_clock`, nothing expires until Java sets the time.
    pub(crate) fn begin(dir: String, groups: KeyGroups, budget: Budget, system_clock: bool) -> Result<Self> {
        let (mut config, clock) = (Config::new(dir, groups), ManualClock::new(i64::MIN));
        (config.budget, config.follows_clock, config.keeps_restart_files) = (budget, true, false);
        if !system_clock {
            config.clock = Arc::new(clock.clone());
        }
        Ok(Self { restore: Restore::begin(config)?, clock })
    }

    pub(crate) fn finish(self, mailbox: Mailbox) -> Result<Store> {
        let (states, cursor, reply) = Default::default();
        Ok(Store { engine: self.restore.finish()?, clock: self.clock, states, cursor, mailbox, reply })
    }
}

pub(crate) struct Store {
    pub(crate) engine: Engine,
    pub(crate) clock: ManualClock,
    states: Vec<State>,
    cursor: ListCursor,
    mailbox: Mailbox,
    /// The last reply to commands in the mailbox.
    reply: Vec<u8>,
}

impl Store {
    pub(crate) fn register(&mut self, spec: &StateSpec) -> Result<usize> {
        self.states.push(State { id: self.engine.register(spec)?, layout: Layout::of(spec)? });
        Ok(self.states.len() - 1)
    }

    /// Rewrites the state of that name, by passing each item through `convert` as Flink's bytes.
    pub(crate) fn migrate(
        &mut self,
        spec: &StateSpec,
        mut convert: impl FnMut(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let (old, new) = (Layout::of(&self.engine.state(&spec.name).ok_or_else(malformed)?)?, Layout::of(spec)?);
        let mut bytes = Vec::new();
        let migrated = self.engine.migrate(spec, |item, out| {
            bytes.clear();
            old.push(&mut bytes, item);
            let converted = convert(&bytes)?;
            let item = new.item(&converted)?;
            out.extend_from_slice(item.bytes);
            Ok(item.stamp_ms)
        });
        migrated.map(drop)
    }

    /// Runs the commands in the mailbox, and returns the length of the reply if there is one. The reply is in the
    /// mailbox if it fits.
    #[inline]
    pub(crate) fn exchange(&mut self, len: usize) -> Result<Option<usize>> {
        let Self { engine, states, cursor, mailbox, reply, .. } = self;
        let mailbox = mailbox.bytes();
        reply.clear();
        if !commands::run(&mut engine.writer(), states, cursor, mailbox.get(..len).ok_or_else(malformed)?, reply)? {
            return Ok(None);
        }
        if let Some(room) = mailbox.get_mut(..reply.len()) {
            room.copy_from_slice(reply);
        }
        Ok(Some(reply.len()))
    }

    /// Passes on a reply that did not fit the mailbox.
    pub(crate) fn take_reply<R>(&mut self, take: impl FnOnce(&[u8]) -> R) -> R {
        let taken = take(&self.reply);
        self.reply.clear();
        self.reply.shrink_to(KEPT_BYTES_MAX);
        taken
    }

    /// Like [`Self::exchange`], for commands that are too long for the mailbox or come from another thread.
    pub(crate) fn call(&mut self, commands: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut reply = Vec::new();
        let found = commands::run(&mut self.engine.writer(), &self.states, &mut self.cursor, commands, &mut reply)?;
        Ok(found.then_some(reply))
    }

    pub(crate) fn keys(&mut self, states: &[i32], namespace: Option<Vec<u8>>) -> Result<i64> {
        let id = |number: &i32| self.states.get(*number as usize).map(|state| state.id).ok_or_else(malformed);
        let ids = states.iter().map(id).collect::<Result<Vec<_>>>()?;
        batches::of_rows(self.engine.rows_of_any(&ids)?, namespace)
    }

    /// In the order of `StoreMetrics.NAMES`.
    pub(crate) fn stats(&self) -> Vec<i64> {
        let stats = self.engine.stats();
        let totals = stats.totals;
        let stalls = [
            totals.stalled_for_flush,
            totals.stalled_for_compaction,
            totals.stalled_for_memory,
            totals.stalled_for_maps,
        ];
        let sizes = [stats.files, stats.runs, stats.memtable_bytes, stats.cache_bytes].map(|it| it as u64);
        let counts = [stats.file_bytes, totals.flushed_bytes, totals.compacted_bytes, totals.expired_entries];
        [sizes, counts, stalls.map(|it| it.as_millis() as u64)].as_flattened().iter().map(|it| *it as i64).collect()
    }
}
