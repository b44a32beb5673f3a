//! Writes a changed copy of a checkpoint as a savepoint.
//!
//! An operator that is only renamed keeps its files. Otherwise its live entries go through new engines, so that what
//! was dropped is in no file of the savepoint.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::saved::{Saved, SavedOperator};
use crate::checkpoint::{CheckpointInfo, Location, Part, SavepointWriter, Subtask};
use crate::engine::{Config, Engine, Item, KeyGroups, RowKey, RowKind, StateId, StateSpec};
use crate::error::{Error, Result};
use crate::fs::ManualClock;
use crate::state::{Entry, Request, Role, View};

/// The changes for [`Saved::rewrite`]. Each names its operator by the uid that it is stored with.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Rewrite(BTreeMap<String, Changes>);

#[derive(Clone, Debug, Default)]
struct Changes {
    uid: Option<String>,
    dropped: BTreeSet<String>,
    max_parallelism: Option<u16>,
}

impl Rewrite {
    fn change(mut self, uid: &str, change: impl FnOnce(&mut Changes)) -> Self {
        change(self.0.entry(uid.to_owned()).or_default());
        self
    }

    /// Leaves out a keyed state or an operator state.
    pub fn drop_state(self, uid: &str, state: &str) -> Self {
        self.change(uid, |it| _ = it.dropped.insert(state.to_owned()))
    }

    /// Gives an operator another uid.
    pub fn rename(self, uid: &str, new_uid: &str) -> Self {
        self.change(uid, |it| it.uid = Some(new_uid.to_owned()))
    }

    /// Deals an operator's keys out to another number of key groups.
    pub fn max_parallelism(self, uid: &str, key_groups: u16) -> Self {
        self.change(uid, |it| it.max_parallelism = Some(key_groups))
    }
}

impl Changes {
    fn subtask(&self, old: &Subtask) -> Subtask {
        let uid = self.uid.as_ref().unwrap_or(&old.uid).clone();
        Subtask { uid, max_parallelism: self.max_parallelism.unwrap_or(old.max_parallelism), ..*old }
    }

    /// A part as it will be, but for its keyed state.
    fn apply(&self, part: &Part) -> Part {
        let mut part = part.clone();
        part.subtask = self.subtask(&part.subtask);
        part.contents.operator_states.retain(|state| !self.dropped.contains(&state.name));
        Arc::make_mut(&mut part.contents.reading).queryable.retain(|name| !self.dropped.contains(name));
        part
    }

    /// Returns whether the keyed state changes.
    fn check(&self, parts: &[Part]) -> Result<bool> {
        let (SavedOperator { uid, states, subtasks, .. }, old) = (SavedOperator::of(parts)?, &parts[0].subtask);
        let others = subtasks.iter().flat_map(|subtask| &subtask.operator_states).map(|state| &state.info);
        let names = BTreeSet::from_iter(states.iter().chain(others).map(|state| &state.name));
        if let Some(name) = self.dropped.iter().find(|name| !names.contains(name)) {
            return Err(Error::Invalid(format!("operator {uid:?} has no state {name:?}; its states are {names:?}")));
        }
        let new = self.subtask(old);
        new.key_groups()?;
        let regroups = new.max_parallelism != old.max_parallelism;
        if regroups && parts.len() != usize::from(old.parallelism) {
            return Err(Error::Invalid(format!("operator {uid:?} is stored with only some of its key groups")));
        }
        Ok(regroups || states.iter().any(|state| self.dropped.contains(&state.name)))
    }
}

impl Saved {
    /// Like [`Self::savepoint`], with `rewrite`'s changes. `scratch` needs room for an operator's state twice.
    pub fn rewrite(&self, rewrite: &Rewrite, target: impl Into<Location>, scratch: &Path) -> Result<CheckpointInfo> {
        rewrite.0.keys().try_for_each(|uid| self.parts(uid).map(drop))?;
        let (unchanged, mut uids, mut plan) = (Changes::default(), HashSet::new(), Vec::new());
        for parts in self.opened.operators() {
            let changes = rewrite.0.get(&parts[0].subtask.uid).unwrap_or(&unchanged);
            if let Some(uid) = uids.replace(changes.subtask(&parts[0].subtask).uid) {
                return Err(Error::Invalid(format!("two operators would have the uid {uid:?}")));
            }
            plan.push((parts, changes, changes.check(parts)?));
        }
        let mut writer = self.opened.writer(&target.into())?;
        for (parts, changes, changes_rows) in plan {
            let new_parts = parts.iter().map(|part| changes.apply(part)).collect();
            if changes_rows {
                let view = self.fetch(&parts[0].subtask.uid, None, &scratch.join("old"))?;
                self.copy_rows(&view, &changes.dropped, new_parts, scratch, &mut writer)?;
            } else {
                self.opened.copy(new_parts, &mut writer)?;
            }
        }
        writer.finish()
    }

    fn copy_rows(
        &self,
        view: &View,
        dropped: &BTreeSet<String>,
        parts: Vec<Part>,
        scratch: &Path,
        writer: &mut SavepointWriter,
    ) -> Result<()> {
        let kept =
            |spec: StateSpec| Some(StateSpec { clean_up: false, ..spec }).filter(|it| !dropped.contains(&it.name));
        let specs = Vec::from_iter(view.snapshot().states().into_iter().map(kept));
        let (clock, budget) = (Arc::new(ManualClock::new(view.snapshot().time_ms())), &self.opened.transfers.budget);
        let mut targets = Vec::new();
        for Part { subtask, .. } in &parts {
            let config = Config::new(scratch.join(format!("new-{}", subtask.index)), subtask.key_groups()?);
            let mut engine = Engine::new(Config { clock: clock.clone(), budget: budget.clone(), ..config })?;
            let register = |spec: &Option<StateSpec>| spec.as_ref().map(|spec| engine.register(spec)).transpose();
            let ids = specs.iter().map(register).collect::<Result<Vec<_>>>()?;
            targets.push((engine.key_groups(), engine, ids));
        }
        let max_parallelism = parts[0].subtask.max_parallelism;
        view.scan(
            |state| specs[state].is_some(),
            |entry| {
                let group = Request::new("", entry.key, &[]).group(max_parallelism);
                let at = targets.partition_point(|(groups, ..): &(KeyGroups, _, _)| groups.last() < group);
                let outside = || Error::Incompatible(format!("a key of {:?} is in the wrong key group", view.uid()));
                let (_, engine, ids) = targets.get_mut(at).ok_or_else(outside)?;
                let Some(id) = ids[entry.state].filter(|_| !entry.expired) else { return Ok(()) };
                put(
                    engine,
                    id,
                    view.states()[entry.state].role,
                    &RowKey::new(group, entry.key, entry.namespace)?,
                    entry,
                )
            },
        )?;
        for (Part { subtask, contents, .. }, (_, mut engine, _)) in parts.into_iter().zip(targets) {
            engine.settle()?;
            writer.upload(subtask, contents, &engine.snapshot()?.wait()?)?;
        }
        Ok(())
    }
}

fn put(engine: &mut Engine, state: StateId, role: Role, row: &RowKey<'_>, entry: Entry<'_>) -> Result<()> {
    let (mut writer, item) = (engine.writer(), Item { bytes: entry.value, stamp_ms: entry.time_ms });
    match role.rows() {
        _ if role.is_timers() => writer.set_timer(state, row, entry.time_ms.unwrap_or_default()),
        RowKind::Value => writer.put(state, row, item),
        RowKind::List => writer.append(state, row, item),
        RowKind::Map => writer.map_put(state, row, entry.map_key.unwrap_or_default(), item),
    }
}
