//! Runs a test for each of a range of seeds.

use std::ops::Range;

struct Reporter(u64);

impl Drop for Reporter {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with SILTSTONE_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

/// `SILTSTONE_SEEDS=FROM..TO` replaces `usual`.
pub fn each(usual: Range<u64>, mut test: impl FnMut(u64)) {
    let chosen = std::env::var("SILTSTONE_SEEDS").ok().map(|text| {
        let (from, to) = text.split_once("..").expect("SILTSTONE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in chosen.unwrap_or(usual) {
        let _reporter = Reporter(seed);
        test(seed);
    }
}
