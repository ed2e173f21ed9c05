//! Opens each firewall to the node's peers before they come, and closes it after they have gone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::builder::{Builder, Index};
use super::survey::Survey;
use crate::desired::Node;
use crate::firewall::{Opening, Rule};
use crate::names::{NodeName, Role};
use crate::observed::{Firewall, Machine};
use crate::operation::{Action, Target};
use crate::words;

pub struct Firewalls {
    opened: BTreeMap<NodeName, Index>,
    /// The openings on servers that are already in the cluster. Every join waits for them.
    pub of_servers: Vec<Index>,
    peers: Vec<(IpAddr, Role)>,
}

struct Guarded<'a> {
    node: &'a Node,
    machine: &'a Machine,
    target: &'a Target,
    firewall: &'a Firewall,
    is_resident: bool,
}

fn guarded<'a>(survey: &'a Survey<'_>) -> impl Iterator<Item = Guarded<'a>> {
    let residents = survey.residents.iter().map(|it| (it.node, it.machine, &it.target, true));
    let arrivals = survey.arrivals.iter().map(|it| (it.node, it.machine, &it.target, false));
    residents.chain(arrivals).filter_map(|(node, machine, target, is_resident)| {
        Some(Guarded { node, machine, target, firewall: machine.firewall.as_ref()?, is_resident })
    })
}

impl Guarded<'_> {
    fn rules_for(&self, peers: &[(IpAddr, Role)]) -> BTreeSet<Rule> {
        let others = || peers.iter().filter(|(address, _)| Some(*address) != self.machine.address);
        let rule = |port, address: &IpAddr| Rule { port: Some(port), source: (*address).into() };
        let mut rules = BTreeSet::new();
        for opening in &self.node.setup.openings {
            match *opening {
                Opening::Fixed(rule) => _ = rules.insert(rule),
                Opening::FromNodes(port) => rules.extend(others().map(|(address, _)| rule(port, address))),
                Opening::FromServers(port) => {
                    rules.extend(
                        others().filter(|(_, role)| *role == Role::Server).map(|(address, _)| rule(port, address)),
                    );
                }
            }
        }
        rules
    }
}

/// Where the cluster last knew these nodes to be.
fn recorded<'a>(survey: &Survey<'_>, names: impl Iterator<Item = &'a NodeName>) -> Vec<(IpAddr, Role)> {
    let records = names.filter_map(|name| survey.view()?.records.get(name));
    records.filter_map(|record| Some((record.address?, record.identity.role))).collect()
}

impl Firewalls {
    pub fn open(survey: &Survey<'_>, builder: &mut Builder) -> Self {
        let residents = survey.residents.iter().map(|it| (it.node, it.machine));
        let seen = residents.chain(survey.arrivals.iter().map(|it| (it.node, it.machine)));
        let mut peers: Vec<_> =
            seen.filter_map(|(node, machine)| Some((machine.address?, node.identity.role))).collect();
        let skipped = survey.desired.nodes.values().filter(|node| node.skip).map(|node| &node.identity.name);
        peers.extend(recorded(survey, skipped.chain(&builder.lingering)));

        let mut firewalls = Firewalls { opened: BTreeMap::new(), of_servers: Vec::new(), peers };
        let mut closed_servers = Vec::new();
        for host in guarded(survey) {
            let identity = &host.node.identity;
            let rules: Vec<Rule> = host.rules_for(&firewalls.peers).difference(&host.firewall.open).copied().collect();
            if !rules.is_empty() {
                let step = builder.add(Action::OpenFirewall { rules }, identity, Some(host.target), []);
                firewalls.opened.insert(identity.name.clone(), step);
                firewalls.of_servers.extend((host.is_resident && identity.role == Role::Server).then_some(step));
            }
            closed_servers.extend((identity.role == Role::Server).then_some(&identity.name));
        }
        let cluster = &survey.desired.cluster;
        if cluster.endpoint.is_some() && cluster.network.api_sources.is_empty() && !closed_servers.is_empty() {
            builder.warn(format!(
                "the firewall on {} admits only nodes to the API; if `endpoint` needs more, set `network.api_sources`",
                words::list(closed_servers, 5)
            ));
        }
        firewalls
    }

    pub fn of(&self, node: &NodeName) -> Vec<Index> {
        self.opened.get(node).copied().into_iter().collect()
    }

    pub fn close(mut self, survey: &Survey<'_>, builder: &mut Builder) {
        self.peers.extend(recorded(survey, builder.lingering.iter()));
        let mut departed = None;
        for host in guarded(survey) {
            let rules: Vec<Rule> = host.firewall.ours.difference(&host.rules_for(&self.peers)).copied().collect();
            if !rules.is_empty() {
                let departed = *departed.get_or_insert_with(|| builder.gather("left", &builder.departures.clone()));
                let after = departed.into_iter().chain(self.of(&host.node.identity.name));
                builder.add(Action::CloseFirewall { rules }, &host.node.identity, Some(host.target), after);
            }
        }
    }
}
