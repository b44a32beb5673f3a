//! Measures an operator in one scan. The fields here are those of `inspect --json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use siltstone::codec::CodecError;
use siltstone::inspect::{SavedOperator, SavedSubtask, StateInfo, View};

use super::largest::{Largest, Size};
use crate::failure::Result;
use crate::lines::push_hex;
use crate::output::{follow_groups, progress_bar};
use crate::source::Fetched;

#[derive(Serialize)]
pub struct OperatorSurvey {
    pub uid: String,
    pub max_parallelism: u16,
    pub ttl_in_event_time: bool,
    /// The largest comes first.
    pub states: Vec<StateSurvey>,
    pub subtasks: Vec<SubtaskSurvey>,
    /// By key group.
    pub key_group_bytes: Vec<u64>,
    pub largest_keys: Vec<KeySurvey>,
}

#[derive(Serialize)]
pub struct StateSurvey {
    pub name: String,
    pub kind: &'static str,
    pub ttl_ms: Option<u64>,
    pub queryable: bool,
    pub types: Types,
    /// Not in operator state, nor in timers, where counting them would take unbounded memory.
    pub keys: Option<u64>,
    /// With what has expired.
    #[serde(flatten)]
    pub size: Size,
    pub expired_entries: u64,
    pub expired_bytes: u64,
    /// The least and the greatest time at which a timer is due, or else from which a TTL counts.
    pub times_ms: Option<[i64; 2]>,
    pub growth: Option<Growth>,
}

#[derive(Serialize)]
pub struct Types {
    pub key: Option<String>,
    pub namespace: Option<String>,
    pub map_key: Option<String>,
    pub value: Option<String>,
}

#[derive(Serialize)]
pub struct Growth {
    pub entries: i64,
    pub bytes: i64,
}

#[derive(Serialize)]
pub struct SubtaskSurvey {
    pub index: u16,
    pub key_groups: [u16; 2],
    pub keyed_bytes: u64,
    pub position: Box<RawValue>,
}

#[derive(Serialize)]
pub struct KeySurvey {
    pub state: String,
    pub key: Box<RawValue>,
    pub key_group: u16,
    #[serde(flatten)]
    pub size: Size,
}

/// What `decode` makes of `bytes`, or else their hex digits.
fn json(bytes: &[u8], decode: impl Fn(&[u8], &mut Vec<u8>) -> std::result::Result<(), CodecError>) -> Box<RawValue> {
    let mut out = Vec::new();
    decode(bytes, &mut out).unwrap_or_else(|_| push_hex(bytes, &mut out));
    serde_json::from_slice(&out).expect("a shape writes JSON")
}

impl StateSurvey {
    fn new(info: &StateInfo, is_keyed: bool) -> Self {
        let has_items = !info.role.is_timers();
        let types = Types {
            key: is_keyed.then(|| info.key.to_string()),
            namespace: (!info.namespace.is_unit()).then(|| info.namespace.to_string()),
            map_key: info.map_key.as_ref().filter(|_| has_items).map(ToString::to_string),
            value: has_items.then(|| info.value.to_string()),
        };
        Self {
            name: info.name.clone(),
            kind: info.role.name(),
            ttl_ms: info.ttl.map(|ttl| ttl.as_millis() as u64),
            queryable: info.queryable,
            types,
            keys: (is_keyed && has_items).then_some(0),
            size: Size::default(),
            expired_entries: 0,
            expired_bytes: 0,
            times_ms: None,
            growth: None,
        }
    }
}

impl OperatorSurvey {
    pub fn of((operator, view): &Fetched, top: usize) -> Result<Self> {
        let mut survey = Self {
            uid: operator.uid.clone(),
            max_parallelism: operator.max_parallelism,
            ttl_in_event_time: operator.ttl_in_event_time,
            states: Vec::new(),
            subtasks: Vec::new(),
            key_group_bytes: vec![0; operator.max_parallelism.into()],
            largest_keys: Vec::new(),
        };
        if let Some(view) = view {
            survey.scan(view, &operator.states, top)?;
        }
        survey.states.extend(operator_states(operator));
        survey.states.sort_by_key(|state| Reverse(state.size));
        survey.subtasks = operator.subtasks.iter().map(|subtask| survey.subtask(subtask)).collect();
        Ok(survey)
    }

    fn scan(&mut self, view: &View, selected: &[StateInfo], top: usize) -> Result<()> {
        let (infos, mut largest) = (view.states(), Largest::new(top));
        let mut states = Vec::from_iter(infos.iter().map(|_| None));
        for (index, info) in selected.iter().filter_map(|info| Some((view.state_index(&info.name)?, info))) {
            states[index] = Some(StateSurvey::new(info, true));
        }
        let wanted = Vec::from_iter(states.iter().map(Option::is_some));
        let mut follow = follow_groups(progress_bar("measuring", false), view.key_groups());
        view.scan(
            |index| wanted[index],
            |entry| -> Result<()> {
                let Some(state) = &mut states[entry.state] else { return Ok(()) };
                follow(entry.group);
                let name_bytes = if entry.starts_row { entry.key.len() + entry.namespace.len() } else { 0 };
                let bytes = (name_bytes + entry.map_key.map_or(0, <[u8]>::len) + entry.value.len()) as u64;
                let mut size = Size { bytes, entries: 1, rows: entry.starts_row.into() };
                if let Some(keys) = &mut state.keys {
                    *keys += u64::from(largest.add(&entry, size));
                } else {
                    size.bytes += size_of::<i64>() as u64;
                    largest.add_timer(&entry, size);
                }
                state.size += size;
                self.key_group_bytes[usize::from(entry.group.0)] += size.bytes;
                if entry.expired {
                    state.expired_entries += 1;
                    state.expired_bytes += size.bytes;
                }
                if let Some(time_ms) = entry.time_ms {
                    let [least, greatest] = state.times_ms.unwrap_or([time_ms; 2]);
                    state.times_ms = Some([least.min(time_ms), greatest.max(time_ms)]);
                }
                Ok(())
            },
        )?;
        self.states.extend(states.into_iter().flatten());
        self.largest_keys.extend(largest.finish().map(|it| KeySurvey {
            state: infos[it.state].name.clone(),
            key: json(&it.key, |bytes, out| infos[it.state].key.key_to_json(bytes, out)),
            key_group: it.group,
            size: it.size,
        }));
        Ok(())
    }

    fn subtask(
        &self,
        SavedSubtask { index, key_groups, position: (shape, bytes), .. }: &SavedSubtask,
    ) -> SubtaskSurvey {
        SubtaskSurvey {
            index: *index,
            key_groups: [key_groups.first().0, key_groups.last().0],
            keyed_bytes: key_groups.iter().map(|group| self.key_group_bytes[usize::from(group.0)]).sum(),
            position: json(bytes, |bytes, out| shape.value_to_json(bytes, out)),
        }
    }

    /// A state that did not exist `before` has grown from nothing.
    pub fn compare(&mut self, before: &[Self]) {
        let states = before.iter().filter(|it| it.uid == self.uid).flat_map(|it| &it.states);
        let sizes = BTreeMap::from_iter(states.map(|state| (&state.name, state.size)));
        for StateSurvey { name, size, growth, .. } in &mut self.states {
            let old = sizes.get(name).copied().unwrap_or_default();
            let change = |new: u64, old: u64| new as i64 - old as i64;
            *growth = Some(Growth { entries: change(size.entries, old.entries), bytes: change(size.bytes, old.bytes) });
        }
    }
}

/// Each subtask's copy counts as a row.
fn operator_states(operator: &SavedOperator) -> impl Iterator<Item = StateSurvey> {
    let mut states = BTreeMap::new();
    for state in operator.subtasks.iter().flat_map(|subtask| &subtask.operator_states) {
        let bytes = state.items.iter().map(|(map_key, value)| (map_key.len() + value.len()) as u64).sum();
        let survey = states.entry(&state.info.name).or_insert_with(|| StateSurvey::new(&state.info, false));
        survey.size += Size { bytes, entries: state.items.len() as u64, rows: 1 };
    }
    states.into_values()
}
