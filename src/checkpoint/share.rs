//! Shares out operator state when a job is restored.

use std::collections::HashMap;
use std::sync::Arc;

use super::commit::{Part, Subtask};
use super::operator::{OperatorData, OperatorState};
use crate::error::{Error, Result};

/// The operator state that `subtask` gets from the `parts` of its operator.
pub(super) fn share_out(parts: &[Part], subtask: &Subtask) -> Result<Vec<Arc<OperatorState>>> {
    let own = parts.iter().position(|part| part.subtask == *subtask);
    // Each state's name, in order of first appearance, with the parts that have it.
    let mut states: Vec<Vec<(usize, &Arc<OperatorState>)>> = Vec::new();
    let mut places = HashMap::new();
    for (at, state) in
        parts.iter().enumerate().flat_map(|(at, part)| part.contents.operator_states.iter().map(move |it| (at, it)))
    {
        let place = *places.entry(&state.name).or_insert(states.len());
        match states.get_mut(place) {
            Some(copies) if copies[0].1.schema != state.schema => {
                return Err(Error::Incompatible(format!(
                    "the subtasks store state {:?} with different types",
                    state.name
                )));
            }
            Some(copies) => copies.push((at, state)),
            None => states.push(vec![(at, state)]),
        }
    }
    let (index, parallelism) = (usize::from(subtask.index), usize::from(subtask.parallelism));
    let share = |copies: Vec<(usize, &Arc<OperatorState>)>| {
        let (first, items) = (copies[0].1, copies.iter().flat_map(|(_, state)| state.data.items()).cloned());
        let kept = copies.iter().find(|(at, _)| Some(*at) == own).map(|(_, state)| *state);
        let data = match first.data {
            OperatorData::Union(_) => OperatorData::Union(items.collect()),
            OperatorData::Broadcast(_) => return kept.unwrap_or(copies[index % copies.len()].1).clone(),
            OperatorData::Split(_) if own.is_some() => {
                OperatorData::Split(kept.map_or(Vec::new(), |it| it.data.items().to_vec()))
            }
            OperatorData::Split(_) => OperatorData::Split(items.skip(index).step_by(parallelism).collect()),
        };
        Arc::new(OperatorState { name: first.name.clone(), schema: first.schema.clone(), data })
    };
    Ok(states.into_iter().map(share).collect())
}
