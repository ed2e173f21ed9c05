//! A file's values, each knowing where it was written, and the rules for merging them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::problem::Location;

#[derive(Clone, Debug)]
pub struct Item {
    pub at: Location,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    /// As it is written.
    Decimal(String),
    Boolean(bool),
    List(Vec<Item>),
    Table(BTreeMap<String, Item>),
    /// Of a type that no key takes, by that type's name.
    Other(&'static str),
    /// Already reported as wrong, so it must not be reported as missing too.
    Rejected,
}

impl Item {
    pub fn table(at: Location) -> Self {
        Item { at, value: Value::Table(BTreeMap::new()) }
    }

    pub fn get(&self, key: &str) -> Option<&Item> {
        match &self.value {
            Value::Table(table) => table.get(key),
            _ => None,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Item)> {
        match &self.value {
            Value::Table(table) => Some(table),
            _ => None,
        }
        .into_iter()
        .flatten()
    }

    pub fn elements(&self) -> &[Item] {
        match &self.value {
            Value::List(list) => list,
            _ => &[],
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The item at `key`, or this one if there is none: the nearest place to point at.
    pub fn near(&self, key: &str) -> &Item {
        self.get(key).unwrap_or(self)
    }

    /// A copy of this table without the given keys.
    pub fn without(&self, keys: &[&str]) -> Item {
        let kept = self.entries().filter(|(key, _)| !keys.contains(&key.as_str()));
        Item { at: self.at, value: Value::Table(kept.map(|(key, item)| (key.clone(), item.clone())).collect()) }
    }

    /// The typed form. The shape check has already rejected whatever would not fit.
    pub fn read<T: DeserializeOwned + Default>(&self) -> T {
        self.json().and_then(|json| serde_json::from_value(json).ok()).unwrap_or_default()
    }

    fn json(&self) -> Option<serde_json::Value> {
        Some(match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Integer(number) => (*number).into(),
            Value::Decimal(number) => number.parse::<f64>().ok()?.into(),
            Value::Boolean(flag) => (*flag).into(),
            Value::List(list) => list.iter().filter_map(Item::json).collect(),
            Value::Table(table) => table.iter().filter_map(|(key, item)| Some((key.clone(), item.json()?))).collect(),
            Value::Other(_) | Value::Rejected => return None,
        })
    }

    /// Lays `upper` over this: tables merge and all else replaces, but `*-arg` lists merge by flag, and patches add up.
    pub fn overlay(&mut self, upper: Item) {
        self.overlay_at("", upper);
    }

    fn overlay_at(&mut self, key: &str, upper: Item) {
        self.at = upper.at;
        match (&mut self.value, upper.value) {
            (Value::Table(lower), Value::Table(upper)) => {
                for (name, item) in upper {
                    // A secret has one source, so its table replaces like a value.
                    let is_secret = ["ssh", "k3s", "talos", "tailscale", "cluster", "s3", "files", "secret_values"]
                        .contains(&key)
                        || name == "password";
                    match lower.get_mut(&name) {
                        Some(Item { value: Value::List(patches), .. })
                            if (key, name.as_str()) == ("talos", "patches") =>
                        {
                            patches.extend_from_slice(item.elements());
                        }
                        Some(below) if !(is_secret && matches!(item.value, Value::Table(_))) => {
                            below.overlay_at(&name, item);
                        }
                        _ => drop(lower.insert(name, item)),
                    }
                }
            }
            (lower @ (Value::List(_) | Value::Text(_)), upper @ (Value::List(_) | Value::Text(_)))
                if key.ends_with("-arg") =>
            {
                let as_list = |value| match value {
                    Value::List(list) => list,
                    value => vec![Item { at: self.at, value }],
                };
                let upper = as_list(upper);
                let mut merged = as_list(std::mem::replace(lower, Value::Rejected));
                merged.retain(|below| below.flag().is_none() || upper.iter().all(|item| item.flag() != below.flag()));
                merged.extend(upper);
                *lower = Value::List(merged);
            }
            (lower, upper) => *lower = upper,
        }
    }

    fn flag(&self) -> Option<&str> {
        self.text()?.trim().trim_start_matches('-').split('=').next()
    }
}
