//! The tables that concern the whole cluster.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use url::Url;

use super::reader::Reader;
use crate::desired::{Artifacts, Cluster, Cni, Endpoint, Network, Origin, Rollout};
use crate::names::is_dns_name;
use crate::reach::{Destination, Host};
use crate::spec::tree::Item;
use crate::spec::{self, Amount};

fn table(root: &Item, key: &str) -> Item {
    root.get(key).cloned().unwrap_or(Item::table(root.at))
}

pub fn cluster(root: &Item, reader: &mut Reader<'_>) -> Option<Cluster> {
    let item = table(root, "cluster");
    let spec: spec::Cluster = item.read();
    reader.require(&item, "[cluster]", "name", "homelab");
    reader.require(&item, "[cluster]", "version", "v1.34.3+k3s1");
    let name = reader.optional(&item, "name", spec.name, str::parse);
    let version = reader.optional(&item, "version", spec.version, str::parse);
    let endpoint = reader.optional(&item, "endpoint", spec.endpoint, endpoint);
    let tls_sans = reader.each(&item, "tls_sans", spec.tls_sans, certificate_name);
    let disable = reader.each(&item, "disable", spec.disable, |text| {
        let name = text.to_lowercase();
        is_dns_name(&name, 253).then_some(name).ok_or("name one packaged component, such as \"traefik\"")
    });
    let network = network(&table(root, "network"), reader);
    Some(Cluster { name: name?, version: version?, endpoint, tls_sans, disable, network: network? })
}

fn endpoint(text: &str) -> Result<Endpoint, &'static str> {
    let text = text.to_lowercase();
    match text.trim_start_matches("https://").trim_end_matches('/').parse() {
        Ok(Destination { host, user: None, port }) => Ok(Endpoint { host, port }),
        _ => Err("write a DNS name or an address, with or without a port"),
    }
}

fn certificate_name(text: &str) -> Result<String, &'static str> {
    let text = text.to_lowercase();
    match text.strip_prefix("*.").unwrap_or(&text).parse::<Host>() {
        Ok(_) if text.starts_with('*') => Ok(text),
        Ok(host) => Ok(host.as_str().to_owned()),
        Err(_) => Err("write a DNS name or an address, without a port"),
    }
}

fn cidr(text: &str) -> Result<IpNet, String> {
    let network: IpNet = text.parse().map_err(|_| "write one network, such as \"10.42.0.0/16\"")?;
    match network == network.trunc() {
        true => Ok(network),
        false => Err(format!("the network starts at \"{}\"", network.trunc())),
    }
}

fn source(text: &str) -> Result<IpNet, String> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| cidr(text))
}

fn network(item: &Item, reader: &mut Reader<'_>) -> Option<Network> {
    let spec: spec::Network = item.read();
    let pods = reader.optional(item, "pod_cidr", spec.pod_cidr.or(Some("10.42.0.0/16".into())), cidr);
    let services = reader.optional(item, "service_cidr", spec.service_cidr.or(Some("10.43.0.0/16".into())), cidr);
    let cni = reader.optional(item, "cni", spec.cni, |text| match text.to_lowercase().as_str() {
        "flannel" => Ok(Cni::Flannel),
        "none" => Ok(Cni::None),
        "cilium" => Err("this release does not install Cilium: write \"none\", and install it yourself"),
        _ => Err("write \"flannel\" or \"none\""),
    });
    let node_cidrs: Vec<IpNet> = reader.each(item, "node_cidrs", spec.node_cidrs, source);
    let api_sources = reader.each(item, "api_sources", spec.api_sources, source);
    let (pod_cidr, service_cidr) = (pods?, services?);

    let at = item.get("service_cidr").unwrap_or(item.near("pod_cidr")).at;
    if pod_cidr.contains(&service_cidr) || service_cidr.contains(&pod_cidr) {
        let message = format!("`pod_cidr` {pod_cidr} and `service_cidr` {service_cidr} overlap");
        reader.problems.error(at, message, "choose networks that share no address");
    } else if pod_cidr.addr().is_ipv4() != service_cidr.addr().is_ipv4() {
        reader.problems.error(at, "`pod_cidr` and `service_cidr` mix IPv4 and IPv6", "use one kind for both");
    }
    Some(Network { pod_cidr, service_cidr, cni: cni.unwrap_or(Cni::Flannel), node_cidrs, api_sources })
}

pub fn rollout(root: &Item, agents: usize, reader: &mut Reader<'_>) -> Rollout {
    let item = table(root, "rollout");
    let spec: spec::Rollout = item.read();
    let amount = spec.max_unavailable.map(|amount| match amount {
        Amount::Number(number) => number.to_string(),
        Amount::Text(text) => text,
    });
    let max_unavailable = reader.optional(&item, "max_unavailable", amount, |text| {
        match (text.trim_end_matches('%').trim().parse::<usize>(), text.ends_with('%')) {
            (Ok(percent @ 1..=100), true) => Ok((agents * percent / 100).max(1)),
            (Ok(number @ 1..), false) => Ok(number),
            _ => Err("write a number from 1 up, or a share from \"1%\" to \"100%\""),
        }
    });
    let drain_timeout = reader.optional(&item, "drain_timeout", spec.drain_timeout, |text| {
        let duration = text.to_lowercase().parse::<jiff::SignedDuration>().ok();
        let within_limits = duration.filter(|duration| (1..=86_400).contains(&duration.as_secs()));
        within_limits
            .map(|duration| duration.unsigned_abs())
            .ok_or("write a time from \"1s\" to \"24h\", such as \"10m\"")
    });
    Rollout {
        max_unavailable: max_unavailable.unwrap_or(1),
        drain_timeout: drain_timeout.unwrap_or(Duration::from_secs(300)),
    }
}

pub fn artifacts(root: &Item, reader: &mut Reader<'_>) -> Artifacts {
    let item = table(root, "artifacts");
    let spec: spec::Artifacts = item.read();
    let mirror = reader.optional(&item, "mirror", spec.mirror, |text| {
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or("write an http or https URL")
    });
    let origin = match (mirror, reader.path(&item, "folder", spec.folder)) {
        (None, None) => Origin::Upstream,
        (Some(url), None) => Origin::Mirror(url),
        (mirror, Some(folder)) => {
            if mirror.is_some() {
                reader.problems.error(item.near("folder").at, "both `mirror` and `folder` are set", "keep one of them");
            }
            Origin::Folder(folder)
        }
    };
    Artifacts { origin, images: spec.images }
}
