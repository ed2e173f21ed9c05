//! Choosing, among a host's addresses, those at which other nodes reach it.

use ipnet::IpNet;

use super::cluster::Cluster;
use crate::types::addressing::{Addressing, Attachment, Candidate};

impl Addressing {
    pub fn choose(&self, candidates: &[Candidate], cluster: &Cluster) -> Result<Attachment, String> {
        let fits = |it: &&Candidate| {
            let address = it.address.addr();
            let filter = self.filters.iter().rev().find(|filter| filter.network.contains(&address));
            let is_named = filter.is_some_and(|filter| filter.sole_address().is_some());
            filter.map_or(self.filters.iter().all(|it| it.excludes), |filter| !filter.excludes)
                && self.interface.as_ref().is_none_or(|name| *name == it.interface)
                && cluster.network.internal().all(|(_, network)| !network.contains(&address))
                && (is_named || !may_float(it, candidates, cluster))
        };
        let of_family = |pods: &IpNet| {
            let family = if pods.addr().is_ipv4() { "IPv4" } else { "IPv6" };
            candidates.iter().filter(fits).find(|it| it.address.addr().is_ipv4() == pods.addr().is_ipv4()).ok_or_else(
                || {
                    let all = candidates.iter().map(|it| format!("{} on {}", it.address, it.interface));
                    format!(
                        "it has no lasting {family} address that fits `address` and `interface`, among {}",
                        crate::types::words::list(all, 8)
                    )
                },
            )
        };
        let chosen: Vec<&Candidate> = cluster.network.pod_cidrs.iter().map(of_family).collect::<Result<_, _>>()?;
        Ok(Attachment {
            addresses: chosen.iter().map(|it| it.address.addr()).collect(),
            interface: chosen.first().map(|it| it.interface.clone()),
        })
    }
}

/// kube-vip and keepalived add a lone address beside the host's own.
fn may_float(candidate: &Candidate, all: &[Candidate], cluster: &Cluster) -> bool {
    let address = candidate.address;
    let is_lone = address.prefix_len() == address.max_prefix_len() && address.addr().is_ipv4();
    let has_wider = all.iter().any(|it| it.address != address && it.address.contains(&address.addr()));
    let is_endpoint = cluster.endpoint.as_ref().is_some_and(|it| it.host == address.addr().into());
    candidate.is_passing || ((is_lone || is_endpoint) && has_wider)
}
