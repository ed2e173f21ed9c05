//! Turns one file of TOML or JSON into a tree.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::tree::{Item, Value};
use crate::types::problem::{Location, Problems};

/// TOML's parser bounds brackets and dotted keys one by one, and the two together would overflow the stack.
const MAX_VALUE_DEPTH: usize = 64;
const TOO_DEEP: &str = "nest tables and lists at most 64 deep";

pub struct Parser<'a> {
    pub file: usize,
    pub text: &'a str,
    pub problems: &'a mut Problems,
}

impl Parser<'_> {
    fn at(&self, span: Range<usize>) -> Location {
        Location { file: self.file, start: span.start, end: span.end }
    }

    pub fn toml(&mut self) -> Option<Item> {
        let (table, errors) = DeTable::parse_recoverable(self.text);
        let mut reported_up_to = 0;
        let mut errors: Vec<_> = errors.iter().map(|error| (error.span().unwrap_or(0..0), error.message())).collect();
        errors.sort_by_key(|(span, _)| span.start);
        // One slip often gives several errors on its line.
        for (span, message) in &errors {
            if span.start >= reported_up_to {
                reported_up_to = self.syntax_error(span.clone(), "TOML", message) + 1;
            }
        }
        errors.is_empty().then(|| self.toml_item(0..0, Spanned::new(0..0, DeValue::Table(table.into_inner())), 0))
    }

    /// Returns where the line ends.
    fn syntax_error(&mut self, span: Range<usize>, language: &str, message: &str) -> usize {
        let (before, rest) = self.text.split_at(self.text.floor_char_boundary(span.start));
        let end = before.len() + rest.find('\n').unwrap_or(rest.len());
        let line = &self.text[before.rfind('\n').map_or(0, |newline| newline + 1)..end];
        let hint = if message.contains("recursion") {
            TOO_DEEP
        } else if message.contains("leading zero") {
            "put it in quotes, such as \"0644\""
        } else if line.starts_with("```") {
            "remove the Markdown fence that was pasted with the text"
        } else if line.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if line.contains('\u{a0}') {
            "replace the no-break space with a plain one"
        } else if line.trim_end().contains('\r') {
            "end the lines with LF or CRLF, not with CR alone"
        } else if line.split_once('=').is_some_and(|(key, _)| key.contains('/') && !key.contains(['"', '\''])) {
            "put the key that holds `/` in quotes"
        } else {
            "strings need quotes, and a key or table may appear only once"
        };
        self.problems.error(self.at(span), format!("not valid {language}: {message}"), hint);
        end
    }

    fn too_deep(&mut self, span: Range<usize>) -> Value {
        self.problems.error(self.at(span), "this value is nested too deeply", TOO_DEEP);
        Value::Rejected
    }

    /// `span` is where messages point, which for an entry of a table is its key.
    fn toml_item(&mut self, span: Range<usize>, value: Spanned<DeValue<'_>>, depth: usize) -> Item {
        let written = &self.text[value.span()];
        let value = match value.into_inner() {
            _ if depth > MAX_VALUE_DEPTH => self.too_deep(span.clone()),
            DeValue::String(text) => Value::Text(text.into_owned()),
            DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
                Ok(number) if number.to_string() == written => Value::Integer(number),
                Ok(number) => Value::Spelled(number, written.into()),
                Err(_) => Value::Other("a number that is too large"),
            },
            DeValue::Boolean(flag) => Value::Boolean(flag),
            DeValue::Float(number) if number.as_str().parse().is_ok_and(f64::is_finite) => {
                Value::Decimal(number.as_str().into())
            }
            DeValue::Float(_) => Value::Other("not a number"),
            DeValue::Datetime(_) => Value::Other("a date"),
            DeValue::Array(list) => Value::List(
                list.into_iter().map(|element| self.toml_item(element.span(), element, depth + 1)).collect(),
            ),
            DeValue::Table(table) => Value::Table(
                table
                    .into_iter()
                    .map(|(key, value)| (key.get_ref().to_string(), self.toml_item(key.span(), value, depth + 1)))
                    .collect(),
            ),
        };
        Item { at: self.at(span), value }
    }

    pub fn json(&mut self) -> Option<Item> {
        if self.text.trim().is_empty() {
            return Some(Item::table(self.at(0..0)));
        }
        // Reading it whole first bounds the nesting, which raw values would not.
        let whole = serde_json::from_str::<serde_json::Value>(self.text);
        match whole.and_then(|_| self.json_item(self.text.trim(), 0)) {
            Ok(item) => Some(item),
            Err(error) => {
                let start = self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
                self.syntax_error(start..start + 1, "JSON", &error.to_string());
                None
            }
        }
    }

    /// `raw` is a slice of the file's text.
    fn offset_of(&self, raw: &str) -> usize {
        raw.as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn json_item(&mut self, raw: &str, depth: usize) -> serde_json::Result<Item> {
        let start = self.offset_of(raw);
        let value = match raw.as_bytes().first() {
            _ if depth > MAX_VALUE_DEPTH => self.too_deep(start..start + 1),
            Some(b'{') => {
                let mut entries = BTreeMap::new();
                for (key, value) in serde_json::Deserializer::from_str(raw).deserialize_map(EveryEntry)? {
                    if entries.insert(key.clone(), value).is_some() {
                        let start = self.offset_of(value.get());
                        self.problems.error(self.at(start..start + 1), format!("`{key}` appears twice"), "keep one");
                    }
                }
                let set = entries.into_iter().filter(|(_, value)| value.get() != "null");
                Value::Table(
                    set.map(|(key, value)| Ok((key, self.json_item(value.get(), depth + 1)?)))
                        .collect::<Result<_, _>>()?,
                )
            }
            Some(b'[') => {
                let elements: Vec<&RawValue> = serde_json::from_str(raw)?;
                Value::List(
                    elements
                        .iter()
                        .map(|element| self.json_item(element.get(), depth + 1))
                        .collect::<Result<_, _>>()?,
                )
            }
            _ => match serde_json::from_str(raw)? {
                serde_json::Value::String(text) => Value::Text(text),
                serde_json::Value::Bool(flag) => Value::Boolean(flag),
                serde_json::Value::Number(number) => number.as_i64().map_or(Value::Decimal(raw.into()), Value::Integer),
                _ => Value::Other("null"),
            },
        };
        Ok(Item { at: self.at(start..start + 1), value })
    }
}

/// Reads a JSON object. A map would drop the first of two nodes with one name.
struct EveryEntry;

impl<'a> Visitor<'a> for EveryEntry {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<Entries: MapAccess<'a>>(self, mut entries: Entries) -> Result<Self::Value, Entries::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect()
    }
}
