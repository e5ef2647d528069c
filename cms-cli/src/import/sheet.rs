//! CSV, as spreadsheets save it and as is safe to open in one.

use std::io::Write;

use anyhow::{Context, Result};
use csv::{ReaderBuilder, StringRecord};

use super::row::{Field, SourceRow};

/// How far down the header may be, below titles and empty rows.
const MAX_PREAMBLE_ROWS: usize = 50;
const NO_HEADER: &str = "it does not begin as JSON does, and as CSV no row has the headings `name` and `channel` \
    together. Xibo's own export has no channels; import through its API, by giving the CMS's address and --client-id";

pub fn read(text: &str) -> Result<Vec<SourceRow>> {
    let records = |separator| {
        ReaderBuilder::new()
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes())
            .into_records()
    };
    let fields = |record: &StringRecord| record.iter().map(Field::named).collect::<Vec<_>>();
    let is_header = |record: &StringRecord| {
        [Field::Name, Field::Channel].iter().all(|needed| fields(record).contains(&Some(*needed)))
    };
    let (separator, above) = (b",;\t|".iter())
        .find_map(|&separator| {
            Some((
                separator,
                records(separator).take(MAX_PREAMBLE_ROWS).flatten().position(|record| is_header(&record))?,
            ))
        })
        .context(NO_HEADER)?;

    let records = records(separator).skip(above).collect::<Result<Vec<_>, _>>()?;
    let columns = fields(&records[0]);
    let (mut line, mut counted) = (1, 0);
    let row = |record: &StringRecord| {
        // The reader's own count leaves out empty lines.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count();
        let cells = columns.iter().enumerate().filter_map(|(index, field)| {
            Some(((*field)?, unguard(record.get(index).unwrap_or_default().trim()).to_owned()))
        });
        let overflows = record.iter().skip(columns.len()).any(|cell| !cell.trim().is_empty());
        SourceRow::new(
            format!("line {line}"),
            cells,
            overflows.then_some(
                "it has more cells than the header; put quotes around a cell that holds the separator",
            ),
        )
    };
    Ok(records
        .iter()
        .filter(|record| !is_header(record) && record.iter().any(|cell| !cell.trim().is_empty()))
        .map(row)
        .collect())
}

/// A spreadsheet would run it as a formula, or round it as a number.
fn needs_guard(cell: &str) -> bool {
    let cell = cell.trim_start_matches('\'');
    cell.trim_start().starts_with(['=', '+', '-', '@'])
        || (cell.starts_with(|first: char| first.is_ascii_digit()) && cell.parse::<f64>().is_ok())
}

fn unguard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(cell)
}

pub fn write<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    // Quotes keep a cell whole where the spreadsheet's own separator is the semicolon.
    let mut out = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    out.write_record(headings)?;
    for row in rows {
        out.write_record(row.map(|cell| if needs_guard(&cell) { format!("'{cell}") } else { cell }))?;
    }
    Ok(std::io::stdout().write_all(&out.into_inner()?)?)
}
