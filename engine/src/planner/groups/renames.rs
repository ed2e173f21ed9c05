//! Renames, and why a node that is to be renamed is not.

use super::NodeGroups;
use crate::config::Node;
use crate::plan::{Action, Target};
use crate::planner::builder::Builder;
use crate::types::names::Identity;
use crate::types::options::Goal;

impl NodeGroups<'_> {
    pub(super) fn add_renames(&self, builder: &mut Builder) {
        for rename in &self.desired.renames {
            let Some(node) = self.desired.nodes.get(&rename.name) else { continue };
            let target = Target { host: node.host.clone(), machine: rename.machine.clone() };
            let step = builder.add(Action::Rename { former: rename.former.clone() }, &node.identity, Some(&target), []);
            builder.renamed.insert(rename.name.clone(), step);
        }
    }

    /// Why the node cannot have a host whose marker has another name.
    pub(super) fn why_not_renamed(&self, node: &Node, marked: &Identity) -> String {
        let (host, name, old) = (&node.host, &node.identity.name, &marked.name);
        let reason = if node.machine_spec.is_some() || self.record(old).is_some_and(|old| old.place.native().is_none())
        {
            format!("and a provider's machine cannot be renamed; call it {old} again")
        } else if self.desired.nodes.contains_key(old) {
            format!("which is still in the file; correct `host`, or remove {old}, apply, and then add {name}")
        } else if node.was.as_ref() != Some(old) {
            format!("which cannot be renamed without `was`; call it {old} again, or give {name} `was = \"{old}\"`")
        } else if !node.answers_to(marked) {
            format!("the {} {}, and {}", marked.kind(), marked.kube_name, unchangeable(node, marked))
        } else if self.view().is_none() || self.desired.goal != Goal::Converge {
            format!("and is renamed only by an apply while the cluster answers; until then, call it {old} again")
        } else if self.record(name).is_some() {
            format!("and the cluster still has a node {name}; remove that one, apply, and then rename {old}")
        } else {
            format!("but another machine has become {old} since; correct `host`")
        };
        format!("{host} is already the node {old}, {reason}")
    }

    /// Present if `was` names a node of the cluster, although this node's machine is empty.
    pub(super) fn misplaced_was(&self, node: &Node) -> Option<String> {
        let record = self.record(node.was.as_ref()?)?;
        let (old, host, recorded) = (&record.identity.name, &node.host, record.place.key());
        let cure = match recorded == *host {
            true => format!("call it {old} again and apply, which installs it anew, and then rename it"),
            false => format!("rename it at {recorded} first, or remove `was` to replace it"),
        };
        Some(format!("`was` names {old}, which is not on the machine at {host}; {cure}"))
    }
}

/// For a node that joined with another role or Kubernetes name than the file gives it.
pub fn unchangeable(node: &Node, joined: &Identity) -> String {
    let cure = (joined.kind() == node.identity.kind())
        .then(|| format!("; to keep that name, write `node_name = \"{}\"`", joined.kube_name));
    format!(
        "neither its role nor its `node_name` can change; remove it, apply, and add it again{}",
        cure.unwrap_or_default()
    )
}
