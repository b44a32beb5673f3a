//! Entries as JSON Lines. A dump spends its time here, so a line allocates nothing.

use serde::Serialize;
use siltstone::codec::Shape;
use siltstone::inspect::{Entry, OperatorItems, StateInfo};

use crate::failure::Result;
use crate::output::write_json;

const BUFFER_BYTES: usize = 64 << 10;

/// What the lines of one state have in common.
pub struct Format<'a> {
    info: &'a StateInfo,
    opening: Vec<u8>,
    /// A file has no operator, and its host may have put a key in any group.
    shows_group: bool,
}

impl<'a> Format<'a> {
    pub fn new(uid: Option<&str>, info: &'a StateInfo) -> Self {
        let json = |text: &str| serde_json::Value::from(text);
        let operator = uid.map(|uid| format!("\"operator\":{},", json(uid))).unwrap_or_default();
        let opening = format!("{{{operator}\"state\":{}", json(&info.name)).into_bytes();
        Self { info, opening, shows_group: uid.is_none() }
    }
}

#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn entry(&mut self, format: &Format<'_>, entry: &Entry<'_>) -> Result<()> {
        let info = format.info;
        self.0.extend_from_slice(&format.opening);
        if format.shows_group {
            self.field("key_group", entry.group.0);
        }
        self.decoded("key", &info.key, entry.key, false);
        if !info.namespace.is_unit() {
            self.decoded("namespace", &info.namespace, entry.namespace, false);
        }
        if !info.role.is_timers() {
            self.item(info, entry.map_key.unwrap_or_default(), entry.value);
        }
        if let Some(time_ms) = entry.time_ms {
            self.field(if info.role.is_timers() { "due_ms" } else { "stamp_ms" }, time_ms);
        }
        if entry.expired {
            self.field("expired", true);
        }
        self.end_line()
    }

    pub fn operator_state(&mut self, uid: &str, subtask: u16, state: &OperatorItems) -> Result<()> {
        let format = Format::new(Some(uid), &state.info);
        state.items.iter().try_for_each(|(map_key, value)| {
            self.0.extend_from_slice(&format.opening);
            self.field("subtask", subtask);
            self.item(&state.info, map_key, value);
            self.end_line()
        })
    }

    fn item(&mut self, info: &StateInfo, map_key: &[u8], value: &[u8]) {
        if let Some(shape) = &info.map_key {
            self.decoded("map_key", shape, map_key, false);
        }
        self.decoded("value", &info.value, value, true);
    }

    fn name(&mut self, name: &str) {
        [",\"", name, "\":"].iter().for_each(|part| self.0.extend_from_slice(part.as_bytes()));
    }

    fn field(&mut self, name: &str, value: impl Serialize) {
        self.name(name);
        serde_json::to_writer(&mut self.0, &value).expect("a scalar is JSON");
    }

    /// A user's codec may claim a shape that its bytes do not have. They then go under another name, as hex.
    fn decoded(&mut self, name: &str, shape: &Shape, bytes: &[u8], is_value: bool) {
        let (start, decode) = (self.0.len(), if is_value { Shape::value_to_json } else { Shape::key_to_json });
        self.name(name);
        if decode(shape, bytes, &mut self.0).is_err() {
            self.0.truncate(start);
            self.name(&format!("{name}_hex"));
            push_hex(bytes, &mut self.0);
        }
    }

    fn end_line(&mut self) -> Result<()> {
        self.0.extend_from_slice(b"}\n");
        if self.0.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> Result<()> {
        write_json(&self.0).map(|()| self.0.clear())
    }
}

pub fn push_hex(bytes: &[u8], out: &mut Vec<u8>) {
    Shape::opaque("").value_to_json(bytes, out).expect("any bytes are opaque");
}
