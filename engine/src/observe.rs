//! Visits the declared hosts, then the cluster, then the hosts that only the cluster remembers.

use std::collections::{BTreeMap, HashMap};

use futures::future::{join, join_all};
use tracing::Instrument;

use crate::backend::{Backend, Observer};
use crate::config::{Config, Node, Nodes};
use crate::observed::{ClusterView, Installation, Machine, Observed, Ownership, Phase, Record, Seen, Service};
use crate::types::connection::{Connection, Place};
use crate::types::failure::Failure;
use crate::types::machine::{MachineStatus, Site, State};
use crate::types::names::{HostKey, Role};

type Hosts = BTreeMap<HostKey, Seen<Machine>>;
/// A way to a machine, and the node that the file wants there.
type Visit<'a> = (Connection, Option<&'a Node>);

/// `former_servers` only suggest where to find the cluster if the file no longer names any of its servers.
pub async fn observe(backend: &dyn Observer, config: &Config, mut former_servers: Vec<Record>) -> Observed {
    let mut scan = Scan::new(backend, config).await;
    let former: Vec<Visit<'_>> = former_servers.iter().map(|record| recorded(config, record)).collect();
    scan.list(former.iter().map(|(connection, _)| connection)).await;

    let candidates = config.candidates(&scan.instances, None);
    let declared = |role, skip| with_role(&candidates, role).filter(move |node| node.skip == skip).map(visit);
    let control_plane = async {
        let mut hosts = scan.probe(declared(Role::Server, false), &Hosts::new()).await;
        if !has_way_in(&hosts, config) {
            // Before a cluster is founded, look at every host that could be a server of an existing one.
            hosts.extend(scan.probe(declared(Role::Server, true).chain(former), &hosts).await);
        }
        let cluster = match servers_among(&hosts, config).as_slice() {
            [] => Seen::Unknown { cause: "none of its servers was found".into() },
            servers => backend.view(servers).await,
        };
        (hosts, cluster)
    };
    let ((mut hosts, mut cluster), mut agents) =
        join(control_plane, scan.probe(declared(Role::Agent, false), &Hosts::new())).await;
    hosts.append(&mut agents);

    let candidates = config.candidates(&scan.instances, cluster.known());
    hosts.extend(scan.probe(candidates.values().filter(|node| !node.skip).map(visit), &hosts).await);
    let records = cluster.known().into_iter().flat_map(|view| view.records.values());
    let mut rest: Vec<_> = records
        .filter(|record| !is_accounted_for(record, &candidates, &hosts))
        .map(|record| recorded(config, record))
        .collect();
    scan.list(rest.iter().map(|(connection, _)| connection)).await;
    let skipped: Vec<_> = candidates.values().filter(|node| node.skip).map(|node| &node.host).collect();
    let unclaimed = scan
        .instances
        .iter()
        .filter(|(key, _)| !skipped.contains(key))
        .map(|(_, existing)| Place::Provided(existing.instance.clone()));
    rest.extend(
        unclaimed
            .map(|place| (Connection { place, credentials: config.default_credentials[&Role::Agent].clone() }, None)),
    );
    hosts.extend(scan.probe(rest, &hosts).await);

    if let Seen::Known(view) = &mut cluster {
        record_self_joiners(view, &hosts, &scan.instances, config);
        discount_stopped_nodes(view, &hosts, &scan.instances, config);
    }
    former_servers.retain(|record| {
        let machine = hosts.get(&record.place.key()).and_then(Seen::known);
        cluster.known().is_none()
            && machine.is_none_or(|machine| machine.installation_of(&config.cluster.name).is_some())
    });
    Observed { hosts, instances: scan.instances, cluster, former_servers, ..Observed::nothing() }
}

/// Looks at the servers alone, and asks the cluster nothing.
pub async fn observe_servers(backend: &dyn Observer, config: &Config) -> BTreeMap<HostKey, Seen<Machine>> {
    let scan = Scan::new(backend, config).await;
    let candidates = config.candidates(&scan.instances, None);
    scan.probe(with_role(&candidates, Role::Server).filter(|server| !server.skip).map(visit), &Hosts::new()).await
}

/// Takes the cluster's lock, on every server that is there.
pub async fn lock(backend: &dyn Backend, config: &Config, holder: &str) -> Result<(), Failure> {
    let scan = Scan::new(backend, config).await;
    let candidates = config.candidates(&scan.instances, None);
    let is_there = |node: &&Node| !node.skip && scan.without_logging_in(&node.host, &node.connection.place).is_none();
    backend.lock(&with_role(&candidates, Role::Server).filter(is_there).collect::<Vec<_>>(), holder).await
}

struct Scan<'a> {
    backend: &'a dyn Observer,
    /// For each site, its machines that are not known to be ours, or why it could not be asked.
    sites: HashMap<Site, Result<Vec<MachineStatus>, Failure>>,
    instances: BTreeMap<HostKey, MachineStatus>,
}

impl<'a> Scan<'a> {
    async fn new(backend: &'a dyn Observer, config: &Config) -> Self {
        let mut scan = Scan { backend, sites: HashMap::new(), instances: BTreeMap::new() };
        scan.list(config.nodes_and_templates().map(|node| &node.connection)).await;
        scan
    }

    /// Asks each site once which machines it has.
    async fn list(&mut self, connections: impl Iterator<Item = &Connection>) {
        let sites: HashMap<_, _> = connections
            .filter_map(|connection| Some((&connection.place.instance()?.site, &connection.credentials)))
            .collect();
        let backend = self.backend;
        let new = sites.into_iter().filter(|(site, _)| !self.sites.contains_key(site));
        for (site, listing) in
            join_all(new.map(async |(site, credentials)| (site, backend.instances(site, credentials).await))).await
        {
            let foreign = listing.map(|listing| {
                let (foreign, ours): (Vec<_>, Vec<_>) =
                    listing.into_iter().partition(|existing| existing.state == State::Foreign);
                self.instances.extend(ours.into_iter().map(|existing| (existing.instance.key(), existing)));
                foreign
            });
            self.sites.insert(site.clone(), foreign);
        }
    }

    async fn probe(&self, visits: impl IntoIterator<Item = Visit<'_>>, seen: &Hosts) -> Hosts {
        let mut unique = BTreeMap::new();
        for (host, visit) in
            visits.into_iter().map(|visit| (visit.0.place.key(), visit)).filter(|(host, _)| !seen.contains_key(host))
        {
            unique.entry(host).or_insert(visit);
        }
        let probes = unique.into_iter().map(async |(host, (connection, node))| {
            match self.without_logging_in(&host, &connection.place) {
                Some(seen) => (host, seen),
                None => {
                    let probe = async {
                        let seen = self.backend.probe(&connection, node).await;
                        tracing::debug!(answered = seen.known().is_some(), "observed");
                        seen
                    };
                    let seen = probe.instrument(tracing::debug_span!("observe", %host)).await;
                    match (seen, self.instances.get(&host).map(|instance| instance.state)) {
                        (Seen::Unknown { .. }, Some(State::Unfinished)) => {
                            (host.clone(), Seen::Known(Machine::unmade(&host)))
                        }
                        (seen, _) => (host, seen),
                    }
                }
            }
        });
        join_all(probes).await.into_iter().collect()
    }

    fn without_logging_in(&self, host: &HostKey, place: &Place) -> Option<Seen<Machine>> {
        let instance = place.instance()?;
        let other = self
            .sites
            .get(&instance.site)?
            .as_ref()
            .map(|others| others.iter().find(|other| other.instance == *instance));
        Some(match (other, self.instances.get(host)) {
            (Err(failure), _) => Seen::Unknown { cause: failure.to_string() },
            (_, Some(existing)) if existing.state != State::Stopped => return None,
            (_, Some(_)) => Seen::Unknown { cause: "its machine is stopped".into() },
            (Ok(Some(MachineStatus { hidden_by: Some(cause), .. })), None) => Seen::Unknown { cause: cause.clone() },
            (Ok(Some(_)), None) => {
                let what =
                    "exists without this cluster's mark, so it is never touched; delete it, or rename the node".into();
                Seen::Known(Machine {
                    ownership: Ownership::Unmanaged { what, is_marked: false },
                    ..Machine::unmade(host)
                })
            }
            (Ok(None), None) => Seen::Known(Machine::unmade(host)),
        })
    }
}

fn with_role(nodes: &Nodes, role: Role) -> impl Iterator<Item = &Node> {
    nodes.values().filter(move |node| node.identity.role == role)
}

fn visit(node: &Node) -> Visit<'_> {
    (node.connection.clone(), Some(node))
}

/// The record says where a node is. Keys and passwords come from the file alone.
fn recorded<'a>(config: &Config, record: &Record) -> Visit<'a> {
    let own = config.nodes.get(&record.identity.name).map(|node| &node.connection.credentials);
    let credentials = own.or(config.default_credentials.get(&record.identity.role)).cloned().unwrap_or_default();
    (Connection { place: record.place.clone(), credentials }, None)
}

/// Whether etcd and an API server are among these.
fn has_way_in(hosts: &Hosts, config: &Config) -> bool {
    let installations = || hosts.values().filter_map(|seen| seen.known()?.installation_of(&config.cluster.name));
    installations().any(|server| server.has_etcd_data)
        && installations().any(|server| server.is_server() && server.identity.serves_api())
}

/// Those that missed a restore would answer for another cluster, so they are left out.
fn servers_among(hosts: &Hosts, config: &Config) -> Vec<HostKey> {
    let is_server =
        |machine: &Machine| machine.installation_of(&config.cluster.name).is_some_and(Installation::is_server);
    let servers =
        || hosts.iter().filter_map(|(host, seen)| Some((host, seen.known().filter(|machine| is_server(machine))?)));
    let latest = servers().map(|(_, machine)| &machine.generation).max();
    servers().filter(|(_, machine)| Some(&machine.generation) == latest).map(|(host, _)| host.clone()).collect()
}

fn is_accounted_for(record: &Record, nodes: &Nodes, hosts: &Hosts) -> bool {
    let node = nodes.get(&record.identity.name);
    node.is_some_and(|node| {
        hosts.get(&node.host).and_then(Seen::known).is_none_or(|machine| machine.id == record.machine)
    })
}

/// A machine that joins as it boots may do so before it has a record. Its marker stands in, so that it can leave.
fn record_self_joiners(
    view: &mut ClusterView,
    hosts: &Hosts,
    instances: &BTreeMap<HostKey, MachineStatus>,
    config: &Config,
) {
    for (host, existing) in instances {
        let Some(machine) = hosts.get(host).and_then(Seen::known) else { continue };
        let begun =
            machine.installation_of(&config.cluster.name).filter(|installation| installation.cluster_id == view.id);
        if let Some(begun) = begun.filter(|installation| matches!(installation.phase, Phase::Waiting | Phase::Joining))
        {
            view.records.entry(begun.identity.name.clone()).or_insert_with(|| Record {
                identity: begun.identity.clone(),
                place: Place::Provided(existing.instance.clone()),
                machine: machine.id.clone(),
                instance_id: existing.id.clone(),
                addresses: machine.addresses.clone(),
                zone: None,
                protect: begun.protect,
                annotations: BTreeMap::new(),
                labels: BTreeMap::new(),
                taints: Default::default(),
                replacements: 0,
            });
        }
    }
}

/// Kubernetes calls a node Ready for a while after it has stopped. Its machine knows better.
fn discount_stopped_nodes(
    view: &mut ClusterView,
    hosts: &Hosts,
    instances: &BTreeMap<HostKey, MachineStatus>,
    config: &Config,
) {
    let machines: BTreeMap<_, _> =
        hosts.values().filter_map(Seen::known).map(|machine| (&machine.id, machine)).collect();
    let is_idle = |machine: &&Machine| {
        machine
            .installation_of(&config.cluster.name)
            .is_none_or(|installation| installation.service == Service::Stopped)
    };
    for record in view.records.values() {
        let is_off = !instances.is_empty()
            && instances.get(&record.place.key()).is_some_and(|instance| instance.state == State::Stopped);
        if let Some(node) = view.nodes.get_mut(&record.identity.kube_name) {
            node.ready &= !is_off && !machines.get(&record.machine).is_some_and(is_idle);
        }
    }
}
