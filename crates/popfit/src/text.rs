//! Sizes and names as people read and type them.

use transforms::Budget;

use crate::Error;

/// Parses a size in bytes, such as `1500000`, `4MiB` or `4MB`.
pub fn parse_size(text: &str) -> Result<usize, Error> {
    let bytes = parse_size::parse_size(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| Error::BadValue("expected a size such as 1500000, 4MiB or 4MB".into()))
}

/// Parses a [size](parse_size()), `min` or `whole`.
pub fn parse_budget(text: &str) -> Result<Budget, Error> {
    let budget = match &*text.trim().to_lowercase() {
        "min" => Some(Budget::Min),
        "whole" => Some(Budget::Whole),
        // Someone who types 0.5 means a share, not half a byte.
        number if number.parse::<f64>().is_ok_and(|bytes| bytes.fract() != 0.0) => None,
        _ => parse_size(text).ok().map(Budget::Bytes),
    };
    budget.ok_or_else(|| {
        Error::BadValue("expected a size such as 1500000, 4MiB or 4MB, or min, or whole".into())
    })
}

/// A size in binary units, such as `1.50 MiB`.
pub fn format_size(bytes: usize) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

/// A name from a model, with nothing in it that a terminal would act on.
pub fn escape_name(name: &str) -> String {
    name.chars().flat_map(|c| if is_hidden(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// A report that is safe to show, whatever names are in it. Its lines stay, and JSON keeps its meaning.
pub fn escape_report(report: &str) -> String {
    let mut text = String::with_capacity(report.len());
    for c in report.chars() {
        if is_hidden(c) && !matches!(c, '\n' | '\t') {
            text.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            text.push(c);
        }
    }
    text
}

/// Whether it is invisible, or acts on the text around it, as U+202E does by turning that round.
fn is_hidden(c: char) -> bool {
    // Behind a letter, an accent is not escaped.
    c.is_control() || !c.is_ascii() && format!("a{c}").escape_debug().count() > 2
}
