//! How engines compare.

use crate::engines::{IN_MEMORY, SUBJECT};
use crate::metric::{Group, Metric};
use crate::results::{Reading, Results};

/// The groups whose rows are alike enough to have a mean, and their headings.
pub const AVERAGED: [(Group, &str); 2] = [(Group::Operations, "State operations"), (Group::Shapes, "Other shapes")];
pub const MEAN: &str = "geometric mean";

/// The figure of `other` over that of `engine`: for times, how many times as fast `engine` is.
pub fn ratio(results: &Results, metric: Metric, engine: &str, other: &str) -> Option<f64> {
    Some(results.figure(metric, other)?.value / results.figure(metric, engine)?.value).filter(|it| it.is_finite())
}

pub fn persistent_peers(results: &Results, metric: Metric) -> impl Iterator<Item = (&str, Reading)> {
    results.row(metric).filter(|(engine, _)| ![SUBJECT, IN_MEMORY].contains(engine))
}

/// The engine with the lowest figure.
pub fn best<'a>(readings: impl Iterator<Item = (&'a str, Reading)>) -> Option<&'a str> {
    let values = readings.filter_map(|(engine, reading)| Some((engine, reading.figure()?.value)));
    values.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(engine, _)| engine)
}

/// There is none if a figure is missing, since means over different rows do not compare.
pub fn geometric_mean(figures: impl ExactSizeIterator<Item = Option<f64>>) -> Option<f64> {
    let count = figures.len() as f64;
    Some((figures.map(|figure| figure.map(f64::ln)).sum::<Option<f64>>()? / count).exp())
}
