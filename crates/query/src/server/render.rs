//! Writes a row as JSON while it is read, and stops reading at the first entry that passes a limit.

use hyper::StatusCode;
use siltstone::codec::CodecError;
use siltstone::engine::RowKind;
use siltstone::inspect::{Entry, Request, StateInfo, View};
use tokio::time::Instant;

use crate::limits::Limits;
use crate::reply::Refusal;

pub(super) fn render(
    view: &View,
    state: &StateInfo,
    request: Request<'_>,
    exact: bool,
    limits: &Limits,
    deadline: Instant,
) -> Result<Vec<u8>, Refusal> {
    let check_size = |bytes: usize| if bytes <= limits.reply_bytes { Ok(()) } else { Err(too_large(state, limits)) };
    let is_array = exact || (state.role.rows() != RowKind::Value && request.map_key.is_none());
    let checkpoint = view.checkpoint().map_or("null".to_owned(), |id| id.to_string());
    let head = if exact {
        format!(r#"{{"checkpoint":{checkpoint},"schema":"{}","items":"#, hex::encode(&state.schema))
    } else {
        format!(r#"{{"checkpoint":{checkpoint},"value":"#)
    };
    let (mut out, mut found) = (head.into_bytes(), false);
    out.extend(is_array.then_some(b'['));
    view.read(request, |entry| {
        if Instant::now() >= deadline {
            return Err(Refusal::too_slow(limits.time));
        }
        // One value can be 2 GiB, so its stored size is looked at before it is decoded.
        check_size(entry.value.len() + entry.map_key.map_or(0, <[u8]>::len))?;
        out.extend(std::mem::replace(&mut found, true).then_some(b','));
        if exact {
            put_hex(entry, &mut out);
        } else {
            let undecodable = |error| Refusal::internal(format!("cannot decode state {:?}: {error}", state.name));
            put_decoded(state, entry, is_array, &mut out).map_err(undecodable)?;
        }
        check_size(out.len())
    })?;
    if is_array {
        out.push(b']');
    } else if !found {
        out.extend(b"null");
    }
    // A stored `None` is null too.
    out.extend(format!(",\"found\":{found}}}\n").bytes());
    check_size(out.len()).map(|()| out)
}

fn put_hex(entry: Entry<'_>, out: &mut Vec<u8>) {
    let [map_key, value] = [entry.map_key.unwrap_or_default(), entry.value].map(hex::encode);
    ["[\"", &map_key, "\",\"", &value, "\"]"].iter().for_each(|text| out.extend_from_slice(text.as_bytes()));
}

fn put_decoded(state: &StateInfo, entry: Entry<'_>, with_key: bool, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let Some((shape, map_key)) = state.map_key.as_ref().zip(entry.map_key).filter(|_| with_key) else {
        return state.value.value_to_json(entry.value, out);
    };
    out.push(b'[');
    shape.key_to_json(map_key, out)?;
    out.push(b',');
    state.value.value_to_json(entry.value, out).map(|()| out.push(b']'))
}

fn too_large(state: &StateInfo, limits: &Limits) -> Refusal {
    let advice = if state.map_key.is_some() { "ask for one `map_key`, or raise" } else { "raise" };
    let message = format!("the row is larger than {} bytes; {advice} the reply limit", limits.reply_bytes);
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, message)
}
