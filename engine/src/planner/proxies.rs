//! Keeps the list of servers in each node's proxy to the API in step with etcd's members.

use std::collections::BTreeSet;

use super::builder::{Builder, Index};
use super::groups::{CurrentNode, NodeGroups};
use crate::plan::{Action, Kind, Target};
use crate::types::names::{Identity, Role};

/// An adopted node has no proxy until its first restart, which gives it the list of that time.
fn has_proxy(current: &CurrentNode<'_>) -> bool {
    current.node.rendered.has_api_proxy && (!current.installation.has_imported_files || current.must_restart_service())
}

/// It follows the node's other operations, since its host may be down during those.
fn add(node: &Identity, target: &Target, after: Option<Index>, builder: &mut Builder) -> Index {
    let after = after.into_iter().chain(builder.latest_of(&node.name)).collect::<Vec<_>>();
    let step = builder.add(Action::UpdateProxy, node, Some(target), after);
    builder.proxy_updates.insert(node.name.clone(), step);
    step
}

/// Mends the lists of nodes that missed a change, such as while they were off. Returns whether there was one.
pub fn mend(groups: &NodeGroups<'_>, builder: &mut Builder) -> bool {
    let members: BTreeSet<_> =
        groups.view().into_iter().flat_map(|view| &view.members).filter_map(|member| member.address).collect();
    let is_stale = |current: &&CurrentNode<'_>| {
        !members.is_empty() && current.installation.api_servers.as_ref().is_some_and(|listed| *listed != members)
    };
    let stale: Vec<_> = groups.current_nodes.iter().filter(is_stale).collect();
    stale.iter().for_each(|current| _ = add(&current.node.identity, &current.target, None, builder));
    !stale.is_empty()
}

/// Agents that are yet to leave their hosts need the API until they are drained.
fn departing<'a>(groups: &'a NodeGroups<'_>, builder: &Builder) -> Vec<(&'a Identity, &'a Target)> {
    let drained = builder.nodes_with(|kind| matches!(kind, Kind::Drain | Kind::DeleteNode));
    let removals = groups.leavers.iter().chain(groups.joiners.iter().filter_map(|joiner| joiner.former.as_ref()));
    let uses_proxies = groups.desired.nodes.values().any(|node| node.rendered.has_api_proxy);
    let has_proxy = |target: &&Target| {
        let installed = groups.observed.installation_at(&target.host, &groups.desired.cluster.name);
        installed.is_some_and(|installation| uses_proxies && !installation.has_imported_files)
    };
    removals
        .filter(|removal| {
            removal.up && removal.identity.role == Role::Agent && !drained.contains(&removal.identity.name)
        })
        .filter_map(|removal| Some((&removal.identity, removal.target().filter(has_proxy)?)))
        .collect()
}

/// Updates the list of each node that stays, is planned to join or is yet to leave, once `servers_changed` is done. Returns the updates.
pub fn update(groups: &NodeGroups<'_>, servers_changed: &[Index], builder: &mut Builder) -> Vec<Index> {
    let joined = builder.nodes_with(|kind| matches!(kind, Kind::InitServer | Kind::JoinServer | Kind::JoinAgent));
    let joiners = groups
        .joiners
        .iter()
        .filter(|joiner| joiner.node.rendered.has_api_proxy && joined.contains(&joiner.node.identity.name));
    let current = groups
        .current_nodes
        .iter()
        .filter(|current| has_proxy(current))
        .map(|current| (&current.node.identity, &current.target));
    let joiners = joiners.map(|joiner| (&joiner.node.identity, &joiner.target));
    let nodes: Vec<_> = current.chain(joiners).chain(departing(groups, builder)).collect();
    let after = if nodes.is_empty() { None } else { builder.gather("servers", servers_changed) };
    nodes.into_iter().map(|(node, target)| add(node, target, after, builder)).collect()
}
