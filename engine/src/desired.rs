//! What the cluster file asks for, with every default filled in.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::addressing::{Addressing, Attachment};
use crate::document::{Configuration, Documents};
use crate::firewall::Opening;
use crate::names::{ClusterId, ClusterName, HostKey, Identity, NodeName, Role, Zone};
use crate::need::Need;
use crate::provision::Provision;
use crate::reach::{Credentials, Host, Reach};
use crate::request::Request;
use crate::resolve::Distribution;
use crate::secret::{Fingerprint, FingerprintKey, SecretRef};
use crate::stacks::Stacks;
use crate::talos::{Management, Talos, TalosNode};
use crate::tuning::{Api, Tuning};
use crate::version::Version;

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
pub const POOL_LABEL: &str = "clusterplan/pool";

#[derive(Clone)]
pub struct Desired {
    pub cluster: Cluster,
    pub rollout: Rollout,
    pub remediation: Option<Remediation>,
    pub artifacts: Artifacts,
    pub nodes: BTreeMap<NodeName, Node>,
    /// For logging in to a node that has left the file.
    pub default_credentials: BTreeMap<Role, Credentials>,
    pub warnings: Vec<String>,
    /// Pools with a `count`. Their members are among `nodes` only once it is known which exist.
    pub pools: Vec<Pool>,
    pub stacks: Stacks,
    pub request: Request,
    /// The node that remediation replaces, and how many times in a row that makes.
    pub(crate) remedy: Option<(NodeName, u32)>,
    /// Set while `nodes` has a server that only covers for others.
    pub(crate) surge: Option<NodeName>,
    pub(crate) distribution: Arc<dyn Distribution>,
    pub(crate) server_settings: Settings,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub count: usize,
    pub zones: Vec<Zone>,
    pub template: Node,
}

impl Desired {
    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(move |node| node.identity.role == role)
    }

    pub fn key(&self) -> &FingerprintKey {
        self.distribution.key()
    }

    /// For planning without a network or another program.
    pub fn with_stacks_by_inputs(&self) -> Self {
        let stacks = self.stacks.iter().map(|(name, stack)| (name.clone(), stack.by_inputs(name)));
        Desired { stacks: stacks.collect(), ..self.clone() }
    }

    pub fn with_request(&self, request: Request) -> Cow<'_, Self> {
        if request == self.request { Cow::Borrowed(self) } else { Cow::Owned(Desired { request, ..self.clone() }) }
    }

    /// The oldest release that a server is to run. No agent's is newer.
    pub fn oldest_server_version(&self) -> Version {
        self.with_role(Role::Server).map(|server| server.version).min().unwrap_or(self.cluster.version)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Cluster {
    pub name: ClusterName,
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
}

#[derive(Clone, Debug, Serialize)]
pub struct Endpoint {
    pub host: Host,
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
            .map(|&it| ("pod_cidr", it))
            .chain(self.service_cidrs.iter().map(|&it| ("service_cidr", it)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Cni {
    Flannel,
    Cilium { version: Option<String> },
    None,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rollout {
    /// How many agents may be out at once; at least 1.
    pub max_unavailable: usize,
    pub drain: Drain,
    pub drain_timeout: Duration,
    /// Whether a pod with an emptyDir stops a drain.
    pub spares_empty_dirs: bool,
    pub unmanaged_pods: UnmanagedPods,
    /// A program and its arguments, which must succeed before a node is disrupted.
    pub check: Option<Vec<String>>,
    pub check_timeout: Duration,
}

/// Which restarts a node is drained for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Drain {
    Minor,
    Always,
    Never,
}

/// What a drain does about a pod that nothing would create again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum UnmanagedPods {
    /// Leaves it, unless its node leaves.
    Keep,
    Evict,
    Block,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Remediation {
    pub after: Duration,
    pub max_retries: u32,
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
    pub version: Version,
    pub zone: Option<Zone>,
    pub protect: bool,
    pub skip: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    pub naming: Naming,
    pub addressing: Option<Addressing>,
    /// What `addressing` comes to, as far as that is known.
    pub attachment: Option<Attachment>,
    pub tuning: Tuning,
    /// Present if a provider makes the machine.
    pub provision: Option<Provision>,
    pub needs: BTreeSet<Need>,
    pub tailnet_key: Option<SecretRef>,
    pub settings: Settings,
    pub talos: TalosNode,
    pub setup: Setup,
    /// Why `setup` could not be made again with the name and address that the machine gave.
    pub render_error: Option<String>,
}

/// Where a node's name in Kubernetes comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Naming {
    AsWritten,
    Hostname,
    Fqdn,
}

impl Node {
    /// Whether its machine is made with the node's configuration, and then joins by itself.
    pub fn joins_at_boot(&self) -> bool {
        self.provision.as_ref().is_some_and(|it| it.takes_boot_data)
    }

    /// Why it must not be installed on an empty machine.
    pub fn install_obstacle(&self) -> Option<&String> {
        self.render_error.as_ref().or(self.setup.system.as_ref().and_then(|system| system.disk_conflict.as_ref()))
    }

    /// The interface on which it reaches other nodes, if that is not left to the distribution.
    pub fn interface(&self) -> Option<&str> {
        self.needs
            .contains(&Need::Tailnet)
            .then_some("tailscale0")
            .or_else(|| self.attachment.as_ref()?.interface.as_deref())
            .or_else(|| self.addressing.as_ref()?.interface.as_deref())
            .or_else(|| self.provision.as_ref()?.interface.as_deref())
    }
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
    /// Those that change without a restart.
    pub files: Documents,
    pub openings: Vec<Opening>,
    /// Of the token that the file gives a server.
    pub token: Option<Fingerprint>,
    /// Present if the distribution is the machine's whole operating system, so that nothing is installed or staged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
}

#[derive(Clone, Debug, Serialize)]
pub struct System {
    pub version: Version,
    /// The documents that only a reboot puts to use.
    pub reboots_for: &'static [&'static str],
    /// The disk that joining installs it on.
    pub wipes: Option<String>,
    /// Why installing it might wipe another disk than that.
    #[serde(skip)]
    pub disk_conflict: Option<String>,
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
