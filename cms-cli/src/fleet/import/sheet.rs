//! CSV, as spreadsheets save it and as is safe to open in one.

use anyhow::{Context, Result, ensure};
use csv::{ReaderBuilder, StringRecord};

use super::row::{Field, SourceRow};

/// How far down the header may be, below titles and empty rows.
const MAX_PREAMBLE_ROWS: usize = 50;
const NO_HEADER: &str = "it does not begin as JSON does, and as CSV no row has the headings `name` and `channel` \
    together, nor `name` with `serial` or `zone`. \
    Xibo's own export has no channels; import through its API, by giving the CMS's address and --client-id";
const TOO_MANY_CELLS: &str =
    "it has more cells than the header; put quotes around a cell that holds the separator";

pub fn read(text: &str) -> Result<Vec<SourceRow>> {
    let header = find_header(text).context(NO_HEADER)?;
    let records = records(text, header.separator).skip(header.rows_above).collect::<Result<Vec<_>, _>>()?;
    let columns = fields(&records[0]);
    let mut rows = Vec::new();
    // The reader's own count of lines leaves out empty ones.
    let mut line = 1;
    let mut counted_to = 0;
    for record in &records {
        if is_header(record) || record.iter().all(is_blank) {
            continue;
        }
        let start = start_of(record, text);
        line += text[counted_to..start].matches('\n').count();
        counted_to = start;
        rows.push(row(format!("line {line}"), record, &columns));
    }
    // The reader takes all that follows such a quote for one cell.
    let ends_in_open_cell =
        records.last().and_then(|record| record.iter().next_back()).is_some_and(|cell| cell.contains('\n'));
    let has_odd_quote = text[counted_to..].matches('"').count() % 2 == 1;
    ensure!(!(ends_in_open_cell && has_odd_quote), "line {line} has a quote that is never closed");
    Ok(rows)
}

struct Header {
    separator: u8,
    rows_above: usize,
}

fn find_header(text: &str) -> Option<Header> {
    for separator in *b",;\t|" {
        let mut first_rows = records(text, separator).take(MAX_PREAMBLE_ROWS).flatten();
        if let Some(rows_above) = first_rows.position(|record| is_header(&record)) {
            return Some(Header { separator, rows_above });
        }
    }
    None
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
}

fn fields(header: &StringRecord) -> Vec<Option<Field>> {
    header.iter().map(Field::named).collect()
}

fn is_header(record: &StringRecord) -> bool {
    let fields = fields(record);
    let has = |field| fields.contains(&Some(field));
    has(Field::Name) && (has(Field::Channel) || has(Field::Serial) || has(Field::Zone))
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}

/// The reader takes the empty lines before a record for part of it.
fn start_of(record: &StringRecord, text: &str) -> usize {
    let reported = record.position().map_or(0, |position| position.byte() as usize);
    let rest = text[reported..].trim_start_matches(['\r', '\n']);
    text.len() - rest.len()
}

fn row(place: String, record: &StringRecord, columns: &[Option<Field>]) -> SourceRow {
    let mut cells = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        if let Some(field) = *column {
            let cell = record.get(index).unwrap_or_default();
            cells.push((field, unguard(cell.trim()).to_owned()));
        }
    }
    let overflows = !record.iter().skip(columns.len()).all(is_blank);
    SourceRow::new(place, cells, overflows.then_some(TOO_MANY_CELLS))
}

/// A spreadsheet would run it as a formula, or round it as a number.
fn needs_guard(cell: &str) -> bool {
    let cell = cell.trim_start_matches('\'');
    cell.trim_start().starts_with(['=', '+', '-', '@'])
        || (cell.starts_with(|first: char| first.is_ascii_digit()) && cell.parse::<f64>().is_ok())
}

fn unguard(cell: &str) -> &str {
    // Other programs keep leading zeros by writing a formula that is only text.
    let formula = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    let guarded = cell.strip_prefix('\'').filter(|rest| needs_guard(rest));
    guarded.or(formula.filter(|text| !text.contains('"'))).unwrap_or(cell)
}

/// A cell that a spreadsheet leaves as it is. Every cell but a figure of our own must go through this.
pub fn text(cell: String) -> String {
    if needs_guard(&cell) { format!("'{cell}") } else { cell }
}

pub fn write<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<Vec<u8>> {
    // Quotes keep a cell whole where the spreadsheet's own separator is the semicolon.
    let mut out = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    out.write_record(headings)?;
    for row in rows {
        out.write_record(row)?;
    }
    Ok(out.into_inner()?)
}
