//! Prints a shape like a Rust type. Depth and length are bounded, since a small graph can unfold to a huge tree.

use std::fmt::{self, Write};

use super::{Kind, Node, Shape};

const DEPTH_MAX: usize = 32;
const CHARS_MAX: usize = 4096;
/// Serde does not tell arrays from tuples. From this length on, a tuple of one type prints as an array.
const ARRAY_LEN_MIN: usize = 3;

/// A recursive type refers to the whole as `Self`, and to the type `n` levels further out as `^n`.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer { nodes: &self.nodes, open: Vec::new(), text: String::new(), chars: 0 };
        if printer.node(0).is_err() {
            printer.text.push_str("...");
        }
        f.pad(&printer.text)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shape({self})")
    }
}

struct Printer<'a> {
    nodes: &'a [Node],
    /// The nodes being printed, outermost first.
    open: Vec<usize>,
    text: String,
    chars: usize,
}

/// Fails once the text is full, which ends the walk.
impl Write for Printer<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for char in text.chars() {
            if self.chars == CHARS_MAX {
                return Err(fmt::Error);
            }
            self.chars += 1;
            self.text.push(char);
        }
        Ok(())
    }
}

impl Printer<'_> {
    fn node(&mut self, index: usize) -> fmt::Result {
        match self.open.iter().position(|&open| open == index) {
            Some(0) => return self.write_str("Self"),
            Some(level) => return write!(self, "^{}", self.open.len() - level),
            None if self.open.len() == DEPTH_MAX => return self.write_str("..."),
            None => self.open.push(index),
        }
        let node = &self.nodes[index];
        match (node.kind, node.children.as_slice()) {
            (Kind::Opaque, _) => write!(self, "opaque({:?})", node.labels[0][0]),
            (Kind::Option, _) => self.list("Option<", node, ">"),
            (Kind::Seq, _) => self.list("Vec<", node, ">"),
            (Kind::Map, _) => self.list("Map<", node, ">"),
            (Kind::Tuple, &[element, ..]) if is_array(node) => {
                self.write_str("[")?;
                self.node(element)?;
                write!(self, "; {}]", node.children.len())
            }
            (Kind::Tuple, [_]) => self.list("(", node, ",)"),
            (Kind::Tuple, _) => self.list("(", node, ")"),
            (Kind::Struct, []) => self.write_str("{}"),
            (Kind::Struct, _) => self.list("{ ", node, " }"),
            (Kind::Enum, []) => self.write_str("enum {}"),
            (Kind::Enum, _) => self.list("enum { ", node, " }"),
            (Kind::Unit, _) => self.write_str("()"),
            (Kind::String, _) => self.write_str("String"),
            (Kind::Bytes, _) => self.write_str("Bytes"),
            (scalar, _) => self.write_str(&format!("{scalar:?}").to_lowercase()),
        }?;
        self.open.pop();
        Ok(())
    }

    fn list(&mut self, before: &str, node: &Node, after: &str) -> fmt::Result {
        self.write_str(before)?;
        for (position, &child) in node.children.iter().enumerate() {
            if position > 0 {
                self.write_str(", ")?;
            }
            for (alias, name) in node.labels.get(position).into_iter().flatten().enumerate() {
                write!(self, "{}{}", if alias > 0 { "|" } else { "" }, name.escape_debug())?;
            }
            let inner = &self.nodes[child];
            let (before, after) = match (node.kind, inner.kind) {
                (Kind::Struct, _) => (": ", ""),
                (Kind::Enum, Kind::Unit) => continue,
                (Kind::Enum, _) if self.open.contains(&child) => ("(", ")"),
                (Kind::Enum, Kind::Struct) => (" ", ""),
                (Kind::Enum, Kind::Tuple) if !is_array(inner) => ("", ""),
                (Kind::Enum, _) => ("(", ")"),
                _ => ("", ""),
            };
            self.write_str(before)?;
            self.node(child)?;
            self.write_str(after)?;
        }
        self.write_str(after)
    }
}

fn is_array(tuple: &Node) -> bool {
    tuple.children.len() >= ARRAY_LEN_MIN && tuple.children.iter().all(|&child| child == tuple.children[0])
}
