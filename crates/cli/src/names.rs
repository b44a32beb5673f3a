//! Finds the operators and states that the user has named, and helps with a name that is wrong.

use std::collections::BTreeSet;

use siltstone::inspect::{Saved, SavedOperator, StateInfo};

use crate::failure::{Failure, Result};

const LISTED_MAX: usize = 40;

/// The name that `typed` is most likely a slip for.
pub fn closest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let score = |name: &str| strsim::jaro(&typed.to_lowercase(), &name.to_lowercase());
    let scored = names.into_iter().map(|name| (score(name), name));
    scored.filter(|(score, _)| *score > 0.75).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    let more = names.len().saturating_sub(LISTED_MAX);
    let shown = Vec::from_iter(names.take(LISTED_MAX).map(|name| format!("{name:?}"))).join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

/// Fails unless `typed` is among `names`, which are those of each `noun` in `scope`.
pub fn check<'a>(scope: &str, noun: &str, typed: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let names = BTreeSet::from_iter(names);
    if names.contains(typed) {
        return Ok(());
    }
    let advice = match (closest(typed, names.iter().copied()), listed(names.iter().copied())) {
        _ if names.is_empty() => format!("it has no {noun}s at all"),
        (Some(guess), all) => format!("did you mean {guess:?}? The {noun}s are {all}"),
        (None, all) => format!("the {noun}s are {all}"),
    };
    Err(Failure::usage(format_args!("{scope} has no {noun} {typed:?}"), advice))
}

/// Its keyed states, then the operator states of each subtask.
pub fn states(operator: &SavedOperator) -> impl Iterator<Item = &StateInfo> {
    let others = operator.subtasks.iter().flat_map(|subtask| &subtask.operator_states);
    operator.states.iter().chain(others.map(|state| &state.info))
}

pub fn check_state(operator: &SavedOperator, state: &str) -> Result<()> {
    check(&format!("operator {:?}", operator.uid), "state", state, states(operator).map(|it| &*it.name))
}

/// The operators with this uid and this state, stripped of their other states. `None` selects all.
pub fn select(saved: &Saved, uid: Option<&str>, state: Option<&str>) -> Result<Vec<SavedOperator>> {
    let (mut operators, scope) = (saved.operators()?, format!("checkpoint {}", saved.info().id));
    if let Some(uid) = uid {
        check(&scope, "operator", uid, operators.iter().map(|it| &*it.uid))?;
        operators.retain(|it| it.uid == uid);
    }
    if let Some(state) = state {
        match &operators[..] {
            [operator] => check_state(operator, state)?,
            all => check(&scope, "state", state, all.iter().flat_map(states).map(|it| &*it.name))?,
        }
        operators.iter_mut().for_each(|operator| keep_only(operator, state));
        operators.retain(|operator| states(operator).next().is_some());
    }
    Ok(operators)
}

pub fn keep_only(operator: &mut SavedOperator, state: &str) {
    operator.states.retain(|it| it.name == state);
    operator.subtasks.iter_mut().for_each(|subtask| subtask.operator_states.retain(|it| it.info.name == state));
}

/// For a command that works on one operator.
pub fn only(mut operators: Vec<SavedOperator>) -> Result<SavedOperator> {
    match operators.len() {
        0 => Err(Failure::usage("the checkpoint has no operators", "check that this is the job's location")),
        1 => Ok(operators.remove(0)),
        count => Err(Failure::usage(
            format_args!("this could mean any of {count} operators"),
            format_args!("choose one with --operator: {}", listed(operators.iter().map(|it| &*it.uid))),
        )),
    }
}
