//! How a node's address is chosen.

use std::net::IpAddr;

use super::reader::Reader;
use super::values::address_or_network;
use crate::config::cluster::Cluster;
use crate::config::load::tree::Item;
use crate::config::schema::Texts;
use crate::types::addressing::{Addressing, Filter};
use crate::types::names::Role;

pub fn addressing(
    item: &Item,
    address: Option<Texts>,
    interface: Option<String>,
    cluster: Option<&Cluster>,
    reader: &mut Reader<'_>,
) -> Option<Addressing> {
    let interface = reader.optional(item, "interface", interface, |name| {
        let is_name =
            (1..16).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        is_name.then(|| name.to_owned()).ok_or("name one interface, such as \"eth1\"")
    });
    let filters = address.into_iter().flat_map(Texts::into_list).filter_map(|text| {
        reader.parse(item.near("address"), "`address`", &text, |text| {
            let network = address_or_network(text.trim_start_matches('!').trim().trim_matches(['[', ']']))?;
            let inside = cluster
                .and_then(|cluster| cluster.network.internal().find(|(_, internal)| internal.contains(&network)));
            match (text.starts_with('!'), inside) {
                (false, Some((key, _))) => Err(format!("it is inside `{key}`")),
                (excludes, _) => Ok(Filter { network, excludes }),
            }
        })
    });
    let addressing = Addressing { filters: filters.collect(), interface };
    let families =
        |addresses: &mut dyn Iterator<Item = IpAddr>| addresses.map(|address| address.is_ipv4()).collect::<Vec<_>>();
    if let Some((explicit, cluster)) = addressing.explicit().zip(cluster)
        && families(&mut explicit.addresses.into_iter())
            != families(&mut cluster.network.pod_cidrs.iter().map(|cidr| cidr.addr()))
    {
        reader.problems.error(
            item.near("address").at,
            "`address` does not match `pod_cidr`",
            "give one address of each of its families, in its order",
        );
    }
    (addressing != Addressing::default()).then_some(addressing)
}

pub fn bind_address(
    item: &Item,
    written: Option<String>,
    role: Option<Role>,
    cluster: Option<&Cluster>,
    reader: &mut Reader<'_>,
) -> Option<IpAddr> {
    let address = reader.optional(item, "bind_address", written, |text| match text.parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() => Ok(address),
        Ok(_) if role == Some(Role::Agent) => Err("remove it: only a server has an API"),
        Ok(_) if cluster.is_some_and(|cluster| cluster.vip.is_some()) => {
            Err("remove it: the API must listen at `cluster.vip` too")
        }
        Ok(address) if !address.is_loopback() => Ok(address),
        _ => Err("write the address at which other nodes reach this one"),
    });
    address.filter(|address| !address.is_unspecified())
}
