//! Letting go of a cluster. It restarts nothing.

use std::collections::BTreeMap;

use super::builder::Builder;
use crate::desired::Desired;
use crate::observed::{Observed, Seen};
use crate::plan::{Action, Plan, Target};
use crate::types::names::{Identity, Role};
use crate::types::options::Goal;

/// Agents go first and servers last, so that a release that is cut short can still find the rest.
pub fn plan(desired: &Desired, observed: &Observed) -> Plan {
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
