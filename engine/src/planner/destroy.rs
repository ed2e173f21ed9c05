//! The plan that takes the whole cluster away.

use std::collections::{BTreeMap, BTreeSet};

use super::builder::Builder;
use super::stopped;
use crate::desired::Desired;
use crate::observed::{Observed, Ownership, Seen};
use crate::plan::{Action, Plan, Target};
use crate::types::machine::State;
use crate::types::names::{Identity, NodeName, Role};
use crate::types::options::Goal;

pub fn destroy(desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = Builder::new(Goal::Destroy, desired);
    let cluster = &desired.cluster.name;
    let view = observed.cluster.known();
    let records = || view.into_iter().flat_map(|view| view.records.values());
    let declared: BTreeMap<_, _> = desired.nodes.values().map(|node| (&node.host, node)).collect();

    let mut protected: BTreeSet<&NodeName> =
        records().filter(|record| record.protect).map(|record| &record.identity.name).collect();
    let ids: BTreeSet<_> = observed.servers(cluster).map(|(_, server)| &server.cluster_id).collect();
    let mut to_uninstall: BTreeMap<_, (&Identity, Target)> = BTreeMap::new();
    let mut made = observed.instances.clone();
    for (host, seen) in &observed.hosts {
        let node = declared.get(host);
        let Seen::Known(machine) = seen else { continue };
        let identity = match &machine.ownership {
            _ if node.is_some_and(|node| node.skip) => continue,
            Ownership::Node(installation)
                if installation.cluster == *cluster && (ids.is_empty() || ids.contains(&installation.cluster_id)) =>
            {
                let is_recorded = view.is_some_and(|view| view.records.contains_key(&installation.identity.name));
                if (installation.protect && !is_recorded) || node.is_some_and(|node| node.protect) {
                    protected.insert(&installation.identity.name);
                }
                &installation.identity
            }
            Ownership::Prepared(name) if name == cluster => match node {
                Some(node) => &node.identity,
                None => continue,
            },
            Ownership::Nobody => continue,
            _ => {
                made.remove(host);
                builder.warn(format!("{host} is no part of this cluster, and is left alone"));
                continue;
            }
        };
        to_uninstall.insert(&machine.id, (identity, Target { host: host.clone(), machine: machine.id.clone() }));
    }
    made.retain(|host, _| declared.get(host).is_none_or(|node| !node.skip));
    protected.extend(
        made.keys().filter_map(|host| declared.get(host)).filter(|node| node.protect).map(|node| &node.identity.name),
    );
    if ids.len() > 1 {
        builder.block_cluster(format!(
            "the servers belong to different clusters that are all called {cluster}; list the hosts of one"
        ));
    }
    for name in &protected {
        builder.block(name, "it is protected; apply `protect = false` first");
    }
    if ids.len() > 1 || !protected.is_empty() {
        return builder.finish();
    }

    // A machine that cannot be looked into may be protected, or another cluster's of the same name.
    for (host, existing) in
        made.extract_if(.., |host, _| observed.machine(host).is_err() && !observed.vouches_for(host))
    {
        match declared.get(&host) {
            Some(node) if existing.state == State::Stopped => stopped::start(node, &existing.settings, &mut builder),
            Some(_) => {}
            None => builder.warn(format!("{host} cannot be looked into and is not in the file, so it is left alone")),
        }
    }
    if builder.is_provisional() {
        return builder.finish();
    }
    for node in desired.nodes.values() {
        match observed.machine(&node.host) {
            _ if node.skip => builder.warn(format!("{} is skipped, and keeps whatever is on it", node.identity.name)),
            Err(cause) if !made.contains_key(&node.host) => builder.block(&node.identity.name, cause),
            _ => {}
        }
    }
    // Only the servers know of a node that has left the file, so they stay while it is up and out of reach.
    let mut servers_stay = false;
    for record in records().filter(|record| !desired.nodes.contains_key(&record.identity.name)) {
        let (name, host) = (&record.identity.name, record.place.key());
        let (Err(cause), false) = (observed.machine(&host), made.contains_key(&host)) else { continue };
        if view.is_some_and(|view| view.is_up(&record.identity)) {
            builder.block(name, format!("it is still up and {host} is out of reach, so the servers stay too: {cause}"));
            servers_stay = true;
        } else {
            builder.warn(format!("{name} is abandoned ({cause}). Its software, tokens and volumes stay on {host}"));
        }
    }
    if let (Seen::Unknown { cause }, false) = (&observed.cluster, ids.is_empty()) {
        builder.warn(format!(
            "nodes that have left the file cannot be found, because the cluster does not answer: {cause}"
        ));
    }

    let installed = to_uninstall.into_values().filter(|(_, target)| !made.contains_key(&target.host));
    let mut steps: Vec<_> =
        installed.map(|(node, target)| (node.clone(), Action::Uninstall { rejoins: false }, Some(target))).collect();
    for (host, existing) in &made {
        let installed = observed.installation_at(host, cluster).map(|installation| &installation.identity);
        let node = installed
            .or(declared.get(host).map(|node| &node.identity))
            .cloned()
            .or(super::machines::intended_node(existing, desired));
        steps.extend(node.map(|node| (node, Action::DeleteMachine { instance: existing.instance.clone() }, None)));
    }
    steps.sort_by_key(|(node, ..)| node.name.clone());
    let (servers, agents): (Vec<_>, Vec<_>) = steps.into_iter().partition(|(node, ..)| node.role == Role::Server);
    let agents: Vec<_> =
        agents.into_iter().map(|(node, action, target)| builder.add(action, &node, target.as_ref(), [])).collect();
    if !servers_stay && !servers.is_empty() {
        let agents_gone = builder.gather("agents", &agents);
        servers
            .into_iter()
            .for_each(|(node, action, target)| _ = builder.add(action, &node, target.as_ref(), agents_gone));
    }
    super::machines::warn_of_snapshots(observed, &mut builder);
    builder.finish()
}
