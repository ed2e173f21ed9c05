//! The API's virtual address.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU8;

use super::reader::Reader;
use super::roster::Declared;
use crate::config::cluster::{Network, Vip};
use crate::config::load::tree::Item;
use crate::config::node::Node;
use crate::types::destination::Hostname;
use crate::types::names::Role;
use crate::types::requirement::HostRequirement;

/// `item` is the table `[cluster]`.
pub fn vip(
    item: &Item,
    (address, id): (Option<String>, Option<u32>),
    network: Option<&Network>,
    reader: &mut Reader<'_>,
) -> Option<Vip> {
    let address = reader.optional(item, "vip", address, |text| parse(text, network));
    let chosen = id.and_then(|id| NonZeroU8::new(u8::try_from(id).ok()?));
    let at = item.near("vip_id").at;
    if id.is_some() && item.get("vip").is_none() {
        reader.problems.error(at, "`vip_id` has no effect", "set `vip`, or remove it");
    } else if id.is_some() && chosen.is_none() {
        reader.problems.error(at, "`vip_id` is no id of VRRP's", "write a number from 1 to 255");
    }
    let address = address?;
    Some(Vip { address, id: chosen.or(NonZeroU8::new(address.octets()[3])).unwrap_or(NonZeroU8::MAX) })
}

fn parse(text: &str, network: Option<&Network>) -> Result<Ipv4Addr, String> {
    let address = match text.parse() {
        Ok(IpAddr::V4(address)) => address,
        Ok(IpAddr::V6(_)) => return Err("only IPv4 is supported; put a load balancer of your own in `endpoint`".into()),
        Err(_) => {
            return Err("write one address, with no port or prefix length; a name for it goes in `endpoint`".into());
        }
    };
    if address.is_loopback() || address.is_multicast() || address.is_unspecified() || address.is_broadcast() {
        return Err("choose a free address in the servers' network".into());
    }
    let mut internal = network.into_iter().flat_map(Network::internal);
    match internal.find(|(_, cidr)| cidr.contains(&IpAddr::from(address))) {
        Some((key, _)) => Err(format!("it is inside `{key}`; choose a free address in the servers' network")),
        None => Ok(address),
    }
}

/// What the file alone shows to be wrong between the address and a node.
pub fn check_node(vip: Vip, node: &Node, declared: &Declared, reader: &mut Reader<'_>) {
    let (address, name) = (IpAddr::from(vip.address), &node.identity.name);
    let is_host = node.connection.place.native().is_some_and(|place| place.host == Hostname::from(address));
    let is_address = node.attachment.iter().any(|attachment| attachment.addresses.contains(&address));
    if is_host || is_address {
        let at = declared.item.near(if is_host { "host" } else { "address" }).at;
        let hint = "`vip` moves between the servers, so give it an address that no machine has";
        reader.problems.error(at, format!("{address} is both `vip` and the address of {name}"), hint);
    }
    if node.identity.role == Role::Server && node.needs.contains(&HostRequirement::Tailnet) {
        let message = "`vip` needs the servers on one Ethernet, and a tailnet is none";
        reader.problems.error(declared.item.near("tailscale").at, message, "remove one of the two");
    }
}
