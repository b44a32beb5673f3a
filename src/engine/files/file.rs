//! An open SST file, and what it holds of the budget.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use super::clip::Clip;
use super::dir::WorkDir;
use crate::budget::{MapLease, Pinned, PinnedLease};
use crate::error::{Error, IoContext, Result};
use crate::sst::{FileInfo, Lines, Span, Table};
use crate::sync::atomic::Ordering;

/// It is removed when the last version, snapshot or cursor lets go of it.
pub(in crate::engine) struct LocalFile {
    pub(in crate::engine) table: Table,
    pub(in crate::engine) info: FileInfo,
    /// If not, it has holes where the key groups of other stores were.
    pub(in crate::engine) is_whole: bool,
    /// Its values would have been compressed, had compaction not been behind.
    pub(in crate::engine) owes_compression: AtomicBool,
    /// What stands in for it in checkpoints, if it is not whole and they have no copy of it.
    clip: OnceLock<Clip>,
    dir: Arc<WorkDir>,
    pub(super) map: MapLease,
    _metadata: PinnedLease,
    _dictionaries: Vec<Arc<PinnedLease>>,
    /// By [`Lines`], for the table's copy. It is `None` if they are damaged, which is for a read to report.
    lines: [OnceLock<Option<PinnedLease>>; 2],
}

impl LocalFile {
    pub(in crate::engine) fn open(dir: &Arc<WorkDir>, info: FileInfo, is_whole: bool) -> Result<Arc<Self>> {
        let path = dir.path_of(info.id);
        let mut map = dir.fs.map_pages(&path).and_then(|it| MapLease::new(&dir.budget, it)).during("map", &path)?;
        let table = Table::open(map.mapped.bytes(), path)?;
        if table.id() != info.id {
            return Err(Error::corrupt(table.path(), 0, "the file has another id than its manifest says"));
        }
        // Indexes and filters are small and all needed, so reading around a fault in them pays.
        map.expect_random_reads(table.data_bytes() as usize);
        Ok(Self::new(dir, table, map, info, is_whole))
    }

    /// A file from elsewhere, to read in a directory where no engine runs.
    pub(in crate::engine) fn foreign(dir: &Arc<WorkDir>, table: Table) -> Result<Arc<Self>> {
        let map = MapLease::new(&dir.budget, bytes::Bytes::new().into()).during("map", table.path())?;
        let info = FileInfo { id: table.id(), bytes: table.data_bytes(), digest: 0 };
        Ok(Self::new(dir, table, map, info, false))
    }

    fn new(dir: &Arc<WorkDir>, table: Table, map: MapLease, info: FileInfo, is_whole: bool) -> Arc<Self> {
        dir.open_bytes.fetch_add(info.bytes, Ordering::Relaxed);
        Arc::new(Self {
            map,
            _metadata: dir.budget.pin(Pinned::FileMetadata, table.memory_bytes()),
            _dictionaries: table.states().iter().filter_map(|it| Some(dir.lease(it.dictionary.as_ref()?))).collect(),
            lines: Default::default(),
            owes_compression: AtomicBool::new(false),
            table,
            info,
            is_whole,
            clip: OnceLock::new(),
            dir: dir.clone(),
        })
    }

    pub(super) fn hold(&self, part: Lines) {
        let (budget, range, held) = (&self.dir.budget, self.table.range_of(part), &self.lines[part as usize]);
        // Indexes stop earlier, which leaves room for the filters of files to come.
        let share = match part {
            Lines::Index => 1.0 / 3.0,
            Lines::Filter => 3.0 / 8.0,
        };
        let wanted = held.get().is_none() && self.is_whole && self.map.mapped.address().is_some();
        if wanted && budget.has_room_for_lines(range.len(), share) {
            held.get_or_init(|| {
                let lease = budget.pin(Pinned::Lines, range.len());
                self.table.hold(part).ok()?;
                self.map.mapped.release(range);
                // Of an index that stays in the file, a read needs one page.
                self.map.mapped.expect_random_reads(self.info.bytes as usize);
                Some(lease)
            });
        }
    }

    pub(in crate::engine) fn clip(&self) -> Option<&Clip> {
        self.clip.get()
    }

    /// Makes sure that [`Self::clip`] has the rows in `owned`.
    pub(in crate::engine) fn write_clip(&self, owned: Span) -> Result<()> {
        if self.clip().is_none() {
            // Of two threads that get here at once, one writes in vain.
            let _ = self.clip.set(Clip::write(&self.dir, &self.table, owned)?);
        }
        Ok(())
    }
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        self.dir.open_bytes.fetch_sub(self.info.bytes, Ordering::Relaxed);
        if self.dir.is_running() {
            // A checkpoint has its own copy. If this fails or is lost in a crash, the next open removes the file.
            let _ = self.dir.remove(self.info.id);
        }
    }
}
