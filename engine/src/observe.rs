//! Visits the declared hosts, then the cluster, then the hosts that only the cluster remembers.

use std::collections::BTreeMap;

use futures::future::{join, join_all};

use crate::desired::Desired;
use crate::names::{HostKey, Role};
use crate::observed::{ClusterView, Machine, Observed, Record, Seen, Service};
use crate::reach::Reach;
use crate::world::World;

type Hosts = BTreeMap<HostKey, Seen<Machine>>;

/// `last` only suggests where to find the cluster if the file no longer names any of its servers.
pub async fn observe(world: &dyn World, desired: &Desired, last: Option<Observed>) -> Observed {
    let mut former_servers = last.map(servers_of).unwrap_or_default();
    let declared =
        |role, skip| desired.with_role(role).filter(move |node| node.skip == skip).map(|node| node.reach.clone());
    let control_plane = async {
        let mut hosts = probe(world, declared(Role::Server, false)).await;
        if servers_among(&hosts, desired).is_empty() {
            // Before a cluster is founded, look at every host that could be a server of an existing one.
            let former = former_servers.iter().filter(|record| !hosts.contains_key(&record.destination.key()));
            let former: Vec<Reach> = former.map(|record| recorded_reach(desired, record)).collect();
            hosts.extend(probe(world, declared(Role::Server, true).chain(former)).await);
        }
        let cluster = match servers_among(&hosts, desired).as_slice() {
            [] => Seen::Unknown { cause: "none of its servers was found".into() },
            servers => world.view(servers).await,
        };
        (hosts, cluster)
    };
    let ((mut hosts, mut cluster), agents) = join(control_plane, probe(world, declared(Role::Agent, false))).await;
    hosts.extend(agents);

    if let Seen::Known(view) = &mut cluster {
        let elsewhere = view.records.values().filter(|record| needs_a_visit(record, desired, &hosts));
        let elsewhere: Vec<Reach> = elsewhere.map(|record| recorded_reach(desired, record)).collect();
        hosts.extend(probe(world, elsewhere).await);
        discount_stopped_nodes(view, &hosts, desired);
    }
    former_servers.retain(|record| {
        let machine = hosts.get(&record.destination.key()).and_then(Seen::known);
        cluster.known().is_none()
            && machine.is_none_or(|machine| machine.installation_of(&desired.cluster.name).is_some())
    });
    Observed { hosts, cluster, former_servers }
}

fn servers_of(last: Observed) -> Vec<Record> {
    match last.cluster {
        Seen::Known(view) => view.records.into_values().filter(|record| record.identity.role == Role::Server).collect(),
        Seen::Unknown { .. } => last.former_servers,
    }
}

async fn probe(world: &dyn World, reaches: impl IntoIterator<Item = Reach>) -> Hosts {
    let unique: BTreeMap<HostKey, Reach> = reaches.into_iter().map(|reach| (reach.destination.key(), reach)).collect();
    let probes = unique.into_iter().map(|(host, reach)| async move { (host, world.probe(&reach).await) });
    join_all(probes).await.into_iter().collect()
}

fn servers_among(hosts: &Hosts, desired: &Desired) -> Vec<HostKey> {
    let is_server = |machine: &Machine| {
        machine.installation_of(&desired.cluster.name).is_some_and(|installation| installation.has_etcd_data)
    };
    hosts.iter().filter(|(_, seen)| seen.known().is_some_and(is_server)).map(|(host, _)| host.clone()).collect()
}

fn needs_a_visit(record: &Record, desired: &Desired, hosts: &Hosts) -> bool {
    let is_accounted_for = desired.nodes.get(&record.identity.name).is_some_and(|node| {
        hosts.get(&node.host).and_then(Seen::known).is_none_or(|machine| machine.id == record.machine)
    });
    !is_accounted_for && !hosts.contains_key(&record.destination.key())
}

/// The record says where a node is. Keys and passwords come from the file alone.
fn recorded_reach(desired: &Desired, record: &Record) -> Reach {
    let own = desired.nodes.get(&record.identity.name).map(|node| &node.reach.credentials);
    let credentials = own.or(desired.default_credentials.get(&record.identity.role)).cloned().unwrap_or_default();
    Reach { destination: record.destination.clone(), credentials }
}

/// Kubernetes calls a node Ready for a while after it has stopped. Its machine knows better.
fn discount_stopped_nodes(view: &mut ClusterView, hosts: &Hosts, desired: &Desired) {
    let machines: BTreeMap<_, _> =
        hosts.values().filter_map(Seen::known).map(|machine| (&machine.id, machine)).collect();
    for record in view.records.values() {
        let is_stopped = machines.get(&record.machine).is_some_and(|machine| {
            machine
                .installation_of(&desired.cluster.name)
                .is_none_or(|installation| installation.service == Service::Stopped)
        });
        if let Some(node) = view.nodes.get_mut(&record.identity.kube_name).filter(|_| is_stopped) {
            node.ready = false;
        }
    }
}
