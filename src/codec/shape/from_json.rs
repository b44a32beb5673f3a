//! Encodes a key that someone has typed, by its shape alone.

use std::str::FromStr;

use serde_json::Value;

use super::{Kind, Node, Shape};
use crate::codec::error::{CodecError, Result};
use crate::codec::format::{Format, Scalar};
use crate::codec::ordered::Ordered;

impl Shape {
    /// The encoding of a key, a namespace or a map key that is given as text.
    ///
    /// A string, a character, a number, hex digits and the name of a variant stand as they are, without quotes. Any
    /// other type is written as [`Self::key_to_json`] writes it, and an integer in it may be a string.
    pub fn key_from_text(&self, text: &str) -> Result<Vec<u8>, CodecError> {
        let json = match self.nodes[0].kind {
            Kind::Enum | Kind::Option => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
            Kind::Unit if text.is_empty() => Value::Null,
            Kind::Unit | Kind::Seq | Kind::Map | Kind::Tuple | Kind::Struct => serde_json::from_str(text)
                .map_err(|error| CodecError::new(format_args!("expected JSON for {self}, but: {error}")))?,
            _ => text.into(),
        };
        let mut out = Vec::new();
        self.put(0, &json, 0, &mut out)
            .ok_or_else(|| CodecError::new(format_args!("expected {self}, found {text:?}")))?;
        Ok(out)
    }

    fn put(&self, index: usize, json: &Value, depth: u32, out: &mut Vec<u8>) -> Option<()> {
        let (node, depth) = (&self.nodes[index], Some(depth + 1).filter(|depth| *depth <= 2 * Ordered::DEPTH_MAX)?);
        let child = |at: usize, json: &Value, out: &mut Vec<u8>| self.put(node.children[at], json, depth, out);
        let pair =
            |key: &Value, value: &Value, out: &mut Vec<u8>| child(0, key, out).and_then(|()| child(1, value, out));
        match (node.kind, json) {
            (Kind::Opaque, Value::String(digits)) => out.extend(hex::decode(digits).ok()?),
            (Kind::Unit, Value::Null) => {}
            (Kind::Bool, _) => out.push(parse::<bool>(json)?.into()),
            (Kind::U8, _) => out.push(parse(json)?),
            (Kind::U16, _) => scalar::<u16>(json, out)?,
            (Kind::U32, _) => scalar::<u32>(json, out)?,
            (Kind::U64, _) => scalar::<u64>(json, out)?,
            (Kind::U128, _) => scalar::<u128>(json, out)?,
            (Kind::I8, _) => scalar::<i8>(json, out)?,
            (Kind::I16, _) => scalar::<i16>(json, out)?,
            (Kind::I32, _) => scalar::<i32>(json, out)?,
            (Kind::I64, _) => scalar::<i64>(json, out)?,
            (Kind::I128, _) => scalar::<i128>(json, out)?,
            (Kind::F32, _) => scalar::<f32>(json, out)?,
            (Kind::F64, _) => scalar::<f64>(json, out)?,
            (Kind::Char, _) => scalar::<char>(json, out)?,
            (Kind::String, Value::String(text)) => Ordered::put_bytes(text.as_bytes(), out),
            (Kind::Bytes, Value::String(digits)) => Ordered::put_bytes(&hex::decode(digits).ok()?, out),
            (Kind::Option, Value::Null) => out.push(0),
            (Kind::Option, _) => {
                out.push(1);
                child(0, json, out)?;
            }
            (Kind::Seq, Value::Array(elements)) => collection(elements, out, |element, out| child(0, element, out))?,
            (Kind::Map, Value::Object(entries)) => {
                collection(entries, out, |(key, value), out| pair(&key.as_str().into(), value, out))?;
            }
            (Kind::Map, Value::Array(entries)) => {
                collection(entries, out, |entry, out| match &entry.as_array()?[..] {
                    [key, value] => pair(key, value, out),
                    _ => None,
                })?
            }
            (Kind::Tuple, Value::Array(fields)) if fields.len() == node.children.len() => {
                fields.iter().enumerate().try_for_each(|(at, field)| child(at, field, out))?;
            }
            (Kind::Struct, Value::Object(fields)) if fields.len() == node.children.len() => {
                for (at, names) in node.labels.iter().enumerate() {
                    child(at, names.iter().find_map(|name| fields.get(name))?, out)?;
                }
            }
            (Kind::Enum, Value::String(name)) => child(variant(node, name, out)?, &Value::Null, out)?,
            (Kind::Enum, Value::Object(one)) if one.len() == 1 => {
                one.iter().try_for_each(|(name, content)| child(variant(node, name, out)?, content, out))?;
            }
            _ => return None,
        }
        Some(())
    }
}

fn parse<T: FromStr>(json: &Value) -> Option<T> {
    json.as_str().map_or_else(|| json.to_string().parse().ok(), |text| text.parse().ok())
}

fn scalar<T: FromStr>(json: &Value, out: &mut Vec<u8>) -> Option<()>
where
    Ordered: Scalar<T>,
{
    parse(json).map(|value: T| Ordered::put(value, out))
}

fn variant(node: &Node, name: &str, out: &mut Vec<u8>) -> Option<usize> {
    let at = node.labels.iter().position(|names| names.iter().any(|it| it == name));
    at.inspect(|at| Ordered::put_variant(*at as u32, out))
}

fn collection<T>(
    elements: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    put: impl Fn(T, &mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    for element in elements {
        out.push(1);
        put(element, out)?;
    }
    out.push(0);
    Some(())
}
