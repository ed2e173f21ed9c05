//! Machines that a provider has, and that are no node's, or are about to be deleted.

use super::builder::Builder;
use super::cluster_state::ClusterState;
use super::groups::NodeGroups;
use crate::desired::Desired;
use crate::observed::{Observed, Ownership, Phase};
use crate::plan::Action;
use crate::types::machine::MachineStatus;
use crate::types::names::{Identity, NodeName, Role};
use crate::types::words;

/// The node that a machine was made for, by its name. Its role is not known.
pub fn intended_node(existing: &MachineStatus, desired: &Desired) -> Option<Identity> {
    let name: NodeName =
        existing.instance.name.strip_prefix(desired.cluster.name.as_str())?.strip_prefix('-')?.parse().ok()?;
    Some(Identity { kube_name: (&name).into(), name, role: Role::Agent, only: None })
}

/// Deletes machines that were made for a node which never joined, and which has left the file.
pub fn delete_orphans(groups: &NodeGroups<'_>, builder: &mut Builder) {
    let (desired, observed) = (groups.desired, groups.observed);
    for (host, existing) in &observed.instances {
        let Some(node) = intended_node(existing, desired) else { continue };
        let is_declared = desired.nodes.get(&node.name).is_some_and(|declared| declared.host == *host);
        let is_recorded = groups
            .view()
            .and_then(|view| view.records.get(&node.name))
            .is_some_and(|record| record.place.key() == *host);
        if is_declared || is_recorded || matches!(groups.cluster_state, ClusterState::Silent { .. }) {
            continue;
        }
        let is_unused = observed.machine(host).is_ok_and(|machine| match &machine.ownership {
            Ownership::Node(installation) => installation.phase == Phase::Waiting && groups.view().is_none(),
            _ if !machine.exists => !has_unexplained_node(groups),
            ownership => matches!(ownership, Ownership::Nobody | Ownership::Prepared(_)),
        });
        if is_unused && !desired.nodes.contains_key(&node.name) {
            let step = builder.add(Action::DeleteMachine { instance: existing.instance.clone() }, &node, None, []);
            builder.mark_repair(step, true);
        } else {
            builder.warn(format!("{host} is marked as this cluster's but is none of its nodes, and is left alone"));
        }
    }
}

/// A machine that has never answered us may still have joined by itself, under any name.
fn has_unexplained_node(groups: &NodeGroups<'_>) -> bool {
    let Some(view) = groups.view() else { return false };
    let known = view
        .records
        .values()
        .map(|record| &record.identity)
        .chain(groups.desired.nodes.values().map(|node| &node.identity));
    let known: std::collections::BTreeSet<_> = known.map(|identity| &identity.kube_name).collect();
    view.nodes
        .keys()
        .chain(view.members.iter().filter_map(|member| member.node.as_ref()))
        .any(|name| !known.contains(name))
}

/// An uninstalled host keeps its snapshots, but a deleted machine cannot.
pub fn warn_of_snapshots(observed: &Observed, builder: &mut Builder) {
    for (host, existing) in &observed.instances {
        let held = observed.machine(host).map_or(0, |machine| machine.snapshots.len());
        let deletion = Action::DeleteMachine { instance: existing.instance.clone() };
        if held > 0 && !builder.find(|operation| operation.action == deletion).is_empty() {
            builder.warn(format!(
                "{} on {host} will be deleted with it; `snapshot download` keeps one",
                words::count(held, "snapshot")
            ));
        }
    }
}
