//! The keys that give VMs static addresses.

use std::net::{IpAddr, Ipv4Addr};

use clusterplan_engine::types::machine::StaticAddresses;
use ipnet::Ipv4Net;

fn network_of(addresses: &StaticAddresses) -> Ipv4Net {
    Ipv4Net::new(addresses.first, addresses.prefix_length).unwrap_or_default().trunc()
}

fn is_host_in(network: Ipv4Net, address: Ipv4Addr) -> bool {
    network.contains(&address)
        && ![network.network(), network.broadcast()].contains(&address)
        && !(address.is_loopback() || address.is_multicast())
}

/// Reads `FIRST[-LAST]/LENGTH`. A pool has a `count`. The error is a hint.
pub fn range(text: &str, count: Option<usize>) -> Result<StaticAddresses, String> {
    let form = match count {
        Some(_) => "write an IPv4 range with its prefix length, such as \"192.0.2.20-192.0.2.29/24\"",
        None => "write one IPv4 address with its prefix length, such as \"192.0.2.11/24\"",
    };
    let read = || {
        let (ends, length) = text.split_once('/')?;
        let (first, last) = ends.split_once('-').unwrap_or((ends, ends));
        Some(StaticAddresses {
            first: first.trim().parse().ok()?,
            last: last.trim().parse().ok()?,
            prefix_length: length.trim().parse().ok().filter(|length| (1..=30).contains(length))?,
            surge: None,
        })
    };
    let range = read().filter(|range| range.first <= range.last).ok_or(form)?;
    let (network, size) = (network_of(&range), (range.last.to_bits() - range.first.to_bits()) as usize + 1);
    match count {
        _ if !is_host_in(network, range.first) || !is_host_in(network, range.last) => {
            Err(format!("keep to the addresses that hosts in {network} can have"))
        }
        None if size > 1 => Err(form.into()),
        Some(count) if size < count => Err(format!("the pool needs {count} addresses, and this has {size}; {form}")),
        _ => Ok(range),
    }
}

/// Reads another address of the same network, such as the gateway's.
pub fn neighbour(text: &str, range: &StaticAddresses) -> Result<Ipv4Addr, String> {
    let network = network_of(range);
    let address = text.trim().parse().ok().filter(|address| is_host_in(network, *address) && !range.contains(*address));
    address.ok_or_else(|| format!("write an address in {network} that is no machine's, with no prefix length"))
}

pub fn name_servers(texts: &[String]) -> Result<Vec<IpAddr>, String> {
    texts.iter().map(|text| text.trim().parse().map_err(|_| "list addresses, such as [\"192.0.2.1\"]".into())).collect()
}
