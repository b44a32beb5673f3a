//! Writes files from a plain model of their rows, and checks every kind of read against that model.

mod compression;
mod damage;
mod manifests;
mod round_trip;

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use fastrand::Rng;

use super::{Entry, FileId, Hides, Piece, PieceCursor, Probe, Row, RowCursor, RowKind, Span};
use super::{Table, TableState, TableWriter};
use crate::error::{Error, Result};

const PATH: &str = "dir/under-test";
const STATES: [(&str, RowKind); 3] = [("values", RowKind::Value), ("lists", RowKind::List), ("maps", RowKind::Map)];
const VALUES: usize = 0;
const LISTS: usize = 1;
const MAPS: usize = 2;

/// Key group, state, order hash, key and namespace: the order of rows in a file.
type Name = (u16, usize, u32, Vec<u8>, Vec<u8>);

#[derive(Clone, Default)]
struct Version {
    hides_all: bool,
    floor: Option<Vec<u8>>,
    entries: Vec<OwnedEntry>,
}

#[derive(Clone)]
struct OwnedEntry {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    stamp_ms: Option<i64>,
}

impl Version {
    fn random(rng: &mut Rng, state: usize, entries_max: usize) -> Self {
        let count = rng.usize(..=if state == VALUES { 1 } else { entries_max });
        let mut keys: Vec<_> = (0..count).map(|_| (state == MAPS).then(|| bytes(rng, 5))).collect();
        keys.sort();
        keys.dedup_by(|a, b| a.is_some() && a == b);
        let hides_all = state == VALUES || rng.u8(..3) == 0;
        let floor = (state == MAPS && !hides_all && rng.bool()).then(|| bytes(rng, 5));
        let entry = |key: Option<Vec<u8>>| {
            let len_max = if rng.u8(..20) == 0 { 200 } else { 12 };
            let value = (key.is_none() || rng.u8(..5) > 0).then(|| bytes(rng, len_max));
            OwnedEntry { key, stamp_ms: (value.is_some() && rng.bool()).then(|| rng.i64(..)), value }
        };
        Self { hides_all, floor, entries: keys.into_iter().map(entry).collect() }
    }

    fn hides(&self) -> Hides<'_> {
        if self.hides_all { Hides::All } else { self.floor.as_deref().map_or(Hides::Nothing, Hides::Below) }
    }

    fn entries(&self) -> Vec<Entry<'_>> {
        let entries = self.entries.iter();
        entries.map(|it| Entry { key: it.key.as_deref(), value: it.value.as_deref(), stamp_ms: it.stamp_ms }).collect()
    }
}

/// Few distinct bytes, so that keys are often empty, equal or prefixes of each other.
fn bytes(rng: &mut Rng, len_max: usize) -> Vec<u8> {
    (0..rng.usize(..=len_max)).map(|_| [0, 1, 0x80, 0xff][rng.usize(..4)]).collect()
}

fn name(group: u16, state: usize, key: &[u8], namespace: &[u8]) -> Name {
    (group, state, Row::new(group, key, namespace).order_hash(), key.to_vec(), namespace.to_vec())
}

fn row((group, _, _, key, namespace): &Name) -> Row<'_> {
    Row::new(*group, key, namespace)
}

fn open(file: &[u8]) -> Result<Table> {
    Table::open(Bytes::copy_from_slice(file), PATH.into())
}

fn index_of(table: &Table, state: usize) -> Option<u32> {
    table.states().iter().position(|it| it.name == STATES[state].0).map(|at| at as u32)
}

fn take_entries<'a>(table: &'a Table, mut body: &'a [u8], state: usize) -> Result<Vec<Entry<'a>>> {
    let index = index_of(table, state).unwrap();
    std::iter::from_fn(|| (!body.is_empty()).then(|| Ok(table.take_entry(index, &mut body, state == MAPS)?.entry)))
        .collect()
}

/// The entries from `piece` to the end of its row.
fn entries_from<'a>(mut piece: Piece<'a>, mut pieces: PieceCursor<'a>, state: usize) -> Result<Vec<Entry<'a>>> {
    let mut entries = take_entries(pieces.table(), piece.body, state)?;
    while piece.continues {
        let next = pieces.continuation()?;
        assert_eq!((next.key, next.namespace, next.hides), (piece.key, piece.namespace, piece.hides));
        entries.extend(take_entries(pieces.table(), next.body, state)?);
        piece = next;
    }
    Ok(entries)
}

#[track_caller]
fn assert_names_the_file(error: &Error) {
    let named =
        matches!(error, Error::Corrupt { path, .. } | Error::UnknownVersion { path, .. } if path == Path::new(PATH));
    assert!(named && error.to_string().contains(PATH), "{error}");
}

/// Its checks panic on a wrong answer, and return the reader's errors.
#[derive(Default)]
struct Model(BTreeMap<Name, Version>);

impl Model {
    fn random(rng: &mut Rng, rows: usize, entries_max: usize) -> Self {
        let mut model = Self::default();
        for at in 0..rows {
            let (group, state) = ([0, 1, 7, 32_767][rng.usize(..4)], at % STATES.len());
            model
                .0
                .insert(name(group, state, &bytes(rng, 6), &bytes(rng, 1)), Version::random(rng, state, entries_max));
        }
        model
    }

    fn write(&self, id: FileId, block_bytes: usize) -> Vec<u8> {
        let mut file = Vec::new();
        let mut table = TableWriter::new(&mut file, id, block_bytes, 1000);
        for (row_name, version) in &self.0 {
            let (name, kind) = STATES[row_name.1];
            let state = TableState { id: row_name.1 as u32, name, salt: Probe::salt(name), kind };
            if kind == RowKind::Value {
                table.add(state, &row(row_name), version.entries().pop().map(Into::into)).unwrap();
                continue;
            }
            let mut writer = table.row(state, &row(row_name), version.hides()).unwrap();
            version.entries().into_iter().for_each(|entry| writer.push(entry.into()).unwrap());
            writer.finish().unwrap();
        }
        let info = table.finish().unwrap();
        assert_eq!((info.id, info.bytes, info.digest), (id, file.len() as u64, xxhash_rust::xxh3::xxh3_128(&file)));
        file
    }

    fn check_scan(&self, table: &Table, span: Span) -> Result<()> {
        let mut found = Vec::new();
        for section in table.sections_in(span) {
            let state = STATES.iter().position(|it| it.0 == table.states()[section.state as usize].name).unwrap();
            let Some(mut cursor) = RowCursor::first(table, section, span)? else { continue };
            loop {
                let entries = entries_from(cursor.piece, cursor.pieces.clone(), state)?;
                let name = name(section.group, state, cursor.row.key, cursor.row.namespace);
                let version = &self.0[&name];
                assert_eq!((cursor.piece.hides, entries), (version.hides(), version.entries()));
                found.push(name);
                if !cursor.advance()? {
                    break;
                }
            }
        }
        // Only the order of sections within a key group may differ from the model's.
        found.sort_by_key(|name| (name.0, name.1));
        let expected = self.0.keys().filter(|name| (span.first..=span.last).contains(&row(name).position()));
        assert_eq!(found.iter().collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        assert!(found.is_empty() || table.bytes_in(span) > 0, "{span:?} has rows but no bytes");
        Ok(())
    }

    /// Looks up a row, which the model may lack.
    fn check_lookup(&self, table: &Table, name: &Name) -> Result<()> {
        let (row, index) = (row(name), index_of(table, name.1));
        let found = index.map_or(Ok(None), |index| table.find(index, &row, None))?;
        assert_eq!(found.is_some(), self.0.contains_key(name), "{name:?}");
        let (Some((first, pieces)), Some(index), Some(version)) = (found, index, self.0.get(name)) else {
            return Ok(());
        };
        let entries = version.entries();
        assert!(!first.continued);
        assert_eq!((first.hides, &entries_from(first, pieces, name.1)?), (version.hides(), &entries));
        let probe = Probe::row(Probe::salt(STATES[name.1].0), &row);
        assert!(table.may_contain(probe)?);
        let end_of = |hides| table.end_of(index, &row, &first, hides);
        let value_bytes: usize = entries.iter().filter_map(|entry| entry.value).map(<[u8]>::len).sum();
        assert!(end_of(Hides::All)? > end_of(Hides::Nothing)? + value_bytes);
        if name.1 != MAPS {
            return Ok(());
        }
        assert!(version.hides() == Hides::Nothing || table.may_contain(probe.marker())?);
        let mut targets = vec![Vec::new(), vec![0xff; 9]];
        for key in entries.iter().map(Entry::map_key) {
            assert!(table.may_contain(probe.entry(key))?);
            targets.extend([key.to_vec(), [key, &[0]].concat(), key[..key.len().saturating_sub(1)].to_vec()]);
        }
        for target in &targets {
            let (piece, pieces) = table.find(index, &row, Some(target))?.expect("the row is there for any map key");
            assert_eq!(piece.hides, version.hides());
            // The piece is the one with the last entry up to the target, or else the first.
            match entries.iter().rfind(|entry| entry.map_key() <= &target[..]) {
                Some(entry) => assert!(take_entries(table, piece.body, MAPS)?.contains(entry), "{target:?}"),
                None => assert!(!piece.continued),
            }
            assert!(entries.ends_with(&entries_from(piece, pieces, MAPS)?));
        }
        Ok(())
    }

    /// Makes every read, and returns the errors.
    fn errors(&self, file: &[u8]) -> Vec<Error> {
        open(file).map_or_else(|error| vec![error], |table| self.errors_in(&table))
    }

    fn errors_in(&self, table: &Table) -> Vec<Error> {
        let mut results = vec![self.check_scan(table, Span::of_groups(0, 32_767))];
        for present @ (group, state, _, key, namespace) in self.0.keys() {
            let longer = |bytes: &[u8]| [bytes, &[0]].concat();
            let near = [name(*group, *state, key, &longer(namespace)), name(*group, *state, &longer(key), namespace)];
            results.extend(near.iter().chain([present]).map(|name| self.check_lookup(table, name)));
        }
        results.into_iter().filter_map(Result::err).collect()
    }
}
