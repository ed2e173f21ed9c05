//! The fields of the kubelet's configuration, and values of theirs with which it would not start.

use serde_json::Value;

use super::finding::Finding;
use crate::types::problem::Evidence;

/// Each line is a JSON type, and the kubelet's fields that have it.
const FIELDS: &str = include_str!("kubelet-fields.txt");

pub fn fields() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = FIELDS.lines().filter_map(|line| line.split_once(": "));
    lines.flat_map(|(kind, fields)| fields.split(' ').map(move |field| (field, kind)))
}

/// `keys` lead to the table that has the field.
pub fn mistyped_field(keys: &[&'static str], field: &str, value: &Value) -> Option<Finding> {
    let (field, kind) = fields().find(|(known, _)| *known == field && !value.is_null())?;
    let (fits, hint) = match kind {
        "integer" => (value.is_i64(), "write a whole number, without quotes"),
        "number" => (value.is_number(), "write a number, without quotes"),
        "boolean" => (value.is_boolean(), "write true or false, without quotes"),
        "list" => (value.is_array(), "write a list in [brackets]"),
        "table" => (value.is_object(), "write a table"),
        "strings" => (
            value.as_object().is_some_and(|table| table.values().all(Value::is_string)),
            "write a table of strings, with any key that holds a dot in quotes",
        ),
        "duration" => (
            value.as_str().is_some_and(|text| {
                text == "0"
                    || (text.ends_with(['s', 'm', 'h']) && text.starts_with(|c: char| c.is_ascii_digit() || c == '-'))
            }),
            "write a time in quotes, such as \"30s\"",
        ),
        _ => (value.is_string(), "write a string in quotes"),
    };
    let line = [field.to_owned()].into_iter().chain(value.as_str().map(str::to_owned)).collect();
    let message = format!("`kubelet.{field}` has the wrong type, so the kubelet would not start");
    (!fits).then(|| Finding::fault(&[keys, &[field]].concat(), message, hint, vec![Evidence::Line(line)]))
}

/// Judges only a flag that is named after a field which takes a whole number or a switch.
pub fn mistyped_flag(keys: &[&'static str], flag: &str, text: &str) -> Option<Finding> {
    let name = flag.replace('-', "");
    let hint = match fields().find(|(field, _)| field.eq_ignore_ascii_case(&name))?.1 {
        // Go also reads hexadecimal and octal.
        "integer" if !text.starts_with('0') && text.replace('_', "").parse::<i64>().is_err() => "write a whole number",
        "boolean" if !["true", "false", "t", "f", "1", "0", ""].contains(&text.to_lowercase().as_str()) => {
            "write true or false"
        }
        _ => return None,
    };
    let message = format!("the kubelet's flag `{flag}` has the wrong type, so the kubelet would not start");
    Some(Finding::fault(keys, message, hint, vec![Evidence::Line(vec![text.into()])]))
}
