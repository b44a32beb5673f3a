//! Compressed values, and frames that pass their block's checksum but are not what they should be.

use std::sync::Arc;

use super::*;
use crate::sst::compression::{Dictionary, Encoded, Encoder, Stored};

fn dictionary(text: &str) -> Arc<Dictionary> {
    Dictionary::of(text.repeat(3).into_bytes()).unwrap()
}

fn entry(value: &[u8]) -> Entry<'_> {
    Entry { key: None, value: Some(value), stamp_ms: Some(7) }
}

fn file_of(entry: Encoded<'_, '_>) -> Table {
    let mut file = Vec::new();
    let mut table = TableWriter::new(&mut file, FileId::new(1, 1), 448, 1000);
    let state = TableState { id: 0, name: "values", salt: 0, kind: RowKind::Value };
    table.add(state, &Row::new(0, b"key", b""), Some(entry)).unwrap();
    table.finish().unwrap();
    open(&file).unwrap()
}

fn stored(table: &Table) -> Stored<'_> {
    let (mut piece, _) = table.find(0, &Row::new(0, b"key", b""), None).unwrap().unwrap();
    table.take_entry(0, &mut piece.body, false).unwrap()
}

fn recoded(from: Stored<'_>, dictionary: Option<&Arc<Dictionary>>) -> Table {
    let mut encoder = Encoder::default();
    encoder.select(dictionary, usize::MAX);
    file_of(encoder.encode(from).unwrap())
}

#[test]
fn a_value_survives_every_change_of_dictionary_and_is_compressed_only_if_that_pays() {
    let (first, second) = (dictionary("one dictionary "), dictionary("another "));
    let random = |len| {
        Vec::from_iter(
            std::iter::repeat_with({
                let mut rng = Rng::with_seed(1);
                move || rng.u8(..)
            })
            .take(len),
        )
    };
    let values = [
        (Vec::new(), false),
        (vec![0; 15], false),
        (vec![0; 40], true),
        (random(100), false),
        (random(70_000).repeat(3), true),
        (vec![0; 4 << 20], true),
        (vec![0; (4 << 20) + 1], false),
    ];
    for (value, compresses) in values {
        let mut table = file_of(entry(&value).into());
        for dictionary in [Some(&first), Some(&first), Some(&second), None] {
            table = recoded(stored(&table), dictionary);
            let compressed = compresses && dictionary.is_some();
            assert_eq!(
                (stored(&table).is_compressed(), table.states()[0].dictionary.is_some()),
                (compressed, compressed)
            );
            assert!(stored(&table).open(&mut Vec::new()).unwrap() == entry(&value), "{} bytes", value.len());
        }
    }
}

#[test]
fn a_forged_frame_is_an_error_that_names_the_file() {
    let table = recoded(entry(&[0; 40]).into(), Some(&dictionary("any ")));
    let frame = |bytes: usize| zstd::bulk::compress(&vec![0; bytes], 1).unwrap()[4..].to_vec();
    let unsized_frame = {
        let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
        compressor.include_contentsize(false).unwrap();
        compressor.compress(&[0; 40]).unwrap()[4..].to_vec()
    };
    let (whole, bomb) = (frame(40), frame(64 << 20));
    for forged in
        [&[][..], b"not a frame", &whole[..whole.len() - 1], &[&whole[..], &[0]].concat(), &bomb, &unsized_frame]
    {
        let (table, mut buffer) = (file_of(Stored { entry: entry(forged), ..stored(&table) }.as_it_is()), Vec::new());
        assert_names_the_file(&stored(&table).open(&mut buffer).unwrap_err());
        assert!(buffer.capacity() < 1 << 20);
    }
}
