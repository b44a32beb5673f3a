//! An inspection, worded for people.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};

use super::Inspection;
use super::survey::{Growth, OperatorSurvey, StateSurvey};
use crate::text::{Page, counted, moment, scaled, shortened};

const LEVELS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CHART_WIDTH: usize = 64;

fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

fn bytes(number: u64) -> String {
    HumanBytes(number).to_string()
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn signed(number: i64, unsigned: fn(u64) -> String) -> String {
    format!("{}{}", if number < 0 { '-' } else { '+' }, unsigned(number.unsigned_abs()))
}

impl Inspection {
    pub fn describe(&self, page: &mut Page) {
        page.line(&self.checkpoint);
        self.since.iter().for_each(|since| page.line(format_args!("growth is since {since}")));
        for operator in &self.operators {
            let (subtasks, groups) = (operator.subtasks.len(), operator.max_parallelism.into());
            let (subtasks, groups) = (counted(subtasks, "subtask"), counted(groups, "key group"));
            let clock = if operator.ttl_in_event_time { ", TTL in event time" } else { "" };
            page.line("");
            page.line(format_args!("operator {:?}: {subtasks}, {groups}{clock}", operator.uid));
            for section in [states, types, largest_keys, skew, subtasks_of] {
                section(operator, page);
            }
        }
    }
}

fn states(operator: &OperatorSurvey, page: &mut Page) {
    page.line("");
    if operator.states.is_empty() {
        return page.line("it has no states");
    }
    let total_bytes = operator.states.iter().map(|state| state.size.bytes).sum();
    let row = |state: &StateSurvey| {
        let growth = |part: fn(&Growth) -> String| state.growth.as_ref().map(part).unwrap_or_default();
        let expires = state.ttl_ms.is_some() || state.expired_entries > 0;
        [
            state.name.clone(),
            state.kind.to_owned(),
            state.ttl_ms.map_or("none".into(), |ms| humantime::format_duration(Duration::from_millis(ms)).to_string()),
            state.keys.map_or("-".into(), count),
            count(state.size.rows),
            count(state.size.entries),
            bytes(state.size.bytes),
            percent(state.size.bytes, total_bytes),
            if expires { percent(state.expired_entries, state.size.entries) } else { "-".into() },
            growth(|it| signed(it.entries, count)),
            growth(|it| signed(it.bytes, bytes)),
        ]
    };
    page.table(
        ["STATE", "KIND", "TTL", ">KEYS", ">ROWS", ">ENTRIES", ">BYTES", ">SHARE", ">EXPIRED", ">+ENTRIES", ">+BYTES"],
        operator.states.iter().map(row),
    );
}

fn types(operator: &OperatorSurvey, page: &mut Page) {
    if operator.states.is_empty() {
        return;
    }
    let row = |StateSurvey { name, types, times_ms, queryable, .. }: &StateSurvey| {
        let parts = [("key", &types.key), ("namespace", &types.namespace), ("map key", &types.map_key)];
        let parts = parts.into_iter().chain([("value", &types.value)]);
        let mut facts = Vec::from_iter(parts.filter_map(|(noun, shape)| Some(format!("{noun} {}", shape.as_ref()?))));
        let verb = if types.value.is_some() { "stamped" } else { "due" };
        facts.extend(times_ms.map(|[least, greatest]| format!("{verb} {} to {}", moment(least), moment(greatest))));
        facts.extend(queryable.then(|| "queryable".to_owned()));
        [name.clone(), facts.join("; ")]
    };
    page.line("");
    page.table(["STATE", "TYPES AND TIMES"], operator.states.iter().map(row));
}

fn largest_keys(operator: &OperatorSurvey, page: &mut Page) {
    if operator.largest_keys.is_empty() {
        return;
    }
    let rows = operator.largest_keys.iter().map(|it| {
        let (key, size) = (shortened(it.key.get(), 60), it.size);
        [key, it.state.clone(), it.key_group.to_string(), count(size.rows), count(size.entries), bytes(size.bytes)]
    });
    page.line("");
    page.table(["LARGEST KEYS", "STATE", ">GROUP", ">ROWS", ">ENTRIES", ">BYTES"], rows);
}

fn skew(operator: &OperatorSurvey, page: &mut Page) {
    // A lone subtask's checkpoint has only its own groups.
    let (Some(first), Some(last)) = (operator.subtasks.first(), operator.subtasks.last()) else { return };
    let (first, last) = (usize::from(first.key_groups[0]), usize::from(last.key_groups[1]));
    let groups = &operator.key_group_bytes[first..=last];
    let Some((&most, group)) = groups.iter().zip(first..).max().filter(|(most, _)| **most > 0) else { return };
    let mean = groups.iter().sum::<u64>() as f64 / groups.len() as f64;
    let peaks = groups.chunks(groups.len().div_ceil(CHART_WIDTH)).filter_map(|chunk| chunk.iter().max());
    let chart = String::from_iter(peaks.map(|peak| LEVELS[scaled(*peak, most, LEVELS.len() - 1)]));
    page.line("");
    page.line(format_args!(
        "SKEW  key group {group} is the largest, with {}: {:.1} times the mean",
        bytes(most),
        most as f64 / mean
    ));
    page.line(format_args!("{first} {chart} {last}"));
}

fn subtasks_of(operator: &OperatorSurvey, page: &mut Page) {
    let rows = operator.subtasks.iter().map(|it| {
        let [first, last] = it.key_groups;
        [it.index.to_string(), format!("{first} to {last}"), bytes(it.keyed_bytes), shortened(it.position.get(), 200)]
    });
    page.line("");
    page.table([">SUBTASK", "KEY GROUPS", ">KEYED BYTES", "POSITION"], rows);
}
