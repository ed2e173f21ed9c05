//! A machine's addresses, from `talosctl get addresses`.

use std::net::{IpAddr, Ipv4Addr};

use clusterplan_engine::types::failure::Failure;
use ipnet::IpNet;
use serde_json::Value;

use super::talosctl::Call;

/// Each address, with the name of its link.
#[derive(Clone, Default)]
pub struct Addresses(Vec<(IpNet, String)>);

impl Addresses {
    /// `call` makes a call to the machine from these words.
    pub async fn of(call: impl FnOnce(&str) -> Call) -> Result<Self, Failure> {
        Ok(Self::parse(&call("get addresses").resources().await?))
    }

    fn parse(resources: &[Value]) -> Self {
        let entry = |spec: &Value| Some((spec["address"].as_str()?.parse().ok()?, spec["linkName"].as_str()?.into()));
        Addresses(resources.iter().filter_map(|resource| entry(&resource["spec"])).collect())
    }

    pub fn has(&self, address: Ipv4Addr) -> bool {
        self.0.iter().any(|(own, _)| own.addr() == address)
    }

    /// The link whose network has room for `vip`. Of several, it is the one on which the machine is reached.
    pub fn link_for(&self, vip: Ipv4Addr, reached_at: IpAddr) -> Option<&str> {
        let vip = IpAddr::from(vip);
        let fitting = self
            .0
            .iter()
            .filter(|(own, _)| own.contains(&vip) && ![own.addr(), own.network(), own.broadcast()].contains(&vip));
        fitting.max_by_key(|(own, _)| (own.addr() == reached_at, own.prefix_len())).map(|(_, link)| link.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chooses_the_link_by_its_network_and_never_by_the_virtual_address_itself() {
        let rows =
            [("192.0.2.10/32", "old"), ("192.0.2.11/24", "bond0"), ("192.0.2.12/25", "eth2"), ("10.0.0.2/8", "vlan")];
        let rows = rows.map(|(address, link)| serde_json::json!({ "spec": { "address": address, "linkName": link } }));
        let addresses = Addresses::parse(&rows);
        let link = |vip: &str| addresses.link_for(vip.parse().unwrap(), "192.0.2.11".parse().unwrap());
        assert_eq!(
            ["192.0.2.10", "10.1.1.1", "192.0.3.10", "192.0.2.255"].map(link),
            [Some("bond0"), Some("vlan"), None, None]
        );
    }
}
