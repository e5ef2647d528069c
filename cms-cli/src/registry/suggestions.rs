//! "Did you mean", for a mistyped name.

use anyhow::anyhow;
use beckon_proto::Name;
use rusqlite::Connection;

const LEAST_LIKENESS: f64 = 0.6;

/// The error for a name that is none of those that `select` lists, with the nearest of them.
pub(super) fn unknown_name(connection: &Connection, what: &str, typed: &Name, select: &str) -> anyhow::Error {
    let read =
        || connection.prepare(select)?.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>();
    let names = match read() {
        Ok(names) => names,
        Err(error) => return error.into(),
    };
    match nearest(typed.as_str(), names.iter().map(String::as_str)) {
        Some(nearest) => anyhow!("there is no {what} \"{typed}\"; did you mean \"{nearest}\"?"),
        None => anyhow!("there is no {what} \"{typed}\"; see `beckon {what} list`"),
    }
}

pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let rated = known.map(|name| (strsim::jaro_winkler(&name.to_lowercase(), &typed), name));
    let (likeness, name) = rated.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (likeness > LEAST_LIKENESS).then_some(name)
}
