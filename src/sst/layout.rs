//! Where the key groups of an SST file lie, so that part of it can be fetched.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::row::KeyGroups;

/// A file is fetched in part, and later rewritten, if this share of its rows belongs to other stores.
pub(crate) const FOREIGN_SHARE_MIN: f64 = 0.25;

/// The extent of each key group in an SST file. Store it with the file, through any serde format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileLayout {
    /// Each key group that has rows, with their length. They lie in this order from the start of the file.
    pub(super) groups: Vec<(u16, u64)>,
}

impl FileLayout {
    /// The bytes that an engine with `groups` needs: its rows, and what follows all rows. It is `None` if that is
    /// most of the file, which should then be fetched whole.
    pub fn partial_ranges(&self, groups: KeyGroups) -> Option<[Range<u64>; 2]> {
        let before = |end: u32| {
            let lower = self.groups.iter().filter(|(group, _)| u32::from(*group) < end);
            lower.fold(0_u64, |sum, (_, bytes)| sum.saturating_add(*bytes))
        };
        let (start, end, all) =
            (before(groups.first().0.into()), before(u32::from(groups.last().0) + 1), before(u32::MAX));
        (1.0 - (end - start) as f64 / all as f64 >= FOREIGN_SHARE_MIN).then_some([start..end, all..u64::MAX])
    }
}
