//! Rotates the cluster's token.

use super::builder::{Builder, Index};
use super::groups::{CurrentNode, NodeGroups};
use crate::plan::Action;
use crate::types::names::Role;
use crate::types::words;

fn is_server(current: &CurrentNode<'_>) -> bool {
    current.node.identity.role == Role::Server
}

/// If the token has changed, gives it to every server and has each restart. Returns what restarts wait for.
pub fn rotate(groups: &mut NodeGroups<'_>, builder: &mut Builder) -> Vec<Index> {
    let differs = |current: &CurrentNode<'_>| {
        current.node.rendered.token.is_some() && current.node.rendered.token != current.installation.token
    };
    if groups.view().is_none() || !groups.current_nodes.iter().any(differs) {
        return Vec::new();
    }
    if !groups.desired.options.only.is_empty() {
        builder.warn("the new token waits for an apply without --only");
        return Vec::new();
    }
    if let Some(cause) = why_no_rotation(groups) {
        builder.block_cluster(format!("the token is not rotated, because {cause}"));
        return Vec::new();
    }
    builder
        .warn("snapshots taken before now need the old token; the servers keep it, and `snapshot download` saves it");
    let installations = || groups.current_nodes.iter().map(|current| current.installation);
    // Between the rotation and its restart, a server can take no snapshot.
    let takes_snapshot = !installations().any(|installation| installation.awaits_restart || installation.is_on_sqlite);
    let mut last = Vec::from_iter(takes_snapshot.then(|| builder.add_loose(Action::Snapshot, "etcd", [])));
    for server in groups.current_nodes.iter_mut().filter(|current| is_server(current)) {
        last = vec![builder.add(Action::RotateToken, &server.node.identity, Some(&server.target), last)];
        server.is_outdated = true;
    }
    last
}

fn why_no_rotation(groups: &NodeGroups<'_>) -> Option<String> {
    let current_nodes = groups.current_nodes.iter().map(|current| current.node);
    let at_hand: Vec<_> =
        current_nodes.chain(groups.joiners.iter().map(|joiner| joiner.node)).map(|node| &node.identity).collect();
    if let Some(absent) = groups.desired.with_role(Role::Server).find(|server| !at_hand.contains(&&server.identity)) {
        return Some(format!("{} would miss it, and could not start again", absent.identity.name));
    }
    let imported = groups.current_nodes.iter().filter(|current| current.installation.has_imported_files);
    let imported = words::list(imported.map(|current| &current.node.identity.name), 5);
    (!imported.is_empty()).then(|| {
        format!("the files that {imported} came with hold the old one; first `apply --rotate-certs` without it")
    })
}
