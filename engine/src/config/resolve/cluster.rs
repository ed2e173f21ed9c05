//! The tables that concern the whole cluster.

use std::collections::BTreeSet;
use std::net::IpAddr;

use url::Url;

use super::distribution::parse_version;
use super::reader::Reader;
use crate::config::cluster::{Artifacts, Cluster, DEFAULT_API_PORT, Endpoint, Origin};
use crate::config::load::tree::Item;
use crate::config::schema;
use crate::types::destination::{Destination, Hostname};
use crate::types::names::{ClusterId, DistributionKind, is_dns_name};
use crate::types::words;

pub fn cluster(root: &Item, kind: DistributionKind, reader: &mut Reader<'_>) -> Option<Cluster> {
    let item = root.table_at("cluster");
    let spec: schema::Cluster = reader.typed(&item);
    reader.require(&item, "[cluster]", "name", "homelab");
    reader.require(&item, "[cluster]", "version", "v1.34.3+k3s1");
    let name = reader.optional(&item, "name", spec.name, str::parse);
    let version = reader.optional(&item, "version", spec.version, |text| parse_version(kind, text));
    let talos = (kind == DistributionKind::Talos).then(|| super::talos::talos(root, reader));
    let endpoint = reader.optional(&item, "endpoint", spec.endpoint, endpoint);
    let mut tls_sans: BTreeSet<_> = reader.each(&item, "tls_sans", spec.tls_sans, certificate_name);
    let disable = reader.each(&item, "disable", spec.disable, |text| {
        let name = text.to_lowercase();
        is_dns_name(&name, 253).then_some(name).ok_or("name one packaged component, such as \"traefik\"")
    });
    warn_of_misspelt_components(item.near("disable"), reader);
    let network = super::network::network(&root.table_at("network"), reader);
    let vip = super::vip::vip(&item, (spec.vip, spec.vip_id), network.as_ref(), reader);
    tls_sans.extend(vip.map(|vip| vip.address.to_string()));
    let endpoint = endpoint.or(vip.map(|vip| Endpoint { host: IpAddr::from(vip.address).into(), port: None }));
    let api_port = reader.optional(&item, "api_port", spec.api_port.map(|port| port.to_string()), api_port);
    let api_port = api_port.filter(|port| *port != DEFAULT_API_PORT);
    let endpoint = endpoint.map(|Endpoint { host, port }| Endpoint { host, port: port.or(api_port) });
    let proxy = super::proxy::proxy(root, reader);
    let registries = super::registries::registries(&root.table_at("registries"), reader);
    let token = spec.token.and_then(|secret| reader.secret(item.near("token"), secret));
    let imported = reader.optional(&item, "imported", spec.imported, |text| {
        let is_id = text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit());
        is_id.then(|| ClusterId::new(text.to_lowercase())).ok_or("keep it as `clusterplan import` wrote it")
    });
    let snapshots = super::upkeep::snapshots(root, reader);
    let cluster = Cluster {
        api_port,
        proxy: None,
        distribution: kind,
        kubeadm: (kind == DistributionKind::Kubeadm).then(|| super::kubeadm::kubeadm(root, reader)),
        api: super::api::api(root, reader),
        management: super::talos::management(root, reader),
        talos: talos.map_or(Some(None), |talos| talos.map(Some))?,
        vip,
        token,
        imported,
        snapshots,
        registries,
        name: name?,
        version: version?,
        endpoint,
        tls_sans,
        disable,
        network: network?,
    };
    Some(Cluster { proxy: proxy.map(|proxy| super::proxy::with_own_entries(proxy, &cluster)), ..cluster })
}

/// K3s takes the next port too.
fn api_port(text: &str) -> Result<u16, &'static str> {
    match text.parse().map_err(|_| "write a number from 1 to 65534")? {
        0 | u16::MAX => Err("write a number from 1 to 65534"),
        21 | 22 | 2378..=2382 | 6444 | 10247..=10259 => {
            Err("SSH, etcd or another part of Kubernetes needs that port, or the next")
        }
        30_000..=32_767 => Err("Services take their node ports from 30000 to 32767; choose another"),
        port => Ok(port),
    }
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
    match text.strip_prefix("*.").unwrap_or(&text).parse::<Hostname>() {
        Ok(_) if text.starts_with('*') => Ok(text),
        Ok(host) => Ok(host.as_str().to_owned()),
        Err(_) => Err("write a DNS name or an address, without a port"),
    }
}

pub fn artifacts(root: &Item, reader: &mut Reader<'_>) -> Artifacts {
    let item = root.table_at("artifacts");
    let spec: schema::Artifacts = reader.typed(&item);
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

/// K3s takes any name, since a manifest of the user's own can be disabled too.
fn warn_of_misspelt_components(list: &Item, reader: &mut Reader<'_>) {
    const PACKAGED: [&str; 6] = ["coredns", "servicelb", "traefik", "local-storage", "metrics-server", "runtimes"];
    for item in list.elements() {
        let name = item.text().unwrap_or_default().trim().to_lowercase();
        if let Some(meant) = words::nearest(&name, PACKAGED).filter(|meant| *meant != name) {
            reader.problems.warning(item.at, format!("K3s packages no `{name}`"), format!("did you mean `{meant}`?"));
        }
    }
}
