//! MiniMalloc's CSV as rows and named columns, kept so that it can be written back.

use std::borrow::Cow;
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, WriterBuilder};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Column {
    Id,
    Lower,
    Upper,
    Size,
    Alignment,
    Offset,
    Hint,
    Gaps,
}

const REQUIRED: [(Column, &str); 4] =
    [(Column::Id, "id"), (Column::Lower, "lower"), (Column::Upper, "upper"), (Column::Size, "size")];

impl Column {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match &*trimmed(name).to_lowercase().replace([' ', '-'], "_") {
            "id" | "buffer" | "buffer_id" => Self::Id,
            "lower" | "start" | "begin" => Self::Lower,
            "upper" | "end" => Self::Upper,
            "size" => Self::Size,
            "alignment" => Self::Alignment,
            "offset" => Self::Offset,
            "hint" => Self::Hint,
            "gaps" => Self::Gaps,
            _ => return None,
        })
    }
}

/// Cells stay bytes, so that ids and extra columns come back unharmed in any encoding.
pub(super) struct Table<'a> {
    text: &'a [u8],
    separator: u8,
    header: ByteRecord,
    /// What each cell of the header names.
    columns: Vec<Option<Column>>,
    rows: Vec<ByteRecord>,
}

impl<'a> Table<'a> {
    pub(super) fn parse(text: &'a [u8], separator: Option<u8>) -> Result<Self> {
        ensure!(!text.trim_ascii().is_empty(), "it is empty; expected a header such as id,lower,upper,size");
        ensure!(!text.contains(&0), "it is not text that popfit can read; save it as CSV in UTF-8");
        let separator = match separator {
            Some(separator) => separator,
            None => {
                let sniffed = csv_nose::Sniffer::new().sniff_bytes(text);
                sniffed.context("cannot tell what separates its columns; give --separator")?.dialect.delimiter
            }
        };
        let reader =
            ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        let mut rows = reader.into_byte_records().collect::<Result<Vec<_>, _>>()?;
        rows.retain(|row| row.iter().any(|cell| !trimmed(cell).is_empty()));

        // Whatever stands above the header is a title.
        let lacking = |row: &ByteRecord| -> Vec<_> {
            let columns: Vec<_> = row.iter().filter_map(Column::named).collect();
            REQUIRED.iter().filter(|(column, _)| !columns.contains(column)).map(|&(_, name)| name).collect()
        };
        let Some(at) = rows.iter().position(|row| lacking(row).is_empty()) else {
            let nearest =
                rows.iter().min_by_key(|row| lacking(row).len()).context("all its cells are empty")?;
            bail!(
                "line {}: the header has no column {}; split at {:?} (see --separator), it has {:?}",
                line(text, nearest),
                lacking(nearest).join(", "),
                char::from(separator),
                nearest.iter().take(12).map(|cell| format!("{:.60}", trimmed(cell))).collect::<Vec<_>>()
            );
        };
        let header = rows[at].clone();
        let columns = header.iter().map(Column::named).collect();
        let table = Self { text, separator, columns, rows: rows.split_off(at + 1), header };
        // A buffer must not be dropped as a title, as it would be if the header had been sorted in.
        if let Some(row) = rows.iter().find(|row| table.has_numbers(row)) {
            bail!("line {}: a buffer stands above the header; move the header to the top", line(text, row));
        }
        table.check_shape()?;
        Ok(table)
    }

    fn has_numbers(&self, row: &ByteRecord) -> bool {
        [Column::Lower, Column::Size].iter().all(|&column| self.cell_of(row, column).parse::<f64>().is_ok())
    }

    fn check_shape(&self) -> Result<()> {
        for (at, column) in self.columns.iter().enumerate() {
            if let Some(first) = column.and_then(|column| self.position(column)).filter(|&first| first < at) {
                bail!(
                    "line {}: the columns {:?} and {:?} give the same thing; remove or rename one",
                    line(self.text, &self.header),
                    trimmed(&self.header[first]),
                    trimmed(&self.header[at])
                );
            }
        }
        // A stray quote makes one cell of the lines after it, whose buffers would be lost.
        let is_row =
            |line: &[u8]| line.iter().filter(|&&byte| byte == self.separator).count() >= REQUIRED.len() - 1;
        let holds_rows = |cell: &[u8]| cell.split(|byte| b"\r\n".contains(byte)).skip(1).any(is_row);
        if let Some(row) = [&self.header].into_iter().chain(&self.rows).find(|row| row.iter().any(holds_rows))
        {
            bail!(
                "line {}: a quote is still open at its end, and takes in the rows below",
                line(self.text, row)
            );
        }
        for (row, cells) in self.rows.iter().enumerate() {
            if let Some(extra) =
                cells.iter().skip(self.header.len()).map(trimmed).find(|cell| !cell.is_empty())
            {
                bail!(
                    "{}: {extra:?} lies beyond the header's {} columns; is there a stray {:?}?",
                    self.describe(row),
                    self.header.len(),
                    char::from(self.separator)
                );
            }
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    fn position(&self, column: Column) -> Option<usize> {
        self.columns.iter().position(|&named| named == Some(column))
    }

    fn cell_of<'row>(&self, row: &'row ByteRecord, column: Column) -> Cow<'row, str> {
        trimmed(self.position(column).and_then(|at| row.get(at)).unwrap_or_default())
    }

    /// Empty if the table has no such column.
    pub(super) fn cell(&self, row: usize, column: Column) -> Cow<'_, str> {
        self.cell_of(&self.rows[row], column)
    }

    /// The id as it was written, since two that differ may read the same once they are made UTF-8.
    pub(super) fn id(&self, row: usize) -> &[u8] {
        self.position(Column::Id).and_then(|at| self.rows[row].get(at)).unwrap_or_default().trim_ascii()
    }

    /// What this file calls a column.
    pub(super) fn name(&self, column: Column) -> Cow<'_, str> {
        self.cell_of(&self.header, column)
    }

    /// A row, for a message.
    pub(super) fn describe(&self, row: usize) -> String {
        format!("line {}, buffer {:?}", line(self.text, &self.rows[row]), self.cell(row, Column::Id))
    }

    pub(super) fn unread_columns(&self) -> Vec<Cow<'_, str>> {
        let unread = self.header.iter().zip(&self.columns).filter(|(_, column)| column.is_none());
        unread.map(|(name, _)| trimmed(name)).filter(|name| !name.is_empty()).collect()
    }

    /// Writes the header and the rows, with the column `offset` added or filled.
    pub(super) fn write(&self, file: impl Write, offsets: &[u64]) -> Result<()> {
        let offset_at = self.position(Column::Offset).unwrap_or(self.header.len());
        let mut writer = WriterBuilder::new().delimiter(self.separator).from_writer(file);
        let mut write = |row: &ByteRecord, offset: &[u8]| {
            let cell = |at| if at == offset_at { offset } else { row.get(at).unwrap_or_default() };
            writer.write_record((0..self.header.len().max(offset_at + 1)).map(cell))
        };
        write(&self.header, self.header.get(offset_at).unwrap_or(b"offset"))?;
        for (row, offset) in self.rows.iter().zip(offsets) {
            write(row, offset.to_string().as_bytes())?;
        }
        Ok(writer.flush()?)
    }
}

fn trimmed(cell: &[u8]) -> Cow<'_, str> {
    match String::from_utf8_lossy(cell) {
        Cow::Borrowed(text) => text.trim().into(),
        Cow::Owned(text) => text.trim().to_owned().into(),
    }
}

/// The reader's own count is of where the row before ended, which falls short after CRLF or an empty line.
fn line(text: &[u8], row: &ByteRecord) -> usize {
    let (before, after) = text.split_at(row.position().map_or(0, |position| position.byte() as usize));
    let skipped = after.iter().take_while(|byte| b"\r\n".contains(byte));
    let ends = |end: u8| before.iter().chain(skipped.clone()).filter(|&&byte| byte == end).count();
    1 + ends(b'\n').max(ends(b'\r'))
}
