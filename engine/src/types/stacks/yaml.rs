//! Where kubectl's YAML parser differs from ours.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// A private character. It makes a string of the word that it follows, and is taken out again.
const KEEP_AS_TEXT: char = '\u{10fffd}';

/// A number that is too large for a float, such as the commit `5e10345`, is a string.
pub fn with_huge_numbers_marked(text: &str) -> Cow<'_, str> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9][0-9.]*[eE]\+?[0-9]{3,}(?-u:\b)").expect("the pattern is valid"));
    NUMBER.replace_all(text, |found: &Captures<'_>| match found[0].parse().is_ok_and(f64::is_infinite) {
        true => format!("{}{KEEP_AS_TEXT}", &found[0]),
        false => found[0].to_owned(),
    })
}

fn unmarked(text: &str) -> String {
    if text.is_ascii() { text.into() } else { text.replace(KEEP_AS_TEXT, "") }
}

/// A value in which each `<<` has been merged where it stands, so that it wins over the keys before it.
pub struct Merged(pub Value);

impl<'a> Deserialize<'a> for Merged {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Merger).map(Merged)
    }
}

struct Merger;

impl<'a> Visitor<'a> for Merger {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        Ok(unmarked(text).into())
    }

    fn visit_seq<Elements: SeqAccess<'a>>(self, mut elements: Elements) -> Result<Value, Elements::Error> {
        std::iter::from_fn(|| elements.next_element().transpose())
            .map(|element| element.map(|Merged(value)| value))
            .collect()
    }

    fn visit_map<Entries: MapAccess<'a>>(self, mut entries: Entries) -> Result<Value, Entries::Error> {
        let mut table = Map::new();
        while let Some((key, Merged(value))) = entries.next_entry::<String, _>()? {
            match (key.as_str(), value) {
                ("<<", Value::Object(other)) => table.extend(other),
                // Of several, the first wins.
                ("<<", Value::Array(others)) if others.iter().all(Value::is_object) => {
                    table.extend(others.iter().rev().filter_map(Value::as_object).flat_map(Map::clone));
                }
                ("<<", Value::Null) => {}
                (_, value) => _ = table.insert(unmarked(&key), value),
            }
        }
        Ok(table.into())
    }
}
