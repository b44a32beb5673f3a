//! Which bytes of an SST file serve which key groups, so that a store can fetch its own and no others.

use super::index::BLOCKS_PER_LINE;
use super::line::LINE_BYTES;
use super::meta::Section;
use super::row::KeyGroups;

/// A file is fetched in part, and later rewritten, if this share of it belongs to other stores.
pub(crate) const FOREIGN_SHARE_MIN: f64 = 0.25;

/// Smaller key groups share an extent, which would otherwise compress badly.
const ROW_BYTES_MIN: u64 = 8 << 10;
const INDEX_LINES_MIN: u32 = 8;
/// Every reader fetches the list of all extents.
const EXTENTS_MAX: u32 = 256;

/// Adjacent bytes that only the key groups from `first` to `last` need.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(super) first: u16,
    pub(super) last: u16,
    pub(super) bytes: u64,
}

impl Extent {
    pub(super) fn of_all(bytes: u64) -> Self {
        Self { first: 0, last: KeyGroups::COUNT_MAX - 1, bytes }
    }
}

/// The extents of the blocks, of the padding and of the index. `sections` are sorted by key group.
pub(super) fn blocks_and_index(sections: &[Section]) -> Vec<Extent> {
    let (mut groups, mut data_bytes, mut blocks) = (Vec::new(), 0, 0);
    for group in sections.chunk_by(|a, b| a.group == b.group) {
        data_bytes += group.iter().map(|section| section.bytes).sum::<u64>();
        blocks += group.iter().map(|section| section.blocks).sum::<u32>();
        groups.push((group[0].group, data_bytes, blocks));
    }

    let mut extents = Vec::new();
    let (mut start, mut first) = (0, None);
    for (group, end, _) in groups.iter().copied() {
        let from = *first.get_or_insert(group);
        if end == data_bytes || end - start >= ROW_BYTES_MIN.max(data_bytes / u64::from(EXTENTS_MAX)) {
            let end = if end == data_bytes { end.next_multiple_of(LINE_BYTES as u64) } else { end };
            extents.push(Extent { first: from, last: group, bytes: end - start });
            (start, first) = (end, None);
        }
    }

    // A line may describe the blocks of several key groups.
    let group_of = |block: u32| groups[groups.partition_point(|(.., end)| *end <= block.min(blocks - 1))].0;
    let (mut start, lines) = (0, blocks.div_ceil(BLOCKS_PER_LINE));
    for (.., end) in groups.iter().copied() {
        let end = if end == blocks { lines } else { end / BLOCKS_PER_LINE };
        if end == lines || end - start >= INDEX_LINES_MIN.max(lines / EXTENTS_MAX) {
            let (first, last) = (group_of(start * BLOCKS_PER_LINE), group_of(end.saturating_mul(BLOCKS_PER_LINE) - 1));
            extents.push(Extent { first, last, bytes: u64::from(end - start) * LINE_BYTES as u64 });
            start = end;
        }
    }
    extents
}
