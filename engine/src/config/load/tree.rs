//! A file's values, each knowing where it was written.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use crate::types::problem::Location;

#[derive(Clone, Debug)]
pub struct Item {
    pub at: Location,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    Integer(i64),
    /// A whole number that is not written in plain decimal, such as 0o755. The shape check makes it an `Integer` or `Text`.
    Spelled(i64, Box<str>),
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

    pub fn has_rejected_entry(&self) -> bool {
        self.entries().any(|(_, item)| matches!(item.value, Value::Rejected))
    }

    /// The item at `key`, or this one if there is none: the nearest place to point at.
    pub fn near(&self, key: &str) -> &Item {
        self.get(key).unwrap_or(self)
    }

    /// The table at `key`, or an empty one.
    pub fn table_at(&self, key: &str) -> Item {
        self.get(key).cloned().unwrap_or(Item::table(self.at))
    }

    /// A copy of this table without the given keys.
    pub fn without(&self, keys: &[&str]) -> Item {
        let kept = self.entries().filter(|(key, _)| !keys.contains(&key.as_str()));
        Item { at: self.at, value: Value::Table(kept.map(|(key, item)| (key.clone(), item.clone())).collect()) }
    }

    /// The typed form. An item that is already reported as wrong counts as empty.
    pub fn typed<T: DeserializeOwned + Default>(&self) -> serde_json::Result<T> {
        self.json().map_or_else(|| Ok(T::default()), serde_json::from_value)
    }

    fn json(&self) -> Option<serde_json::Value> {
        Some(match &self.value {
            Value::Text(text) => text.as_str().into(),
            Value::Integer(number) | Value::Spelled(number, _) => (*number).into(),
            Value::Decimal(number) => number.parse::<f64>().ok()?.into(),
            Value::Boolean(flag) => (*flag).into(),
            Value::List(list) => list.iter().filter_map(Item::json).collect(),
            Value::Table(table) => table.iter().filter_map(|(key, item)| Some((key.clone(), item.json()?))).collect(),
            Value::Other(_) | Value::Rejected => return None,
        })
    }
}
