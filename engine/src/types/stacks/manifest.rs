//! Reads YAML and JSON as kubectl does.

use serde_json::Value;
use serde_saphyr::options::{DuplicateKeyPolicy, MergeKeyPolicy};

use crate::types::failure::Failure;

use super::object::Object;
use super::yaml::{Merged, with_huge_numbers_marked};

const MAX_VALUE_DEPTH: usize = 100;

/// The error never quotes the text, which may hold secrets.
pub fn documents(text: &str) -> Result<Vec<Value>, Failure> {
    let text = text.trim_start_matches('\u{feff}');
    // Several JSON objects in a row are no YAML.
    if let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(values);
    }
    // In proportion to the text, or a folder of small files could still fill the memory. A value takes some ten bytes.
    let (most_values, most_bytes) = (1000 + 10 * text.len(), 10_000 + 100 * text.len());
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        merge_keys: MergeKeyPolicy::AsOrdinary,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: 8_000_000,
            max_nodes: most_values.min(4_000_000),
            max_total_scalar_bytes: most_bytes.min(64 << 20),
            max_depth: MAX_VALUE_DEPTH,
            max_documents: 20_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let values = serde_saphyr::from_multiple_with_options(&with_huge_numbers_marked(text), options).map_err(explain)?;
    Ok(values.into_iter().map(|Merged(value)| value).filter(|value| !value.is_null()).collect())
}

/// Inside an alias the parser's errors are only text, so a limit is known by its words.
fn explain(error: serde_saphyr::Error) -> String {
    let cause = error.to_string();
    let place = error.location().map(|location| format!(" at line {}", location.line())).unwrap_or_default();
    if cause.contains("budget breached: Depth") || cause.contains("recursion limit") {
        format!("it is nested more than {MAX_VALUE_DEPTH} deep{place}")
    } else if cause.contains("budget breached") {
        format!("it holds too much once its aliases are expanded{place}; use fewer, or split it")
    } else {
        cause
    }
}

pub fn objects(text: &str) -> Result<Vec<Object>, Failure> {
    objects_in(documents(text)?)
}

/// The error names every document that is wrong.
pub fn objects_in(documents: Vec<Value>) -> Result<Vec<Object>, Failure> {
    let (mut objects, mut mistakes) = (Vec::new(), Vec::new());
    for (document, number) in documents.into_iter().zip(1..) {
        mistakes.extend(add(document, &mut objects).err().map(|cause| format!("document {number}: {cause}")));
    }
    mistakes.truncate(20);
    if mistakes.is_empty() { Ok(objects) } else { Err(mistakes.join("; ").into()) }
}

fn add(mut document: Value, objects: &mut Vec<Object>) -> Result<(), Failure> {
    let Some(kind) = document["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .filter(|_| document.get("items").is_some())
    else {
        return Object::new(document).map(|object| objects.push(object));
    };
    let inherited = [("kind", Value::from(kind)), ("apiVersion", document["apiVersion"].clone())];
    let items = match document["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err("its `items` are not a list; begin each with `- `".into()),
    };
    items.into_iter().try_for_each(|mut item| {
        if let Value::Object(fields) = &mut item {
            inherited.iter().for_each(|(key, value)| _ = fields.entry(*key).or_insert(value.clone()));
        }
        add(item, objects)
    })
}
