//! Taking over a cluster that another tool built. It restarts nothing.

use super::builder::Builder;
use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{Foreign, Machine, Observed, Record};
use crate::plan::{Action, Target};
use crate::types::names::Role;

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
