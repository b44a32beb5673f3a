//! A version: the files of a store at one moment, as runs from newest to oldest.
//!
//! Which of two entries is newer follows from this order alone. Files carry no sequence numbers, so files from
//! different stores can be put side by side. A run refers to a file through a *slice*, which limits it to a span of
//! positions: that is how compaction proceeds a step at a time, and how a rescale adopts files without rewriting them.

use std::sync::Arc;

use super::clip::Clip;
use super::file::LocalFile;
use crate::engine::catalog::StateIndex;
use crate::sst::{Lines, Span, Table};

pub(in crate::engine) type RunId = u64;

#[derive(Clone)]
pub(in crate::engine) struct Slice {
    pub(in crate::engine) span: Span,
    pub(in crate::engine) file: Arc<LocalFile>,
    /// Each state of the store that the file holds, with its index there, sorted by the former.
    pub(in crate::engine) states: Arc<[(StateIndex, u32)]>,
    /// An estimate of the file's bytes in `span`.
    pub(in crate::engine) bytes: u64,
    /// An estimate of the bytes in older runs that the whole file supersedes.
    pub(in crate::engine) supersedes_bytes: u64,
}

impl Slice {
    /// `states` has the store's id for each state of the file. Returns `None` if the file has no row in `span`.
    pub(in crate::engine) fn new(
        file: Arc<LocalFile>,
        span: Span,
        states: impl Iterator<Item = Option<StateIndex>>,
        supersedes_bytes: u64,
    ) -> Option<Self> {
        let mut states: Vec<_> = states.zip(0..).filter_map(|(id, index)| Some((id?, index))).collect();
        states.sort_unstable();
        Self { span, file, states: states.into(), bytes: 0, supersedes_bytes }.within(span)
    }

    fn within(&self, span: Span) -> Option<Self> {
        let span = self.span.intersect(span)?;
        let bytes = self.table().bytes_in(span);
        (bytes > 0).then(|| Self { span, bytes, ..self.clone() })
    }

    /// The same rows in the file's clip.
    fn in_clip(&self, Clip { file, states }: &Clip) -> Option<Self> {
        let (ids, share) = (self.state_ids(), file.table.data_bytes() as f64 / self.table().data_bytes() as f64);
        let states = states.iter().map(|index| ids[*index as usize]);
        Self::new(file.clone(), self.span, states, (self.supersedes_bytes as f64 * share) as u64)
    }

    #[inline(always)]
    pub(in crate::engine) fn table(&self) -> &Table {
        &self.file.table
    }

    #[inline(always)]
    pub(in crate::engine) fn index_of(&self, state: StateIndex) -> Option<u32> {
        self.states.binary_search_by_key(&state, |(id, _)| *id).ok().map(|at| self.states[at].1)
    }

    /// The store's id for each state of the file.
    pub(in crate::engine) fn state_ids(&self) -> Vec<Option<StateIndex>> {
        let mut ids = vec![None; self.table().states().len()];
        self.states.iter().for_each(|(id, index)| ids[*index as usize] = Some(*id));
        ids
    }

    /// The share of the file that the slice covers.
    pub(in crate::engine) fn share(&self) -> f64 {
        self.bytes as f64 / self.table().data_bytes() as f64
    }

    /// An estimate of its bytes in `span`.
    pub(in crate::engine) fn bytes_in(&self, span: Span) -> u64 {
        match self.span.intersect(span) {
            None => 0,
            Some(part) if part == self.span => self.bytes,
            Some(part) => self.table().bytes_in(part),
        }
    }
}

/// The output of one flush or one merge. Both ends of its slices' spans ascend. Spans overlap only where a file
/// filled up within a key group; a row that goes on in the next file is a newer version there.
#[derive(Clone)]
pub(in crate::engine) struct Run {
    pub(in crate::engine) id: RunId,
    pub(in crate::engine) slices: Vec<Slice>,
}

impl Run {
    pub(in crate::engine) fn bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.bytes).sum()
    }

    /// The slices that overlap `span`, oldest first.
    #[inline(always)]
    pub(in crate::engine) fn overlapping(&self, span: Span) -> &[Slice] {
        let from = &self.slices[self.slices.partition_point(|slice| slice.span.last < span.first)..];
        &from[..from.iter().take_while(|slice| slice.span.first <= span.last).count()]
    }

    /// The run with `slices` in place of what it has in `span`.
    fn replaced(&self, span: Span, slices: &[Slice]) -> Self {
        let kept = self.slices.iter().flat_map(|slice| {
            let part = move |part: Span| if part == slice.span { Some(slice.clone()) } else { slice.within(part) };
            slice.span.without(span).filter_map(part)
        });
        let mut slices: Vec<_> = kept.chain(slices.iter().cloned()).collect();
        // Stable, so overlapping slices keep their age.
        slices.sort_by_key(|slice| slice.span.first);
        Self { id: self.id, slices }
    }
}

/// The front of `span` in which `runs` hold about `bytes`. It has at least one position.
pub(in crate::engine) fn span_holding(runs: &[Arc<Run>], span: Span, bytes: u64) -> Span {
    let bytes_to = |last: u64| -> u64 {
        let span = Span { first: span.first, last };
        runs.iter().flat_map(|run| run.overlapping(span)).map(|slice| slice.bytes_in(span)).sum()
    };
    // A small remainder would become a small file.
    if bytes_to(span.last) <= bytes + bytes / 4 {
        return span;
    }
    let (mut low, mut high) = (span.first, span.last);
    while low < high {
        let middle = low.midpoint(high);
        if bytes_to(middle) >= bytes { high = middle } else { low = middle + 1 }
    }
    // Files that end with a key group are adopted whole by a rescale.
    let group_end = low | u64::from(u32::MAX);
    let last = if bytes_to(group_end) <= bytes + bytes / 4 { group_end.min(span.last) } else { low };
    Span { first: span.first, last }
}

#[derive(Clone)]
pub(in crate::engine) struct Version {
    /// Newest first. None is empty.
    pub(in crate::engine) runs: Vec<Arc<Run>>,
    /// The newest memtable generation that the runs include.
    pub(in crate::engine) flushed: u32,
    /// The position at which the next step of the sweep begins.
    pub(in crate::engine) sweep_from: u64,
}

impl Version {
    pub(in crate::engine) fn slices(&self) -> impl Iterator<Item = &Slice> {
        self.runs.iter().flat_map(|run| &run.slices)
    }

    /// Brings filters and indexes into memory, newest first, as far as there is room. The kernel would evict them
    /// along with the blocks. All filters come first: a read needs a line of each run's filter, but only one index.
    pub(in crate::engine) fn hold_lines(&self) {
        for part in [Lines::Filter, Lines::Index] {
            self.slices().for_each(|slice| slice.file.hold(part));
        }
    }

    pub(in crate::engine) fn position_of(&self, id: RunId) -> Option<usize> {
        self.runs.iter().position(|run| run.id == id)
    }

    /// The files, each once.
    pub(in crate::engine) fn files(&self) -> Vec<Arc<LocalFile>> {
        let mut files: Vec<_> = self.slices().map(|slice| slice.file.clone()).collect();
        files.sort_unstable_by_key(|file| file.info.id);
        files.dedup_by_key(|file| file.info.id);
        files
    }

    /// Replaces the files that have a clip, and that `replaces` selects, with their clips. No row changes.
    pub(in crate::engine) fn use_clips(&mut self, replaces: impl Fn(&LocalFile) -> bool) {
        let replaced = |slice: &Slice| match slice.file.clip().filter(|_| replaces(&slice.file)) {
            Some(clip) => slice.in_clip(clip),
            None => Some(slice.clone()),
        };
        for run in &mut self.runs {
            *run = Arc::new(Run { id: run.id, slices: run.slices.iter().filter_map(replaced).collect() });
        }
        self.runs.retain(|run| !run.slices.is_empty());
    }

    pub(in crate::engine) fn add_newest(&mut self, run: Run) {
        if !run.slices.is_empty() {
            self.runs.insert(0, Arc::new(run));
        }
    }

    /// Replaces what the adjacent runs `inputs` hold in `span` with `output`, which is the oldest of them or becomes
    /// the next older run.
    pub(in crate::engine) fn replace(&mut self, inputs: &[RunId], span: Span, output: Run) {
        let oldest = self.runs.iter().rposition(|run| inputs.contains(&run.id)).expect("only compaction removes runs");
        if self.runs[oldest].id != output.id {
            self.runs.insert(oldest + 1, Arc::new(Run { id: output.id, slices: Vec::new() }));
        }
        for run in self.runs.iter_mut().filter(|run| inputs.contains(&run.id) || run.id == output.id) {
            *run = Arc::new(run.replaced(span, if run.id == output.id { &output.slices } else { &[] }));
        }
        self.runs.retain(|run| !run.slices.is_empty());
    }

    /// Says that compression takes `bytes` off the runs from `run` on, and so off what newer ones supersede.
    pub(in crate::engine) fn note_shrinking(&mut self, run: RunId, bytes: u64) {
        let Some(at) = self.position_of(run).filter(|_| bytes > 0) else { return };
        let (newer, older) = self.runs.split_at_mut(at);
        let kept = 1.0 - bytes as f64 / older.iter().map(|run| run.bytes()).sum::<u64>() as f64;
        for slice in newer.iter_mut().flat_map(|run| &mut Arc::make_mut(run).slices) {
            slice.supersedes_bytes = (slice.supersedes_bytes as f64 * kept) as u64;
        }
    }

    pub(in crate::engine) fn remove_slice(&mut self, run: RunId, slice: usize) {
        let at = self.position_of(run).expect("only compaction removes runs");
        Arc::make_mut(&mut self.runs[at]).slices.remove(slice);
        self.runs.retain(|run| !run.slices.is_empty());
    }
}
