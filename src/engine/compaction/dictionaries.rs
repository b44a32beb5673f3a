//! Decides which states a merge compresses, and with which dictionaries.
//!
//! Compressing a short value takes longer than all else that is done with it, so flushes never do, and merges begin
//! only once the store has outgrown its budget. A state keeps its dictionary for as long as that serves, so a value
//! that has been compressed is only copied from then on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::engine::catalog::{Catalog, StateIndex};
use crate::engine::files::{Compression, Run, Version, WorkDir, merge_rows};
use crate::engine::layer::for_each_entry;
use crate::error::{Error, Result};
use crate::sst::{COMPRESSED_VALUE_BYTES_MIN, Dictionary, Encoder, Entry, Span};

/// Half of a sample trains a dictionary, and the other half judges it.
const SAMPLE_BYTES: usize = 96 << 10;
/// Of a longer value, only so much is sampled.
const SAMPLED_VALUE_BYTES: usize = 4 << 10;
/// A state that has less in a step cannot pay for its dictionary.
const STEP_BYTES_MIN: u64 = 16 << 10;
/// A state is looked at again once merges have read this much of it, or four times what they had read before.
const REVIEW_BYTES_MIN: u64 = 16 << 20;
const REVIEW_BYTES_MAX: u64 = 1 << 30;
/// Each dictionary takes some 32 KiB of memory, and a state gets one only for this much of the budget.
const BUDGET_BYTES_PER_DICTIONARY: usize = 1 << 20;

/// While compaction is behind it compresses nothing new, and cleanup makes up for that later.
pub(super) fn is_behind(version: &Version) -> bool {
    version.runs.len() >= 44
}

#[derive(Default)]
pub(in crate::engine) struct Dictionaries(HashMap<StateIndex, Choice>);

#[derive(Default)]
struct Choice {
    /// `None` if the state's values do not compress.
    dictionary: Option<Arc<Dictionary>>,
    merged_bytes: u64,
    review_at_bytes: u64,
}

impl Dictionaries {
    /// For a step that merges `inputs` within `span`.
    pub(super) fn choose(
        &mut self,
        dir: &WorkDir,
        version: &Version,
        catalog: &Catalog,
        (inputs, span): (&[Arc<Run>], Span),
    ) -> Result<Compression> {
        self.0.retain(|id, _| catalog.get(*id).is_some());
        let budget = &dir.budget;
        let share_bytes = budget.limit_bytes() / budget.member_count().max(1);
        let stored_bytes: u64 = version.runs.iter().map(|run| run.bytes()).sum();
        let outgrown = stored_bytes >= dir.tuning.uncompressed_bytes_max as u64
            || (stored_bytes >= share_bytes as u64
                && stored_bytes.max(budget.mapped_bytes()) >= budget.limit_bytes() as u64);
        let value_bytes_max = if is_behind(version) { 0 } else { budget.limit_bytes() / 32 };
        let mut compression = Compression::default();
        for (id, (bytes, found)) in states_of(inputs, span).into_iter().filter(|(id, _)| catalog.get(*id).is_some()) {
            let mut chosen = None;
            // A store that has shrunk goes on compressing, or it would grow again.
            if bytes >= STEP_BYTES_MIN.min(dir.tuning.step_bytes as u64 / 2) && (outgrown || found.is_some()) {
                let has_room = self.0.values().filter(|choice| choice.dictionary.is_some()).count()
                    <= share_bytes / BUDGET_BYTES_PER_DICTIONARY;
                let choice = self.0.entry(id).or_default();
                if choice.merged_bytes >= choice.review_at_bytes && (has_room || choice.dictionary.is_some()) {
                    let current = choice.dictionary.take().or_else(|| found.clone());
                    choice.dictionary = Sample::take(inputs, span, catalog, id)?.best(current);
                    choice.review_at_bytes += (4 * choice.merged_bytes).clamp(REVIEW_BYTES_MIN, REVIEW_BYTES_MAX);
                }
                choice.merged_bytes += bytes;
                chosen = choice.dictionary.clone().map(|dictionary| (dictionary, value_bytes_max));
            }
            // What is compressed stays so in any case.
            compression.extend(chosen.or(found.map(|dictionary| (dictionary, 0))).map(|it| (id, it)));
        }
        Ok(compression)
    }
}

/// About how much each state has in `span`, and the dictionary of its newest file there that has one.
fn states_of(runs: &[Arc<Run>], span: Span) -> BTreeMap<StateIndex, (u64, Option<Arc<Dictionary>>)> {
    let mut states = BTreeMap::<_, (u64, Option<Arc<Dictionary>>)>::new();
    for slice in runs.iter().flat_map(|run| run.overlapping(span)) {
        let share = slice.bytes_in(span) as f64 / slice.table().data_bytes() as f64;
        for (id, index) in slice.states.iter() {
            let (stored, (bytes, dictionary)) =
                (&slice.table().states()[*index as usize], states.entry(*id).or_default());
            *bytes += (stored.bytes as f64 * share) as u64;
            *dictionary = dictionary.take().or_else(|| stored.dictionary.clone());
        }
    }
    states
}

/// The first values of a state in a step. Rows come in hash order, so those are a fair sample.
#[derive(Default)]
struct Sample {
    /// Those that are long enough to compress, dealt out in turn.
    halves: [Vec<Vec<u8>>; 2],
    /// With keys and short values.
    bytes: usize,
}

impl Sample {
    fn take(runs: &[Arc<Run>], span: Span, catalog: &Catalog, state: StateIndex) -> Result<Self> {
        let (mut sample, mut buffer) = (Self::default(), Vec::new());
        let state_of = |id| catalog.get(id).filter(|_| id == state);
        // A full sample ends the walk with no error.
        let ended = merge_rows(runs, span, state_of, |state, row, layers| {
            sample.bytes += row.key.len() + row.namespace.len();
            for_each_entry(state.kind(), layers, |stored| -> Result<(), Option<Error>> {
                let entry = stored.open(&mut buffer)?;
                let value = entry.value.map_or(&[][..], |value| &value[..value.len().min(SAMPLED_VALUE_BYTES)]);
                sample.bytes += entry.map_key().len() + value.len() + 2;
                if value.len() >= COMPRESSED_VALUE_BYTES_MIN {
                    let [first, second] = &mut sample.halves;
                    if first.len() > second.len() { second } else { first }.push(value.to_vec());
                }
                if sample.bytes < SAMPLE_BYTES { Ok(()) } else { Err(None) }
            })
        });
        ended.err().flatten().map_or(Ok(sample), Err)
    }

    /// The dictionary to use, if one saves 30% of the state. A new one must save a tenth more than the `current`,
    /// since all values are then compressed again.
    fn best(&self, current: Option<Arc<Dictionary>>) -> Option<Arc<Dictionary>> {
        let ([training, judging], bytes) = (&self.halves, self.bytes / 2);
        let value_bytes: usize = judging.iter().map(Vec::len).sum();
        let saved_bytes = |dictionary: &Arc<Dictionary>| {
            let mut encoder = Encoder::default();
            encoder.select(Some(dictionary), usize::MAX);
            for value in judging {
                let _ = encoder.encode(Entry { key: None, value: Some(value), stamp_ms: None }.into());
            }
            encoder.saved_bytes as usize
        };
        let new = (value_bytes > bytes / 4).then(|| Dictionary::train(training)).flatten();
        let candidates = [(new, 0), (current, bytes / 10)].into_iter().filter_map(|(it, lead)| Some((it?, lead)));
        let judged = candidates.map(|(dictionary, lead)| (saved_bytes(&dictionary) + lead, dictionary));
        judged
            .max_by_key(|(saved, _)| *saved)
            .filter(|(saved, _)| *saved > bytes / 10 * 3)
            .map(|(_, dictionary)| dictionary)
    }
}
