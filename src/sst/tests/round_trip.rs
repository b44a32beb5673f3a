//! What is written is read back, whatever the block size.

use std::collections::HashMap;

use super::*;
use crate::sst::Lines;

fn assert_round_trip(model: &Model) {
    for block_bytes in [0, 48, 448] {
        let errors = model.errors(&model.write(FileId::new(1, 2), block_bytes));
        assert!(errors.is_empty(), "blocks of {block_bytes} bytes: {errors:?}");
    }
}

/// Runs `test` for each seed, and prints the seed for a failure to show.
fn for_seeds(seeds: u64, test: impl Fn(&mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed));
    }
}

#[test]
fn random_rows() {
    for_seeds(30, |rng| {
        let rows = rng.usize(..150);
        assert_round_trip(&Model::random(rng, rows, 12));
    });
}

#[test]
fn the_filter_and_the_index_are_held_apart_or_together() {
    let model = Model::random(&mut Rng::with_seed(1), 150, 12);
    let file = model.write(FileId::new(1, 2), 48);
    for parts in [&[Lines::Filter][..], &[Lines::Index], &[Lines::Filter, Lines::Index]] {
        let table = open(&file).unwrap();
        parts.iter().for_each(|part| table.hold(*part).unwrap());
        let errors = model.errors_in(&table);
        assert!(errors.is_empty(), "{errors:?}");
    }
}

#[test]
fn a_file_without_rows() {
    let table = open(&Model::default().write(FileId::new(1, 2), 448)).unwrap();
    assert_eq!((table.id(), table.span(), table.data_bytes()), (FileId::new(1, 2), None, 0));
    assert!(table.find(0, &Row::new(0, b"", b""), None).unwrap().is_none());
}

#[test]
fn rows_that_span_many_blocks() {
    for_seeds(3, |rng| {
        let mut model = Model::random(rng, 12, 300);
        model.0.insert(name(1, LISTS, b"long", b""), Version::random(rng, LISTS, 20_000));
        assert_round_trip(&model);
    });
}

#[test]
fn values_around_and_over_64_kib() {
    for_seeds(8, |rng| {
        let mut model = Model::random(rng, 12, 5);
        model.0.insert(name(1, MAPS, b"", b""), Version::random(rng, MAPS, 12));
        for value in model.0.values_mut().flat_map(|it| &mut it.entries).filter_map(|it| it.value.as_mut()) {
            if rng.bool() {
                value.resize([65_524, 65_533, 65_535, 65_536, 100_000][rng.usize(..5)], rng.u8(..));
            }
        }
        assert_round_trip(&model);
    });
}

#[test]
fn everything_empty() {
    let mut model = Model::default();
    for (state, count) in [(VALUES, 1), (LISTS, 100), (MAPS, 1)] {
        let entry = OwnedEntry { key: (state == MAPS).then(Vec::new), value: Some(Vec::new()), stamp_ms: None };
        let version = Version { hides_all: state != MAPS, floor: Some(Vec::new()), entries: vec![entry; count] };
        model.0.insert(name(1, state, b"", b""), Version { entries: Vec::new(), ..version.clone() });
        model.0.insert(name(0, state, b"", b""), version);
    }
    assert_round_trip(&model);
}

#[test]
fn the_longest_keys() {
    let rng = &mut Rng::with_seed(1);
    let mut model = Model::random(rng, 20, 5);
    for state in [VALUES, LISTS, MAPS] {
        for key_bytes in [0, 127, 128, 16_384, 65_535] {
            let mut version = Version::random(rng, state, 20);
            let map_keys = version.entries.iter_mut().filter_map(|entry| entry.key.as_mut());
            map_keys.chain(&mut version.floor).for_each(|key| *key = [&[7; 65_530], &key[..]].concat());
            model.0.insert(name(1, state, &vec![1; key_bytes], &vec![2; 65_535 - key_bytes]), version);
        }
    }
    assert_round_trip(&model);
}

#[test]
fn many_namespaces_under_one_key() {
    let rng = &mut Rng::with_seed(2);
    let mut model = Model::random(rng, 200, 3);
    for (window, state) in (0..3000_u16).zip([VALUES, LISTS, MAPS].into_iter().cycle()) {
        model.0.insert(name(1, state, b"hot", &window.to_be_bytes()), Version::random(rng, state, 6));
    }
    assert_round_trip(&model);
}

#[test]
fn keys_with_equal_order_hashes() {
    let mut seen = HashMap::new();
    let keys = (0..300_000_u64).map(|number| number.to_string().into_bytes());
    let collision = |key: Vec<u8>| Some([seen.insert(Row::new(0, &key, b"").order_hash(), key.clone())?, key]);
    let pairs: Vec<_> = keys.filter_map(collision).collect();
    assert!(pairs.len() >= 3);
    for_seeds(10, |rng| {
        let (mut model, mut names) = (Model::default(), Vec::new());
        for key in pairs.iter().flatten() {
            names.extend((0..6).map(|at| name(0, at % 3, key, &b"n"[..at / 3])));
        }
        // Some are left out, so that an absent row shares its hash with one that is there.
        for name in &names {
            if rng.u8(..3) > 0 {
                model.0.insert(name.clone(), Version::random(rng, name.1, 25));
            }
        }
        assert_round_trip(&model);
        let table = open(&model.write(FileId::new(1, 2), 48)).unwrap();
        names.iter().for_each(|name| model.check_lookup(&table, name).unwrap());
    });
}

#[test]
fn spans_select_exactly_their_rows() {
    for_seeds(12, |rng| {
        let model = Model::random(rng, 150, 8);
        let table = open(&model.write(FileId::new(1, 2), [1, 48, 448][rng.usize(..3)])).unwrap();
        let positions: Vec<u64> = model.0.keys().map(|name| row(name).position()).collect();
        for &position in &positions {
            let mut ends = [position, positions[rng.usize(..positions.len())]].map(|it| it + rng.u64(..3) - 1);
            ends.sort_unstable();
            model.check_scan(&table, Span { first: ends[0], last: ends[1] }).unwrap();
            model.check_scan(&table, Span { first: position, last: position }).unwrap();
        }
        assert_eq!(table.bytes_in(Span::of_groups(2, 6)), 0);
        let by_group = [0, 1, 7, 32_767].map(|group| table.bytes_in(Span::of_groups(group, group)));
        assert_eq!([by_group.iter().sum(), table.bytes_in(table.span().unwrap())], [table.data_bytes(); 2]);
    });
}

#[test]
fn each_state_is_counted() {
    let model = Model::random(&mut Rng::with_seed(3), 200, 8);
    let table = open(&model.write(FileId::new(1, 2), 48)).unwrap();
    for state in [VALUES, LISTS, MAPS] {
        let meta = &table.states()[index_of(&table, state).unwrap() as usize];
        let rows: Vec<_> = model.0.iter().filter(|(name, _)| name.1 == state).map(|(_, it)| it.entries()).collect();
        let (live, dead): (Vec<Entry<'_>>, Vec<_>) = rows.iter().flatten().partition(|entry| entry.value.is_some());
        let stamps: Vec<i64> = live.iter().filter_map(|entry| entry.stamp_ms).collect();
        let tombstones = dead.len() + rows.iter().filter(|entries| entries.is_empty()).count();
        assert_eq!(
            [meta.rows, meta.tombstones, meta.stamped, meta.unstamped],
            [rows.len(), tombstones, stamps.len(), live.len() - stamps.len()].map(|count| count as u64)
        );
        assert_eq!((Some(&meta.stamp_min_ms), Some(&meta.stamp_max_ms)), (stamps.iter().min(), stamps.iter().max()));
    }
    assert_eq!(table.states().iter().map(|state| state.bytes).sum::<u64>(), table.data_bytes());
}

#[test]
fn the_filter_rules_out_99_in_100_absent_rows() {
    let row_name = |number: u32| name(0, VALUES, &number.to_be_bytes(), b"");
    let model = Model((0..10_000).map(|number| (row_name(number), Version::default())).collect());
    let table = open(&model.write(FileId::new(1, 2), 448)).unwrap();
    let passes = |number: &u32| table.may_contain(Probe::row(Probe::salt("values"), &row(&row_name(*number)))).unwrap();
    assert_eq!((0..10_000).filter(passes).count(), 10_000);
    assert!((10_000..60_000).filter(passes).count() < 500);
}
