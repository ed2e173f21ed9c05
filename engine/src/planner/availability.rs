//! Warns of servers that would fail together.

use std::collections::BTreeMap;

use crate::config::Node;

/// Says so if losing one zone or one physical machine would cost the quorum of three or more servers.
pub fn availability_warnings<'a>(nodes: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let servers: Vec<&Node> = nodes.filter(|node| node.identity.runs_etcd()).collect();
    let mut domains: BTreeMap<String, usize> = BTreeMap::new();
    for server in &servers {
        let site = server
            .connection
            .place
            .instance()
            .filter(|_| server.machine_spec.as_ref().is_some_and(|spec| spec.shares_hardware));
        let shared =
            server.zone.iter().map(|zone| format!("the zone {zone}")).chain(site.map(|instance| instance.site.key()));
        shared.for_each(|domain| *domains.entry(domain).or_default() += 1);
    }
    let fatal = domains.into_iter().filter(|(_, held)| servers.len() >= 3 && servers.len() - held <= servers.len() / 2);
    fatal
        .map(|(domain, held)| {
            format!("{domain} holds {held} of the {} servers, so losing it loses the quorum", servers.len())
        })
        .collect()
}
