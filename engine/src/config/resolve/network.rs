//! The table `[network]`.

use ipnet::IpNet;

use super::reader::Reader;
use super::values::{address_or_network, cidr};
use crate::config::cluster::{Cni, Network};
use crate::config::load::tree::Item;
use crate::config::schema;

pub fn network(item: &Item, reader: &mut Reader<'_>) -> Option<Network> {
    let spec: schema::Network = reader.typed(item);
    let pods = networks(item, "pod_cidr", spec.pod_cidr, "10.42.0.0/16", reader);
    let services = networks(item, "service_cidr", spec.service_cidr, "10.43.0.0/16", reader);
    let version = reader.optional(item, "cilium_version", spec.cilium_version, |text| {
        let version = text.trim_start_matches('v');
        let is_exact = version.split('.').count() == 3 && version.split('.').all(|part| part.parse::<u16>().is_ok());
        is_exact.then(|| version.to_owned()).ok_or("name one exact release, such as \"1.18.2\"")
    });
    let cni = match reader.choice(item, "cni", spec.cni, ["flannel", "cilium", "none"]) {
        Some("cilium") => Cni::Cilium { version: version.clone() },
        Some("none") => Cni::None,
        _ => Cni::Flannel,
    };
    if version.is_some() && !matches!(cni, Cni::Cilium { .. }) {
        reader.problems.error(
            item.near("cilium_version").at,
            "`cilium_version` has no effect",
            "set `cni = \"cilium\"`, or remove it",
        );
    }
    let node_cidrs: Vec<IpNet> = reader.each(item, "node_cidrs", spec.node_cidrs, address_or_network);
    let api_sources = reader.each(item, "api_sources", spec.api_sources, address_or_network);
    let (pod_cidrs, service_cidrs) = (pods?, services?);

    let at = item.get("service_cidr").unwrap_or(item.near("pod_cidr")).at;
    if !pod_cidrs.iter().map(|cidr| cidr.addr().is_ipv4()).eq(service_cidrs.iter().map(|cidr| cidr.addr().is_ipv4())) {
        reader.problems.error(
            at,
            "`pod_cidr` and `service_cidr` differ in IPv4 and IPv6",
            "give both the same families, in the same order",
        );
    }
    for (pods, services) in pod_cidrs.iter().zip(&service_cidrs).filter(|(a, b)| a.contains(*b) || b.contains(*a)) {
        reader.problems.error(
            at,
            format!("`pod_cidr` {pods} and `service_cidr` {services} overlap"),
            "choose networks that share no address",
        );
    }
    Some(Network { pod_cidrs, service_cidrs, cni, node_cidrs, api_sources })
}

fn networks(
    item: &Item,
    key: &str,
    written: Option<schema::Texts>,
    default: &str,
    reader: &mut Reader<'_>,
) -> Option<Vec<IpNet>> {
    let text = written.map_or(default.into(), |written| written.into_list().join(","));
    reader.optional(item, key, Some(text), |text| {
        match text.split(',').map(|word| cidr(word.trim())).collect::<Result<Vec<_>, _>>()?[..] {
            [one] => Ok(vec![one]),
            [first, second] if first.addr().is_ipv4() != second.addr().is_ipv4() => Ok(vec![first, second]),
            _ => Err("write one network or, for dual stack, one of IPv4 and one of IPv6".to_owned()),
        }
    })
}
