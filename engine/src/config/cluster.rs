//! The settings that concern the whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::num::NonZeroU8;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Serialize;
use url::Url;

use super::proxy::Proxy;
use super::talos::{Management, Talos};
use super::tuning::Api;
use crate::types::destination::Hostname;
use crate::types::names::{ClusterId, ClusterName, DistributionKind, NodeName};
use crate::types::secret::SecretRef;
use crate::types::version::Version;

pub const DEFAULT_API_PORT: u16 = 6443;

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub name: ClusterName,
    /// A saved plan knows it by the distribution's own table.
    #[serde(skip)]
    pub distribution: DistributionKind,
    /// No node's is newer.
    pub version: Version,
    pub endpoint: Option<Endpoint>,
    pub tls_sans: BTreeSet<String>,
    pub disable: BTreeSet<String>,
    pub network: Network,
    pub registries: BTreeMap<String, Registry>,
    pub token: Option<SecretRef>,
    /// The cluster, built by another tool, whose nodes may be adopted.
    pub imported: Option<ClusterId>,
    pub snapshots: Snapshots,
    pub api: Api,
    /// A field that is left out while unset keeps older saved plans valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos: Option<Talos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub management: Option<Management>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeadm: Option<Kubeadm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vip: Option<Vip>,
    /// Absent if it is the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
}

/// An address for the API that one healthy server holds at a time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Vip {
    pub address: Ipv4Addr,
    /// VRRP's number for it, which must be unique on its network.
    pub id: NonZeroU8,
}

#[derive(Clone, Debug, Serialize)]
pub struct Kubeadm {
    pub image_repository: Option<String>,
    /// Each names its `kind`.
    pub patches: Vec<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshots {
    /// In cron's form, or "off".
    pub schedule: Option<String>,
    pub retention: Option<u32>,
    pub s3: Option<Bucket>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Bucket {
    pub name: String,
    /// It starts with `http://` if it has no TLS.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub folder: Option<String>,
    pub keys: Option<(SecretRef, SecretRef)>,
}

impl Cluster {
    /// containerd uses the mirrors of `*` only for a registry of which it has no settings, so one that has some repeats them.
    pub fn mirrors_of<'a>(&'a self, name: &str, registry: &'a Registry) -> &'a [String] {
        &self.mirroring(name, registry).mirrors
    }

    /// The registry whose `mirrors` and `rewrite` hold for this one.
    pub fn mirroring<'a>(&'a self, name: &str, registry: &'a Registry) -> &'a Registry {
        let is_named = |url: &String| url.split('/').nth(2).is_some_and(|host| host.eq_ignore_ascii_case(name));
        let any = self.registries.get("*").filter(|_| registry.has_settings() && registry.mirrors.is_empty());
        any.filter(|any| !any.mirrors.iter().any(is_named)).unwrap_or(registry)
    }

    pub fn api_port(&self) -> u16 {
        self.api_port.unwrap_or(DEFAULT_API_PORT)
    }

    /// What a provider calls a node's machine.
    pub fn machine_name(&self, node: &NodeName) -> String {
        format!("{}-{node}", self.name)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Registry {
    pub mirrors: Vec<String>,
    pub login: Option<(String, SecretRef)>,
    /// A path on the nodes.
    pub ca_file: Option<String>,
    pub insecure: bool,
    /// For each regular expression, the name that the mirrors have for an image that matches it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rewrite: BTreeMap<String, String>,
    /// In PEM. It excludes `ca_file`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<String>,
    /// A certificate in PEM, and its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<(String, SecretRef)>,
}

impl Registry {
    fn has_settings(&self) -> bool {
        let has_tls = self.ca_file.is_some() || self.authority.is_some() || self.client.is_some() || self.insecure;
        self.login.is_some() || has_tls
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Endpoint {
    pub host: Hostname,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    /// One network, or one of each family. The first is the primary.
    pub pod_cidrs: Vec<IpNet>,
    pub service_cidrs: Vec<IpNet>,
    pub cni: Cni,
    /// If there are any, firewalls admit these instead of each node's own address.
    pub node_cidrs: Vec<IpNet>,
    pub api_sources: Vec<IpNet>,
}

impl Network {
    /// The pods' and the services' networks, each with its key in the file.
    pub fn internal(&self) -> impl Iterator<Item = (&'static str, IpNet)> {
        self.pod_cidrs
            .iter()
            .map(|&cidr| ("pod_cidr", cidr))
            .chain(self.service_cidrs.iter().map(|&cidr| ("service_cidr", cidr)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Cni {
    Flannel,
    Cilium { version: Option<String> },
    None,
}

/// Where releases come from.
#[derive(Clone, Debug, Serialize)]
pub struct Artifacts {
    pub origin: Origin,
    /// Whether image archives go to the hosts too. If unset, those that a folder holds do.
    pub images: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Origin {
    Upstream,
    Mirror(#[serde(serialize_with = "as_text")] Url),
    Folder(PathBuf),
}

fn as_text<S: serde::Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(url)
}
