//! Who lays claim to each host, machine, address and name.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::config::Node;
use crate::desired::Desired;
use crate::observed::{ClusterView, Machine, Observed, Ownership, Record};
use crate::types::names::{ClusterId, HostKey, KubeName, MachineId, NodeName};

pub struct Claims<'a> {
    observed: &'a Observed,
    address_keys: &'static str,
    pub cluster_id: Option<&'a ClusterId>,
    hosts: HashMap<&'a HostKey, &'a NodeName>,
    machines: HashMap<&'a MachineId, Vec<&'a NodeName>>,
    /// The nodes that are on the machines which the file gives them.
    installed: HashSet<&'a NodeName>,
    addresses: HashMap<IpAddr, Vec<&'a NodeName>>,
    /// The file's nodes, by their `was` and by their Kubernetes names.
    by_former_name: HashMap<&'a NodeName, &'a Node>,
    by_kube_name: HashMap<&'a KubeName, &'a Node>,
    /// As the cluster has recorded them.
    pub kube_names: HashMap<&'a KubeName, &'a NodeName>,
}

impl<'a> Claims<'a> {
    pub fn of(desired: &'a Desired, observed: &'a Observed, view: Option<&'a ClusterView>) -> Self {
        let records = view.into_iter().flat_map(|view| view.records.values());
        let mut claims = Claims {
            observed,
            address_keys: desired.distribution.address_keys(),
            cluster_id: observed.cluster_id(&desired.cluster.name),
            hosts: desired.nodes.values().map(|node| (&node.host, &node.identity.name)).collect(),
            machines: HashMap::with_capacity(desired.nodes.len()),
            installed: HashSet::with_capacity(desired.nodes.len()),
            addresses: HashMap::new(),
            by_former_name: desired.nodes.values().filter_map(|node| Some((node.was.as_ref()?, node))).collect(),
            by_kube_name: desired.nodes.values().map(|node| (&node.identity.kube_name, node)).collect(),
            kube_names: records.map(|record| (&record.identity.kube_name, &record.identity.name)).collect(),
        };
        for node in desired.nodes.values() {
            let Ok(machine) = observed.machine(&node.host) else { continue };
            claims.machines.entry(&machine.id).or_default().push(&node.identity.name);
            let installation = machine.installation_of(&desired.cluster.name);
            if installation.is_some_and(|installation| installation.identity.name == node.identity.name) {
                claims.installed.insert(&node.identity.name);
            }
            if let Some(&address) = machine.addresses.first() {
                claims.addresses.entry(address).or_default().push(&node.identity.name);
            }
        }
        claims
    }

    /// The node that a record with a name from outside the file stands for. Removing the one would take down the other.
    pub fn renamed_to(&self, record: &Record) -> Option<&'a Node> {
        let is_half_renamed = |node: &&&Node| {
            let name = &node.identity.name;
            let own = self.observed.cluster.known().and_then(|view| view.records.get(name));
            let is_on_it = self.machines.get(&record.machine).is_some_and(|names| names.contains(&name));
            own.is_some_and(|own| own.identity == node.identity) || (is_on_it && self.installed.contains(name))
        };
        let namesake = || self.by_kube_name.get(&record.identity.kube_name).filter(is_half_renamed);
        self.by_former_name.get(&record.identity.name).or_else(namesake).copied()
    }

    /// The other node to which the file gives a recorded node's machine, while the recorded one may still be on it.
    pub fn rival_of(&self, record: &Record) -> Option<&'a NodeName> {
        let host = record.place.key();
        let by_machine = || self.machines.get(&record.machine)?.first();
        let heir = *self.hosts.get(&host).or_else(by_machine).filter(|heir| ***heir != record.identity.name)?;
        let is_free =
            self.observed.machine(&host).is_ok_and(|machine| !matches!(machine.ownership, Ownership::Node(_)));
        (!is_free && !self.installed.contains(heir)).then_some(heir)
    }

    pub fn is_declared(&self, name: &KubeName) -> bool {
        self.by_kube_name.contains_key(name)
    }

    pub fn twin_of(&self, node: &Node, machine: &Machine) -> Option<String> {
        let other = |names: &Vec<&'a NodeName>| names.iter().copied().find(|name| **name != node.identity.name);
        if let Some(twin) = self.machines.get(&machine.id).and_then(other) {
            return Some(format!(
                "it is the same machine as {twin}, or a clone of it; correct `host`, or give the clone a new /etc/machine-id"
            ));
        }
        let address = *machine.addresses.first()?;
        let twin = self.addresses.get(&address).and_then(other)?;
        Some(format!("it has the same address as {twin}, {address}; choose another with {}", self.address_keys))
    }
}
