//! Several engines that share the key groups, with the snapshots that they have taken.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use siltstone::engine::{
    Config, Engine, FileId, KeyGroup, KeyGroups, Manifest, PendingSnapshot, Restore, StateId, StateSpec, Tuning,
};
use siltstone::fs::MemoryFs;
use siltstone::{Budget, ManualClock};

use crate::model::{Model, State};

pub const GROUPS: u16 = 6;

pub struct Job {
    pub engines: Vec<(Engine, Vec<StateId>)>,
    pub budget: Budget,
    pub clock: ManualClock,
    fs: MemoryFs,
    tuning: Tuning,
    uploaded: HashMap<FileId, Vec<u8>>,
}

pub fn spec(state: &State) -> StateSpec {
    StateSpec::new(&state.name, state.kind).ttl(state.ttl_ms.map(|ms| Duration::from_millis(ms as u64)))
}

impl Job {
    pub fn new(budget: Budget, tuning: Tuning, now_ms: i64) -> Self {
        let (clock, fs) = (ManualClock::new(now_ms), MemoryFs::new());
        Self { engines: Vec::new(), budget, clock, fs, tuning, uploaded: HashMap::new() }
    }

    /// Replaces the engines with `count` new ones. Each numbers its new states differently.
    pub fn start(&mut self, count: u16, manifests: &[Manifest], model: &Model) {
        self.engines.clear();
        for at in 0..count {
            let groups = KeyGroups::new(at * GROUPS / count, (at + 1) * GROUPS / count - 1).unwrap();
            let mut config = Config::new(format!("work-{at}"), groups);
            (config.fs, config.clock) = (Arc::new(self.fs.clone()), Arc::new(self.clock.clone()));
            (config.budget, config.tuning) = (self.budget.clone(), self.tuning);
            let mut restore = Restore::begin(config).unwrap();
            for file in restore.adopt(manifests).unwrap() {
                restore.supply(file, "upload".as_ref(), &self.uploaded[&file.id][..]).unwrap();
            }
            let mut engine = restore.finish().unwrap();
            let rotated = model.states.iter().cycle().skip(at.into()).take(model.states.len());
            let mut ids: Vec<_> = rotated.map(|state| engine.register(&spec(state)).unwrap()).collect();
            ids.rotate_right(at.into());
            self.engines.push((engine, ids));
        }
    }

    pub fn owner(&mut self, group: u16, state: usize) -> (&mut Engine, StateId) {
        let owns = |(engine, _): &&mut (Engine, _)| engine.key_groups().contains(KeyGroup(group));
        let (engine, ids) = self.engines.iter_mut().find(owns).unwrap();
        (engine, ids[state])
    }

    pub fn register(&mut self, at: usize, state: &State) {
        self.engines.iter_mut().for_each(|(engine, ids)| ids[at] = engine.register(&spec(state)).unwrap());
    }

    pub fn upload(&mut self, pending: Vec<PendingSnapshot>) -> Vec<Manifest> {
        let mut upload = |pending: PendingSnapshot| {
            let snapshot = pending.wait().unwrap();
            for file in snapshot.manifest().files() {
                self.uploaded.entry(file.id).or_insert_with(|| {
                    let mut bytes = Vec::new();
                    let collect = |chunk: &[u8]| {
                        bytes.extend_from_slice(chunk);
                        Ok(())
                    };
                    snapshot.read_file(*file, collect).unwrap();
                    bytes
                });
            }
            Manifest::from_bytes(&snapshot.manifest().to_bytes(), "manifest").unwrap()
        };
        pending.into_iter().map(&mut upload).collect()
    }
}
