//! A reader of SST files and manifests that follows `sst-format.md` and shares no code with the crate.
//! It panics on anything that the document does not allow.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

const LIST: u64 = 1;
const MAP: u64 = 2;

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).unwrap()
    }

    fn fixed(&mut self, len: usize) -> u128 {
        self.take(len).iter().rfold(0, |sum, byte| sum << 8 | u128::from(*byte))
    }

    fn varint(&mut self) -> u64 {
        let byte = self.fixed(1) as u64;
        if byte < 0x80 { byte } else { byte & 0x7f | self.varint() << 7 }
    }

    fn signed(&mut self) -> i64 {
        let zigzag = self.varint();
        (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = self.varint();
        self.take(len as usize)
    }

    fn option<T>(&mut self, read: impl Fn(&mut Self) -> T) -> Option<T> {
        (self.fixed(1) == 1).then(|| read(self))
    }

    fn sequence<T>(&mut self, read: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.varint()).map(|_| read(self)).collect()
    }

    fn per_group<T>(&mut self, read: impl Fn(&mut Self) -> T) -> BTreeMap<u64, T> {
        [(0, read(self))].into_iter().chain(self.sequence(|it| (it.varint(), read(it)))).collect()
    }
}

/// What comes before the record, and the record.
fn unseal<'a>(file: &'a [u8], magic: &[u8]) -> (&'a [u8], Input<'a>) {
    let (front, trailer) = file.split_at(file.len() - 36);
    let mut trailer = Input(trailer);
    let (front, record) = front.split_at(front.len() - trailer.fixed(8) as usize);
    assert_eq!((trailer.fixed(16), trailer.fixed(4), trailer.0), (xxh3_128(record), 1, magic));
    (front, Input(record))
}

pub struct Name<'a> {
    pub state: &'a str,
    pub group: u16,
    pub key: &'a [u8],
    pub namespace: &'a [u8],
}

struct Section {
    group: u64,
    state: usize,
    blocks: std::ops::Range<usize>,
}

struct Piece<'a> {
    flags: u8,
    key: &'a [u8],
    namespace: &'a [u8],
    floor: &'a [u8],
    body: &'a [u8],
}

struct Sst<'a> {
    file: &'a [u8],
    seed: u64,
    state_names: Vec<&'a [u8]>,
    dictionaries: Vec<Option<&'a [u8]>>,
    sections: Vec<Section>,
    index_offset: usize,
    filter_offset: usize,
    /// The shift, the first part, and the line at which each part ends.
    filter: (u64, u64, Vec<u64>),
}

impl<'a> Sst<'a> {
    fn open(file: &'a [u8]) -> Self {
        let (front, mut record) = unseal(file, b"SILT.SST");
        let seed = xxh3_64(record.take(16));
        let filter = (record.fixed(1) as u64, record.varint(), record.sequence(Input::varint));
        let filter_lines = *filter.2.last().unwrap();
        let states = record.sequence(|it| {
            let (name, _kind_and_counts) = (it.bytes(), [(); 6].map(|()| it.varint()));
            let (stamp_min, stamp_max, quantiles) = (it.signed(), it.signed(), it.sequence(Input::signed));
            assert!(quantiles.is_sorted() && quantiles.iter().all(|stamp| (stamp_min..=stamp_max).contains(stamp)));
            (name, it.option(Input::bytes))
        });
        let (state_names, dictionaries) = states.into_iter().unzip();
        let (mut sections, mut blocks, mut data_bytes) = (Vec::new(), 0, 0);
        for _ in 0..record.varint() {
            let [group, state, count, bytes] = [(); 4].map(|()| record.varint() as usize);
            assert!(record.fixed(4) <= record.fixed(4));
            sections.push(Section { group: group as u64, state, blocks: blocks..blocks + count });
            (blocks, data_bytes) = (blocks + count, data_bytes + bytes);
        }
        let index_offset = data_bytes.next_multiple_of(64);
        let filter_offset = index_offset + 64 * blocks.div_ceil(6);
        assert_eq!((filter_offset + 64 * filter_lines as usize, record.0.len()), (front.len(), 0));
        Self { file, seed, state_names, dictionaries, sections, index_offset, filter_offset, filter }
    }

    fn line(&self, offset: usize) -> [u64; 7] {
        let mut line = Input(&self.file[offset..]);
        let words = [(); 7].map(|()| line.fixed(8) as u64);
        assert_eq!(line.fixed(8) as u64, xxh3_64_with_seed(&self.file[offset..][..56], self.seed ^ offset as u64));
        words
    }

    fn may_hold(&self, group: u16, probe: u64) -> bool {
        let (shift, first, ends) = &self.filter;
        let part = ((u64::from(group) >> shift) - first) as usize;
        let start = if part == 0 { 0 } else { ends[part - 1] };
        let line = u128::from(start) + ((u128::from(probe) * u128::from(ends[part] - start)) >> 64);
        let (words, mixed) =
            (self.line(self.filter_offset + 64 * line as usize), probe.wrapping_mul(0x9e3779b97f4a7c15));
        (0..7).all(|at| words[at] >> (mixed >> (58 - 6 * at) & 63) & 1 == 1)
    }

    /// The first hash, offset and length of a block.
    fn address(&self, block: usize) -> (u32, usize, usize) {
        let (words, slot) = (self.line(self.index_offset + 64 * (block / 6)), 1 + block % 6);
        let offset = words[0] + words[1..slot].iter().map(|word| word >> 32).sum::<u64>();
        (words[slot] as u32, offset as usize, (words[slot] >> 32) as usize)
    }

    fn block(&self, block: usize) -> Vec<Piece<'a>> {
        let (first_hash, offset, len) = self.address(block);
        let (bytes, stored) = self.file[offset..][..len].split_at(len - 4);
        let seed = self.seed ^ offset as u64;
        let mut crc = crc32fast::Hasher::new_with_initial((seed >> 32) as u32 ^ seed as u32);
        crc.update(bytes);
        assert_eq!(crc.finalize().to_le_bytes(), stored);
        let (mut input, mut pieces) = (Input(bytes), Vec::new());
        while !input.0.is_empty() {
            let flags = input.take(1)[0];
            let fields = [true, flags & 4 != 0, flags & 2 != 0, true];
            let [key, namespace, floor, body] = fields.map(|present| if present { input.bytes() } else { &[] });
            pieces.push(Piece { flags, key, namespace, floor, body });
        }
        assert_eq!((key_hash(pieces[0].key) >> 32) as u32, first_hash);
        pieces
    }

    /// The pieces of a row, through the filter and the index, and the row's probe.
    fn find(&self, state: usize, name: &Name<'_>) -> (Vec<Piece<'a>>, u64) {
        let (key_hash, group) = (key_hash(name.key), u64::from(name.group));
        let probe =
            xxh3_64_with_seed(name.namespace, (key_hash ^ xxh3_64(self.state_names[state])).wrapping_add(group));
        let section = self.sections.iter().find(|it| (it.group, it.state) == (group, state));
        let Some(section) = section.filter(|_| self.may_hold(name.group, probe)) else { return (Vec::new(), probe) };
        let (hash, blocks) = ((key_hash >> 32) as u32, section.blocks.clone().collect::<Vec<_>>());
        let start = blocks.partition_point(|block| self.address(*block).0 < hash).saturating_sub(1);
        let end = blocks.partition_point(|block| self.address(*block).0 <= hash);
        let pieces = blocks[start..end].iter().flat_map(|block| self.block(*block));
        let pieces: Vec<_> = pieces.filter(|it| (it.key, it.namespace) == (name.key, name.namespace)).collect();
        for (at, piece) in pieces.iter().enumerate() {
            assert_eq!((piece.flags & 8 != 0, piece.flags & 16 != 0), (at > 0, at + 1 < pieces.len()));
        }
        (pieces, probe)
    }
}

struct State<'a> {
    name: &'a [u8],
    kind: u64,
    /// `live_from` and `ttl_since`, from each key group on.
    horizon: BTreeMap<u64, (i64, Option<i64>)>,
}

struct Slice {
    file: usize,
    span: std::ops::RangeInclusive<u64>,
    states: Vec<Option<u64>>,
}

pub struct Snapshot<'a> {
    states: Vec<State<'a>>,
    files: Vec<Sst<'a>>,
    runs: Vec<Vec<Slice>>,
}

impl<'a> Snapshot<'a> {
    /// `files` are named by their ids in hex.
    pub fn open(manifest: &'a [u8], files: &'a BTreeMap<String, Vec<u8>>) -> Self {
        let (front, mut record) = unseal(manifest, b"SILT.MAN");
        assert!(record.varint() <= record.varint());
        let (_time, _sweep_from) = (record.per_group(Input::signed), record.varint());
        let states = record.sequence(|it| {
            let (name, kind, _schema, _ttl) = (it.bytes(), it.varint(), it.bytes(), it.option(Input::signed));
            State { name, kind, horizon: it.per_group(|it| (it.signed(), it.option(Input::signed))) }
        });
        let files = record.sequence(|it| {
            let file = &files[&it.take(16).iter().map(|byte| format!("{byte:02x}")).collect::<String>()];
            assert_eq!((it.varint(), it.fixed(16)), (file.len() as u64, xxh3_128(file)));
            Sst::open(file)
        });
        let slice = |it: &mut Input<'a>| {
            let (file, span) = (it.varint() as usize, it.varint()..=it.varint());
            let (states, _supersedes) = (it.sequence(|it| it.option(Input::varint)), it.varint());
            Slice { file, span, states }
        };
        let runs = record.sequence(|it| it.sequence(slice));
        assert!(front.is_empty() && record.0.is_empty());
        Self { states, files, runs }
    }

    pub fn has_dictionary(&self, state: &str) -> bool {
        let mut states = self.files.iter().flat_map(|file| file.state_names.iter().zip(&file.dictionaries));
        states.any(|(name, dictionary)| *name == state.as_bytes() && dictionary.is_some())
    }

    /// The live entries of a row as map keys and values. Outside maps, the keys are empty.
    pub fn row(&self, name: &Name<'_>) -> Vec<(Vec<u8>, Vec<u8>)> {
        let index = self.states.iter().position(|it| it.name == name.state.as_bytes()).unwrap();
        let (state, position) = (&self.states[index], u64::from(name.group) << 32 | key_hash(name.key) >> 32);
        let mut entries: Vec<(&[u8], Vec<u8>, Option<i64>)> = Vec::new();
        for slice in self.runs.iter().rev().flatten().filter(|slice| slice.span.contains(&position)) {
            let Some(in_file) = slice.states.iter().position(|it| *it == Some(index as u64)) else { continue };
            let file = &self.files[slice.file];
            let (pieces, probe) = file.find(in_file, name);
            let Some(first) = pieces.first() else { continue };
            assert!(
                state.kind != MAP || first.flags & 3 == 0 || file.may_hold(name.group, xxh3_64_with_seed(&[], !probe))
            );
            assert!(matches!(state.kind, LIST | MAP) || first.flags & 1 == 1);
            entries.retain(|entry| first.flags & 1 == 0 && entry.0 >= first.floor);
            for mut body in pieces.iter().map(|piece| Input(piece.body)) {
                while !body.0.is_empty() {
                    let key = if state.kind == MAP { body.bytes() } else { &[] };
                    if state.kind == MAP {
                        assert!(file.may_hold(name.group, xxh3_64_with_seed(key, probe)));
                        entries.retain(|entry| entry.0 != key);
                    }
                    let compressed = body.0[0] == 1 && body.varint() == 1;
                    let tag = body.varint() as usize;
                    if tag != 0 {
                        let stamp = (tag & 1 == 1).then(|| body.fixed(8) as i64);
                        let value = body.take(tag / 2 - 1);
                        let value = if compressed {
                            decompress(value, file.dictionaries[in_file].unwrap())
                        } else {
                            value.to_vec()
                        };
                        entries.push((key, value, stamp));
                    }
                }
            }
        }
        let (live_from, ttl_since) = *state.horizon.range(..=u64::from(name.group)).next_back().unwrap().1;
        entries.retain(|entry| entry.2.or(ttl_since).is_none_or(|stamp| stamp >= live_from));
        entries.sort_by_key(|entry| entry.0);
        entries.into_iter().map(|(key, value, _)| (key.to_vec(), value)).collect()
    }
}

fn decompress(value: &[u8], dictionary: &[u8]) -> Vec<u8> {
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd], value].concat();
    let len = zstd::zstd_safe::get_frame_content_size(&frame).unwrap().unwrap();
    zstd::bulk::Decompressor::with_dictionary(dictionary).unwrap().decompress(&frame, len as usize).unwrap()
}

fn key_hash(key: &[u8]) -> u64 {
    let mut padded = key.to_vec();
    padded.resize(16, 0);
    if key.len() <= 16 { xxh3_64_with_seed(&padded, key.len() as u64) } else { xxh3_64(key) }
}
