//! Reads YAML and JSON as kubectl does.

use serde_json::Value;
use serde_saphyr::options::DuplicateKeyPolicy;

use super::Object;

/// The error never quotes the text, which may hold secrets.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
    // Several JSON objects in a row are no YAML.
    if let Ok(values) = serde_json::Deserializer::from_str(text).into_iter().collect() {
        return Ok(values);
    }
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_events: 8_000_000, max_nodes: 4_000_000, max_depth: 100, max_documents: 20_000, enforce_alias_anchor_ratio: false },
    };
    let values: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(|error| error.to_string())?;
    Ok(values.into_iter().filter(|value| !value.is_null()).collect())
}

pub fn objects(text: &str) -> Result<Vec<Object>, String> {
    let mut objects = Vec::new();
    for (document, number) in documents(text)?.into_iter().zip(1..) {
        add(document, &mut objects).map_err(|cause| format!("document {number}: {cause}"))?;
    }
    Ok(objects)
}

fn add(mut document: Value, objects: &mut Vec<Object>) -> Result<(), String> {
    let Some(kind) = document["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .filter(|_| document.get("items").is_some())
    else {
        return Object::new(document).map(|object| objects.push(object));
    };
    let inherited = [("kind", Value::from(kind)), ("apiVersion", document["apiVersion"].clone())];
    let Value::Array(items) = document["items"].take() else { return Ok(()) };
    items.into_iter().try_for_each(|mut item| {
        if let Value::Object(fields) = &mut item {
            inherited.iter().for_each(|(key, value)| _ = fields.entry(*key).or_insert(value.clone()));
        }
        add(item, objects)
    })
}
