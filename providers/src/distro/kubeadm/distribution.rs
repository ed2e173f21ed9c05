//! What kubeadm makes of the cluster file.

use std::sync::Arc;

use clusterplan_engine::config::tuning::Component;
use clusterplan_engine::config::{
    Cluster, Cni, Concern, Distribution, Finding, Flag, FormerRendering, Node, RenderedConfig, SettingError, Settings,
    SupportedKeys, Topic,
};
use clusterplan_engine::types::document::Configuration;
use clusterplan_engine::types::firewall::Port;
use clusterplan_engine::types::names::Role;
use clusterplan_engine::types::requirement::{HostRequirement, Software};
use clusterplan_engine::types::secret::FingerprintKey;
use clusterplan_engine::types::stacks::{Chart, Stacks};
use clusterplan_engine::types::version::Version;
use serde_json::Value;

use super::{configuration, files, probe};
use crate::kubernetes::charts;
use crate::linux::files::SharedLines;
use crate::linux::{Edition, firewall};
use crate::local::Secrets;

pub struct Kubeadm {
    secrets: Arc<Secrets>,
    chart_secrets: Arc<Secrets>,
    key: FingerprintKey,
    shared_lines: SharedLines,
}

impl Kubeadm {
    pub fn new(secrets: Arc<Secrets>, key: FingerprintKey) -> Self {
        Kubeadm { chart_secrets: Arc::clone(&secrets), secrets, key, shared_lines: SharedLines::default() }
    }

    pub fn with_chart_secrets(self, chart_secrets: Arc<Secrets>) -> Self {
        Kubeadm { chart_secrets, ..self }
    }
}

const KEYS: SupportedKeys = SupportedKeys {
    file: &[
        "cluster.endpoint",
        "cluster.api_port",
        "cluster.vip",
        "cluster.vip_id",
        "cluster.tls_sans",
        "cluster.imported",
        "kubeadm",
        "network.pod_cidr",
        "network.service_cidr",
        "network.cni",
        "network.cilium_version",
        "network.node_cidrs",
        "network.api_sources",
        "api.audit_policy",
        "api.pod_security",
        "api.admission",
        "api.secrets_encryption",
        "api.secrets_key",
        "snapshots",
        "remediation",
        "artifacts",
        "registries",
        "proxy",
    ],
    node: &[
        "name_from",
        "address",
        "interface",
        "bind_address",
        "data_dir",
        "ssh",
        "packages",
        "longhorn",
        "keep_awake",
        "selinux",
        "kernel_modules",
        "sysctls",
        "runtime",
        "tailscale",
        "kubelet",
        "args",
        "files",
        "static_pods",
    ],
    hint: |key| match key {
        "cluster.disable" => {
            Some("remove it; a patch with `dns.disabled` or `proxy.disabled` leaves out CoreDNS or kube-proxy")
        }
        "cluster.token" => Some("remove it: each join gets a short-lived token of its own"),
        "k3s" => Some("remove it; use `args`, `kubelet` or `patches` under [kubeadm]"),
        _ => None,
    },
};

impl Distribution for Kubeadm {
    fn supported_keys(&self) -> &'static SupportedKeys {
        &KEYS
    }

    fn key(&self) -> &FingerprintKey {
        &self.key
    }

    fn changes_secrets_key(&self) -> bool {
        true
    }

    fn needs_of_api_server(&self, cluster: &Cluster) -> Vec<HostRequirement> {
        crate::linux::vip::needs(cluster)
    }

    fn chart(&self, _: &Cluster, chart: &Chart) -> Result<Vec<Value>, SettingError> {
        charts::record(chart, &self.chart_secrets)
    }

    fn network_chart(&self, cluster: &Cluster) -> Option<Chart> {
        charts::cilium_chart(cluster)
    }

    fn review(&self, cluster: &Cluster, _: &Node, stacks: &Stacks) -> Vec<Finding> {
        let patches = || configuration::patches(cluster);
        let disables = |add_on: &str| patches().any(|patch| patch[add_on]["disabled"] == true);
        let mut flags = patches().filter_map(|patch| patch["apiServer"]["extraArgs"].as_array()).flatten();
        let drops_restriction = flags.any(|flag| {
            let is_listed = flag["value"].as_str().is_some_and(|plugins| plugins.contains("NodeRestriction"));
            flag["name"] == if is_listed { "disable-admission-plugins" } else { "enable-admission-plugins" }
        });
        let findings = [
            disables("dns").then(|| Finding::no_dns(&[])),
            disables("proxy").then(|| Finding::of_cilium_alone(&[], cluster, stacks)).flatten(),
            drops_restriction.then(|| Finding::no_node_restriction(&[])),
        ];
        let fields =
            patches().filter(|patch| patch["kind"] == "KubeletConfiguration").filter_map(|patch| patch.as_object());
        let mistyped = fields
            .flatten()
            .map(|(field, value)| clusterplan_engine::config::kubelet::mistyped_field(&[], field, value));
        findings.into_iter().chain(mistyped).flatten().map(|finding| finding.under("kubeadm", "patches")).collect()
    }

    fn upgrade_warning(&self, from: Version, to: Version) -> Option<&'static str> {
        if from.is_before(1, 37, 0) && !to.is_before(1, 37, 0) {
            return Some(
                "v1.37 brings etcd 3.7, which needs 3.6.11 on every server first; where one runs an earlier etcd, \
                 first apply a patch that sets `etcd.local.imageTag`, and remove it for this upgrade",
            );
        }
        (from.is_before(1, 34, 0) && !to.is_before(1, 34, 0)).then_some(
            "v1.34 brings etcd 3.6, which can fail on the data of an etcd before 3.5.26; to pass through a later one, \
             first apply a patch that sets `etcd.local.imageTag`, and remove it for this upgrade",
        )
    }

    fn upgrade_concerns(&self, _: &Cluster, from: Version, to: Version) -> Vec<Concern> {
        let (major, minor) = probe::oldest_containerd(to);
        let message = format!("v1.{} needs containerd {major}.{minor} or later on every host", to.minor());
        let is_new = probe::oldest_containerd(from) != (major, minor);
        Vec::from_iter(is_new.then(|| Concern::warning(Topic::Host, message)))
    }

    fn own_flags(&self, cluster: &Cluster, _: &Node) -> Vec<Flag> {
        const KEY: &str = "kubeadm.patches";
        let lists = [
            (Component::Apiserver, "/apiServer/extraArgs"),
            (Component::ControllerManager, "/controllerManager/extraArgs"),
            (Component::Scheduler, "/scheduler/extraArgs"),
            (Component::Etcd, "/etcd/local/extraArgs"),
            (Component::Kubelet, "/nodeRegistration/kubeletExtraArgs"),
        ];
        let mut flags = Vec::new();
        for patch in configuration::patches(cluster) {
            for (component, pointer) in lists {
                let entries = patch.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
                flags.extend(entries.filter_map(|entry| {
                    Some(Flag::new(
                        component,
                        KEY,
                        entry["name"].as_str()?,
                        entry["value"].as_str().unwrap_or_default(),
                    ))
                }));
            }
            // The gates of a ClusterConfiguration are kubeadm's own.
            let kinds =
                [(Component::Kubelet, "KubeletConfiguration"), (Component::KubeProxy, "KubeProxyConfiguration")];
            let configured = kinds.into_iter().filter(|(_, kind)| patch["kind"] == *kind);
            flags.extend(configured.map(|(component, _)| Flag::gates(component, KEY, &patch["featureGates"])));
        }
        flags
    }

    fn render(&self, cluster: &Cluster, node: &Node, _: &Settings) -> Result<RenderedConfig, SettingError> {
        check(node)?;
        let role = node.identity.role;
        let in_edition = |edition| {
            files::render(cluster, node, &self.secrets, edition).map(|files| self.shared_lines.mask(&files, &self.key))
        };
        let masked = in_edition(Edition::Present)?;
        let faults = Vec::from_iter(Edition::First.fault_of_mirrors(cluster));
        let former = (!faults.is_empty()).then(|| in_edition(Edition::First)).transpose()?;
        let (api, mut from_nodes) = (Port::Tcp(cluster.api_port()), vec![Port::Tcp(10250)]);
        from_nodes.extend((cluster.network.cni != Cni::None).then_some(Port::Udp(8472)));
        from_nodes.extend(matches!(cluster.network.cni, Cni::Cilium { .. }).then_some(Port::Tcp(4240)));
        from_nodes.extend((role == Role::Server).then_some(api));
        Ok(RenderedConfig {
            former: former.map(|former| FormerRendering { documents: former.restarting, files: former.live, faults }),
            configuration: Configuration { documents: masked.restarting, bound: configuration::bound(cluster, node) },
            files: masked.live,
            openings: firewall::openings(cluster, role, from_nodes, api),
            has_api_proxy: true,
            token: None,
            system: None,
        })
    }
}

fn check(node: &Node) -> Result<(), SettingError> {
    let tunes_proxy = node.tuning.args.get(&Component::KubeProxy).is_some_and(|flags| !flags.is_empty());
    let sets_address = node.tuning.args.get(&Component::Kubelet).is_some_and(|flags| flags.contains_key("node-ip"));
    let moves_config = node
        .tuning
        .args
        .get(&Component::Kubelet)
        .is_some_and(|flags| flags.contains_key("config") || flags.contains_key("config-dir"));
    let faults = [
        (
            node.joins_at_boot(),
            "provider",
            "this provider is only for Talos",
            "use another, or set `distribution = \"talos\"` under [cluster]",
        ),
        (node.version.is_before(1, 32, 0), "version", "kubeadm is supported from v1.32 on", "name a later release"),
        (
            node.needs.contains(&HostRequirement::Software(Software::Docker)),
            "runtime",
            "`runtime = \"docker\"` is only for K3s",
            "remove it: kubeadm's nodes run containerd",
        ),
        (
            tunes_proxy,
            "args",
            "under kubeadm, kube-proxy ignores flags in favour of its configuration",
            "patch its KubeProxyConfiguration under [kubeadm]",
        ),
        (sets_address, "args", "`args.kubelet` sets `node-ip`", "set the node's `address`"),
        (moves_config, "args", "`args.kubelet` names another configuration", "put its fields in `kubelet`"),
    ];
    faults
        .into_iter()
        .find(|(holds, ..)| *holds)
        .map_or(Ok(()), |(_, key, message, hint)| Err(SettingError::new(key, message, hint)))
}
