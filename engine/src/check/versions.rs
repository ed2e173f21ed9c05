//! Releases only move forward, a minor at a time and servers first. Joiners find servers like themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::facts::{Facts, Findings, Rule};
use crate::observed::{Phase, Service};
use crate::plan::{Action, Kind, Operation};
use crate::types::document::Binding;
use crate::types::names::{Role, ServerPart};
use crate::types::version::Version;

fn installs(operation: &Operation) -> bool {
    matches!(operation.kind(), Kind::InitServer | Kind::JoinServer | Kind::JoinAgent | Kind::Restart)
}

fn has_role(operation: &Operation, role: Role) -> bool {
    operation.node.as_ref().is_some_and(|node| node.role == role)
}

/// The release that an operation starts its node on.
fn wanted(facts: &Facts<'_>, operation: &Operation) -> Version {
    let node = operation.node.as_ref().and_then(|node| facts.desired.nodes.get(&node.name));
    node.map_or(facts.desired.cluster.version, |node| node.version)
}

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    for operation in facts.plan.operations.iter().filter(|operation| installs(operation)) {
        let wanted = wanted(facts, operation);
        let installed = facts
            .installation(operation)
            .filter(|installation| installation.phase == Phase::Joined || installation.has_etcd_data);
        let Some(installed) = installed else { continue };
        if installed.newest_version().is_some_and(|version| version > wanted) {
            found.add(Rule::Versions, format!("{} is a downgrade", operation.id));
        }
        if installed.is_server() && installed.oldest_version().is_some_and(|version| wanted.minors_after(version) > 1) {
            found.add(Rule::Versions, format!("{} skips a minor version", operation.id));
        }
    }
    servers_first(facts, found);
    api_servers_first(facts, found);
    shared_settings(facts, found);

    let rotations = facts.select(|operation| operation.kind() == Kind::RotateToken);
    let starts = facts.select(|operation| installs(operation) && has_role(operation, Role::Server));
    facts.require_order(&rotations, &starts, Rule::Versions, "a server cannot start with a former token", found);
}

fn servers_first(facts: &Facts<'_>, found: &mut Findings) {
    let is_there_already = |operation: &Operation| {
        let present = facts.installation(operation).and_then(|installation| installation.oldest_version());
        present.is_some_and(|version| version >= wanted(facts, operation))
    };
    let agents = facts.select(|operation| {
        installs(operation)
            && has_role(operation, Role::Agent)
            && (operation.kind() == Kind::JoinAgent || !is_there_already(operation))
    });
    let Some((wanted, first)) = agents
        .iter()
        .map(|&agent| (wanted(facts, facts.operation(agent)), agent))
        .max_by_key(|(version, index)| (*version, Reverse(*index)))
    else {
        return;
    };
    let Some(view) = facts.view() else {
        if facts.select(|operation| operation.kind() == Kind::InitServer).is_empty() {
            found.add(
                Rule::Versions,
                format!("{} could be newer than a server that is unknown", facts.operation(first).id),
            );
        }
        return;
    };
    let installations = facts.observed.installations(&facts.desired.cluster.name).map(|(_, installation)| installation);
    let seen: BTreeMap<_, _> = installations
        .filter(|installation| installation.is_server() && installation.cluster_id == view.id)
        .map(|installation| (&installation.identity.kube_name, installation.oldest_version()))
        .collect();
    for name in view.servers() {
        let version = seen.get(name).copied().unwrap_or(view.nodes.get(name).and_then(|node| node.version));
        if version.is_none_or(|version| version >= wanted) {
            continue;
        }
        let ends_old_release = facts.select(|operation| match operation.action {
            Action::RemoveMember { member: removed } => view.members_of(name).any(|member| member.id == removed),
            Action::DeleteNode { .. } => operation.node.as_ref().is_some_and(|node| node.kube_name == *name),
            _ => installs(operation) && operation.node.as_ref().is_some_and(|node| node.kube_name == *name),
        });
        match ends_old_release.first() {
            Some(&step) => {
                facts.require_order(&[step], &agents, Rule::Versions, "no agent may be newer than a server", found)
            }
            None => found
                .add(Rule::Versions, format!("{} would be newer than the server {name}", facts.operation(first).id)),
        }
    }
}

/// The kubelet of an etcd-only server must not be newer than an API server. A repair cannot wait for that, nor can a
/// new token, which a server without etcd gets from a member.
fn api_servers_first(facts: &Facts<'_>, found: &mut Findings) {
    let (Some(view), cluster) = (facts.view(), &facts.desired.cluster.name) else { return };
    let rotates_token = facts.plan.operations.iter().any(|operation| operation.kind() == Kind::RotateToken)
        || facts.observed.installations(cluster).any(|(_, installation)| installation.awaits_restart);
    for upgrade in facts.select(|operation| operation.kind() == Kind::Restart && !rotates_token) {
        let operation = facts.operation(upgrade);
        let member = operation.node.as_ref().filter(|node| node.only == Some(ServerPart::Etcd));
        let Some((member, installed)) = member.and_then(|member| Some((member, facts.installation(operation)?))) else {
            continue;
        };
        let wanted = wanted(facts, operation);
        let is_older = |version: Option<Version>| version.is_some_and(|version| version < wanted);
        let is_repair = installed.service != Service::Running
            || !installed.starts_at_boot
            || view.nodes.get(&member.kube_name).is_some_and(|node| node.cordoned_by_us);
        if !is_older(installed.oldest_version()) || is_repair {
            continue;
        }
        for server in facts.desired.nodes.values().filter(|node| node.identity.serves_api()) {
            let present = facts.observed.installation_at(&server.host, cluster);
            let stays = view.is_up(&server.identity) && facts.desired.replace_reason(server, facts.observed).is_none();
            if !stays || !present.is_some_and(|present| is_older(present.oldest_version())) {
                continue;
            }
            let restarts = facts.select(|other| installs(other) && other.node.as_ref() == Some(&server.identity));
            if restarts.is_empty() || server.version < wanted {
                let name = &server.identity.name;
                found.add(Rule::Versions, format!("{} would be newer than the API server {name}", operation.id));
            }
            let why = "no kubelet may be newer than an API server";
            facts.require_order(&restarts, &[upgrade], Rule::Versions, why, found);
        }
    }
}

fn shared_settings(facts: &Facts<'_>, found: &mut Findings) {
    let changes = facts.select(|operation| {
        let node = || facts.desired.nodes.get(&operation.node.as_ref()?.name);
        operation.kind() == Kind::Restart
            && node().zip(facts.installation(operation)).is_some_and(|(node, installed)| {
                !installed.applied.differing(&node.rendered.configuration, Binding::Shared).is_empty()
            })
    });
    let is_member = |operation: &Operation| {
        let name = operation.node.as_ref().map(|node| &node.kube_name);
        facts.installation(operation).is_some()
            && facts.view().zip(name).is_some_and(|(view, name)| view.members_of(name).count() > 0)
    };
    let joins = facts.select(|operation| operation.kind() == Kind::JoinServer && !is_member(operation));
    facts.require_order(&changes, &joins, Rule::Versions, "a joining server's settings must match the others'", found);
}
