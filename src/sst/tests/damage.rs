//! Damage gives an error that names the file, or the right data. It never gives a wrong answer.

use std::ops::Range;

use super::*;
use crate::sst::line::LINE_BYTES;
use crate::sst::meta::{MAGIC, Meta};
use crate::sst::seal;

fn small() -> (Model, Vec<u8>) {
    let model = Model::random(&mut Rng::with_seed(4), 12, 8);
    let file = model.write(FileId::new(1, 2), 48);
    (model, file)
}

#[track_caller]
fn assert_caught(model: &Model, file: &[u8]) {
    let errors = model.errors(file);
    assert!(!errors.is_empty());
    errors.iter().for_each(assert_names_the_file);
}

fn meta_of(file: &[u8]) -> (Meta, usize) {
    seal::unseal_end(MAGIC, file, Path::new(PATH)).unwrap()
}

#[test]
fn every_flipped_byte() {
    let (model, file) = small();
    let data_end = open(&file).unwrap().data_bytes() as usize;
    let (meta, meta_offset) = meta_of(&file);
    let padding = data_end..data_end.next_multiple_of(LINE_BYTES);
    let filter = meta_offset - meta.filter.lines() * LINE_BYTES..meta_offset;
    for at in 0..file.len() {
        for mask in [1 << (at % 8), 0xff] {
            let mut damaged = file.clone();
            damaged[at] ^= mask;
            let errors = model.errors(&damaged);
            errors.iter().for_each(assert_names_the_file);
            // Padding is never read, and a filter line is checked only when it says no.
            assert!(!errors.is_empty() || padding.contains(&at) || filter.contains(&at), "byte {at}");
        }
    }
}

#[test]
fn every_truncation() {
    let (model, file) = small();
    for len in 0..file.len() {
        assert_caught(&model, &file[..len]);
        assert_caught(&model, &file[file.len() - len..]);
    }
}

/// A model whose blocks are all equally long, its file, and where the blocks and the lines are.
fn uniform(id: FileId, value: u8) -> (Model, Vec<u8>, [Vec<Range<usize>>; 2]) {
    let entries = vec![OwnedEntry { key: None, value: Some(vec![value]), stamp_ms: None }];
    let version = Version { hides_all: true, floor: None, entries };
    let model = Model((0..80).map(|key| (name(0, VALUES, &[key], b""), version.clone())).collect());
    let file = model.write(id, 20);
    let (table, (meta, meta_offset)) = (open(&file).unwrap(), meta_of(&file));
    let blocks = (0..meta.sections[0].blocks).map(|number| table.address(number).unwrap());
    let blocks = blocks.map(|it| it.offset as usize..it.offset as usize + it.len as usize).collect();
    let lines = ((table.data_bytes() as usize).next_multiple_of(LINE_BYTES)..meta_offset).step_by(LINE_BYTES);
    assert!(meta.filter.lines() > 1);
    (model, file, [blocks, lines.map(|at| at..at + LINE_BYTES).collect()])
}

#[test]
fn blocks_and_lines_swapped_within_a_file() {
    let (model, file, units) = uniform(FileId::new(1, 2), 0);
    for ranges in &units {
        for (at, a) in ranges.iter().enumerate() {
            for b in &ranges[..at] {
                let mut damaged = file.clone();
                damaged[a.clone()].copy_from_slice(&file[b.clone()]);
                damaged[b.clone()].copy_from_slice(&file[a.clone()]);
                assert_caught(&model, &damaged);
            }
        }
    }
}

#[test]
fn blocks_and_lines_from_another_file() {
    let (model, file, units) = uniform(FileId::new(1, 2), 0);
    let (_, other, _) = uniform(FileId::new(1, 3), 1);
    for range in units.into_iter().flatten() {
        let mut damaged = file.clone();
        damaged[range.clone()].copy_from_slice(&other[range]);
        // The other file has the same keys, so only the "no" of a filter line shows where it came from.
        let table = open(&damaged).unwrap();
        let absent = (0..100).map(|salt| table.may_contain(Probe::row(salt, &Row::new(0, b"", b""))));
        let errors: Vec<_> = absent.filter_map(Result::err).chain(model.errors(&damaged)).collect();
        assert!(!errors.is_empty());
        errors.iter().for_each(assert_names_the_file);
    }
}

#[test]
fn an_unknown_version_is_refused_by_name() {
    let (_, mut file) = small();
    let at = file.len() - 12;
    file[at] = 2;
    // A later format may lay out everything before the version differently.
    file[..at].fill(0xff);
    let error = open(&file).err().unwrap();
    assert!(matches!(error, Error::UnknownVersion { found: 2, supported: 1, .. }), "{error}");
    assert!(error.to_string().starts_with("dir/under-test has format version 2"), "{error}");
}

#[test]
fn a_record_that_does_not_describe_the_file() {
    let changes: [fn(&mut Meta); 13] = [
        |meta| meta.filter.ends.clear(),
        |meta| meta.filter.shift = 16,
        |meta| meta.filter.first += 1,
        |meta| meta.filter.ends[0] = u32::MAX,
        |meta| meta.states.truncate(1),
        |meta| meta.sections.clear(),
        |meta| meta.sections[0].blocks = 0,
        |meta| meta.sections[0].blocks = u32::MAX,
        |meta| meta.sections[0].blocks += 6,
        |meta| meta.sections[0].bytes = u64::MAX,
        |meta| meta.sections[0].group = 32_768,
        |meta| (meta.sections[0].first_hash, meta.sections[0].last_hash) = (1, 0),
        |meta| (meta.sections[1].group, meta.sections[1].state) = (meta.sections[0].group, meta.sections[0].state),
    ];
    let (_, file) = small();
    for change in changes {
        let (mut meta, offset) = meta_of(&file);
        change(&mut meta);
        assert_names_the_file(&open(&[&file[..offset], &seal::seal(MAGIC, &meta)].concat()).err().unwrap());
    }
}
