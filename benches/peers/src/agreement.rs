//! Checks that all engines read the same bytes.

use anyhow::{Result, bail};

use crate::data::Checksum;
use crate::measurement::Run;

/// Fails at the first workload with more than one checksum, and lists the engines behind each, smallest group first.
pub fn check(runs: &[Run]) -> Result<()> {
    for (workload, _) in runs.iter().flat_map(checksums) {
        let mut groups: Vec<(Checksum, Vec<&str>)> = Vec::new();
        for run in runs {
            let Some((_, checksum)) = checksums(run).find(|(other, _)| *other == workload) else { continue };
            match groups.iter_mut().find(|group| group.0 == checksum) {
                Some((_, engines)) => engines.push(&run.engine),
                None => groups.push((checksum, vec![&run.engine])),
            }
        }
        if groups.len() > 1 {
            groups.sort_by_key(|(_, engines)| engines.len());
            let claims: Vec<_> = groups
                .iter()
                .map(|(checksum, engines)| format!("{} computed {checksum}", engines.join(", ")))
                .collect();
            bail!("the engines disagree on {workload}: {}", claims.join("; "));
        }
    }
    Ok(())
}

fn checksums(run: &Run) -> impl Iterator<Item = (String, Checksum)> {
    let workloads = run.measurements.iter().map(|each| (each.workload.to_string(), each.checksum));
    workloads.chain(run.figures.iter().map(|each| (each.row.to_string(), each.checksum)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measurement::{Cost, Measurement};
    use crate::workloads::Workload;

    fn run(engine: &str, read: u64) -> Run {
        let mut checksum = Checksum::default();
        checksum.add(&read.to_le_bytes());
        let measurements = vec![Measurement { workload: Workload::Get, cost: Cost::default(), checksum }];
        Run { engine: engine.to_owned(), measurements, resident_bytes_peak: 0, figures: Vec::new() }
    }

    #[test]
    fn names_the_odd_engine_first() {
        check(&[run("a", 1), run("b", 1)]).unwrap();
        let error = check(&[run("a", 1), run("b", 2), run("c", 1)]).unwrap_err().to_string();
        assert!(error.starts_with("the engines disagree on get: b computed"), "{error}");
    }
}
