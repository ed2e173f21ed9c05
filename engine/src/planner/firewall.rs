//! Opens each firewall to the node's peers before they come, and closes it after they have gone.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::builder::{Builder, Index};
use super::groups::{Joiner, NodeGroups};
use crate::config::{Cluster, Node};
use crate::observed::{Firewall, Machine};
use crate::plan::{Action, Kind, Target};
use crate::types::firewall::{Opening, Port, Rule};
use crate::types::names::{NodeName, Role};
use crate::types::words;

pub struct Firewalls<'a> {
    groups: &'a NodeGroups<'a>,
    guarded: Vec<Guarded<'a>>,
    /// The latest opening on each node. One host's changes run one at a time.
    opened: RefCell<BTreeMap<&'a NodeName, Index>>,
    /// The openings on servers that are already in the cluster. Every join waits for them.
    of_servers: Vec<Index>,
    peers: Vec<(IpAddr, Role)>,
}

struct Guarded<'a> {
    node: &'a Node,
    machine: &'a Machine,
    target: &'a Target,
    firewall: &'a Firewall,
    is_current: bool,
}

impl Guarded<'_> {
    fn ports_for(&self, role: Role) -> impl Iterator<Item = Port> {
        self.node.rendered.openings.iter().filter_map(move |opening| match *opening {
            Opening::FromNodes(port) => Some(port),
            Opening::FromServers(port) => (role == Role::Server).then_some(port),
            Opening::Fixed(_) => None,
        })
    }

    fn rules_for(&self, peers: &[(IpAddr, Role)]) -> BTreeSet<Rule> {
        let others = peers.iter().filter(|(address, _)| !self.machine.addresses.contains(address));
        let to_peers = others
            .flat_map(|&(address, role)| self.ports_for(role).filter_map(move |port| Rule::for_peer(port, address)));
        let fixed = self
            .node
            .rendered
            .openings
            .iter()
            .filter_map(|opening| if let Opening::Fixed(rule) = opening { Some(*rule) } else { None });
        fixed.chain(to_peers).collect()
    }

    /// A server that no longer heard the others would take the virtual address beside its holder. So its rules for VRRP
    /// close after the operations returned, which remove its files, and stay if this plan has none.
    fn await_end_of_vrrp(&self, closing: &mut Vec<Rule>, cluster: &Cluster, builder: &Builder) -> Vec<Index> {
        let is_vrrp = |rule: &Rule| rule.port == Some(Port::Vrrp);
        if cluster.vip.is_some() || !closing.iter().any(is_vrrp) {
            return Vec::new();
        }
        let writes = builder
            .find(|operation| operation.kind() == Kind::WriteFiles && operation.target.as_ref() == Some(self.target));
        let installed = self.machine.installation_of(&cluster.name);
        if writes.is_empty() && installed.is_some_and(|installed| installed.files != self.node.rendered.files) {
            closing.retain(|rule| !is_vrrp(rule));
        }
        writes
    }
}

/// Where the cluster last knew these nodes to be.
fn recorded<'a>(groups: &NodeGroups<'_>, names: impl Iterator<Item = &'a NodeName>) -> Vec<(IpAddr, Role)> {
    let records = names.filter_map(|name| groups.view()?.records.get(name));
    records.flat_map(|record| record.addresses.iter().map(|&address| (address, record.identity.role))).collect()
}

impl<'a> Firewalls<'a> {
    pub fn open(groups: &'a NodeGroups<'a>, builder: &mut Builder) -> Self {
        let current_nodes =
            groups.current_nodes.iter().map(|current| (current.node, current.machine, &current.target, true));
        let hosts = current_nodes
            .chain(groups.joiners.iter().map(|joiner| (joiner.node, joiner.machine.as_ref(), &joiner.target, false)));
        let mut peers: Vec<_> = hosts
            .clone()
            .flat_map(|(node, machine, ..)| machine.addresses.iter().map(|&address| (address, node.identity.role)))
            .collect();
        let skipped = groups.desired.nodes.values().filter(|node| node.skip).map(|node| &node.identity.name);
        peers.extend(recorded(groups, skipped.chain(&builder.lingering)));
        let guarded = hosts.filter_map(|(node, machine, target, is_current)| {
            Some(Guarded { node, machine, target, firewall: machine.firewall.as_ref()?, is_current })
        });

        let mut firewalls =
            Firewalls { groups, guarded: guarded.collect(), opened: RefCell::default(), of_servers: Vec::new(), peers };
        for host in &firewalls.guarded {
            let identity = &host.node.identity;
            let rules: Vec<Rule> = host.rules_for(&firewalls.peers).difference(&host.firewall.open).copied().collect();
            if !rules.is_empty() {
                let step = builder.add(Action::OpenFirewall { rules, newcomer: None }, identity, Some(host.target), []);
                firewalls.opened.borrow_mut().insert(&identity.name, step);
                firewalls.of_servers.extend((host.is_current && identity.role == Role::Server).then_some(step));
            }
        }
        let cluster = &groups.desired.cluster;
        let servers: Vec<_> = firewalls
            .guarded
            .iter()
            .map(|host| &host.node.identity)
            .filter(|identity| identity.role == Role::Server)
            .map(|identity| &identity.name)
            .collect();
        if cluster.endpoint.is_some() && cluster.network.api_sources.is_empty() && !servers.is_empty() {
            builder.warn(format!(
                "the firewall on {} admits only nodes to the API; if `endpoint` needs more, set `network.api_sources`",
                words::list(servers, 5)
            ));
        }
        firewalls
    }

    pub fn of(&self, node: &NodeName) -> Vec<Index> {
        self.opened.borrow().get(node).copied().into_iter().collect()
    }

    /// The openings that a joiner waits for. If it has no address until it is `ready`, they follow that.
    pub fn admit(&self, joiner: &Joiner<'_>, builder: &mut Builder, ready: &[Index]) -> Vec<Index> {
        let newcomer = &joiner.node.identity;
        let mut steps = [self.of(&newcomer.name), self.of_servers.clone()].concat();
        for host in
            self.guarded.iter().filter(|host| joiner.machine.addresses.is_empty() && host.node.identity != *newcomer)
        {
            let (identity, ports) = (&host.node.identity, host.ports_for(newcomer.role).collect::<Vec<_>>());
            if !ports.is_empty() {
                let action =
                    Action::OpenFirewall { rules: Vec::new(), newcomer: Some((joiner.node.host.clone(), ports)) };
                let step = builder.add(action, identity, Some(host.target), [&self.of(&identity.name), ready].concat());
                self.opened.borrow_mut().insert(&identity.name, step);
                steps.push(step);
            }
        }
        steps
    }

    pub fn close(&self, builder: &mut Builder) {
        let peers = [self.peers.clone(), recorded(self.groups, builder.lingering.iter())].concat();
        let newcomers = self
            .groups
            .joiners
            .iter()
            .filter(|joiner| joiner.machine.addresses.is_empty())
            .map(|joiner| joiner.node.host.clone());
        let newcomers: Vec<_> = newcomers.collect();
        let mut departed = None;
        for host in &self.guarded {
            let mut rules: Vec<Rule> = host.firewall.ours.difference(&host.rules_for(&peers)).copied().collect();
            let stopped = host.await_end_of_vrrp(&mut rules, &self.groups.desired.cluster, builder);
            if !rules.is_empty() {
                let departed = *departed.get_or_insert_with(|| builder.gather("left", &builder.removals.clone()));
                let after = departed.into_iter().chain(self.of(&host.node.identity.name)).chain(stopped);
                builder.add(
                    Action::CloseFirewall { rules, sparing: newcomers.clone() },
                    &host.node.identity,
                    Some(host.target),
                    after,
                );
            }
        }
    }
}
