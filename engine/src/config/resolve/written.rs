//! The cluster file key by key, as it is written, so that two revisions can be compared.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::reader::Reader;
use super::roster::Roster;
use crate::config::Config;
use crate::config::load::tree::{Item, Value as Tree};
use crate::config::load::{Source, load};
use crate::types::names::StackName;
use crate::types::problem::Problems;

/// Each value that is no table, by the keys that lead to it.
pub type Entries = BTreeMap<Vec<String>, Value>;

#[derive(Clone, Default)]
pub struct Written {
    /// With the included files merged in.
    pub entries: Entries,
    /// Each node's and each counted pool's, with its defaults merged in.
    pub nodes: BTreeMap<String, Entries>,
    /// What the cluster-wide keys come to. Absent, like `contents`, if the file is not valid.
    pub cluster: Option<Value>,
    /// What each stack's objects are made from.
    pub contents: BTreeMap<StackName, Value>,
}

fn flatten(item: &Item, path: &mut Vec<String>, entries: &mut Entries) {
    if !matches!(item.value, Tree::Table(_)) {
        entries.extend(item.typed::<Value>().ok().map(|value| (path.clone(), value)));
    }
    for (key, inner) in item.entries() {
        path.push(key.clone());
        flatten(inner, path, entries);
        path.pop();
    }
}

fn entries(item: &Item) -> Entries {
    let mut entries = Entries::new();
    flatten(item, &mut Vec::new(), &mut entries);
    entries
}

/// A key of a node that has a table of its own: the keys that lead to that table, and those within it.
fn split_at_node(path: &[String]) -> Option<(&[String], &[String])> {
    match path {
        [nodes, _, _, ..] if nodes == "nodes" => Some(path.split_at(2)),
        [pools, _, hosts, _, _, ..] if pools == "pools" && hosts == "hosts" => Some(path.split_at(4)),
        _ => None,
    }
}

impl Written {
    /// With each node that `later` renames already under its new name, so that its keys are compared with their own.
    pub fn with_names_of(&self, later: &Written) -> Self {
        let mut written = self.clone();
        let mut tables = BTreeMap::new();
        for (path, value) in &later.entries {
            if let Some((table @ [.., name], [key])) = split_at_node(path)
                && let Some(was) = value.as_str().map(str::trim).filter(|_| key == "was")
                && !self.nodes.contains_key(name)
                && let Some(entries) = written.nodes.remove(was)
            {
                written.nodes.insert(name.clone(), entries);
                tables.insert(was, table);
            }
        }
        let moved = |path: &[String]| {
            let (table, own) = split_at_node(path)?;
            Some([*tables.get(table.last()?.as_str())?, own].concat())
        };
        let entries = written.entries.into_iter().map(|(path, value)| (moved(&path).unwrap_or(path), value));
        Written { entries: entries.collect(), ..written }
    }

    /// `config` is the same file, resolved offline.
    pub fn read(source: &dyn Source, file_name: &Path, config: Option<&Config>) -> Self {
        let mut problems = Problems::default();
        let Some(root) = load(source, file_name, &mut problems) else { return Written::default() };
        let nodes = Roster::of(&root, &mut Reader::new(&mut problems, source)).take_declared();
        let stacks = config.iter().flat_map(|config| &config.stacks).map(|(name, stack)| {
            (name.clone(), stack.by_inputs(name).objects.iter().map(|object| json!(object.checksum)).collect())
        });
        Written {
            entries: entries(&root),
            nodes: nodes.into_iter().map(|declared| (declared.name, entries(&declared.item))).collect(),
            cluster: config.map(|config| json!(config.cluster)),
            contents: stacks.collect(),
        }
    }
}
