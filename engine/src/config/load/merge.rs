//! Lays one file's values over another's, or a node's over its defaults.
//!
//! Tables merge and all else replaces, except where the schema marks a place with `x-merge`.

use serde_json::Value as Schema;

use super::shape::{SCHEMA, choices};
use super::tree::{Item, Value};

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    ByKey,
    /// The table is one value, as a secret with its one source is.
    Replace,
    Append,
    /// K3s's own table, whose `*-arg` lists merge by flag.
    K3sSettings,
}

impl Rule {
    fn at(schema: &Schema) -> Self {
        match schema["x-merge"].as_str() {
            Some("replace") => Rule::Replace,
            Some("append") => Rule::Append,
            Some("k3s-settings") => Rule::K3sSettings,
            _ => Rule::ByKey,
        }
    }
}

impl Item {
    /// Both are whole cluster files.
    pub fn overlay_file(&mut self, upper: Item) {
        overlay(self, upper, &SCHEMA);
    }

    /// Both are a node's settings, or a pool's.
    pub fn overlay_node(&mut self, upper: Item) {
        overlay(self, upper, &SCHEMA["properties"]["pools"]["additionalProperties"]);
    }
}

fn overlay(lower: &mut Item, upper: Item, schema: &Schema) {
    let of_type = |wanted| {
        choices(schema).into_iter().find(|(name, _)| *name == wanted).map_or(&Schema::Null, |(_, found)| found)
    };
    lower.at = upper.at;
    match (&mut lower.value, upper.value) {
        (Value::Table(below), Value::Table(above)) if Rule::at(of_type("object")) != Rule::Replace => {
            let table = of_type("object");
            for (key, item) in above {
                match below.get_mut(&key) {
                    Some(flags) if Rule::at(table) == Rule::K3sSettings && key.ends_with("-arg") => {
                        overlay_flags(flags, item)
                    }
                    Some(entry) => {
                        overlay(entry, item, table["properties"].get(&key).unwrap_or(&table["additionalProperties"]))
                    }
                    None => drop(below.insert(key, item)),
                }
            }
        }
        (Value::List(below), Value::List(above)) if Rule::at(of_type("array")) == Rule::Append => below.extend(above),
        (below, above) => *below = above,
    }
}

fn overlay_flags(lower: &mut Item, upper: Item) {
    let as_list = |item: &Item| match &item.value {
        Value::List(list) => Some(list.clone()),
        Value::Text(_) => Some(vec![item.clone()]),
        _ => None,
    };
    let Some((mut merged, above)) = as_list(lower).zip(as_list(&upper)) else { return *lower = upper };
    merged.retain(|below| flag(below).is_none() || above.iter().all(|item| flag(item) != flag(below)));
    merged.extend(above);
    *lower = Item { at: upper.at, value: Value::List(merged) };
}

fn flag(item: &Item) -> Option<&str> {
    item.text()?.trim().trim_start_matches('-').split('=').next()
}
