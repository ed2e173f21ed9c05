//! Finds every unknown key and wrong type in one pass, where serde would stop at the first.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value as Schema;

use super::tree::{Item, Value};
use crate::config::schema::File;
use crate::types::problem::Problems;
use crate::types::words;

pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<File>().to_value()
});

/// Reports what does not fit the schema, and marks it as rejected.
pub fn check(file: &mut Item, problems: &mut Problems) {
    visit(file, &SCHEMA, "", problems);
}

pub fn node_keys() -> impl Iterator<Item = &'static str> {
    SCHEMA["properties"]["nodes"]["additionalProperties"]["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str())
}

pub fn nearest_node_key(typed: &str) -> Option<&'static str> {
    words::nearest(typed, node_keys())
}

/// The tables of a node that only a provider could know.
pub fn provider_tables(node: &Item) -> impl Iterator<Item = (&String, &Item)> {
    node.entries().filter(|(key, item)| matches!(item.value, Value::Table(_)) && node_keys().all(|known| known != *key))
}

/// For the settings of a plugin that cannot be asked.
pub fn any_table() -> Schema {
    serde_json::json!({ "type": "object", "additionalProperties": {} })
}

pub fn visit(item: &mut Item, schema: &Schema, path: &str, problems: &mut Problems) {
    let (json_type, found) = match item.value {
        Value::Text(_) => ("string", "a string"),
        Value::Integer(_) | Value::Spelled(..) => ("integer", "a whole number"),
        Value::Decimal(_) => ("number", "a decimal number"),
        Value::Boolean(_) => ("boolean", "true or false"),
        Value::List(_) => ("array", "a list"),
        Value::Table(_) => ("object", "a table"),
        Value::Other(name) => ("", name),
        Value::Rejected => return,
    };
    let mut choices = choices(schema);
    if choices.is_empty() {
        // A schema that names no type takes any that we can pass on.
        choices = ["string", "number", "boolean", "array", "object"].map(|name| (name, schema)).into();
    }
    let Some((_, schema)) =
        choices.iter().find(|(name, _)| *name == json_type || (*name, json_type) == ("number", "integer"))
    else {
        let wanted: Vec<&str> = choices.iter().map(|(name, schema)| describe(name, schema)).collect();
        let subject = if path.is_empty() { "the file".to_owned() } else { format!("`{path}`") };
        let hint = match choices.iter().any(|(_, schema)| schema["format"] == "as-written") {
            true if json_type == "object" => "put a key that holds dots in quotes".into(),
            true => "write a string, a number, true or false".into(),
            false if json_type == "integer" && path.ends_with(".mode") => {
                "write it in octal and in quotes, such as \"0644\"".into()
            }
            false => format!("write {}", wanted.join(", or ")),
        };
        let message = format!("{subject} has the wrong type: {found}");
        match choices.iter().any(|(_, schema)| is_secret(schema)) {
            true => problems.error_at_secret(item.at, message, hint),
            false => problems.error(item.at, message, hint),
        }
        item.value = Value::Rejected;
        return;
    };
    match &mut item.value {
        Value::Decimal(text) if schema["format"] == "as-written" => item.value = Value::Text(std::mem::take(text)),
        Value::Integer(number) if schema["format"] == "as-written" => item.value = Value::Text(number.to_string()),
        // Clusters already have such labels, so the number stays what it was.
        Value::Spelled(number, written) if schema["format"] == "as-written" => {
            let hint = format!("write \"{written}\" in quotes, or \"{number}\" to keep it as it is");
            problems.warning(item.at, format!("`{path}` is {written}, which becomes the text \"{number}\""), hint);
            item.value = Value::Text(number.to_string());
        }
        Value::Spelled(number, _) => item.value = Value::Integer(*number),
        Value::List(list) => {
            list.iter_mut().for_each(|element| visit(element, &schema["items"], &format!("{path}[]"), problems));
            list.retain(|element| !matches!(element.value, Value::Rejected));
        }
        Value::Table(table) => {
            let mut meant = Vec::new();
            for (key, entry) in table.iter_mut() {
                let inner = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                let rest = &schema["additionalProperties"];
                let open = Some(rest).filter(|_| rest.is_object() || *rest == true || schema["properties"].is_null());
                match schema["properties"].get(key).or(open) {
                    Some(schema) => visit(entry, schema, &inner, problems),
                    // Which providers are in use is known only once all files are merged.
                    None if schema["properties"].get("provider").is_some()
                        && matches!(entry.value, Value::Table(_)) => {}
                    None => {
                        entry.value = Value::Rejected;
                        let nearest = report_unknown(entry, key, &inner, schema, problems);
                        meant.extend(nearest.map(|key| (key.to_owned(), entry.clone())));
                    }
                }
            }
            for (key, rejected) in meant {
                table.entry(key).or_insert(rejected);
            }
        }
        _ => {}
    }
}

/// Returns the key that was probably meant.
fn report_unknown<'a>(
    entry: &Item,
    key: &str,
    path: &str,
    table: &'a Schema,
    problems: &mut Problems,
) -> Option<&'a str> {
    let known = || table["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    let nearest = words::nearest(key, known());
    let hint = match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys here are {}", words::list(known(), usize::MAX)),
    };
    problems.error_at_secret(entry.at, format!("unknown key `{path}`"), hint);
    nearest
}

/// Each JSON type that `schema` takes, with the schema for it.
pub fn choices(schema: &Schema) -> Vec<(&str, &Schema)> {
    if let Some(alternatives) = schema["anyOf"].as_array().or(schema["allOf"].as_array()) {
        return alternatives.iter().flat_map(choices).collect();
    }
    let names = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    names.iter().filter_map(Schema::as_str).filter(|name| *name != "null").map(|name| (name, schema)).collect()
}

fn is_secret(schema: &Schema) -> bool {
    schema["properties"].get("env").is_some()
}

fn describe(json_type: &str, schema: &Schema) -> &'static str {
    match json_type {
        "string" => "a string in quotes",
        "integer" => "a whole number",
        "number" => "a number",
        "boolean" => "true or false, without quotes",
        "array" => "a list in [brackets]",
        _ if is_secret(schema) => {
            "where a secret is kept: { env = \"NAME\" }, { file = \"PATH\" }, { command = [...] } or { sops = \"PATH\", key = \"a.b\" }"
        }
        _ => "a table",
    }
}
