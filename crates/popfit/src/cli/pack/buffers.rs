//! What the cells of a table mean to the packer, and which of them are at fault when it refuses.

use std::collections::HashMap;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use memplan::pack::{Buffer, PackError};

use super::table::{Column, Table};

pub(super) fn read(table: &Table) -> Result<Vec<Buffer>> {
    let mut rows_by_id = HashMap::new();
    let buffers = (0..table.len()).map(|row| {
        let buffer = buffer(table, row).with_context(|| table.describe(row))?;
        if let Some(first) = rows_by_id.insert(table.id(row), row) {
            bail!("{}: the id is taken by {}; give each its own", table.describe(row), table.describe(first));
        }
        Ok(buffer)
    });
    let buffers = buffers.collect::<Result<_>>()?;
    if let Some(row) = table.len().checked_sub(1).filter(|&last| is_total(table, last)) {
        bail!(
            "{}: it adds up the rows above; remove it, or rename it if it is a buffer",
            table.describe(row)
        );
    }
    Ok(buffers)
}

/// A spreadsheet's row of sums would pass for a buffer, and double the height.
fn is_total(table: &Table, row: usize) -> bool {
    let number = |row, column| required::<i128>(table, row, column).unwrap_or_default();
    let above = |column| (0..row).map(move |row| number(row, column));
    let is_sum = |column| above(column).sum::<i128>() == number(row, column);
    let spans_all = above(Column::Lower).min() == Some(number(row, Column::Lower))
        && above(Column::Upper).max() == Some(number(row, Column::Upper));
    let id = table.cell(row, Column::Id).to_lowercase();
    (id.contains("total") || id == "sum")
        && is_sum(Column::Size)
        && (spans_all || (is_sum(Column::Lower) && is_sum(Column::Upper)))
}

fn buffer(table: &Table, row: usize) -> Result<Buffer> {
    // In older files, a lifetime or a gap ends with its last time, not with the first one after it.
    let is_inclusive = table.name(Column::Upper).eq_ignore_ascii_case("end");
    let exclusive = |end: i64| {
        end.checked_add(is_inclusive.into()).with_context(|| format!("the end {end} is too large"))
    };
    let upper = exclusive(required(table, row, Column::Upper)?)?;
    let lifetime = required(table, row, Column::Lower)?..upper;
    let mut buffer = Buffer::new(lifetime, required(table, row, Column::Size)?);
    if let Some(alignment) = optional(table, row, Column::Alignment)? {
        buffer = buffer.aligned(alignment);
    }
    if let Some(offset) = optional(table, row, Column::Offset)? {
        buffer = buffer.pinned(offset);
    }
    if let Some(Ok(hint)) = optional::<i64>(table, row, Column::Hint)?.map(u64::try_from) {
        buffer = buffer.hinted(hint);
    }
    for gap in table.cell(row, Column::Gaps).split_whitespace() {
        let (times, bytes) = window(gap)
            .with_context(|| format!("the gap {gap:?} is neither FROM-TO nor FROM-TO@LOW:HIGH"))?;
        buffer = buffer.with_window(times.start..exclusive(times.end)?, bytes);
    }
    Ok(buffer)
}

fn required<T: TryFrom<i128>>(table: &Table, row: usize, column: Column) -> Result<T> {
    optional(table, row, column)?.with_context(|| format!("{} is empty", table.name(column)))
}

fn optional<T: TryFrom<i128>>(table: &Table, row: usize, column: Column) -> Result<Option<T>> {
    let cell = table.cell(row, column);
    if cell.is_empty() {
        return Ok(None);
    }
    let quoted = || quote(table, row, column);
    // pandas writes 64.0 in a column with empty cells. 64.000 may be 64000, so it is refused.
    let digits = cell.strip_suffix(".0").or(cell.strip_suffix(".00")).unwrap_or(&cell);
    let Ok(number) = digits.parse::<i128>() else {
        bail!("{} is not a whole number in plain digits, such as 1048576", quoted());
    };
    ensure!(number >= 0 || T::try_from(-1).is_ok(), "{} is negative", quoted());
    T::try_from(number).map(Some).map_err(|_| anyhow!("{} does not fit in 64 bits", quoted()))
}

/// The times of a gap, and the bytes that are kept during it.
fn window(gap: &str) -> Option<(Range<i64>, Range<u64>)> {
    let (times, bytes) = gap.split_once('@').unwrap_or((gap, "0:0"));
    Some((range(times, '-')?, range(bytes, ':')?))
}

fn range<T: FromStr>(text: &str, between: char) -> Option<Range<T>> {
    // A dash at the very start is a sign.
    let (at, _) = text.match_indices(between).find(|&(at, _)| at > 0)?;
    Some(text[..at].parse().ok()?..text[at + 1..].parse().ok()?)
}

fn quote(table: &Table, row: usize, column: Column) -> String {
    format!("{} {:?}", table.name(column), table.cell(row, column))
}

/// The packer's refusal, with the file's lines, ids and values in place of its indices.
pub(super) fn blame(table: &Table, error: PackError) -> Error {
    use Column::{Alignment, Gaps, Lower, Offset, Size, Upper};
    let cell = |row, column| quote(table, row, column);
    let (row, fault) = match error {
        PackError::BackwardLifetime(row) => {
            (row, format!("{} is before {}", cell(row, Upper), cell(row, Lower)))
        }
        PackError::ZeroAlignment(row) => {
            (row, format!("{} is impossible; use 1 for none", cell(row, Alignment)))
        }
        PackError::MisalignedPin(row) => {
            (row, format!("{} is no multiple of {}", cell(row, Offset), cell(row, Alignment)))
        }
        PackError::BadGap(row) => {
            let [gaps, lower, upper] = [Gaps, Lower, Upper].map(|column| cell(row, column));
            (row, format!("{gaps} must run forwards, not overlap, and lie between {lower} and {upper}"))
        }
        PackError::BadWindow(row) => (
            row,
            format!("the bytes kept in {} must run forwards, within {}", cell(row, Gaps), cell(row, Size)),
        ),
        PackError::PinsCollide(first, row) => {
            let (pin, other, other_pin) = (cell(row, Offset), table.describe(first), cell(first, Offset));
            (
                row,
                format!("{pin} pins it onto {other} at {other_pin} while both are live; change or empty one"),
            )
        }
        PackError::TooLarge(row) => (
            row,
            format!("with {}, the sizes, alignments and offsets add up to 2^60 or more", cell(row, Size)),
        ),
        other => return other.into(),
    };
    anyhow!("{}: {fault}", table.describe(row))
}
