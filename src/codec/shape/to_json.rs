//! Decodes stored bytes to JSON by their shape alone.

use std::marker::PhantomData;

use serde::Serialize;

use super::{Kind, Node, Shape};
use crate::codec::compact::Compact;
use crate::codec::error::{CodecError, Result};
use crate::codec::format::{Format, Scalar, check_count, take_byte, take_flag};
use crate::codec::ordered::Ordered;

/// A forged shape can make a huge tree of a few bytes. No real type comes near this many nodes for each.
const NODES_PER_BYTE_MAX: usize = 1 << 12;

impl Shape {
    /// Appends the JSON for an encoded value to `out`.
    ///
    /// Structs, enums, options and sequences look as they do with `serde_json`. Bytes and opaque encodings are strings
    /// of hex digits, a float that is not finite is a string, and a map is an array of pairs unless its keys are text.
    pub fn value_to_json(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        self.to_json::<Compact>(bytes, out)
    }

    /// The same for a key, a namespace or a map key.
    pub fn key_to_json(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), CodecError> {
        self.to_json::<Ordered>(bytes, out)
    }

    /// Whether it is that of `()`, as is the namespace of a state without namespaces.
    pub fn is_unit(&self) -> bool {
        self.nodes[0].kind == Kind::Unit
    }

    fn to_json<F: Format>(&self, input: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (start, nodes_left) = (out.len(), (input.len() + 256).saturating_mul(NODES_PER_BYTE_MAX));
        let mut writer = Writer { nodes: &self.nodes, input, out, nodes_left, format: PhantomData::<F> };
        let written = writer.node(0, 0).and_then(|()| match writer.input {
            [] => Ok(()),
            _ => Err(CodecError::new("bytes are left over after the value")),
        });
        written.inspect_err(|_| out.truncate(start))
    }
}

struct Writer<'a, F> {
    nodes: &'a [Node],
    input: &'a [u8],
    out: &'a mut Vec<u8>,
    nodes_left: usize,
    format: PhantomData<F>,
}

impl<F: Format> Writer<'_, F> {
    fn json(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut *self.out, value).expect("a scalar is JSON, and a Vec grows");
    }

    fn scalar<T: Serialize>(&mut self) -> Result<()>
    where
        F: Scalar<T>,
    {
        <F as Scalar<T>>::take(&mut self.input).map(|value| self.json(&value))
    }

    fn float<T: Serialize + Into<f64> + Copy>(&mut self) -> Result<()>
    where
        F: Scalar<T>,
    {
        let value = <F as Scalar<T>>::take(&mut self.input)?;
        let wide: f64 = value.into();
        if wide.is_finite() {
            self.json(&value)
        } else {
            self.json(&wide.to_string())
        }
        Ok(())
    }

    fn hex(&mut self, bytes: &[u8]) {
        let start = self.out.len() + 1;
        self.out.resize(start + 2 * bytes.len() + 1, b'"');
        hex::encode_to_slice(bytes, &mut self.out[start..][..2 * bytes.len()])
            .expect("there is room for two digits each");
    }

    fn node(&mut self, index: usize, depth: u32) -> Result<()> {
        // Tuples and structs within a variant count twice here, and once in the encoder.
        if depth > 2 * F::DEPTH_MAX {
            return Err(CodecError::too_deep(F::DEPTH_MAX));
        }
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or_else(|| CodecError::invalid("shape"))?;
        let (node, depth) = (&self.nodes[index], depth + 1);
        match node.kind {
            Kind::Opaque => {
                let bytes = std::mem::take(&mut self.input);
                self.hex(bytes);
            }
            Kind::Unit => self.json(&()),
            Kind::Bool => take_flag(&mut self.input, "bool").map(|flag| self.json(&flag))?,
            Kind::U8 => take_byte(&mut self.input).map(|byte| self.json(&byte))?,
            Kind::U16 => self.scalar::<u16>()?,
            Kind::U32 => self.scalar::<u32>()?,
            Kind::U64 => self.scalar::<u64>()?,
            Kind::U128 => self.scalar::<u128>()?,
            Kind::I8 => self.scalar::<i8>()?,
            Kind::I16 => self.scalar::<i16>()?,
            Kind::I32 => self.scalar::<i32>()?,
            Kind::I64 => self.scalar::<i64>()?,
            Kind::I128 => self.scalar::<i128>()?,
            Kind::F32 => self.float::<f32>()?,
            Kind::F64 => self.float::<f64>()?,
            Kind::Char => self.scalar::<char>()?,
            Kind::String => {
                let bytes = F::take_bytes(&mut self.input)?;
                self.json(str::from_utf8(&bytes).map_err(|_| CodecError::invalid("UTF-8 string"))?);
            }
            Kind::Bytes => F::take_bytes(&mut self.input).map(|bytes| self.hex(&bytes))?,
            Kind::Option if take_flag(&mut self.input, "option tag")? => self.node(node.children[0], depth)?,
            Kind::Option => self.json(&()),
            Kind::Seq => self.collection(*b"[]", |it| it.node(node.children[0], depth))?,
            Kind::Map if matches!(self.nodes[node.children[0]].kind, Kind::String | Kind::Char) => {
                self.collection(*b"{}", |it| it.pair(node, b':', depth))?;
            }
            Kind::Map => self.collection(*b"[]", |it| it.within(*b"[]", |it| it.pair(node, b',', depth)))?,
            Kind::Tuple => self.within(*b"[]", |it| it.fields(node, 0..node.children.len(), depth))?,
            Kind::Struct => self.within(*b"{}", |it| it.fields(node, 0..node.children.len(), depth))?,
            Kind::Enum => {
                let at = F::take_variant(&mut self.input)? as usize;
                match node.children.get(at).map(|child| self.nodes[*child].kind) {
                    None => return Err(CodecError::invalid("variant index")),
                    Some(Kind::Unit) => self.json(&node.labels[at][0]),
                    Some(_) => self.within(*b"{}", |it| it.fields(node, at..at + 1, depth))?,
                }
            }
        }
        Ok(())
    }

    fn within(&mut self, [open, close]: [u8; 2], content: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.out.push(open);
        content(self).map(|()| self.out.push(close))
    }

    fn fields(&mut self, node: &Node, fields: std::ops::Range<usize>, depth: u32) -> Result<()> {
        for at in fields.clone() {
            if at > fields.start {
                self.out.push(b',');
            }
            if let Some(names) = node.labels.get(at) {
                self.json(&names[0]);
                self.out.push(b':');
            }
            self.node(node.children[at], depth)?;
        }
        Ok(())
    }

    fn pair(&mut self, map: &Node, separator: u8, depth: u32) -> Result<()> {
        self.node(map.children[0], depth)?;
        self.out.push(separator);
        self.node(map.children[1], depth)
    }

    fn collection(&mut self, brackets: [u8; 2], mut element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let count = if F::COUNTED { check_count(F::take(&mut self.input)?, self.input.len())? } else { u64::MAX };
        self.within(brackets, |it| {
            for at in 0..count {
                if !F::COUNTED && !take_flag(&mut it.input, "element marker")? {
                    break;
                }
                if at > 0 {
                    it.out.push(b',');
                }
                element(it)?;
            }
            Ok(())
        })
    }
}
