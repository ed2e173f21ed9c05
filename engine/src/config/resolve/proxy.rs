//! The table `[proxy]`.

use std::net::IpAddr;

use url::Url;

use super::reader::Reader;
use super::values::address_or_network;
use crate::config::cluster::Cluster;
use crate::config::load::tree::Item;
use crate::config::proxy::Proxy;
use crate::config::schema;
use crate::types::destination::Hostname;

/// Where nodes are taken to be, unless `node_cidrs` says. 100.64.0.0/10 holds tailnets.
const PRIVATE_NETWORKS: [&str; 5] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];

/// Without the cluster's own entries of `no_proxy`.
pub fn proxy(root: &Item, reader: &mut Reader<'_>) -> Option<Proxy> {
    let item = root.get("proxy")?;
    let spec: schema::Proxy = reader.typed(item);
    if item.get("http").or(item.get("https")).is_none() {
        reader.require(item, "[proxy]", "http", "http://proxy.example.com:3128");
    }
    let http = reader.optional(item, "http", spec.http, url);
    let https = reader.optional(item, "https", spec.https, url);
    // People paste the variable's value, with its commas.
    let written = spec.no_proxy.map(|entries| entries.into_list().join(",")).unwrap_or_default();
    let entries = written.split([',', ' ', '\t', '\r', '\n']).filter(|text| !text.is_empty());
    let no_proxy = entries.filter_map(|text| reader.parse(item.near("no_proxy"), "entry of `no_proxy`", text, entry));
    let no_proxy = no_proxy.collect();
    let login = reader.login(item, spec.username, spec.password);
    Some(Proxy { https: https.or(http.clone())?, http, login, no_proxy })
}

pub fn with_own_entries(mut proxy: Proxy, cluster: &Cluster) -> Proxy {
    let node_cidrs = &cluster.network.node_cidrs;
    let entries = &mut proxy.no_proxy;
    entries.extend(["localhost", "127.0.0.1", "::1", ".svc"].map(String::from));
    entries.extend(cluster.network.internal().map(|(_, network)| network.to_string()));
    entries.extend(node_cidrs.iter().map(ToString::to_string));
    entries.extend(PRIVATE_NETWORKS.into_iter().filter(|_| node_cidrs.is_empty()).map(String::from));
    entries.extend(cluster.endpoint.iter().map(|endpoint| endpoint.host.as_str().to_owned()));
    entries.extend(cluster.vip.map(|vip| vip.address.to_string()));
    entries.sort();
    entries.dedup();
    proxy
}

fn url(text: &str) -> Result<String, &'static str> {
    const FORM: &str = "write a URL such as \"http://proxy.example.com:3128\"";
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(FORM)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("put its login in `username` and `password`");
    }
    let host: Hostname = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse().ok()).ok_or(FORM)?;
    // Without a port, curl would take 1080.
    let port = url.port_or_known_default().filter(|_| url.path() == "/" && url.query().is_none()).ok_or(FORM)?;
    Ok(format!("{}://{}:{port}", url.scheme(), host.bracketed()))
}

fn entry(text: &str) -> Result<String, String> {
    let text = text.to_lowercase();
    if text.contains('/') {
        return address_or_network(&text).map(|network| network.to_string()).map_err(|failure| failure.cause);
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(address.to_string());
    }
    // Few programs know the `*` of `*.example.com`.
    let text = text.strip_prefix('*').filter(|domain| domain.starts_with('.')).unwrap_or(&text);
    let host = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(text, |(host, _)| host);
    match host.strip_prefix('.').unwrap_or(host).parse::<Hostname>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("write a name, a domain such as \".example.com\", an address or a network".into()),
    }
}
