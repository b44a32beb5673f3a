//! The output: rows for programs, tables for people.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::args::Args;
use crate::engines::BASELINE;
use crate::measurement::{Cost, Run};
use crate::scenarios::{Row, Unit};
use crate::system;
use crate::workloads::OPERATIONS_PER_CHECKPOINT;

const MEAN: &str = "geometric mean";

/// The conditions of the comparison.
pub fn header(args: &Args, scratch: &Path) -> Result<String> {
    let Args { keys, seed, memory, .. } = args;
    let cores = std::thread::available_parallelism()?;
    let mut header = format!(
        "{keys} keys, seed {seed}, {cores} cores, a checkpoint every {OPERATIONS_PER_CHECKPOINT} operations\n\
         Memory budget: {memory} MiB for each engine (lmdb and hashmap have none)\n\
         Scratch folder: {}\n",
        scratch.display()
    );
    if system::is_in_memory(scratch)? {
        header += "warning: that folder is in memory, where a sync costs nothing; choose a disk with --dir\n";
    }
    Ok(header)
}

/// One tab-separated row per workload and engine.
pub fn write_rows(runs: &[Run], mut output: impl Write) -> io::Result<()> {
    let timed = with_measurements(runs);
    for position in 0..timed.first().map_or(0, |run| run.measurements.len()) {
        for run in &timed {
            let measurement = &run.measurements[position];
            let workload = measurement.workload;
            writeln!(output, "{workload}\t{}\t{:.1}\t{}", run.engine, measurement.cost.value, workload.unit())?;
        }
    }
    for &row in Row::value_variants() {
        let Unit { symbol, decimals, .. } = row.unit();
        for (run, value) in runs.iter().filter_map(|run| Some((run, value_of(run, row)?))) {
            writeln!(output, "{row}\t{}\t{value:.decimals$}\t{symbol}", run.engine)?;
        }
    }
    Ok(())
}

/// All tables, each with a column per engine that has a figure in it.
pub fn tables(runs: &[Run]) -> String {
    let timed = with_measurements(runs);
    let text = if timed.is_empty() { String::new() } else { workload_tables(&timed) };
    text + &scenario_tables(runs)
}

fn with_measurements(runs: &[Run]) -> Vec<&Run> {
    runs.iter().filter(|run| !run.measurements.is_empty()).collect()
}

fn value_of(run: &Run, row: Row) -> Option<f64> {
    run.figures.iter().find(|figure| figure.row == row).map(|figure| figure.value)
}

/// One for each unit.
fn scenario_tables(runs: &[Run]) -> String {
    let mut rest = Row::value_variants().to_vec();
    rest.retain(|&row| runs.iter().any(|run| value_of(run, row).is_some()));
    let mut text = String::new();
    while let Some(unit) = rest.first().map(|row| row.unit()) {
        let rows = Vec::from_iter(rest.extract_if(.., |row| row.unit() == unit));
        let column = |run: &Run| Vec::from_iter(rows.iter().map(|&row| value_of(run, row)));
        let runs = Vec::from_iter(runs.iter().filter(|run| column(run).iter().any(Option::is_some)));
        text += &table(unit.title, &Vec::from_iter(rows.iter().map(Row::to_string)), &runs, column, unit.decimals);
    }
    text
}

/// Times, ratios if the baseline ran, CPU seconds and memory.
fn workload_tables(runs: &[&Run]) -> String {
    let per_workload = |title: &str, (summary, summarize): (&str, fn(&[f64]) -> f64), figure: &Figure, decimals| {
        let mut labels: Vec<_> = runs[0].measurements.iter().map(|each| each.workload.to_string()).collect();
        labels.push(summary.to_owned());
        let column = |run: &Run| {
            let mut figures: Vec<_> =
                run.measurements.iter().enumerate().map(|(at, each)| figure(at, each.cost)).collect();
            figures.push(summarize(&figures));
            figures.into_iter().map(Some).collect()
        };
        table(title, &labels, runs, column, decimals)
    };
    let mut text = per_workload("Nanoseconds per operation", (MEAN, geometric_mean), &|_, cost| cost.value, 0);
    if let Some(baseline) = runs.iter().find(|run| run.engine == BASELINE) {
        let ratio = |position: usize, cost: Cost| baseline.measurements[position].cost.value / cost.value;
        text += &per_workload(&format!("Times faster than {BASELINE}"), (MEAN, geometric_mean), &ratio, 2);
    }
    text += &per_workload("CPU seconds of all threads", ("total", sum), &|_, cost| cost.cpu_seconds, 2);
    let resident_mib = |run: &Run| vec![Some((run.resident_bytes_peak >> 20) as f64)];
    text + &table("Resident MiB, with mapped files", &["peak".to_owned()], runs, resident_mib, 0)
}

/// Makes a table's cell from a workload's position and its cost.
type Figure<'a> = dyn Fn(usize, Cost) -> f64 + 'a;

fn table(
    title: &str,
    labels: &[String],
    runs: &[&Run],
    column: impl Fn(&Run) -> Vec<Option<f64>>,
    decimals: usize,
) -> String {
    let mut lines = vec![format!("\n{title:<32}")];
    lines.extend(labels.iter().map(|label| format!("  {label:<30}")));
    for run in runs {
        let width = run.engine.len().max(9) + 2;
        lines[0] += &format!("{:>width$}", run.engine);
        for (line, figure) in lines[1..].iter_mut().zip(column(run)) {
            let cell = figure.map_or("-".to_owned(), |figure| format!("{figure:.decimals$}"));
            *line += &format!("{cell:>width$}");
        }
    }
    lines.join("\n") + "\n"
}

fn sum(figures: &[f64]) -> f64 {
    figures.iter().sum()
}

fn geometric_mean(figures: &[f64]) -> f64 {
    (figures.iter().map(|figure| figure.ln()).sum::<f64>() / figures.len() as f64).exp()
}
