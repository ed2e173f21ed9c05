//! What a host prints about itself: lines of `KEY:VALUE`, where a file's lines have its path as key.

use std::collections::HashMap;

pub struct Report<'a>(HashMap<&'a str, Vec<&'a str>>);

impl<'a> Report<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut entries: HashMap<_, Vec<_>> = HashMap::new();
        for (key, value) in text.split('\n').filter_map(|line| line.split_once(':')) {
            entries.entry(key).or_default().push(value);
        }
        Report(entries)
    }

    pub fn all(&self, key: &str) -> &[&'a str] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn one(&self, key: &str) -> Option<&'a str> {
        self.all(key).first().map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The host's own time.
    pub fn clock(&self) -> Option<jiff::Timestamp> {
        self.one("now")?.parse().ok()
    }

    pub fn file(&self, path: &str) -> Option<String> {
        Some(self.0.get(path)?.iter().flat_map(|line| [line, "\n"]).collect())
    }
}
