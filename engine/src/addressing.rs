//! Choosing, among a host's addresses, those at which other nodes reach it.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::desired::Cluster;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Addressing {
    pub interface: Option<String>,
    /// Empty admits all. Otherwise the last that holds an address decides.
    pub filters: Vec<Filter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Filter {
    pub network: IpNet,
    pub excludes: bool,
}

/// One of a host's addresses.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub interface: String,
    pub address: IpNet,
    /// The kernel calls it secondary, temporary or deprecated.
    pub is_passing: bool,
}

/// One address of each of the pod network's families.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub addresses: Vec<IpAddr>,
    pub interface: Option<String>,
}

impl Filter {
    fn sole_address(&self) -> Option<IpAddr> {
        (!self.excludes && self.network.prefix_len() == self.network.max_prefix_len()).then(|| self.network.addr())
    }
}

impl Addressing {
    /// As far as the file alone tells.
    pub fn explicit(&self) -> Option<Attachment> {
        let addresses: Vec<IpAddr> = self.filters.iter().map(Filter::sole_address).collect::<Option<_>>()?;
        (!addresses.is_empty()).then(|| Attachment { addresses, interface: self.interface.clone() })
    }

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
                        crate::words::list(all, 8)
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
