//! Tables of every figure, and last the summary.

use std::iter;

use super::ratios::{AVERAGED, MEAN, best, geometric_mean, persistent_peers, ratio};
use crate::engines::{BASELINE, IN_MEMORY, SUBJECT, position};
use crate::metric::{Group, Metric};
use crate::results::Results;

const NONE: &str = "-";
const INCOMPLETE: &str = " *";

pub fn all(results: &Results) -> String {
    let mut text = figures(results) + &costs(results);
    let mut rest = Vec::from_iter(results.metrics().filter(|&metric| results.get(metric, SUBJECT).is_some()));
    let mut summaries = String::new();
    for (group, heading) in AVERAGED {
        summaries += &summary(results, heading, &Vec::from_iter(rest.extract_if(.., |it| it.group() == group)), true);
    }
    summaries += &summary(results, "Other figures", &rest, false);
    if !summaries.is_empty() {
        text += "\nSummary. \"vs\" is a peer's figure over Siltstone's, so Siltstone is ahead above 1.\n";
        text += &summaries;
    }
    if summaries.contains(INCOMPLETE) {
        text += "\n* Another persistent peer took part and has no figure.\n";
    }
    text
}

/// One table for each unit.
fn figures(results: &Results) -> String {
    let (mut rest, mut text) = (Vec::from_iter(results.metrics()), String::new());
    while let Some(first) = rest.first().copied() {
        let unit = first.unit();
        let metrics = Vec::from_iter(rest.extract_if(.., |metric| metric.unit() == unit));
        let has_mean = first.group() == Group::Operations;
        let mut table = Table::new(unit.title, &metrics, has_mean.then_some(MEAN));
        for engine in engines(results, &metrics) {
            let cells = metrics.iter().map(|&it| results.get(it, engine).map(|reading| reading.text(unit.decimals)));
            let mean = geometric_mean(metrics.iter().map(|&it| Some(results.figure(it, engine)?.value)));
            table.column(engine, cells.chain([number(mean, unit.decimals)]));
        }
        text += &table.text();
    }
    text
}

/// Every engine's speed against the baseline, CPU seconds and memory.
fn costs(results: &Results) -> String {
    let of_group = |group| Vec::from_iter(results.metrics().filter(|metric| metric.group() == group));
    let mut text = String::new();
    for (group, heading) in AVERAGED {
        let metrics = of_group(group);
        let mut speed = Table::new(&format!("{heading}, times as fast as {BASELINE}"), &metrics, Some(MEAN));
        let mut cpu = Table::new(&format!("{heading}, CPU seconds of all threads"), &metrics, Some("total"));
        for engine in engines(results, &metrics) {
            speed.column(engine, with_mean(&metrics, |metric| ratio(results, metric, engine, BASELINE)));
            let seconds = metrics.iter().map(|&metric| results.figure(metric, engine)?.cpu_seconds);
            cpu.column(engine, seconds.clone().chain([seconds.sum()]).map(|it| number(it, 2)));
        }
        text += &(speed.text() + &cpu.text());
    }
    let (operations, mut memory) =
        (of_group(Group::Operations), Table::new("Resident MiB, with mapped files", &[], Some("peak")));
    for engine in engines(results, &operations) {
        let peak = operations.iter().filter_map(|&it| Some(results.figure(it, engine)?.resident_bytes_peak)).max();
        memory.column(engine, iter::once(peak.map(|bytes| (bytes >> 20).to_string())));
    }
    text + &memory.text()
}

/// Siltstone against its peers.
fn summary(results: &Results, heading: &str, metrics: &[Metric], has_mean: bool) -> String {
    if metrics.is_empty() {
        return String::new();
    }
    let mut table = Table::new(heading, metrics, has_mean.then_some(MEAN));
    let own = |&metric: &Metric| {
        let (reading, unit) = (results.get(metric, SUBJECT)?, metric.unit());
        Some(reading.text(unit.decimals) + &reading.figure().map_or(String::new(), |_| format!(" {}", unit.symbol)))
    };
    table.column(SUBJECT, metrics.iter().map(own));
    for peer in [BASELINE, "rocksdb", IN_MEMORY] {
        table.column(&format!("vs {peer}"), with_mean(metrics, |metric| ratio(results, metric, SUBJECT, peer)));
    }
    let best_peer = |metric| best(persistent_peers(results, metric));
    table.column("vs best persistent", with_mean(metrics, |it| ratio(results, it, SUBJECT, best_peer(it)?)));
    let name = |&metric: &Metric| {
        let is_complete = persistent_peers(results, metric).all(|(_, reading)| reading.figure().is_some());
        Some(best_peer(metric)?.to_owned() + if is_complete { "" } else { INCOMPLETE })
    };
    table.column("which is", metrics.iter().map(name));
    let cpu = |metric, engine| results.figure(metric, engine)?.cpu_seconds;
    table.column("CPU s", metrics.iter().map(|&metric| number(cpu(metric, SUBJECT), 2)));
    table.column(&format!("CPU vs {BASELINE}"), with_mean(metrics, |it| Some(cpu(it, BASELINE)? / cpu(it, SUBJECT)?)));
    table.text()
}

/// Those that took part in any of `metrics`, in running order.
fn engines<'a>(results: &'a Results, metrics: &[Metric]) -> Vec<&'a str> {
    let mut engines = Vec::from_iter(metrics.iter().flat_map(|&metric| results.row(metric)).map(|(engine, _)| engine));
    engines.sort_by_key(|&engine| (position(engine), engine));
    engines.dedup();
    engines
}

fn with_mean(metrics: &[Metric], ratio: impl Fn(Metric) -> Option<f64>) -> impl Iterator<Item = Option<String>> {
    let ratios = Vec::from_iter(metrics.iter().copied().map(ratio));
    let mean = geometric_mean(ratios.iter().copied());
    ratios.into_iter().chain([mean]).map(|ratio| number(ratio, 2))
}

fn number(figure: Option<f64>, decimals: usize) -> Option<String> {
    figure.map(|figure| format!("{figure:.decimals$}"))
}

struct Table {
    lines: Vec<String>,
    is_empty: bool,
}

impl Table {
    fn new(title: &str, metrics: &[Metric], footer: Option<&str>) -> Self {
        let labels = metrics.iter().map(Metric::to_string).chain(footer.map(str::to_owned));
        let lines = Vec::from_iter(iter::once(title.to_owned()).chain(labels.map(|label| format!("  {label}"))));
        let width = lines.iter().map(String::len).fold(0, usize::max);
        Self { lines: lines.iter().map(|line| format!("{line:<width$}")).collect(), is_empty: true }
    }

    /// Adds a column, unless it would be empty. Cells beyond the last line are ignored.
    fn column(&mut self, heading: &str, cells: impl Iterator<Item = Option<String>>) {
        let cells = Vec::from_iter(cells.chain(iter::repeat(Some(String::new()))).take(self.lines.len() - 1));
        if cells.iter().flatten().all(String::is_empty) {
            return;
        }
        let width = cells.iter().flatten().map(String::len).fold(heading.len(), usize::max) + 2;
        let cells = iter::once(heading).chain(cells.iter().map(|cell| cell.as_deref().unwrap_or(NONE)));
        self.lines.iter_mut().zip(cells).for_each(|(line, cell)| *line += &format!("{cell:>width$}"));
        self.is_empty = false;
    }

    fn text(&self) -> String {
        if self.is_empty { String::new() } else { format!("\n{}\n", self.lines.join("\n")) }
    }
}
