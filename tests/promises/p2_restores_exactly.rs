//! Promise 2: a completed, retained checkpoint always restores exactly.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, ensure};
use siltstone::Error;

use crate::rig::{COMMITS, DATA, Job, REMOTE, Rig, WORK, interleave};
use crate::sim_fs::{Op, OpKind, SimFs};

#[derive(Clone, Copy, Debug)]
enum Step {
    Open,
    LoseWorkingDirectory,
    RunTo(u64),
    /// Starts a checkpoint, handles this many more events, and then waits for it.
    Checkpoint(u64),
    Compact,
}

const SCRIPT: &[Step] = &[
    Step::Open,
    Step::RunTo(10),
    Step::Checkpoint(0),
    Step::RunTo(16),
    Step::Checkpoint(4),
    Step::Compact,
    Step::Checkpoint(0),
    Step::RunTo(24),
    Step::Open,
    Step::RunTo(28),
    Step::Checkpoint(2),
    Step::LoseWorkingDirectory,
    Step::Open,
    Step::RunTo(34),
    Step::Checkpoint(0),
];
const SCRIPT_END: u64 = 34;

/// What a job does on finding whatever a crash has left.
const RECOVERY: &[Step] = &[Step::Open, Step::Checkpoint(0)];

struct Player {
    rig: Rig,
    job: Option<Job>,
    /// The position of the newest checkpoint that was reported complete.
    acknowledged: Arc<AtomicU64>,
}

impl Player {
    fn new(fs: &SimFs) -> Self {
        Self { rig: Rig::on(fs.clone()), job: None, acknowledged: Arc::default() }
    }

    fn play(&mut self, step: Step) -> siltstone::Result<()> {
        match (step, &mut self.job) {
            (Step::Open, _) => {
                self.job = None;
                self.job = Some(Job::open(self.rig.builder().retain(2))?);
            }
            (Step::LoseWorkingDirectory, _) => {
                self.job = None;
                self.rig.fs.delete(WORK);
            }
            (Step::RunTo(end), Some(job)) => {
                while job.position < end {
                    job.run_to(job.position + 1)?;
                    self.rig.budget.run_job(job.position as usize);
                }
            }
            (Step::Checkpoint(meanwhile), Some(job)) => {
                let (position, checkpoint) = (job.position, job.store.checkpoint(&job.position)?);
                let ran = job.run_to(position + meanwhile);
                checkpoint.wait()?;
                self.acknowledged.store(position, Ordering::Relaxed);
                ran?;
            }
            (Step::Compact, Some(job)) => job.store.compact()?,
            (_, None) => panic!("{step:?} needs an open job"),
        }
        Ok(())
    }

    fn play_all(&mut self, script: &[Step]) -> siltstone::Result<()> {
        script.iter().try_for_each(|step| self.play(*step))
    }
}

/// What a power cut left, and the least position that it must restore.
struct Cut {
    image: SimFs,
    acknowledged: u64,
    label: String,
}

/// Plays `script`, and returns `seeds` images from before each of its operations and from after the last.
fn power_cuts(fs: &SimFs, script: &[Step], acknowledged: u64, seeds: u64) -> Result<Vec<Cut>> {
    let (mut player, (sender, cuts)) = (Player::new(fs), mpsc::channel());
    player.acknowledged.store(acknowledged, Ordering::Relaxed);
    let acknowledged = player.acknowledged.clone();
    let cut = move |fs: &SimFs, op: Option<&Op>| {
        for seed in fs.ops() * seeds..(fs.ops() + 1) * seeds {
            let (image, label) = (fs.after_power_cut(seed), format!("power cut before {op:?}, seed {seed}"));
            let _ = sender.send(Cut { image, acknowledged: acknowledged.load(Ordering::Relaxed), label });
        }
    };
    let last_cut = cut.clone();
    fs.before_each(move |fs, op| {
        cut(fs, Some(op));
        Ok(())
    });
    player.play_all(script)?;
    last_cut(fs, None);
    Ok(cuts.try_iter().collect())
}

/// The acknowledged checkpoint or a later one restores, and the job can go on from it.
fn recovers(fs: SimFs, acknowledged: u64) -> Result<()> {
    let rig = Rig::on(fs);
    let mut job = Job::open(rig.builder().retain(2))?;
    ensure!(job.position >= acknowledged, "restored {} after acknowledging {acknowledged}", job.position);
    job.verify()?;
    let report = job.commit_at(job.position + 2)?;
    ensure!(report.cleanup_failure.is_none(), "{report}");
    ensure!(rig.elsewhere().restored()? == job.position, "the checkpoint after the recovery is not the newest");
    Ok(())
}

fn all_recover(cuts: Vec<Cut>) -> Result<()> {
    cuts.into_iter().try_for_each(|cut| recovers(cut.image, cut.acknowledged).context(cut.label))
}

fn script_ops() -> Result<u64> {
    let fs = SimFs::default();
    Player::new(&fs).play_all(SCRIPT)?;
    Ok(fs.ops())
}

#[test]
fn power_cut_at_every_operation() -> Result<()> {
    let cuts = power_cuts(&SimFs::default(), SCRIPT, 0, 4)?;
    assert_eq!(cuts.last().map(|cut| cut.acknowledged), Some(SCRIPT_END));
    all_recover(cuts)
}

#[test]
fn second_power_cut_at_every_operation_of_a_recovery() -> Result<()> {
    for first in power_cuts(&SimFs::default(), SCRIPT, 0, 1)?.into_iter().step_by(23) {
        power_cuts(&first.image, RECOVERY, first.acknowledged, 1).and_then(all_recover).context(first.label)?;
    }
    Ok(())
}

#[test]
fn the_sweep_notices_each_missing_sync() -> Result<()> {
    for (kind, under) in [
        (OpKind::SyncFile, DATA),
        (OpKind::SyncFile, COMMITS),
        (OpKind::SyncDir, DATA),
        (OpKind::SyncDir, COMMITS),
        (OpKind::SyncDir, ""),
    ] {
        let fs = SimFs::default();
        fs.ignore_syncs(kind, under);
        assert!(all_recover(power_cuts(&fs, SCRIPT, 0, 1)?).is_err(), "{kind:?} in {under:?} was not missed");
    }
    Ok(())
}

#[test]
fn after_one_error_at_any_operation_the_store_runs_on() -> Result<()> {
    let mut errors_seen = 0;
    for number in 0..script_ops()? {
        let fs = SimFs::default();
        fs.fail_at(number);
        let mut player = Player::new(&fs);
        for step in SCRIPT {
            let Err(error) = player.play(*step) else { continue };
            let context = || format!("{step:?} after: {error}");
            ensure!(matches!(error, Error::Io { .. }) && error.to_string().contains("injected"), context());
            errors_seen += 1;
            let acknowledged = player.acknowledged.load(Ordering::Relaxed);
            recovers(fs.after_power_cut(number), acknowledged).with_context(context)?;
            player.play(*step).with_context(context)?;
        }
        assert!(fs.ops() > number, "operation {number} was not reached");
        let restored = Rig::on(fs.after_power_cut(number)).restored();
        assert_eq!(restored.with_context(|| format!("operation {number}"))?, SCRIPT_END);
    }
    assert!(errors_seen > 100, "only {errors_seen} errors reached the caller");
    Ok(())
}

#[test]
fn lasting_errors_from_any_operation_on_lose_no_checkpoint() -> Result<()> {
    for number in 0..script_ops()? {
        let fs = SimFs::default();
        fs.fail_from(number);
        let mut player = Player::new(&fs);
        let outcome = player.play_all(SCRIPT);
        assert!(matches!(outcome, Ok(()) | Err(Error::Io { .. })), "operation {number}: {outcome:?}");
        let acknowledged = player.acknowledged.load(Ordering::Relaxed);
        drop(player);
        fs.heal();
        // The process ended and the machine did not, so the recovery builds on files that may not be durable.
        let mut next = Player::new(&fs);
        next.play_all(RECOVERY).with_context(|| format!("operation {number}"))?;
        let recommitted = next.acknowledged.load(Ordering::Relaxed);
        assert!(recommitted >= acknowledged, "operation {number}");
        recovers(fs.after_power_cut(number), recommitted).with_context(|| format!("operation {number}"))?;
    }
    Ok(())
}

/// Opens the job from another working directory, as a replacement on another machine would.
fn take_over(fs: &SimFs) -> siltstone::Result<Job> {
    Job::open(Rig::on(fs.clone()).builder_in("successor"))
}

/// A job with a checkpoint at 15 that has run on to 30, so that its next commit uploads and deletes.
fn doomed_job(rig: &Rig) -> Result<Job> {
    let mut job = rig.job_after(&[15])?;
    job.run_to(30)?;
    job.store.compact()?;
    Ok(job)
}

fn assert_fenced_for_good(rig: &Rig, mut zombie: Job) {
    let before = rig.fs.files(REMOTE);
    assert_fails!(zombie.commit_at(45), Error::Fenced { .. }, REMOTE);
    drop(zombie);
    assert_eq!(rig.fs.files(REMOTE), before);
}

#[test]
fn a_takeover_at_any_point_of_a_commit_fences_the_zombie() -> Result<()> {
    for successor_commits in [false, true] {
        let (mut acknowledged, mut fenced) = (0, 0);
        for offset in 0.. {
            let rig = Rig::new();
            let (mut zombie, fs) = (doomed_job(&rig)?, rig.fs.clone());
            let successor = move || -> siltstone::Result<_> {
                let mut job = take_over(&fs)?;
                let restored = job.position;
                if successor_commits {
                    job.commit_at(60)?;
                }
                Ok((job, restored))
            };
            let Some((outcome, successor)) = interleave(&rig.fs, offset, || zombie.commit_at(30), successor) else {
                break;
            };
            let (mut successor, restored) = successor?;
            match outcome {
                Ok(_) => {
                    assert_eq!(restored, 30, "offset {offset}: the successor missed an acknowledged checkpoint");
                    acknowledged += 1;
                }
                Err(Error::Fenced { .. }) => fenced += 1,
                Err(error) => panic!("offset {offset}: the zombie was not told that it is fenced: {error}"),
            }
            assert_fenced_for_good(&rig, zombie);
            let newest = rig.elsewhere().restored()?;
            assert!(newest == successor.position || (!successor_commits && newest == 30), "offset {offset}");

            successor.verify()?;
            let report = successor.commit_at(61)?;
            assert_eq!(rig.elsewhere().restored()?, 61);
            assert_eq!((rig.records().len(), rig.fs.files(DATA).len()), (1, report.total().files));
        }
        assert!(acknowledged > 0 && fenced > 10, "{acknowledged} acknowledged, {fenced} fenced");
    }
    Ok(())
}

#[test]
fn a_commit_at_any_point_of_a_takeover_is_either_seen_or_fenced() -> Result<()> {
    let mut positions = Vec::new();
    for offset in 0.. {
        let rig = Rig::new();
        let mut zombie = doomed_job(&rig)?;
        let commit = move || (zombie.commit_at(30), zombie);
        let Some((successor, (outcome, zombie))) = interleave(&rig.fs, offset, || take_over(&rig.fs), commit) else {
            break;
        };
        let mut successor = successor?;
        successor.verify()?;
        assert!(matches!((&outcome, successor.position), (Ok(_), 30) | (Err(Error::Fenced { .. }), 15)), "{outcome:?}");
        assert_fenced_for_good(&rig, zombie);
        positions.push(successor.position);
    }
    positions.dedup();
    assert_eq!(positions, [30, 15]);
    Ok(())
}
