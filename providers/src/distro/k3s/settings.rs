//! Reads a node's `k3s` table.

use clusterplan_engine::config::{Setting, Settings};

pub fn entries_of(setting: &Setting) -> &[Setting] {
    if let Setting::List(entries) = setting { entries } else { std::slice::from_ref(setting) }
}

pub fn texts_of<'a>(settings: &'a Settings, key: &str) -> Vec<&'a str> {
    let entries = settings.get(key).map_or(&[][..], entries_of);
    entries
        .iter()
        .filter_map(|entry| if let Setting::Text(text) = entry { Some(text.as_str()) } else { None })
        .collect()
}
