//! The K3s distribution: its settings and files, and the operations that make a machine a node.

mod access;
mod arguments;
mod artifacts;
mod certificates;
mod charts;
mod cluster;
mod config;
mod control_plane;
mod files;
mod import;
mod keys;
mod layout;
mod mask;
mod operations;
mod probe;
mod snapshots;
mod token;

use std::sync::Arc;

use clusterplan_engine::desired::{Cluster, Cni, Node, Setting, Settings, Setup};
use clusterplan_engine::firewall::{Opening, Port, Rule};
use clusterplan_engine::names::Role;
use clusterplan_engine::resolve::{Distribution, SettingError};
use clusterplan_engine::secret::FingerprintKey;
use clusterplan_engine::stacks::Chart;

pub use self::cluster::LiveCluster;
pub use self::import::Import;
use self::mask::Masker;
use crate::host::files::SharedLines;
use crate::kubernetes::API_PORT;
use crate::local::Secrets;

pub struct K3s {
    secrets: Arc<Secrets>,
    masker: Masker,
    shared_lines: SharedLines,
}

impl K3s {
    pub fn new(secrets: Arc<Secrets>, key: FingerprintKey) -> Self {
        K3s { secrets, masker: Masker::new(key), shared_lines: SharedLines::default() }
    }
}

impl Distribution for K3s {
    fn check(&self, role: Option<Role>, settings: &Settings) -> Vec<SettingError> {
        settings.iter().filter_map(|(key, setting)| keys::check(role, key, setting).err()).collect()
    }

    fn chart(&self, cluster: &Cluster, chart: &Chart) -> Result<Vec<serde_json::Value>, SettingError> {
        charts::objects(cluster, chart, &self.secrets)
    }

    fn key(&self) -> &FingerprintKey {
        &self.masker.key
    }

    fn set_up(&self, cluster: &Cluster, node: &Node, of_server: &Settings) -> Result<Setup, SettingError> {
        if node.joins_at_boot() {
            let hint = "use another, or set `distribution = \"talos\"` under [cluster]";
            return Err(SettingError::new("provider", "this provider is only for Talos", hint));
        }
        let role = node.identity.role;
        let config = config::render(cluster, node, &self.secrets)?;
        let files = self.shared_lines.mask(&files::render(cluster, node, &self.secrets)?, self.key());
        let token = cluster.token.as_ref().filter(|_| role == Role::Server).map(|secret| {
            let token = self
                .secrets
                .reveal(secret)
                .map_err(|cause| SettingError::lacking_secret("", "`cluster.token`", &cause))?;
            token::objection(&token).map_or(Ok(self.masker.fingerprint(&token)), |what| {
                Err(SettingError::new(
                    "",
                    format!("`cluster.token` {what}"),
                    "choose another, such as from `openssl rand -hex 32`",
                ))
            })
        });
        Ok(Setup {
            token: token.transpose()?,
            configuration: self.masker.desired(role, &config, files.restarting),
            files: files.live,
            system: None,
            openings: openings(cluster, role, of_server),
        })
    }
}

fn entries_of(setting: &Setting) -> &[Setting] {
    if let Setting::List(entries) = setting { entries } else { std::slice::from_ref(setting) }
}

fn texts_of<'a>(settings: &'a Settings, key: &str) -> Vec<&'a str> {
    let entries = settings.get(key).map_or(&[][..], entries_of);
    entries
        .iter()
        .filter_map(|entry| if let Setting::Text(text) = entry { Some(text.as_str()) } else { None })
        .collect()
}

fn openings(cluster: &Cluster, role: Role, of_server: &Settings) -> Vec<Opening> {
    let network = &cluster.network;
    let mut from_nodes = vec![Port::Tcp(10250)];
    match (&network.cni, texts_of(of_server, "flannel-backend").pop().unwrap_or("vxlan")) {
        (Cni::Flannel, "vxlan") => from_nodes.push(Port::Udp(8472)),
        (Cni::Flannel, "wireguard-native") => {
            from_nodes
                .extend(network.pod_cidrs.iter().map(|it| Port::Udp(if it.addr().is_ipv4() { 51820 } else { 51821 })));
        }
        (Cni::Cilium { .. }, _) => from_nodes.extend([Port::Udp(8472), Port::Tcp(4240)]),
        _ => {}
    }
    let shares_images = of_server.get("embedded-registry") == Some(&Setting::Boolean(true));
    from_nodes.extend(shares_images.then_some(Port::Tcp(5001)));
    from_nodes.extend((shares_images || role == Role::Server).then_some(Port::Tcp(API_PORT)));

    let mut openings: Vec<Opening> =
        network.internal().map(|(_, source)| Opening::Fixed(Rule { port: None, source })).collect();
    let admit = |port, source: &ipnet::IpNet| Opening::Fixed(Rule { port: Some(port), source: *source });
    for port in from_nodes {
        match network.node_cidrs.as_slice() {
            [] => openings.push(Opening::FromNodes(port)),
            networks => openings.extend(networks.iter().map(|source| admit(port, source))),
        }
    }
    if role == Role::Server {
        openings.extend([2379, 2380].map(|port| Opening::FromServers(Port::Tcp(port))));
        openings.extend(network.api_sources.iter().map(|source| admit(Port::Tcp(API_PORT), source)));
    }
    openings
}
