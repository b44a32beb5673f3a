//! Manifests read back as they were written, and unsound ones are refused.

use super::*;
use crate::sst::{FileInfo, Horizon, KeyGroups, Manifest, ManifestData, PerGroup, SliceRecord, StateRecord, seal};

fn sample() -> ManifestData {
    let upper = KeyGroups::new(6, 9).unwrap();
    let expiring = PerGroup::uniform(Horizon { live_from_ms: -5, ttl_since_ms: Some(-9) });
    let horizon = PerGroup::uniform(Horizon::NONE).overlaid(upper, &expiring);
    let state = |(name, kind): (&str, RowKind)| StateRecord {
        name: name.to_owned(),
        kind,
        schema: vec![1, 2],
        ttl_ms: Some(60_000),
        horizon: horizon.clone(),
    };
    let file = |number| FileInfo { id: FileId::new(7, number), bytes: 1 << 40, digest: u128::MAX - 1 };
    let slice = |file, first, last| SliceRecord {
        file,
        span: Span::of_groups(first, last),
        states: vec![Some(2), None, Some(0)],
        supersedes_bytes: 9,
    };
    ManifestData {
        groups: KeyGroups::new(2, 9).unwrap(),
        time_ms: PerGroup::uniform(10).overlaid(upper, &PerGroup::uniform(20)),
        sweep_from: 3 << 32,
        states: STATES.map(state).into(),
        files: vec![file(0), file(1)],
        runs: vec![vec![slice(0, 2, 5), slice(1, 5, 9)], vec![slice(0, 6, 9)]],
    }
}

#[track_caller]
fn refusal(bytes: &[u8]) -> String {
    let error = Manifest::from_bytes(bytes, PATH).unwrap_err();
    assert_names_the_file(&error);
    error.to_string()
}

/// A value that the constructors would not make.
fn forged<T: serde::de::DeserializeOwned>(fields: impl serde::Serialize) -> T {
    postcard::from_bytes(&postcard::to_vec(&fields).unwrap()).unwrap()
}

#[test]
fn round_trip() {
    let manifest = Manifest(sample());
    assert_eq!(Manifest::from_bytes(&manifest.to_bytes(), PATH).unwrap(), manifest);
    assert_eq!(forged::<Vec<u8>>(&manifest), manifest.to_bytes());
    assert_eq!(forged::<Manifest>(manifest.to_bytes()), manifest);
}

#[test]
fn every_flipped_bit_and_truncation() {
    let bytes = Manifest(sample()).to_bytes();
    for at in 0..bytes.len() {
        assert!(refusal(&bytes[..at]).contains("is damaged"));
        for bit in 0..8 {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << bit;
            let in_version = (bytes.len() - 12..bytes.len() - 8).contains(&at);
            assert!(refusal(&damaged).contains(if in_version { "has format version" } else { "is damaged" }));
        }
    }
}

#[test]
fn other_bytes_than_one_record() {
    assert!(refusal(&[&[0], &Manifest(sample()).to_bytes()[..]].concat()).contains("bytes before the record"));
    assert!(refusal(&seal::seal(*b"SILT.MAN", &(sample(), 0_u8))).contains("malformed"));
    assert!(refusal(&Model::default().write(FileId::new(1, 2), 448)).contains("magic"));
}

#[test]
fn unsound_contents() {
    type Change = fn(&mut ManifestData);
    let changes: [(&str, Change); 12] = [
        ("bad key groups", |it| it.groups = forged((9_u16, 2_u16))),
        ("bad key groups", |it| it.groups = forged((0_u16, 32_768_u16))),
        ("listed twice", |it| it.states[1].name = it.states[0].name.clone()),
        ("listed twice", |it| it.files[1].id = it.files[0].id),
        ("key groups are out of order", |it| it.time_ms = forged((0_i64, vec![(5_u16, 1_i64), (4, 2)]))),
        ("slices of a run", |it| it.runs[0].reverse()),
        ("unknown file or state", |it| it.runs[1][0].file = 2),
        ("unknown file or state", |it| it.runs[1][0].states[1] = Some(3)),
        ("unknown file or state", |it| it.runs[1][0].states[1] = Some(0)),
        ("outside the key groups", |it| it.runs[1][0].span.last += 1),
        ("outside the key groups", |it| it.runs[1][0].span = Span::of_groups(1, 2)),
        ("outside the key groups", |it| it.runs[1][0].span = Span::of_groups(5, 4)),
    ];
    for (expected, change) in changes {
        let mut data = sample();
        change(&mut data);
        let message = refusal(&Manifest(data).to_bytes());
        assert!(message.contains(expected), "{message}");
    }
}
