//! Taking over a cluster that another tool built, and letting go of one. Neither restarts anything.

use std::collections::BTreeMap;

use super::builder::Builder;
use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{Foreign, Machine, Observed, Record, Seen};
use crate::plan::{Action, Plan, Target};
use crate::types::names::{Identity, Role};
use crate::types::options::Goal;

/// Plans the adoption of every node that awaits it, and returns whether there is one.
pub fn adopt(desired: &Desired, observed: &Observed, builder: &mut Builder) -> bool {
    let found = desired.nodes.values().filter(|node| !node.skip).filter_map(|node| {
        let machine = observed.machine(&node.host).ok()?;
        let foreign = machine
            .foreign
            .as_ref()
            .filter(|foreign| Some(&foreign.cluster_id) == desired.cluster.imported.as_ref())?;
        Some((node, machine, foreign))
    });
    let mut found: Vec<(&Node, &Machine, &Foreign)> = found.collect();
    found.sort_by_key(|(node, ..)| (node.identity.role, !node.identity.serves_api()));

    let mut has_api = observed.cluster.known().is_some();
    // The others need an API for their records, and agents a member of etcd to point at.
    let mut has_member = has_api;
    let mut first_servers = Vec::new();
    for &(node, machine, foreign) in &found {
        let identity = &node.identity;
        let objection = match foreign.obstacles.join("; ") {
            obstacles if !obstacles.is_empty() => obstacles,
            _ if (foreign.role.with(foreign.only), &foreign.kube_name) != (identity.kind(), &identity.kube_name) => {
                let kind = foreign.role.with(foreign.only);
                format!("it runs as the {kind} {}; correct `role` or `node_name`", foreign.kube_name)
            }
            _ if !has_member && identity.role == Role::Agent => "no server has been adopted".into(),
            _ => {
                let target = Target { host: node.host.clone(), machine: machine.id.clone() };
                let action = Action::Adopt { record: Box::new(Record::new(node, machine)) };
                let step = builder.add(action, identity, Some(&target), first_servers.clone());
                first_servers.extend((!has_api || (!has_member && identity.runs_etcd())).then_some(step));
                (has_api, has_member) = (true, has_member || identity.runs_etcd());
                continue;
            }
        };
        builder.block(&identity.name, format!("it cannot be adopted: {objection}"));
    }
    if !found.is_empty() {
        for node in desired.nodes.values().filter(|node| !node.skip) {
            observed.machine(&node.host).err().into_iter().for_each(|cause| builder.block(&node.identity.name, cause));
        }
        builder.warn("this plan only takes ownership; any edit to the file is left for the next one");
    }
    !found.is_empty()
}

/// Agents go first and servers last, so that a release that is cut short can still find the rest.
pub fn release(desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = Builder::new(Goal::Release, desired);
    let view = observed.cluster.known();
    observed
        .unfinished_restore(&desired.cluster.name)
        .into_iter()
        .for_each(|intent| builder.block_cluster(intent.reminder()));
    let mut marked: BTreeMap<_, (&Identity, Target)> = BTreeMap::new();
    for (host, machine) in observed.hosts.iter().filter_map(|(host, seen)| Some((host, seen.known()?))) {
        let installation = machine.installation_of(&desired.cluster.name);
        if let Some(ours) =
            installation.filter(|installation| view.is_none_or(|view| view.id == installation.cluster_id))
        {
            let target = Target { host: host.clone(), machine: machine.id.clone() };
            marked.insert((ours.identity.role, &ours.identity.name), (&ours.identity, target));
        }
    }
    if let (Seen::Unknown { cause }, false) = (&observed.cluster, marked.is_empty()) {
        builder.block_cluster(format!("the cluster's record cannot be removed, because {cause}"));
    }
    let records = || view.into_iter().flat_map(|view| view.records.values());
    let declared = desired.nodes.values().map(|node| (&node.identity.name, node.host.clone()));
    let departed = records().filter(|record| !desired.nodes.contains_key(&record.identity.name));
    for (name, host) in declared.chain(departed.map(|record| (&record.identity.name, record.place.key()))) {
        if let Some(node) = desired.nodes.get(name).filter(|node| node.skip) {
            marked.retain(|(_, other), _| *other != name && Some(*other) != node.was.as_ref());
            builder.warn(format!("{name} is skipped, and keeps its marker"));
        } else if let Err(cause) = observed.machine(&host) {
            builder.block(name, format!("{cause}; to leave its marker there, give it `skip = true`"));
        }
    }
    if builder.is_blocked() || marked.is_empty() {
        return builder.finish();
    }

    let mut last = None;
    for role in [Role::Agent, Role::Server] {
        let nodes = marked.values().filter(|(node, _)| node.role == role);
        let steps: Vec<_> =
            nodes.map(|(node, target)| builder.add(Action::Release, node, Some(target), last)).collect();
        if role == Role::Agent {
            last = Some(builder.add_loose(Action::DeleteRecords, "cluster", steps));
        }
    }
    builder.finish()
}
