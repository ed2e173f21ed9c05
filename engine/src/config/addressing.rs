//! Choosing, among a host's addresses, those at which other nodes reach it.

use ipnet::IpNet;

use super::cluster::Cluster;
use crate::types::addressing::{Addressing, Attachment, Candidate};
use crate::types::failure::Failure;
use crate::types::words;

impl Addressing {
    pub fn choose(&self, candidates: &[Candidate], cluster: &Cluster) -> Result<Attachment, Failure> {
        let fits = |candidate: &&Candidate| {
            let address = candidate.address.addr();
            let filter = self.filters.iter().rev().find(|filter| filter.network.contains(&address));
            let is_named = filter.is_some_and(|filter| filter.sole_address().is_some());
            filter.map_or(self.filters.iter().all(|filter| filter.excludes), |filter| !filter.excludes)
                && self.interface.as_ref().is_none_or(|name| *name == candidate.interface)
                && cluster.network.internal().all(|(_, network)| !network.contains(&address))
                && cluster.vip.is_none_or(|vip| address != vip.address)
                && (is_named || !may_float(candidate, candidates, cluster))
        };
        let of_family = |pods: &IpNet| {
            let family = if pods.addr().is_ipv4() { "IPv4" } else { "IPv6" };
            candidates
                .iter()
                .filter(fits)
                .find(|candidate| candidate.address.addr().is_ipv4() == pods.addr().is_ipv4())
                .ok_or_else(|| {
                    let all =
                        candidates.iter().map(|candidate| format!("{} on {}", candidate.address, candidate.interface));
                    format!(
                        "it has no lasting {family} address that fits `address` and `interface`, among {}",
                        words::list(all, 8)
                    )
                })
        };
        let chosen: Vec<&Candidate> = cluster.network.pod_cidrs.iter().map(of_family).collect::<Result<_, _>>()?;
        Ok(Attachment {
            addresses: chosen.iter().map(|candidate| candidate.address.addr()).collect(),
            interface: chosen.first().map(|candidate| candidate.interface.clone()),
        })
    }
}

/// kube-vip and keepalived add a lone address beside the host's own.
fn may_float(candidate: &Candidate, all: &[Candidate], cluster: &Cluster) -> bool {
    let address = candidate.address;
    let is_lone = address.prefix_len() == address.max_prefix_len() && address.addr().is_ipv4();
    let has_wider =
        all.iter().any(|candidate| candidate.address != address && candidate.address.contains(&address.addr()));
    let is_endpoint = cluster.endpoint.as_ref().is_some_and(|endpoint| endpoint.host == address.addr().into());
    candidate.is_transient || ((is_lone || is_endpoint) && has_wider)
}
