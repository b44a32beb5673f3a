//! Text for people. Names and keys come from stored data, so everything passes through [`printable`].

use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

/// Escapes what a terminal would act on: control characters, line separators and changes of writing direction. The
/// escapes are those of JSON, so JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut out, char| {
        if char.is_control()
            || matches!(char, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            _ = write!(out, "\\u{:04x}", u32::from(char));
        } else {
            out.push(char);
        }
        out
    })
}

/// Keeps one long key from stretching a whole table.
pub fn shortened(text: &str, chars_max: usize) -> String {
    text.char_indices().nth(chars_max).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

/// A date, unless the job's clock evidently does not count from 1970.
pub fn moment(time_ms: i64) -> String {
    const YEARS_1971_TO_9999: std::ops::Range<i64> = 31_536_000_000..253_402_300_800_000;
    if !YEARS_1971_TO_9999.contains(&time_ms) {
        return format!("{time_ms} ms");
    }
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms.unsigned_abs());
    humantime::format_rfc3339_seconds(time).to_string()
}

/// `value` on a scale from 0 to `steps`, where only nothing is 0.
pub fn scaled(value: u64, max: u64, steps: usize) -> usize {
    (u128::from(value) * steps as u128).div_ceil(max.max(1).into()) as usize
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl Display) {
        _ = writeln!(self.0, "{}", printable(&text.to_string()));
    }

    /// A title that begins with `>` aligns its column to the right. A column whose cells are all empty is left out.
    pub fn table<const N: usize>(&mut self, titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let (rows, mut table) = (Vec::from_iter(rows), Table::new());
        let shown = Vec::from_iter((0..N).filter(|at| rows.iter().any(|row| !row[*at].is_empty())));
        table.load_style(presets::NOTHING).set_header(shown.iter().map(|at| titles[*at].trim_start_matches('>')));
        table.add_rows(rows.iter().map(|row| shown.iter().map(|at| printable(&row[*at]))));
        for (column, at) in table.column_iter_mut().zip(&shown) {
            column.set_padding((0, 2));
            if titles[*at].starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        _ = writeln!(self.0, "{}", table.trim_fmt());
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
