//! What the cluster file asks for, with every default filled in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::document::Configuration;
use crate::firewall::Opening;
use crate::names::{ClusterName, HostKey, Identity, NodeName, Role, Zone};
use crate::reach::{Credentials, Host, Reach};
use crate::secret::SecretRef;
use crate::version::Version;

#[derive(Clone, Debug)]
pub struct Desired {
    pub cluster: Cluster,
    pub rollout: Rollout,
    pub artifacts: Artifacts,
    pub nodes: BTreeMap<NodeName, Node>,
    /// For logging in to a node that has left the file.
    pub default_credentials: BTreeMap<Role, Credentials>,
    pub warnings: Vec<String>,
}

impl Desired {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(move |node| node.identity.role == role)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub name: ClusterName,
    pub version: Version,
    pub endpoint: Option<Endpoint>,
    pub tls_sans: BTreeSet<String>,
    pub disable: BTreeSet<String>,
    pub network: Network,
}

#[derive(Clone, Debug, Serialize)]
pub struct Endpoint {
    pub host: Host,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    pub pod_cidr: IpNet,
    pub service_cidr: IpNet,
    pub cni: Cni,
    /// If there are any, firewalls admit these instead of each node's own address.
    pub node_cidrs: Vec<IpNet>,
    pub api_sources: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Cni {
    Flannel,
    None,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rollout {
    /// How many agents may be out at once; at least 1.
    pub max_unavailable: usize,
    pub drain_timeout: Duration,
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

#[derive(Clone, Debug)]
pub struct Node {
    pub identity: Identity,
    pub reach: Reach,
    /// The key of `reach`'s destination.
    pub host: HostKey,
    pub zone: Option<Zone>,
    pub protect: bool,
    pub skip: bool,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    pub settings: Settings,
    pub setup: Setup,
}

/// A node's settings for its distribution, as the file gives them.
pub type Settings = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Text(String),
    Integer(i64),
    Boolean(bool),
    Secret(SecretRef),
    List(Vec<Setting>),
}

/// What a distribution makes of a node's settings.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Setup {
    pub configuration: Configuration,
    pub openings: Vec<Opening>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => write!(f, "{}:{:?}", self.key, self.effect),
            value => write!(f, "{}={value}:{:?}", self.key, self.effect),
        }
    }
}
