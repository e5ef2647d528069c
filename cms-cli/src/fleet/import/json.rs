//! Displays as JSON, in our form or in Xibo's.

use anyhow::{Context, Result};
use serde_json::Value;

use super::group_list;
use super::row::{Field, SourceRow};

/// What an object may call the list that it wraps.
const LIST_NAMES: [&str; 4] = ["data", "displays", "rows", "items"];

/// A list of objects, one object with such a list in it, or one object after another.
pub fn read(text: &str) -> Result<Vec<SourceRow>> {
    let mut rows = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        let value: Value = value.context("it is not valid JSON")?;
        for item in items_in(&value) {
            rows.push(row(format!("item {}", rows.len() + 1), item));
        }
    }
    Ok(rows)
}

fn items_in(value: &Value) -> &[Value] {
    if let Value::Array(items) = value {
        return items;
    }
    if let Value::Object(fields) = value {
        for (name, inner) in fields {
            if let Value::Array(items) = inner
                && LIST_NAMES.contains(&name.to_lowercase().as_str())
            {
                return items;
            }
        }
    }
    std::slice::from_ref(value)
}

pub fn row(place: String, item: &Value) -> SourceRow {
    let Value::Object(fields) = item else {
        return SourceRow::new(place, Vec::new(), Some("it is not an object"));
    };
    let mut cells = Vec::new();
    for (name, value) in fields {
        if let Some(field) = Field::named(name) {
            cells.push((field, cell_of(field, value)));
        }
    }
    SourceRow::new(place, cells, None)
}

pub fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Xibo gives each display a group of its own, which is of no use here.
pub fn is_shared_group(group: &Value) -> bool {
    text_of(&group["isDisplaySpecific"]) != "1"
}

/// A JSON value as a sheet would hold it. Xibo's groups and tags may be lists of objects.
fn cell_of(field: Field, value: &Value) -> String {
    match (field, value) {
        (Field::Groups, Value::Array(groups)) => {
            let shared = groups.iter().filter(|group| is_shared_group(group));
            let names: Vec<_> =
                shared.map(|group| text_of(group.get("displayGroup").unwrap_or(group))).collect();
            group_list::join(&names)
        }
        (Field::Tags, Value::Array(tags)) => {
            let tags: Vec<_> = tags.iter().map(tag_text).collect();
            tags.join(",")
        }
        _ => text_of(value),
    }
}

fn tag_text(tag: &Value) -> String {
    let name = text_of(tag.get("tag").unwrap_or(tag));
    format!("{name}|{}", text_of(&tag["value"]))
}
