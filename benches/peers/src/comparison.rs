//! Takes the engines through one task after another. A machine's speed drifts, so figures that are compared are
//! measured one right after the other.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::args::Args;
use crate::child::{self, Ending};
use crate::engines::{ENGINES, Entry};
use crate::metric::{Group, Metric, Task};
use crate::results::{Conditions, Reading, Results};
use crate::{scenarios, system};

pub fn run(args: &Args) -> Result<Results> {
    let mut tasks = Vec::from_iter(Metric::all().map(Metric::task));
    tasks.dedup();
    let steps = tasks.iter().flat_map(|&task| ENGINES.iter().map(move |engine| (engine, args.chosen(engine, task))));
    let mut steps = Vec::from_iter(steps.filter(|(_, metrics)| !metrics.is_empty()));
    ensure!(!steps.is_empty(), "none of the chosen engines runs any of the chosen workloads");

    let mut comparison = Comparison::open(args)?;
    if args.resume {
        steps.retain(|(engine, metrics)| !comparison.is_done(engine, metrics));
    }
    let scratch = system::scratch_directory(args.dir.as_deref())?;
    if steps.iter().any(|(_, metrics)| metrics[0].group() == Group::Beyond) {
        scenarios::check_room_beyond_memory(scratch.path(), args)?;
    }
    comparison.save()?;
    eprintln!("Scratch folder: {}", scratch.path().display());
    if system::is_in_memory(scratch.path())? {
        eprintln!("warning: that folder is in memory, where a sync costs nothing; choose a disk with --dir");
    }
    for (engine, metrics) in steps {
        comparison.measure(engine, metrics, &scratch.path().join(engine.name))?;
    }
    Ok(comparison.results)
}

struct Comparison<'a> {
    args: &'a Args,
    results: Results,
}

impl<'a> Comparison<'a> {
    fn open(args: &'a Args) -> Result<Self> {
        let conditions = Conditions::of(args)?;
        let Some(path) = args.save.as_deref().filter(|path| path.exists()) else {
            return Ok(Self { args, results: Results::new(conditions) });
        };
        let results = Results::load(path)?;
        let saved = results.conditions;
        ensure!(saved == conditions, "{} has a run with {saved}, and this one has {conditions}", path.display());
        Ok(Self { args, results })
    }

    fn save(&self) -> Result<()> {
        self.args.save.as_deref().map_or(Ok(()), |path| self.results.save(path))
    }

    /// Whether all have a figure, or another try would stop at the time limit again.
    fn is_done(&self, engine: &Entry, metrics: &[Metric]) -> bool {
        let mut readings = metrics.iter().map(|&metric| self.results.get(metric, engine.name));
        match readings.find(|reading| !matches!(reading, Some(Reading::Measured(_)))) {
            None => true,
            Some(Some(Reading::OverSeconds(seconds))) => self.args.time_limit.is_some_and(|limit| limit <= seconds),
            Some(_) => false,
        }
    }

    /// Gives each of `pending`, which are of one task, a reading. An engine that fails is no error here.
    fn measure(&mut self, engine: &Entry, mut pending: Vec<Metric>, directory: &Path) -> Result<()> {
        let (first, last) = (pending[0], pending[pending.len() - 1]);
        fs::create_dir(directory)?;
        let ending = child::spawn(engine, first, directory, self.args, |metric, figure| {
            pending.retain(|&other| other != metric);
            self.record(metric, engine, Reading::Measured(figure));
        });
        // First, because the engine may have filled the disk.
        let removed = fs::remove_dir_all(directory);
        let reading = match ending {
            Ok(Ending::Finished) => Reading::Failed,
            Ok(Ending::OverSeconds(seconds)) => Reading::OverSeconds(seconds),
            Err(error) => {
                eprintln!("error: {}: {error:#}", engine.name);
                // A store that fails to close has failed its last workload.
                pending.extend(pending.is_empty().then_some(last));
                Reading::Failed
            }
        };
        for (position, metric) in pending.into_iter().enumerate() {
            let is_reached = position == 0 || matches!(metric.task(), Task::Scenario(_));
            self.record(metric, engine, if is_reached { reading } else { Reading::NotReached });
        }
        // A killed engine's `cp` may still have been writing.
        Ok(removed.or_else(|_| fs::remove_dir_all(directory))?)
    }

    fn record(&mut self, metric: Metric, engine: &Entry, reading: Reading) {
        let unit = metric.unit();
        let symbol = reading.figure().map_or(String::new(), |_| format!(" {}", unit.symbol));
        eprintln!("  {} {metric}: {}{symbol}", engine.name, reading.text(unit.decimals));
        self.results.set(metric, engine.name, reading);
        // The next save makes up for it.
        if let Err(error) = self.save() {
            eprintln!("warning: {error:#}");
        }
    }
}
