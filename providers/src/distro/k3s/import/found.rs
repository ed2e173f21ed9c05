//! A K3s that another tool installed, in the cluster file's terms.

use std::collections::BTreeSet;
use std::net::IpAddr;

use clusterplan_engine::config::{Cluster, Cni, Node, Setting, Settings};
use clusterplan_engine::observed::Foreign;
use clusterplan_engine::types::failure::Failure;
use clusterplan_engine::types::names::{Role, ServerPart};
use clusterplan_engine::types::requirement::{HostRequirement, Software};
use clusterplan_engine::types::version::Version;
use clusterplan_engine::types::words::printable;
use ipnet::IpNet;

use super::arguments::{self, Arguments};
use crate::distro::k3s::keys::{self, Type};
use crate::distro::k3s::{config, layout};
use crate::kubernetes::certificates;
use crate::linux::{Edition, Report};
use crate::local::Secrets;

/// Its settings may hold secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Found {
    pub foreign: Foreign,
    pub version: Option<Version>,
    /// A digest of the files that the settings were read from.
    pub stamp: String,
    pub server: Option<String>,
    pub tls_sans: Vec<String>,
    pub disable: Vec<String>,
    pub pod_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    pub data_dir: Option<String>,
    pub api_port: Option<u16>,
    pub bind_address: Option<IpAddr>,
    pub has_flannel: bool,
    pub uses_docker: bool,
    pub labels: Vec<String>,
    pub taints: Vec<String>,
    /// What goes in its `k3s` table.
    pub settings: Settings,
}

/// These keys are ours, and what they say is kept in another way.
const SETTLED: [&str; 7] =
    ["token", "token-file", "agent-token", "agent-token-file", "cluster-init", "node-name", "with-node-id"];

const DEFAULTS: [(&str, &str); 5] = [
    ("config", layout::CONFIG),
    ("data-dir", layout::DEFAULT_DATA),
    ("https-listen-port", "6443"),
    ("write-kubeconfig", "/etc/rancher/k3s/k3s.yaml"),
    ("bind-address", "0.0.0.0"),
];

impl Found {
    /// Absent unless the host runs K3s as a node, from one of the usual units.
    pub fn read(report: &Report<'_>) -> Option<Self> {
        let (service, stamp) = (report.one("foreign-service")?, report.one("foreign-stamp")?.to_owned());
        let data = layout::data_on_host(report);
        let agent_file = |name| report.file(&format!("{data}/agent/{name}"));
        let mut foreign = Foreign {
            cluster_id: certificates::cluster_of(&agent_file("server-ca.crt")?)?,
            role: if service == layout::service(Role::Server) { Role::Server } else { Role::Agent },
            kube_name: certificates::node_in(&agent_file("client-kubelet.crt")?)?,
            only: None,
            obstacles: Vec::new(),
        };
        let mut given = arguments::read(report, service).unwrap_or_else(|obstacle| {
            foreign.obstacles.push(printable(&obstacle.cause));
            Arguments::new()
        });
        given.retain(|key, values| {
            !SETTLED.contains(&key.as_str())
                && !DEFAULTS.iter().any(|(name, default)| name == key && *values == [*default])
        });
        let is_left = |part: &ServerPart| {
            config::switches_of(*part).iter().all(|key| given.get(*key).is_some_and(|values| is_on(values)))
        };
        foreign.only = [ServerPart::Etcd, ServerPart::ControlPlane].into_iter().find(is_left);
        foreign.only.into_iter().flat_map(config::switches_of).for_each(|key| _ = given.remove(*key));
        let needs_data = foreign.role == Role::Server && foreign.only != Some(ServerPart::ControlPlane);
        if needs_data && report.one("etcd-data").or(report.one("sqlite")).is_none() {
            foreign
                .obstacles
                .push("it has neither embedded etcd nor SQLite, and an external datastore is not supported".into());
        }

        let has_flannel = given.get("flannel-backend").is_none_or(|values| *values != ["none"]);
        if !has_flannel {
            given.remove("flannel-backend");
            if !given.remove("disable-network-policy").is_some_and(|values| is_on(&values)) {
                foreign
                    .obstacles
                    .push("it has no flannel, yet K3s's network policy; set `disable-network-policy` first".into());
            }
        }
        // What is left in `given` is refused below.
        take(&mut given, "data-dir", |folder| (folder.trim_end_matches('/') == data).then_some(()));
        let is_server = foreign.role == Role::Server;
        let api_port = take(&mut given, "https-listen-port", |port| port.parse().ok().filter(|_| is_server));
        let bind_address = take(&mut given, "bind-address", |text| text.parse::<IpAddr>().ok().filter(|_| is_server));
        let mut list = |key| -> Vec<String> {
            let values = given.remove(key).unwrap_or_default();
            values
                .iter()
                .flat_map(|value| value.split(','))
                .map(|word| word.trim().to_owned())
                .filter(|word| !word.is_empty())
                .collect()
        };
        let mut networks = |key, default: &str| {
            let written = Some(list(key)).filter(|list| !list.is_empty()).unwrap_or(vec![default.into()]);
            written.iter().filter_map(|text| Some(text.parse::<IpNet>().ok()?.trunc())).collect()
        };
        let mut found = Found {
            pod_cidrs: networks("cluster-cidr", "10.42.0.0/16"),
            service_cidrs: networks("service-cidr", "10.43.0.0/16"),
            server: list("server").pop(),
            tls_sans: list("tls-san").iter().map(|name| name.to_lowercase()).collect(),
            disable: list("disable"),
            uses_docker: is_on(&list("docker")),
            labels: list("node-label"),
            taints: list("node-taint"),
            version: report.one("binary").and_then(|version| version.parse().ok()),
            settings: Settings::new(),
            data_dir: (data != layout::DEFAULT_DATA).then(|| data.to_owned()),
            bind_address: bind_address.filter(|address| !address.is_unspecified()),
            api_port,
            has_flannel,
            stamp,
            foreign,
        };
        given.into_iter().for_each(|(key, values)| found.add_setting(key, values));
        Some(found)
    }

    fn add_setting(&mut self, key: String, mut values: Vec<String>) {
        let setting = match keys::known(&key).map(|key| key.kind) {
            Some(Type::List) => Setting::List(values.into_iter().map(Setting::Text).collect()),
            // A switch that is off says nothing, unless it is on by default.
            Some(Type::Boolean) if !is_on(&values) && key != "tls-san-security" => return,
            Some(Type::Boolean) => Setting::Boolean(is_on(&values)),
            Some(Type::Integer) if let Some(Ok(number)) = values.last().map(|value| value.parse()) => {
                Setting::Integer(number)
            }
            None if values.len() > 1 => Setting::List(values.into_iter().map(Setting::Text).collect()),
            _ => Setting::Text(values.pop().unwrap_or_default()),
        };
        match keys::check(Some(self.foreign.role), self.version, &key, &setting) {
            Ok(()) => _ = self.settings.insert(key, setting),
            Err(_) if key.starts_with("datastore-") => {
                self.foreign.obstacles.push("it has an external datastore, which is not supported".into());
            }
            Err(_) => self.foreign.obstacles.push(format!("its setting `{}` is not supported", printable(&key))),
        }
        self.foreign.obstacles.dedup();
    }

    /// The `config.yaml` that we would write for these settings. `node` is as the file has it.
    pub fn as_config(
        &self,
        peers: &[Found],
        cluster: &Cluster,
        node: &Node,
        secrets: &Secrets,
    ) -> Result<String, Failure> {
        let (mut cluster, mut node) = (cluster.clone(), node.clone());
        let peers: Vec<_> = peers.iter().filter(|peer| peer.foreign.cluster_id == self.foreign.cluster_id).collect();
        cluster.tls_sans = shared(peers.iter().copied(), |peer| &peer.tls_sans);
        cluster.disable = shared(peers.iter().copied(), |peer| &peer.disable);
        (cluster.endpoint, cluster.snapshots, cluster.api) = Default::default();
        (node.tuning, node.addressing, node.attachment) = Default::default();
        (cluster.api_port, node.bind_address, node.data_dir) =
            (self.api_port, self.bind_address, self.data_dir.clone());
        cluster.network.cni = if self.has_flannel { Cni::Flannel } else { Cni::None };
        (cluster.network.pod_cidrs, cluster.network.service_cidrs) =
            (self.pod_cidrs.clone(), self.service_cidrs.clone());
        node.needs = self.uses_docker.then_some(HostRequirement::Software(Software::Docker)).into_iter().collect();

        // A value is written differently if the file holds it as a secret.
        let written = std::mem::replace(&mut node.settings, self.settings.clone());
        for (key, setting) in written {
            node.settings.entry(key).and_modify(|found| {
                if texts(found, secrets) == texts(&setting, secrets) {
                    *found = setting;
                }
            });
        }
        config::render(&cluster, &node, secrets, Edition::Present).map_err(|error| Failure::new(error.message))
    }
}

/// Servers share one certificate and one set of add-ons, so what any of them names holds for all.
pub fn shared<'a>(nodes: impl Iterator<Item = &'a Found>, list: fn(&Found) -> &Vec<String>) -> BTreeSet<String> {
    nodes.flat_map(list).cloned().collect()
}

/// Removes the key, if `parse` takes its value.
fn take<T>(given: &mut Arguments, key: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    parse(given.get(key)?.last()?).inspect(|_| _ = given.remove(key))
}

fn is_on(values: &[String]) -> bool {
    values.last().is_some_and(|value| ["true", "1", "t"].contains(&value.to_lowercase().as_str()))
}

fn texts(setting: &Setting, secrets: &Secrets) -> Vec<String> {
    match setting {
        Setting::Text(text) => vec![text.clone()],
        Setting::Integer(number) => vec![number.to_string()],
        Setting::Boolean(flag) => vec![flag.to_string()],
        Setting::Secret(secret) => secrets.reveal(secret).into_iter().collect(),
        Setting::List(entries) => entries.iter().flat_map(|entry| texts(entry, secrets)).collect(),
    }
}
