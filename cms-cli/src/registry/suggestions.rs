//! "Did you mean", for a mistyped name.

use anyhow::anyhow;
use beckon_proto::Name;
use rusqlite::Connection;

const LEAST_LIKENESS: f64 = 0.6;

/// The error for a name that is none of those that `select` lists, with the nearest of them.
pub(super) fn unknown_name(connection: &Connection, what: &str, typed: &Name, select: &str) -> anyhow::Error {
    match nearest(connection, typed, select) {
        Ok(Some(nearest)) => anyhow!("there is no {what} \"{typed}\"; did you mean \"{nearest}\"?"),
        Ok(None) => anyhow!("there is no {what} \"{typed}\"; see `beckon {what} list`"),
        Err(error) => error.into(),
    }
}

fn nearest(connection: &Connection, typed: &Name, select: &str) -> rusqlite::Result<Option<String>> {
    let typed = typed.as_str().to_lowercase();
    let mut nearest = None;
    let mut best = 0.0;
    for name in connection.prepare(select)?.query_map([], |row| row.get::<_, String>(0))? {
        let name = name?;
        let likeness = strsim::jaro_winkler(&name.to_lowercase(), &typed);
        if likeness > LEAST_LIKENESS && likeness >= best {
            best = likeness;
            nearest = Some(name);
        }
    }
    Ok(nearest)
}
