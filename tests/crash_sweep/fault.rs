//! One fault at one operation, and what must hold afterwards.

use std::io::ErrorKind;
use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use crate::rig::DATA;
use crate::sim_fs::{Op, OpKind, SimFs};
use crate::world::{Layout, Source, Step, World, is_io_error};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Unsynced bytes and names are kept, lost or torn.
    PowerCut,
    /// One operation fails.
    Error,
    /// All operations fail until the process has ended. The next one builds on files that may not be durable.
    LastingErrors,
    /// The operation finds no room, and nor does any write until files are deleted.
    FullDisk,
}

/// Steps to inject faults into.
pub struct Sweep {
    pub name: String,
    /// What the steps do when nothing fails.
    pub ops: Vec<Op>,
    pub ignored_sync: Option<(OpKind, &'static str)>,
    start: Mutex<World>,
    steps: Vec<Step>,
}

fn needs_room(op: &Op) -> bool {
    use OpKind::*;
    matches!(op.kind, CreateDir | Create | Write | Rename | SyncFile | SyncDir)
}

fn fill_disk_at(fs: &SimFs, number: u64) {
    fs.before_each(move |fs, op| {
        if op.number == number {
            // A write stores its first few bytes.
            fs.set_capacity(fs.files("").values().sum::<usize>() + number as usize % 8);
        }
        if op.number == number && op.kind != OpKind::Write { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
}

fn copy(world: &World) -> World {
    world.reboot(world.rig.fs.after_kill())
}

impl Sweep {
    /// Also returns what the steps leave.
    pub fn record(name: String, start: &World, steps: Vec<Step>) -> Result<(Self, World)> {
        let (mut world, (sender, ops)) = (copy(start), mpsc::channel());
        world.rig.fs.before_each(move |_, op| sender.send(op.clone()).map_err(std::io::Error::other));
        world.play_all(&steps).with_context(|| name.clone())?;
        let (ops, start) = (ops.try_iter().collect(), Mutex::new(copy(start)));
        Ok((Self { name, ops, ignored_sync: None, start, steps }, copy(&world)))
    }

    pub fn points(&self) -> impl Iterator<Item = (&Self, Fault, u64)> {
        self.ops.iter().flat_map(move |op| {
            let faults = [Fault::PowerCut, Fault::Error, Fault::LastingErrors].into_iter();
            faults.chain(needs_room(op).then_some(Fault::FullDisk)).map(move |fault| (self, fault, op.number))
        })
    }

    /// A sweep of the recovery from a power cut that leaves the last data file to be uploaded half done.
    pub fn recovery(&self) -> Result<Self> {
        let upload = self.ops.iter().rfind(|op| op.kind == OpKind::SyncFile && op.path.starts_with(DATA));
        let op = upload.context("each stage uploads")?.number;
        let world = self.fail_from(op)?;
        let start = world.reboot(world.rig.fs.after_power_cut(op));
        Ok(Self::record(format!("{}, recovering", self.name), &start, vec![self.reopening(), Step::Checkpoint])?.0)
    }

    /// A job goes back to an older checkpoint only once.
    fn reopening(&self) -> Step {
        match self.steps[0] {
            Step::Open(layout, Source::Oldest) => Step::Open(layout, Source::Newest),
            step => step,
        }
    }

    fn begin(&self) -> World {
        let world = copy(&self.start.lock());
        self.ignored_sync.inspect(|(kind, under)| world.rig.fs.ignore_syncs(*kind, under));
        world
    }

    /// Plays until the job gives up. An operation that fails has no effect, so the files are as they were before `op`.
    fn fail_from(&self, op: u64) -> Result<World> {
        let mut world = self.begin();
        world.rig.fs.fail_from(op);
        world.play_all(&self.steps).or_else(|error| if is_io_error(&error) { Ok(()) } else { Err(error) })?;
        ensure!(world.rig.fs.ops() > op, "the operation was not reached");
        world.run = None;
        world.rig.fs.heal();
        Ok(world)
    }

    /// Plays all steps. When one fails, the cause is removed, and the job goes on without a restart if it can.
    fn run_on(&self, op: u64, inject: impl FnOnce(&SimFs, u64)) -> Result<World> {
        let mut world = self.begin();
        inject(&world.rig.fs, op);
        for step in &self.steps {
            let Err(error) = world.play(*step) else { continue };
            ensure!(is_io_error(&error), "{step:?}: {error:#}");
            world.rig.fs.heal();
            let retry = if step.is_safe_to_fail() { *step } else { self.reopening() };
            // Each checkpoint that was running may have met the fault too, and reports that once.
            let mut outcome = world.play(retry);
            for _ in 0..world.run.as_ref().map_or(0, |run| run.drivers.len()) {
                outcome = outcome.or_else(|error| if is_io_error(&error) { world.play(retry) } else { Err(error) });
            }
            outcome.with_context(|| format!("{retry:?} after: {error:#}"))?;
        }
        ensure!(world.rig.fs.ops() > op, "the operation was not reached");
        world.rig.fs.heal();
        world.check_state()?;
        Ok(world)
    }

    fn recover(&self, mut world: World) -> Result<World> {
        world.play_all(&[self.reopening(), Step::Checkpoint]).context("the recovery")?;
        world.check_tidy().map(|()| world)
    }

    pub fn survives(&self, fault: Fault, op: u64) -> Result<()> {
        let cut_power = |world: World| world.reboot(world.rig.fs.after_power_cut(op));
        let world = match fault {
            Fault::PowerCut => {
                let world = cut_power(self.fail_from(op)?);
                world.audit(Layout::Alone)?;
                return self.recover(world)?.check_state();
            }
            Fault::LastingErrors => self.recover(self.fail_from(op)?)?,
            Fault::Error => self.run_on(op, SimFs::fail_at)?,
            Fault::FullDisk => self.run_on(op, fill_disk_at)?,
        };
        cut_power(world).audit(Layout::Alone)
    }
}
