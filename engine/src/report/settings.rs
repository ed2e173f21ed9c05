//! The edits of the cluster file that no operation shows. A key that is not named here is always listed.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::guards::weakening;
use super::nodes::NodeChange;
use crate::config::resolve::{Entries, Written};
use crate::plan::{Blocked, StackChange};
use crate::types::masking::{HIDDEN, KeyContext};
use crate::types::secret::FingerprintKey;
use crate::types::stacks::nested;
use crate::types::stacks::outline::outline;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SettingChange {
    /// Its dotted path in the cluster file.
    pub key: String,
    /// Null if it was unset.
    pub before: Value,
    /// Null if it is unset.
    pub after: Value,
    /// The guard that it weakens, as a phrase for people.
    pub weakens: Option<String>,
}

/// What the rest of the plan shows.
pub struct Shown<'a> {
    pub nodes: &'a [NodeChange],
    pub stacks: &'a [StackChange],
    pub blocked: &'a [Blocked],
}

/// The keys that a changing node's diffs or steps show.
const OF_NODE: &str = "role host provider was node_name version zone labels annotations taints k3s kubelet args files static_pods \
    packages longhorn keep_awake kernel_modules sysctls runtime talos lima metal3 hosts count without";
const OF_CLUSTER: &str = "cluster.name cluster.distribution cluster.version cluster.endpoint cluster.vip cluster.vip_id cluster.tls_sans cluster.disable \
    network.pod_cidr network.service_cidr network.cni network.cilium_version talos.version api snapshots registries kubeadm";
const OF_STACK: &str =
    "path split inline url sha256 namespace secrets repo chart version values values_files secret_values";
const SOURCES_OF_SECRETS: [&str; 4] = ["env", "file", "command", "sops"];

fn lists(keys: &str, key: &[&str]) -> bool {
    keys.split_whitespace().any(|known| known.split('.').eq(key.iter().copied().take(known.split('.').count())))
}

impl Shown<'_> {
    fn has_stack(&self, name: &str) -> bool {
        let stacks =
            self.stacks.iter().map(|stack| &stack.stack).chain(self.blocked.iter().flat_map(|blocked| &blocked.stack));
        let part = format!("{}-", name.to_lowercase());
        stacks.into_iter().any(|stack| stack.as_str().eq_ignore_ascii_case(name) || stack.as_str().starts_with(&part))
    }

    fn has_node(&self, name: &str) -> bool {
        let member = format!("{}-", name.to_lowercase());
        self.nodes
            .iter()
            .any(|change| change.node.as_str().eq_ignore_ascii_case(name) || change.node.as_str().starts_with(&member))
    }
}

/// The part of a key that is a node's own.
fn of_node<'a>(key: &'a [&'a str]) -> Option<&'a [&'a str]> {
    match key {
        ["pools", _, "hosts", _, own @ ..] | ["defaults", "server" | "agent", own @ ..] => Some(own),
        ["nodes" | "pools", _, own @ ..] | ["defaults", own @ ..] => Some(own),
        _ => None,
    }
}

/// Whether the file has nothing under the first two keys of `path`, such as those of a node or a stack.
fn lacks_table(written: &Written, path: &[String]) -> bool {
    !written.entries.keys().any(|other| other.starts_with(&path[..2]))
}

fn is_told_elsewhere(path: &[String], key: &[&str], [before, after]: [&Written; 2], shown: &Shown<'_>) -> bool {
    let names_source =
        key.last().is_some_and(|last| SOURCES_OF_SECRETS.contains(last)) && key.get(2) != Some(&"values");
    if let Some(own) = of_node(key) {
        let own_path = &path[key.len() - own.len()..];
        let differs = |(name, old): &(&String, &Entries)| {
            after.nodes.get(*name).is_some_and(|new| old.get(own_path) != new.get(own_path))
                && (key[0] != "nodes" || key[1] == *name)
        };
        let affected: Vec<_> = before.nodes.iter().filter(differs).collect();
        // The defaults also say how to log in to a node that has left the file.
        let is_idle = affected.is_empty() && !key.starts_with(&["defaults", "ssh"]);
        return is_idle
            || (lists(OF_NODE, own) && !names_source && affected.iter().all(|(name, _)| shown.has_node(name)));
    }
    let is_unset_once = !before.entries.contains_key(path) || !after.entries.contains_key(path);
    match key {
        ["include"] => true,
        ["stacks" | "charts", name, own @ ..] => {
            shown.has_stack(name) && (lacks_table(after, path) || (lists(OF_STACK, own) && !names_source))
        }
        // Such as a default that is now spelt out.
        ["cluster" | "network", ..] if is_unset_once && before.cluster.is_some() && before.cluster == after.cluster => {
            true
        }
        _ => lists(OF_CLUSTER, key) && !names_source && !shown.nodes.is_empty(),
    }
}

/// A secret's command may hold the secret itself, so only what reads as a name, a path or a URL is shown.
fn masked_command(words: &[Value]) -> Value {
    let mut is_printed = false;
    let mut mask = |word: &str| {
        let is_hidden = is_printed || (word.contains(char::is_alphanumeric) && KeyContext::Ambiguous.hides(word));
        is_printed |= ["echo", "printf"].iter().any(|program| word.ends_with(program));
        if is_hidden { HIDDEN.to_owned() } else { word.to_owned() }
    };
    let texts = words.iter().map(|text| text.as_str().unwrap_or_default());
    texts.map(|text| text.split(' ').map(&mut mask).collect::<Vec<_>>().join(" ")).collect()
}

fn masked(path: &[String], written: &Written) -> Value {
    let (value, mut path) = (written.entries.get(path).unwrap_or(&Value::Null), path.to_vec());
    // A `value` goes by the `name` beside it.
    if let [table @ .., last] = path.as_mut_slice()
        && last == "value"
        && let Some(Value::String(name)) = written.entries.get(&[&*table, &["name".into()]].concat())
    {
        last.clone_from(name);
    }
    let command =
        value.as_array().filter(|_| path.last().is_some_and(|key| key == "command")).map(|words| masked_command(words));
    let value = command.as_ref().unwrap_or(value);
    let lines = outline(&nested(&path, value.clone()), &FingerprintKey::new(b""));
    let own = lines.get(path.len() - 1..).unwrap_or_default();
    match own {
        _ if path.last().is_some_and(|key| key == "inline" || key == "content") && value.is_string() => {
            "(a text)".into()
        }
        _ if own.iter().all(|line| line.hidden.is_none()) => value.clone(),
        [only] => only.shown.split_once(": ").map_or("", |(_, shown)| shown).into(),
        many => many.iter().skip(1).map(|line| line.shown.trim_start().trim_start_matches("- ")).collect(),
    }
}

fn dotted(key: &[&str]) -> String {
    let part = |part: &&str| match part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        true => (*part).to_owned(),
        false => format!("{:?}", crate::types::masking::mask(part)),
    };
    key.iter().map(part).collect::<Vec<_>>().join(".")
}

pub fn changes(before: &Written, after: &Written, shown: &Shown<'_>) -> Vec<SettingChange> {
    let before = &before.with_names_of(after);
    let paths: BTreeSet<_> = before.entries.keys().chain(after.entries.keys()).collect();
    let edits = paths.into_iter().filter_map(|path| {
        let [old, new] = [before, after].map(|written| written.entries.get(path).unwrap_or(&Value::Null));
        (old != new).then_some(())?;
        let key: Vec<&str> = path.iter().map(String::as_str).collect();
        let has_left = path.len() > 2 && key[0] != "defaults" && lacks_table(after, path);
        let weakens = weakening(&key, old, new).filter(|_| !has_left || key[0] == "snapshots" || key[0] == "api");
        (weakens.is_some() || !is_told_elsewhere(path, &key, [before, after], shown)).then(|| SettingChange {
            key: dotted(&key),
            before: masked(path, before),
            after: masked(path, after),
            weakens: weakens.map(Into::into),
        })
    });
    let mut changes: Vec<_> = edits.collect();
    // Such as the manifests of a stack that was handed over, or a kustomization that builds what it did.
    for (name, content) in after.contents.iter().filter(|(name, _)| !shown.has_stack(name.as_str())) {
        if before.contents.get(name).is_some_and(|former| former != content) {
            let (before, after) = ("(as it was)".into(), "(edited)".into());
            changes.push(SettingChange { key: format!("content of {name}"), before, after, weakens: None });
        }
    }
    changes.sort_by_key(|change| change.weakens.is_none());
    changes
}
