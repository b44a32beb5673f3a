//! Checks that all engines read the same bytes.

use anyhow::{Result, bail};

use crate::data::Checksum;
use crate::measurement::Run;

/// Fails at the first workload with more than one checksum, and lists the engines behind each, smallest group first.
pub fn check(runs: &[Run]) -> Result<()> {
    for (position, first) in runs[0].measurements.iter().enumerate() {
        let mut groups: Vec<(Checksum, Vec<&str>)> = Vec::new();
        for run in runs {
            let checksum = run.measurements[position].checksum;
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
            bail!("the engines disagree on {}: {}", first.workload, claims.join("; "));
        }
    }
    Ok(())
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
        Run { engine: engine.to_owned(), measurements, resident_bytes_peak: 0 }
    }

    #[test]
    fn names_the_odd_engine_first() {
        check(&[run("a", 1), run("b", 1)]).unwrap();
        let error = check(&[run("a", 1), run("b", 2), run("c", 1)]).unwrap_err().to_string();
        assert!(error.starts_with("the engines disagree on get: b computed"), "{error}");
    }
}
