//! firewalld and ufw: reading their rules, and spelling ours for the script that changes them.

use std::net::IpAddr;

use clusterplan_engine::config::Cluster;
use clusterplan_engine::observed::Firewall;
use clusterplan_engine::types::firewall::{Opening, Port, Rule};
use clusterplan_engine::types::names::Role;
use ipnet::IpNet;

use super::report::Report;

/// Defines the shell functions `open_rules` and `close_rules`.
pub const FUNCTIONS: &str = include_str!("scripts/firewall.sh");
const OURS: &str = "/var/lib/clusterplan/firewall";

pub fn read(report: &Report<'_>) -> Option<Firewall> {
    let open = match report.one("firewall")? {
        "ufw" => report.all("rule").iter().filter_map(|line| ufw_rule(line)).collect(),
        _ => report.all("rule").iter().flat_map(|line| firewalld_rules(line)).collect(),
    };
    Some(Firewall { open, ours: report.all(OURS).iter().filter_map(|line| line.parse().ok()).collect() })
}

/// One to a line, as the host keeps them.
pub fn lines(rules: &[Rule]) -> String {
    rules.iter().map(|rule| format!("{rule}\n")).collect()
}

fn source(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn ufw_rule(line: &str) -> Option<Rule> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let ["###", "tuple", "###", "allow", protocol, port, to, "any", from, "in", ..] = words[..] else { return None };
    let port = match (protocol, port, to) {
        ("any", "any", "224.0.0.18") => Some(Port::Vrrp),
        ("any", "any", "0.0.0.0/0" | "::/0") => None,
        (_, _, "0.0.0.0/0" | "::/0") => Some(Port::from_parts(port, protocol)?),
        _ => return None,
    };
    Some(Rule { port, source: source(from)? })
}

/// A line is a rich rule, or the sources of the trusted zone.
fn firewalld_rules(line: &str) -> Vec<Rule> {
    match line.split('"').collect::<Vec<_>>()[..] {
        ["rule family=", _, " source address=", from, " port port=", port, " protocol=", protocol, " accept"] => {
            let rule = Port::from_parts(port, protocol).zip(source(from));
            rule.map(|(port, source)| Rule { port: Some(port), source }).into_iter().collect()
        }
        ["rule family=", _, " source address=", from, " protocol value=", "112" | "vrrp", " accept"] => {
            source(from).map(|source| Rule { port: Some(Port::Vrrp), source }).into_iter().collect()
        }
        [trusted] => trusted.split_whitespace().filter_map(source).map(|source| Rule { port: None, source }).collect(),
        _ => Vec::new(),
    }
}

/// What any node lets in: its pods, `from_nodes`, and on a server etcd's peers and the API's clients.
pub fn openings(cluster: &Cluster, role: Role, from_nodes: Vec<Port>, api: Port) -> Vec<Opening> {
    let network = &cluster.network;
    let mut openings: Vec<Opening> =
        network.internal().map(|(_, source)| Opening::Fixed(Rule { port: None, source })).collect();
    let admit = |port, source: &IpNet| Opening::Fixed(Rule { port: Some(port), source: *source });
    for port in from_nodes {
        match network.node_cidrs.as_slice() {
            [] => openings.push(Opening::FromNodes(port)),
            networks => openings.extend(networks.iter().map(|source| admit(port, source))),
        }
    }
    if role == Role::Server {
        openings.extend([2379, 2380].map(|port| Opening::FromServers(Port::Tcp(port))));
        openings.extend(cluster.vip.map(|_| Opening::FromServers(Port::Vrrp)));
        openings.extend(network.api_sources.iter().map(|source| admit(api, source)));
    }
    openings
}
