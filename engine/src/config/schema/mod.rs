//! The cluster file's keys. These types give both the JSON Schema and the check of a file's shape.
//!
//! Every key is optional here, because an include or `[defaults]` may supply it.

mod deployed;

mod kubeadm;
mod talos;

mod tuning;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;

pub(crate) use deployed::{Chart, Deployed, MadeSecret, Stack};
pub(crate) use kubeadm::Kubeadm;
pub(crate) use talos::{Management, Talos, TalosApiAccess, TalosNode};
pub(crate) use tuning::{Api, HostFile, Tuning};
pub use values::Secret;
pub(crate) use values::{Document, Element, Scalar, Setting, Texts};

/// The cluster file's JSON Schema. `providers` are the built-in ones, each with the schema of its table.
pub fn schema(providers: &[(&str, serde_json::Value)]) -> serde_json::Value {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value();
    for name in ["Node", "Pool", "Defaults"] {
        let table = &mut schema["definitions"][name];
        table["additionalProperties"] =
            serde_json::json!({ "type": "object", "description": "A plugin's settings, under its name." });
        providers.iter().for_each(|(name, settings)| table["properties"][name] = settings.clone());
    }
    schema
}

/// A Kubernetes cluster, for clusterplan.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(title = "clusterplan cluster file", deny_unknown_fields)]
pub struct File {
    /// TOML or JSON files that are merged beneath this one. A later file wins over an earlier one.
    pub include: Option<Vec<String>>,
    pub cluster: Option<Cluster>,
    pub kubeadm: Option<Kubeadm>,
    pub talos: Option<Talos>,
    pub management: Option<Management>,
    pub network: Option<Network>,
    pub api: Option<Api>,
    pub rollout: Option<Rollout>,
    pub snapshots: Option<Snapshots>,
    pub remediation: Option<Remediation>,
    pub artifacts: Option<Artifacts>,
    pub proxy: Option<Proxy>,
    /// Container registries by name, such as "docker.io".
    pub registries: Option<BTreeMap<String, Registry>>,
    pub defaults: Option<Defaults>,
    /// Nodes by name.
    pub nodes: Option<BTreeMap<String, Node>>,
    /// Groups of nodes that are alike.
    pub pools: Option<BTreeMap<String, Pool>>,
    /// Manifests that are applied, and pruned, together.
    pub stacks: Option<BTreeMap<String, Stack>>,
    /// Helm charts, by the name of their release.
    pub charts: Option<BTreeMap<String, Chart>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Cluster {
    /// The cluster's name. It cannot change.
    pub name: Option<String>,
    /// "k3s" by default, "kubeadm" or "talos". It cannot change.
    #[schemars(extend("examples" = ["k3s", "kubeadm", "talos"]))]
    pub distribution: Option<String>,
    /// An exact K3s release, such as "v1.34.3+k3s1". For kubeadm and Talos, one of Kubernetes, such as "v1.34.3".
    pub version: Option<String>,
    /// A load balancer or virtual address in front of the servers, as HOST or HOST:PORT.
    pub endpoint: Option<String>,
    /// The port of the servers' API; 6443 by default. It cannot change.
    pub api_port: Option<u32>,
    /// A free IPv4 address in the servers' network, which follows a healthy server. It is the default `endpoint`.
    pub vip: Option<String>,
    /// VRRP's id for `vip`, from 1 to 255. By default, the address's last number.
    pub vip_id: Option<u32>,
    /// More names and addresses for the API's certificate.
    pub tls_sans: Option<Vec<String>>,
    /// Packaged components to leave out, such as "traefik".
    pub disable: Option<Vec<String>>,
    /// The servers' token; a random one by default. Changing it rotates it.
    pub token: Option<Secret>,
    /// Written by `clusterplan import`: the cluster whose nodes may be adopted.
    pub imported: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Network {
    /// The pods' network; "10.42.0.0/16" by default. It cannot change.
    pub pod_cidr: Option<Texts>,
    /// The services' network; "10.43.0.0/16" by default. It cannot change.
    pub service_cidr: Option<Texts>,
    /// "flannel" by default, "cilium", or "none" to bring your own. It cannot change.
    #[schemars(extend("examples" = ["flannel", "cilium", "none"]))]
    pub cni: Option<String>,
    /// The version of Cilium's chart.
    pub cilium_version: Option<String>,
    /// Networks that hold the nodes. Firewalls admit these instead of each node's address.
    pub node_cidrs: Option<Vec<String>>,
    /// Networks, besides the nodes, that the servers' firewalls let reach the API.
    pub api_sources: Option<Vec<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Rollout {
    /// How many agents may be out at once: a number (1 by default) or a share, such as "25%".
    pub max_unavailable: Option<Amount>,
    /// How long a drain may take, such as "90s" or "10m"; "5m" by default.
    pub drain_timeout: Option<String>,
    /// Which restarts a node is drained for: "minor" upgrades (the default), "always" or "never".
    pub drain: Option<String>,
    /// What a drain does about a pod with an emptyDir: "evict" (the default) or "block".
    pub empty_dirs: Option<String>,
    /// What a drain does about a pod with no controller: "keep" (the default), "evict" or "block".
    pub unmanaged_pods: Option<String>,
    /// A command that must pass before each node is disrupted. It runs on this machine.
    pub check: Option<Command>,
    /// How long `check` is tried; "30m" by default.
    pub check_timeout: Option<String>,
    /// Workloads that no plan may take down without --allow-downtime, as NAMESPACE/NAME, such as "shop/*".
    pub keep_up: Option<Vec<String>>,
}

/// A line for `sh`, or a program and its arguments.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Command {
    Line(String),
    Words(Vec<String>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Snapshots {
    /// In cron's form, or "off". K3s's default is every 12 hours.
    pub schedule: Option<String>,
    /// How many scheduled snapshots each server keeps. K3s's default is 5.
    pub retention: Option<i64>,
    pub s3: Option<Bucket>,
}

/// Where snapshots are uploaded to.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Bucket {
    pub bucket: Option<String>,
    /// HOST or HOST:PORT, after http:// if it has no TLS. Amazon's by default.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub folder: Option<String>,
    pub access_key: Option<Secret>,
    pub secret_key: Option<Secret>,
}

/// Replace a provider's machine whose node stays unhealthy.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Remediation {
    /// How long the node must have been unhealthy, such as "10m".
    pub after: Option<String>,
    /// How often a replacement that fails within an hour is replaced in turn; 2 by default.
    pub max_retries: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Amount {
    Number(i64),
    Text(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Artifacts {
    /// A URL that serves releases as their own site does.
    pub mirror: Option<String>,
    /// A local folder that holds releases in the same layout.
    pub folder: Option<String>,
    /// Whether to put the release's image archive on each host. By default, only if `folder` holds one.
    pub images: Option<bool>,
}

/// The web proxy through which the nodes reach registries and repositories.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Proxy {
    /// The proxy's URL, for requests without TLS.
    pub http: Option<String>,
    /// The proxy's URL, for requests with TLS. By default, `http`.
    pub https: Option<String>,
    /// Names, domains, addresses and networks to reach directly, besides the cluster's own.
    pub no_proxy: Option<Texts>,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

/// Settings for every node.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Defaults {
    #[serde(flatten)]
    pub all: Node,
    /// Settings for every server.
    pub server: Option<Node>,
    /// Settings for every agent.
    pub agent: Option<Node>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Pool {
    #[serde(flatten)]
    pub shared: Node,
    /// A list of hosts, each named POOL-HOST, or a table of nodes by name.
    pub hosts: Option<Hosts>,
    /// How many machines the provider makes, each named POOL-NUMBER.
    pub count: Option<i64>,
    /// The zones over which those machines are spread.
    pub zones: Option<Vec<String>>,
    /// Members that leave, by name. Lower `count` too, or others take their place.
    pub without: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Hosts {
    Listed(Vec<String>),
    Named(BTreeMap<String, Node>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Node {
    /// "server" or "agent".
    #[schemars(extend("examples" = ["server", "agent"]))]
    pub role: Option<String>,
    /// For a server that runs only "etcd", or only the "control-plane". It cannot change.
    #[schemars(extend("examples" = ["etcd", "control-plane"]))]
    pub only: Option<String>,
    /// An address, DNS name or ssh_config alias; also USER@HOST:PORT.
    pub host: Option<String>,
    /// What makes the machine exist. "native", the default, is one that is already there; or "lima", "libvirt",
    /// "proxmox", "metal3" or a plugin.
    #[schemars(extend("examples" = ["native", "lima", "metal3"]))]
    pub provider: Option<String>,
    /// The node's former name, to rename it. That stays its name in Kubernetes.
    pub was: Option<String>,
    /// The name in Kubernetes, if it is not the node's key.
    pub node_name: Option<String>,
    /// Where that name comes from: "key" (the default), or the host's "hostname" or "fqdn".
    pub name_from: Option<String>,
    /// Where other nodes reach it: an address of each family, or subnets to choose from. `!` excludes one.
    pub address: Option<Texts>,
    /// The interface to choose that address from.
    pub interface: Option<String>,
    /// The one address at which a server's API listens, which must be the node's own. It cannot change.
    pub bind_address: Option<String>,
    /// The folder on the host that holds the node's data. It cannot change.
    pub data_dir: Option<String>,
    /// An older release than the cluster's, to hold the node back.
    pub version: Option<String>,
    /// The failure domain. Agents are taken out one zone at a time.
    pub zone: Option<String>,
    /// Never remove or wipe this node.
    pub protect: Option<bool>,
    /// Leave this node untouched, without failing the run.
    pub skip: Option<bool>,
    pub labels: Option<BTreeMap<String, Scalar>>,
    pub annotations: Option<BTreeMap<String, Scalar>>,
    /// Each as KEY=VALUE:EFFECT or KEY:EFFECT.
    pub taints: Option<Vec<String>>,
    pub ssh: Option<Ssh>,
    /// Any K3s setting that clusterplan does not own.
    #[schemars(extend("x-merge" = "k3s-settings"))]
    pub k3s: Option<BTreeMap<String, Setting>>,
    pub talos: Option<TalosNode>,
    #[serde(flatten)]
    pub system: HostSettings,
    #[serde(flatten)]
    pub tuning: Tuning,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct HostSettings {
    /// Packages to install, by the names that the host's package manager knows.
    pub packages: Option<Vec<String>>,
    /// Install and start iSCSI and NFS, as Longhorn needs them.
    pub longhorn: Option<bool>,
    /// Never suspend, even with the lid closed.
    pub keep_awake: Option<bool>,
    /// Where SELinux is on: "policy", the default, installs K3s's policy; "permissive" stops enforcing.
    pub selinux: Option<String>,
    /// Loaded now and at each boot.
    pub kernel_modules: Option<Vec<String>>,
    /// Set now and at each boot. Write each name in quotes.
    pub sysctls: Option<BTreeMap<String, Scalar>>,
    /// "containerd" by default, or "docker". It cannot change while the node is in the cluster.
    pub runtime: Option<String>,
    /// Put the node's address and its pods' traffic on a tailnet.
    pub tailscale: Option<Tailscale>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Tailscale {
    /// Used only if the host is not on the tailnet yet.
    pub auth_key: Option<Secret>,
    /// Advertise the node's pod network, and accept the routes of others.
    pub advertise_routes: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Registry {
    /// URLs to pull from instead.
    pub mirrors: Option<Vec<String>>,
    /// Regular expressions for an image's name, each with the name that the mirrors have for it.
    pub rewrite: Option<BTreeMap<String, String>>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// The path, on the nodes, of the certificate authority to trust.
    pub ca_file: Option<String>,
    /// A local file with that authority, in place of `ca_file`.
    pub ca: Option<String>,
    /// A local file with the certificate that the nodes show.
    pub client_certificate: Option<String>,
    /// That certificate's private key.
    pub client_key: Option<Secret>,
    /// Do not check the registry's certificate.
    pub insecure: Option<bool>,
}

/// What is not set here comes from ssh_config.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Ssh {
    pub user: Option<String>,
    pub port: Option<i64>,
    /// A private key file.
    pub key: Option<String>,
    /// An ssh_config file to use instead of ~/.ssh/config.
    pub config: Option<String>,
    /// A known_hosts file to use instead of ~/.ssh/known_hosts.
    pub known_hosts: Option<String>,
    /// Trust and record the key of a host that known_hosts lacks. A changed key is still refused.
    pub accept_new_host_keys: Option<bool>,
    /// The private key's passphrase.
    pub passphrase: Option<Secret>,
    pub sudo_password: Option<Secret>,
}
