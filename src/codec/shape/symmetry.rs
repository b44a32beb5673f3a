//! Refuses types whose `Serialize` writes something other than what their `Deserialize` reads.
//!
//! Samples are built for the whole type, and then so as to include each variant and the contents of each option and
//! collection. A part for which no sample is accepted goes unchecked.

use std::cell::Cell;
use std::collections::HashSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::search::Style;
use super::trace::{Goal, Tracer};
use super::{Kind, Shape};
use crate::codec::compact::Compact;
use crate::codec::decoder::decode;
use crate::codec::encoder::{encode, encode_watching};
use crate::codec::error::{CodecError, Result};
use crate::codec::format::Format;

pub(super) fn check<F: Format, T: Serialize + DeserializeOwned>(
    tracer: &mut Tracer,
    shape: &Shape,
    also: fn(&T) -> Result<()>,
) -> Result<()> {
    let mut places = vec![None];
    let mut fields = HashSet::new();
    for (index, node) in shape.nodes.iter().enumerate() {
        match node.kind {
            Kind::Struct => fields.extend(node.labels.iter().flatten().map(String::as_str)),
            Kind::Tuple => {}
            _ => places.extend((0..node.children.len()).map(|position| Some((index, position)))),
        }
    }
    for place in places {
        for style in [Style::Empty, Style::Full] {
            if let Ok(sample) = tracer.run::<T>(place, Goal::Sample(style))? {
                round_trip::<F, T>(&sample, &tracer.pass.input, &fields)?;
                also(&sample)?;
            }
        }
    }
    Ok(())
}

/// `input` is what `sample` was deserialized from, and `fields` are all the field names that the type reads.
fn round_trip<F: Format, T: Serialize + DeserializeOwned>(
    sample: &T,
    input: &[u8],
    fields: &HashSet<&str>,
) -> Result<()> {
    let (mut first, mut second, mut output) = (Vec::new(), Vec::new(), Vec::new());
    encode::<F, T>(sample, &mut first)?;

    // Writing one field and reading another in its place keeps the layout intact. A field that is merely renamed in
    // one direction also has an unknown name, but it gives back what it was given.
    let unknown = Cell::new(None);
    encode_watching::<Compact, T>(sample, &mut output, |name| {
        if !fields.contains(name) {
            unknown.set(Some(name));
        }
    })?;
    if let Some(name) = unknown.get().filter(|_| output != input) {
        return Err(asymmetric(format_args!("field `{name}` is written but never read")));
    }

    // A type may normalise its input, so the output is compared with a second trip rather than with `input`.
    let copy = decode::<F, T>(&first).map_err(|error| asymmetric(format_args!("a sample fails to decode: {error}")))?;
    encode::<F, T>(&copy, &mut second)?;
    if first == second { Ok(()) } else { Err(asymmetric("a sample decodes as a different value")) }
}

fn asymmetric(evidence: impl std::fmt::Display) -> CodecError {
    CodecError::new(format_args!(
        "it does not read back what it writes ({evidence}), as happens when a field is skipped in only one direction \
         or a skipped variant is not the last"
    ))
}
