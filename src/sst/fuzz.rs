//! Entry points for the targets in `fuzz/`. They exist only in fuzz builds, where every checksum matches.

use std::hint::black_box;
use std::sync::LazyLock;

use bytes::Bytes;

use super::{Dictionary, Encoder, Table, TableState, TableWriter};
use super::{Entry, FileId, Hides, Piece, PieceCursor, Probe, Row, RowCursor, RowKind, Section, Span};
use crate::error::Result;

const KINDS: [RowKind; 3] = [RowKind::Value, RowKind::List, RowKind::Map];
const KEYS: [&[u8]; 4] = [b"", b"a", b"bc", b"def"];
const NAMESPACES: [&[u8]; 2] = [b"", b"n"];
const VALUES: [&[u8]; 2] = [b"value", &[b'v'; 40]];
const MAP_KEYS: [&[u8]; 6] = [b"", b"a", b"ab", b"m", b"x", b"z"];

/// Valid files, from a block for each entry to a block for each section.
static SAMPLES: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| [1, 40, 4096].map(|it| sample(it).expect("a Vec grows")));

/// Reads `input` as an SST file. Then it takes the first byte to choose a valid file and the rest as edits to it,
/// and reads that.
pub fn sst_reader(input: &[u8]) {
    read(input.to_vec());
    let Some((choice, edits)) = input.split_first() else { return };
    read(edited(&SAMPLES[usize::from(*choice) % SAMPLES.len()], edits));
}

/// Applies an edit for each four bytes of `edits`.
pub fn edited(file: &[u8], edits: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    for &[action, low, high, byte] in edits.as_chunks().0 {
        // Counted from the end, where the fewest bytes decide the most.
        let at = file.len() - 1 - usize::from(u16::from_le_bytes([low, high])) % file.len();
        match action % 8 {
            0 => file.insert(at, byte),
            1 if file.len() > 1 => _ = file.remove(at),
            2 | 3 => file[at] ^= 1 << (byte % 8),
            // A long varint, where a short one was.
            4 => file[at..].iter_mut().take(usize::from(byte % 10)).for_each(|it| *it = 0xff),
            _ => file[at] = byte,
        }
    }
    file
}

fn rows(group: u16) -> Vec<Row<'static>> {
    let mut rows: Vec<_> = KEYS.iter().flat_map(|key| NAMESPACES.map(|it| Row::new(group, key, it))).collect();
    rows.sort_by(Row::order);
    rows
}

fn sample(block_bytes: usize) -> std::io::Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = Encoder::default();
    encoder.select(Dictionary::of(b"any bytes are a dictionary".to_vec()).as_ref(), usize::MAX);
    let mut table = TableWriter::new(&mut file, FileId::new(1, 2), block_bytes, 4096);
    for (group, id) in [(0, 0), (0, 2), (3, 1), (7, 2)] {
        let kind = KINDS[id as usize];
        let name = kind.to_string();
        let state = TableState { id, name: &name, salt: Probe::salt(&name), kind };
        for (at, row) in rows(group).iter().enumerate() {
            let (hides, entries) = match kind {
                RowKind::Value => (Hides::All, at % 2),
                RowKind::List => ([Hides::Nothing, Hides::All][at % 2], at),
                RowKind::Map => ([Hides::Nothing, Hides::Below(b"m"), Hides::All][at % 3], at),
            };
            let mut writer = table.row(state, row, hides)?;
            for (number, key) in MAP_KEYS.into_iter().take(entries).enumerate() {
                let (key, stamp_ms) = ((kind == RowKind::Map).then_some(key), (number % 2 == 1).then_some(5));
                let entry = match key {
                    Some(key) if number == 2 => Entry::tombstone(key),
                    _ => Entry { key, value: Some(VALUES[at % 3 % 2]), stamp_ms },
                };
                writer.push(encoder.encode(entry.into()).expect("it is not compressed"))?;
            }
            writer.finish()?;
        }
    }
    table.finish()?;
    Ok(file)
}

/// An error ends only the call that met it, so that one damaged block does not shield the others.
fn read(file: Vec<u8>) {
    let Ok(table) = Table::open(Bytes::from(file), "fuzz.sst".into()) else { return };
    black_box(table.memory_bytes());
    let Some(all) = table.span() else { return };
    assert_eq!(table.bytes_in(all), table.data_bytes());
    for section in table.sections_in(all) {
        let own = section.span();
        let middle = own.first.midpoint(own.last);
        for span in [all, Span { first: middle, ..all }, Span { last: middle, ..own }] {
            assert!(table.bytes_in(span) <= table.data_bytes());
            let _ = scan(&table, section, span, span == all);
        }
        for row in rows(section.group).iter().step_by(3) {
            let _ = look_up(&table, section, row);
        }
    }
}

fn scan(table: &Table, section: &Section, span: Span, in_depth: bool) -> Result<()> {
    let Some(mut cursor) = RowCursor::first(table, section, span)? else { return Ok(()) };
    loop {
        if in_depth {
            let _ = read_entries(section, cursor.piece, cursor.pieces.clone());
            let _ = look_up(table, section, &cursor.row);
        }
        if !cursor.advance()? {
            return Ok(());
        }
    }
}

fn look_up(table: &Table, section: &Section, row: &Row<'_>) -> Result<()> {
    let probe = Probe::row(Probe::salt(&table.states()[section.state as usize].name), row);
    for probe in [probe, probe.marker(), probe.entry(b"m")] {
        black_box(table.may_contain(probe)?);
    }
    let Some((first, _)) = table.find(section.state, row, None)? else { return Ok(()) };
    for hides in [Hides::Nothing, Hides::Below(b"b"), Hides::All] {
        black_box(table.end_of(section.state, row, &first, hides)?);
    }
    let found = table.find(section.state, row, Some(b"x"))?;
    found.map_or(Ok(()), |(piece, pieces)| read_entries(section, piece, pieces))
}

fn read_entries<'a>(section: &Section, mut piece: Piece<'a>, mut pieces: PieceCursor<'a>) -> Result<()> {
    let table = pieces.table();
    let keyed = table.states()[section.state as usize].kind == RowKind::Map;
    loop {
        while !piece.body.is_empty() {
            let stored = table.take_entry(section.state, &mut piece.body, keyed)?;
            black_box((table.share(stored.entry.value.unwrap_or_default()), stored.open(&mut Vec::new())?));
        }
        if !piece.continues {
            return Ok(());
        }
        piece = pieces.continuation()?;
    }
}
