//! The life of one job. Each stage starts on the files that the one before has left.

use anyhow::{Result, ensure};
use fastrand::Rng;
use siltstone::Cleanup;
use siltstone::engine::Tuning;

use crate::fault::Sweep;
use crate::rig::{COMMITS, DATA, WORK};
use crate::sim_fs::OpKind;
use crate::typed::Mix;
use crate::world::Layout::{Alone, Subtasks};
use crate::world::Source::{self, Newest, Oldest};
use crate::world::Step::{self, *};
use crate::world::{SAVED, Settings, World};

/// Its name, what leads up to it, and the steps that are swept. A recovery repeats the first of those.
type Stage = (&'static str, &'static [Step], &'static [Step]);

const STAGES: &[Stage] = &[
    ("first checkpoint", &[], &[Open(Alone, Newest), SetTtl(1, Some(30)), SetTtl(2, Some(2000)), Work(40), Checkpoint]),
    (
        "compaction, overlap and retention",
        &[],
        &[Open(Alone, Newest), Work(15), Begin, Work(8), Begin, Commit, Begin, Abort, Commit, Compact, Checkpoint],
    ),
    ("restore and savepoint", &[LoseWorkingFiles], &[Open(Alone, Newest), Work(8), Savepoint]),
    ("scaling out", &[], &[Open(Subtasks(2), Newest), Work(15), Begin, Work(5), Begin, Commit, Commit, Compact]),
    ("rollback and cleanup", &[], &[Open(Subtasks(2), Oldest), Work(8), Savepoint, CleanUp(Cleanup::Orphans)]),
    ("rescale from a savepoint", &[LoseCheckpoints], &[Open(Subtasks(3), Source::Savepoint), Checkpoint, Idle(1)]),
    ("scaling in and takeover", &[], &[Open(Subtasks(1), Newest), Work(8), Begin, Idle(1), CleanUp(Cleanup::TakeOver)]),
];

/// What shows that the stages reach each kind of work.
const SIGNS: &[(&str, OpKind, &str)] = &[
    ("flush", OpKind::Write, WORK),
    ("compaction", OpKind::Remove, WORK),
    ("checkpoint", OpKind::Rename, COMMITS),
    ("retention", OpKind::Remove, DATA),
    ("savepoint", OpKind::Rename, SAVED),
    ("restore", OpKind::Read, DATA),
    ("start from a savepoint", OpKind::Read, SAVED),
];

pub fn sweeps() -> Result<Vec<Sweep>> {
    let mut tuning = Tuning::TINY;
    (tuning.memtable_bytes_max, tuning.file_bytes_max, tuning.step_bytes) = (1000, 2500, 2500);
    let mix = Mix { keys: 8, map_keys: 10, timer_share: 15, timer_span_ms: 300 };
    let settings = Settings { mix, key_groups: 6, tuning, budget_bytes: 64 << 20 };
    let (mut world, mut sweeps) = (World::new(settings, Rng::with_seed(1), Rng::with_seed(2)), Vec::new());
    for (name, before, steps) in STAGES {
        world.play_all(before)?;
        let (sweep, after) = Sweep::record((*name).to_owned(), &world, steps.to_vec())?;
        sweeps.push(sweep);
        world = after;
    }
    for (work, kind, under) in SIGNS {
        let mut ops = sweeps.iter().flat_map(|sweep| &sweep.ops);
        ensure!(ops.any(|op| op.kind == *kind && op.path.starts_with(under)), "no stage has a {work}");
    }
    Ok(sweeps)
}
