//! A node's configuration as the planner sees it: masked lines that can be compared and shown.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use similar::{Algorithm, ChangeTag};

pub use super::masking::HIDDEN;
use super::masking::Lines;
use super::secret::{Fingerprint, FingerprintKey};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Line {
    pub shown: String,
    /// Stands for the part that is not shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<Fingerprint>,
}

impl Line {
    /// The line with all of it hidden, after `margin`. Saved plans hold the fingerprint, so its input cannot change.
    pub fn concealed(&self, margin: &str, key: &FingerprintKey) -> Self {
        let hidden = self.hidden.as_ref().map_or("None".into(), |digest| format!("Some(Fingerprint(\"{digest}\"))"));
        let shown: String = self.shown.split('\'').map(escaped).collect::<Vec<_>>().join("'");
        let input = format!("Line {{ shown: \"{shown}\", hidden: {hidden} }}");
        Line { shown: format!("{margin}{HIDDEN}"), hidden: Some(key.fingerprint(input)) }
    }

    pub fn plain(shown: impl Into<String>) -> Self {
        Line { shown: shown.into(), hidden: None }
    }
}

/// Files by their path on the host. Changing one takes a restart.
pub type Documents = BTreeMap<Arc<str>, Arc<[Line]>>;

/// The names of bound settings that several distributions have.
pub const API_PORT_SETTING: &str = "api_port";
pub const BIND_ADDRESS_SETTING: &str = "bind_address";
pub const DATA_DIR_SETTING: &str = "data_dir";

/// How far a setting is tied down once it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Binding {
    /// Equal on all servers. It can change, but not while a server joins.
    Shared,
    /// Equal on all servers, for the cluster's life.
    FixedForCluster,
    /// Cannot change while this node is in the cluster.
    FixedForNode,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoundSetting {
    pub binding: Binding,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Configuration {
    #[serde(deserialize_with = "super::interned::documents")]
    pub documents: Documents,
    /// Settings left at their default are absent.
    pub bound: BTreeMap<String, BoundSetting>,
}

impl Configuration {
    /// The settings with this binding that differ between the two.
    pub fn differing<'a>(&'a self, other: &'a Self, binding: Binding) -> Vec<&'a str> {
        let changed = self.bound.iter().filter(|(key, setting)| other.bound.get(*key) != Some(setting));
        let added = other.bound.iter().filter(|(key, _)| !self.bound.contains_key(*key));
        changed.chain(added).filter(|(_, setting)| setting.binding == binding).map(|(key, _)| key.as_str()).collect()
    }
}

/// The changed lines of one file, with a little of what surrounds them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The file's path on the host.
    pub file: String,
    pub lines: Vec<DiffLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DiffLine {
    pub change: LineChange,
    /// Secrets read `(hidden)`.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LineChange {
    Same,
    Added,
    Removed,
}

/// One diff for each file that differs.
pub fn diff(old: &Documents, new: &Documents) -> Vec<Diff> {
    let gone = old.keys().filter(|path| !new.contains_key(*path));
    new.keys()
        .chain(gone)
        .filter(|path| old.get(*path) != new.get(*path))
        .map(|path| {
            let lines = |documents: &Documents| masked(documents.get(path).map_or(&[], |lines| lines));
            Diff { file: path.to_string(), lines: diff_lines(&lines(old), &lines(new)) }
        })
        .collect()
}

/// A node's lines hide only what they always did, since stored digests cover them. The masker adds the rest.
pub(crate) fn masked(lines: &[Line]) -> Vec<Line> {
    let (texts, key) = (Vec::from_iter(lines.iter().map(|line| line.shown.as_str())), FingerprintKey::new(b""));
    let mask = |(line, shown): (&Line, Cow<'_, str>)| match shown == line.shown {
        true => line.clone(),
        false => Line { shown: shown.into_owned(), ..line.concealed("", &key) },
    };
    lines.iter().zip(Lines::default().mask_all(&texts)).map(mask).collect()
}

/// A longer entry is shown by its changed lines and what they are indented below.
const MAX_LINES_SHOWN_WHOLE: usize = 12;

/// Context is the rest of the changed entry (a key and what is indented below it), never a
/// neighbouring one, so that the same edit gives the same diff on every node.
pub fn diff_lines(old: &[Line], new: &[Line]) -> Vec<DiffLine> {
    let steps = similar::capture_diff_slices(Algorithm::Patience, old, new);
    let all: Vec<DiffLine> = steps
        .iter()
        .flat_map(|step| step.iter_changes(old, new))
        .map(|change| DiffLine {
            change: match change.tag() {
                ChangeTag::Equal => LineChange::Same,
                ChangeTag::Insert => LineChange::Added,
                ChangeTag::Delete => LineChange::Removed,
            },
            text: change.value().shown,
        })
        .collect();
    let is_changed = |line: &DiffLine| line.change != LineChange::Same;
    all.chunk_by(|_, next| next.text.starts_with(' '))
        .filter(|entry| entry.iter().any(is_changed))
        .flat_map(|entry| if entry.len() <= MAX_LINES_SHOWN_WHOLE { entry.to_vec() } else { with_parents(entry) })
        .collect()
}

fn with_parents(entry: &[DiffLine]) -> Vec<DiffLine> {
    let mut depth = 0;
    let is_wanted = |line: &&DiffLine| {
        let own = line.text.len() - line.text.trim_start().len();
        let is_wanted = line.change != LineChange::Same || own < depth;
        depth = if is_wanted { own } else { depth };
        is_wanted
    };
    let mut lines: Vec<DiffLine> = entry.iter().rev().filter(is_wanted).cloned().collect();
    lines.reverse();
    lines
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(char::escape_debug).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_concealed_line_has_the_fingerprint_that_the_first_release_gave_it() {
        let key = FingerprintKey::new(b"key");
        let line = Line { shown: "a \"b\" 'c' \\ \t é".into(), hidden: Some(key.fingerprint("")) };
        let input =
            format!(r#"Line {{ shown: "a \"b\" 'c' \\ \t é", hidden: Some(Fingerprint("{}")) }}"#, key.fingerprint(""));
        assert_eq!(line.concealed("", &key).hidden, Some(key.fingerprint(input)));
        assert_eq!(
            Line::plain("a").concealed("", &key).hidden,
            Some(key.fingerprint(r#"Line { shown: "a", hidden: None }"#))
        );
    }
}
