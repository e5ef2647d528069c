//! Several groups' names in one cell.

const SEPARATORS: [char; 4] = [';', ',', '|', '\n'];

pub fn join(groups: &[String]) -> String {
    let names: Vec<_> = groups.iter().map(|name| quote(name)).collect();
    names.join("; ")
}

/// Splits at any of the separators that people use, except inside quotes.
pub fn split(cell: &str) -> Vec<String> {
    let mut is_quoted = false;
    let parts = cell.split(|letter| {
        if letter == '"' {
            is_quoted = !is_quoted;
        }
        !is_quoted && SEPARATORS.contains(&letter)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(unquote).collect()
}

fn quote(name: &str) -> String {
    if name.contains(SEPARATORS) || name.contains('"') {
        format!("\"{}\"", name.replace('"', "\"\""))
    } else {
        name.into()
    }
}

fn unquote(part: &str) -> String {
    match part.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => part.into(),
    }
}
