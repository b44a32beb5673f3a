//! An SVG of horizontal bars. It has no background, and only colours that show on both white and black.

use anyhow::{Result, ensure};

use super::ratios::{AVERAGED, MEAN, best, geometric_mean, persistent_peers, ratio};
use crate::engines::{BASELINE, SUBJECT};
use crate::metric::Metric;
use crate::results::Results;

const INK: &str = "#737b85";
const BAR: &str = "#3987e5";
const MARK: &str = "#e8830c";

// In pixels.
const WIDTH: f64 = 720.0;
const LINE: f64 = 18.0;
const BARS_LEFT: f64 = 150.0;
const BARS_WIDTH: f64 = 390.0;
const VALUES_RIGHT: f64 = 595.0;

/// Speeds are in times as fast as the baseline.
struct Bar<'a> {
    label: String,
    speed: Option<f64>,
    /// The best persistent peer apart from the baseline.
    peer: Option<(&'a str, f64)>,
}

pub fn draw(results: &Results) -> Result<String> {
    let sections = AVERAGED.map(|(group, heading)| {
        (heading, bars(results, &Vec::from_iter(results.metrics().filter(|metric| metric.group() == group))))
    });
    let bars = || sections.iter().flat_map(|(_, bars)| bars);
    ensure!(
        bars().any(|bar| bar.speed.is_some()),
        "a chart needs a state operation or a shape with figures for both {SUBJECT} and {BASELINE}"
    );
    let top = bars().flat_map(|bar| [bar.speed, bar.peer.map(|peer| peer.1)]).flatten().fold(1.0, f64::max);
    let x = |speed: f64| BARS_LEFT + BARS_WIDTH * speed / top;

    let title = format!("Times as fast as {BASELINE}");
    let mut svg = text(0.0, 12.0, r#"font-size="15" font-weight="bold""#, &title);
    svg += &(bar(300.0, 316.0, 12.0) + &text(322.0, 12.0, "", SUBJECT));
    svg += &(mark(405.0, 12.0) + &text(416.0, 12.0, "", "the best other persistent peer"));
    let mut y = 12.0;
    for (heading, bars) in sections.iter().filter(|(_, bars)| !bars.is_empty()) {
        y += 1.5 * LINE;
        svg += &text(0.0, y, r#"font-weight="bold""#, heading);
        for tick in ticks(top) {
            let (x, start, length) = (x(tick), y + LINE / 2.0, bars.len() as f64 * LINE);
            let opacity = if tick == 1.0 { 1.0 } else { 0.3 };
            svg += &format!("<path d=\"M{x:.1} {start}v{length}\" stroke=\"{INK}\" opacity=\"{opacity}\"/>\n");
            svg += &text(x, y, r#"text-anchor="middle""#, &format!("{tick}×"));
        }
        for Bar { label, speed, peer } in bars {
            y += LINE;
            let style = if label == MEAN { r#"text-anchor="end" font-weight="bold""# } else { r#"text-anchor="end""# };
            svg += &text(BARS_LEFT - 8.0, y, style, label);
            svg.extend(speed.map(|speed| bar(BARS_LEFT, x(speed), y)));
            svg += &text(VALUES_RIGHT, y, style, &speed.map_or("no figure".to_owned(), |speed| format!("{speed:.1}×")));
            if let Some((name, speed)) = peer {
                svg += &(mark(x(*speed), y) + &text(VALUES_RIGHT + 16.0, y, "", &format!("{name} {speed:.1}×")));
            }
        }
    }
    svg += &text(0.0, y + 1.5 * LINE, r#"font-size="11""#, &results.conditions.to_string());
    let height = y + 2.0 * LINE;
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" font-family=\"sans-serif\" font-size=\"12\" fill=\"{INK}\">\n\
         <title>{}</title>\n{svg}</svg>\n",
        escape(&title)
    ))
}

fn bars<'a>(results: &'a Results, metrics: &[Metric]) -> Vec<Bar<'a>> {
    let mut bars = Vec::from_iter(metrics.iter().map(|&metric| {
        let peer = best(persistent_peers(results, metric).filter(|&(engine, _)| engine != BASELINE));
        Bar {
            label: metric.to_string(),
            speed: ratio(results, metric, SUBJECT, BASELINE),
            peer: peer.and_then(|peer| Some((peer, ratio(results, metric, peer, BASELINE)?))),
        }
    }));
    if bars.len() > 1 {
        bars.push(Bar { label: MEAN.to_owned(), speed: geometric_mean(bars.iter().map(|bar| bar.speed)), peer: None });
    }
    bars
}

/// The baseline, and up to six round numbers above it.
fn ticks(top: f64) -> impl Iterator<Item = f64> {
    let mut steps = (0..).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    let step = steps.find(|step| step * 6.0 >= top).expect("the steps have no end");
    let multiples = (1..=6).map(move |count| f64::from(count) * step).filter(move |&tick| tick > 1.0 && tick <= top);
    std::iter::once(1.0).chain(multiples)
}

// Each of these is centred on `y`.

fn bar(left: f64, right: f64, y: f64) -> String {
    format!("<path d=\"M{left} {y}H{right:.1}\" stroke=\"{BAR}\" stroke-width=\"12\"/>\n")
}

fn mark(x: f64, y: f64) -> String {
    format!("<path d=\"M{x:.1} {y}m0-6l5 6-5 6-5-6z\" fill=\"{MARK}\" stroke=\"#fff\"/>\n")
}

fn text(x: f64, y: f64, style: &str, content: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{}\" {style}>{}</text>\n", y + 4.0, escape(content))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engines::IN_MEMORY;
    use crate::results::{Figure, Reading};
    use crate::workloads::Workload;

    #[test]
    fn marks_the_best_other_persistent_peer() -> Result<()> {
        let mut results = Results::default();
        assert!(draw(&results).is_err());
        for (engine, value) in [(SUBJECT, 10.0), (BASELINE, 80.0), ("slow", 400.0), ("<&>", 160.0), (IN_MEMORY, 1.0)] {
            let figure = Figure { value, ..Figure::default() };
            results.set(Metric::Operation(Workload::Get), engine, Reading::Measured(figure));
        }
        let svg = draw(&results)?;
        assert!(svg.contains(">8.0×<") && svg.contains(">&lt;&amp;&gt; 0.5×<"), "{svg}");
        Ok(())
    }
}
