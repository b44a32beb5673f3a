//! The output: rows for programs, tables and a chart for people.

mod chart;
mod ratios;
mod tables;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::engines::position;
use crate::results::Results;

/// Fails, after it has written all that it can, if an engine failed or disagrees.
pub fn write(mut results: Results, chart: Option<&Path>) -> Result<()> {
    // No figure is shown unless the work behind it was right.
    results.withdraw_disagreements();
    eprint!("\n{}\n{}", results.conditions, tables::all(&results));
    write_rows(&results, io::stdout().lock())?;
    if let Some(path) = chart {
        fs::write(path, chart::draw(&results)?).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let faults = results.faults();
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// One tab-separated row per figure.
fn write_rows(results: &Results, mut output: impl Write) -> io::Result<()> {
    for metric in results.metrics() {
        let mut row = Vec::from_iter(results.row(metric).filter(|(_, reading)| reading.figure().is_some()));
        row.sort_by_key(|&(engine, _)| position(engine));
        let unit = metric.unit();
        for (engine, reading) in row {
            writeln!(output, "{metric}\t{engine}\t{}\t{}", reading.text(unit.decimals), unit.symbol)?;
        }
    }
    Ok(())
}
