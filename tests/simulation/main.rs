//! Seeded histories of whole jobs, with faults, against a model.
//!
//! `SILTSTONE_SEEDS=FROM..TO` runs other seeds. A failure prints its seed, and replays from it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[allow(unused_macros)]
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/seeds.rs"]
mod seeds;
#[path = "../support/sim_fs.rs"]
mod sim_fs;
#[path = "../support/typed/mod.rs"]
mod typed;
#[path = "../support/world/mod.rs"]
mod world;

mod history;

use std::collections::BTreeSet;
use std::sync::mpsc;

use history::{Event, History, Weather};

#[test]
fn jobs_match_the_model_through_faults_zombies_and_rescales() {
    seeds::each(0..24, |seed| History::new(seed, seed, Weather::Faults).play().unwrap());
}

#[test]
fn the_histories_reach_each_kind_of_trouble() {
    use Event::*;
    let mut seen = BTreeSet::new();
    for seed in 0..6 {
        let mut history = History::new(seed, seed, Weather::Faults);
        history.play().unwrap();
        seen.append(&mut history.seen);
    }
    assert_eq!(seen, BTreeSet::from([Overlap, Abort, Rescale, IoError, PowerCut, Fencing]));
}

#[test]
fn settings_and_timing_never_change_an_answer() {
    seeds::each(0..4, |seed| {
        let outcomes = [0, 1, 2, 3].map(|variant| {
            let mut history = History::new(seed, seed * 4 + variant, Weather::Calm);
            history.play().unwrap();
            (history.checkpointed(), history.world.rig.fs.ops())
        });
        // Each answer was the model's, so equal models mean equal answers.
        assert!(outcomes.iter().all(|(models, _)| *models == outcomes[0].0));
        assert!(outcomes.iter().any(|(_, ops)| *ops != outcomes[0].1), "the settings made no difference");
    });
}

#[test]
fn a_seed_replays_the_same_file_operations() {
    seeds::each(0..3, |seed| {
        let [first, second] = [(); 2].map(|()| {
            let (sender, ops) = mpsc::channel();
            History::new(seed, seed, Weather::Faults).traced(sender).play().unwrap();
            Vec::from_iter(ops.try_iter())
        });
        assert!(first.len() > 100);
        first.iter().zip(&second).for_each(|(first, second)| assert_eq!(first, second));
        assert_eq!(first.len(), second.len());
    });
}
