//! What changed on the machines since the last apply, whatever the file now says.

use std::collections::BTreeMap;

use super::builder::Builder;
use super::groups::{CurrentNode, NodeGroups};
use super::removal::Disposal;
use crate::observed::{Phase, Service};
use crate::plan::Drift;
use crate::types::{document, words};

pub fn find(groups: &NodeGroups<'_>) -> Vec<Drift> {
    let mut drift: Vec<Drift> =
        groups.current_nodes.iter().flat_map(|current| of_current_node(current, groups)).collect();
    for joiner in &groups.joiners {
        let (node, view) = (&joiner.node.identity, groups.view());
        let was_in = view.is_some_and(|view| view.nodes.contains_key(&node.kube_name));
        let what = match joiner.former.as_ref().map(|former| &former.disposal) {
            Some(Disposal::Gone) if was_in => "its machine was wiped",
            Some(Disposal::Reset(_)) => "it is no longer a working etcd member",
            None if joiner.begun.is_some_and(|installation| installation.phase == Phase::Joined) => {
                "its Node was deleted"
            }
            _ => continue,
        };
        drift.push(Drift { node: node.name.clone(), what: what.into(), diff: None });
    }

    drift
}

pub fn warn_of_drop_ins(groups: &NodeGroups<'_>, builder: &mut Builder) {
    let mut hosts: BTreeMap<&String, Vec<_>> = BTreeMap::new();
    for current in &groups.current_nodes {
        let is_ours = |path: &str| {
            current.installation.applied.documents.contains_key(path) || current.installation.files.contains_key(path)
        };
        for path in current.machine.drop_ins.iter().filter(|path| !is_ours(path)) {
            hosts.entry(path).or_default().push(&current.node.identity.name);
        }
    }
    for (path, nodes) in hosts {
        builder.warn(format!(
            "on {}, the drop-in {path} changes the node's service, and apply does not undo it; delete it, or add it to `files`",
            words::list(nodes, 5)
        ));
    }
}

fn of_current_node(current: &CurrentNode<'_>, groups: &NodeGroups<'_>) -> Vec<Drift> {
    let (node, found) = (current.node, current.installation);
    let mut drift = Vec::new();
    let mut note = |what: String, diff| drift.push(Drift { node: node.identity.name.clone(), what, diff });

    // A file or a binary that is already as desired is the work of an interrupted apply.
    for (applied, on_disk, wanted) in [
        (&found.applied.documents, &found.on_disk, &node.rendered.configuration.documents),
        (&found.files, &found.files_on_disk, &node.rendered.files),
    ] {
        for diff in document::diff(applied, on_disk) {
            if on_disk.get(diff.file.as_str()) != wanted.get(diff.file.as_str()) {
                note(format!("{} was edited", diff.file), Some(diff));
            }
        }
    }
    if found.binary_version != found.applied_version && found.binary_version != Some(node.version) {
        note(
            found
                .binary_version
                .map_or("its binary is missing".into(), |version| format!("its binary was replaced by {version}")),
            None,
        );
    }
    match found.service {
        Service::Stopped => note("its service is stopped".into(), None),
        Service::Starting => note("its service does not come up".into(), None),
        Service::Running if !found.starts_at_boot => note("its service no longer starts at boot".into(), None),
        Service::Running => {}
    }
    if let Some(firewall) =
        current.machine.firewall.as_ref().filter(|firewall| !firewall.ours.is_subset(&firewall.open))
    {
        note(format!("firewall rules are gone: {}", words::list(firewall.ours.difference(&firewall.open), 3)), None);
    }
    for need in current.machine.ours.difference(&current.machine.met).filter(|need| node.needs.contains(need)) {
        note(format!("its host no longer has `{need}`"), None);
    }
    let recorded = groups
        .view()
        .and_then(|view| view.records.get(&node.identity.name).zip(view.nodes.get(&node.identity.kube_name)));
    if let Some((record, kube_node)) = recorded {
        for key in record.labels.keys().filter(|key| kube_node.labels.get(*key) != record.labels.get(*key)) {
            if kube_node.labels.get(key) != node.labels.get(key) {
                note(format!("its label {key} was changed"), None);
            }
        }
        for (key, value) in record.annotations.iter().filter(|(key, value)| node.annotations.get(*key) == Some(value)) {
            if kube_node.annotations.get(key) != Some(value) {
                note(format!("its annotation {key} was changed"), None);
            }
        }
        for taint in record.taints.difference(&kube_node.taints).filter(|taint| node.taints.contains(taint)) {
            note(format!("its taint {taint} was taken off"), None);
        }
    }
    drift
}
