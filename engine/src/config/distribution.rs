//! What the cluster file and the planner need of a distribution.

use std::sync::Arc;

use serde::Serialize;

use super::cluster::{Cluster, Cni};
use super::node::{Node, RenderedConfig, Settings};
use super::tuning::Component;
use crate::types::failure::Failure;
use crate::types::names::{DistributionKind, Role};
use crate::types::options::{Goal, PlanOptions};
use crate::types::problem::Evidence;
use crate::types::requirement::HostRequirement;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::{Chart, Stacks, manifest};
use crate::types::version::Version;

/// The half of a distribution that needs no machine: it makes files and ports out of settings.
pub trait Distribution: Send + Sync {
    fn supported_keys(&self) -> &'static SupportedKeys;

    /// What is wrong with these settings for a node of this role, or of any if the role is itself a mistake.
    fn check(&self, _role: Option<Role>, _version: Option<Version>, _settings: &Settings) -> Vec<SettingError> {
        Vec::new()
    }

    /// Is given only settings that passed [`check`](Self::check). `of_server` are any server's,
    /// some of which bear on every node.
    fn render(&self, cluster: &Cluster, node: &Node, of_server: &Settings) -> Result<RenderedConfig, SettingError>;

    /// Whether a provider's machine boots with the node's configuration, instead of taking a login.
    fn boots_from_data(&self) -> bool {
        false
    }

    /// What the cluster's settings ask of the host of each API server.
    fn needs_of_api_server(&self, _: &Cluster) -> Vec<HostRequirement> {
        Vec::new()
    }

    /// The objects that stand for a chart in the cluster.
    fn chart(&self, cluster: &Cluster, chart: &Chart) -> Result<Vec<serde_json::Value>, SettingError>;

    /// The chart that brings the pod network, unless the distribution installs that by itself.
    fn network_chart(&self, _: &Cluster) -> Option<Chart> {
        None
    }

    /// What is wrong, or unwise, in a node's settings beside the rest of the file.
    fn review(&self, _: &Cluster, _: &Node, _: &Stacks) -> Vec<Finding> {
        Vec::new()
    }

    /// What to know before servers go from one release to another.
    fn upgrade_warning(&self, _from: Version, _to: Version) -> Option<&'static str> {
        None
    }

    /// A release between the two that spares the cluster that warning.
    fn release_on_the_way(&self, _from: Version, _to: Version) -> Option<Version> {
        None
    }

    /// What else stands between two releases, of the parts that it brings along.
    fn upgrade_concerns(&self, _: &Cluster, _from: Version, _to: Version) -> Vec<Concern> {
        Vec::new()
    }

    /// The flags that the file gives a node's components by the distribution's own keys.
    fn own_flags(&self, _: &Cluster, _: &Node) -> Vec<Flag> {
        Vec::new()
    }

    fn channels(&self) -> Channels {
        Channels::StableFiles("https://dl.k8s.io/release")
    }

    /// The keys that choose a node's address, for a hint.
    fn address_keys(&self) -> &'static str {
        "`address` or `interface`"
    }

    /// Whether a running cluster can begin to encrypt its Secrets, and change their key.
    fn changes_secrets_key(&self) -> bool {
        false
    }

    /// Whether a setting can change after all. Saved plans hold its binding, so that stays as it was.
    fn may_change(&self, _setting: &str) -> bool {
        false
    }

    /// Whether a server's kubelet talks to every API server, so that all of those must be upgraded before any kubelet.
    fn upgrades_control_planes_first(&self) -> bool {
        false
    }

    /// What a restore does to the machines besides replacing etcd's data.
    fn restore_warning(&self) -> Option<&'static str> {
        None
    }

    /// Another way to change a setting that is fixed for the cluster.
    fn way_to_change(&self, _setting: &str) -> Option<&'static str> {
        None
    }

    /// Why it cannot do what a command asks for.
    fn objection(&self, _: Goal, _: &PlanOptions) -> Option<&'static str> {
        None
    }

    /// The key of all its fingerprints.
    fn key(&self) -> &FingerprintKey;
}

/// Where upstream says which releases there are, with its URL. A mirror has the same files.
#[derive(Clone, Copy)]
pub enum Channels {
    /// `channels`, as JSON.
    Server(&'static str),
    /// `stable.txt`, and a `stable-1.N.txt` for each minor version.
    StableFiles(&'static str),
}

/// Something that stands in the way of an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Concern {
    pub topic: Topic,
    pub blocks: bool,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    Api,
    Flag,
    Chart,
    Host,
    Etcd,
    Distribution,
    Support,
}

impl Concern {
    pub fn obstacle(topic: Topic, message: String) -> Self {
        Concern { topic, blocks: true, message }
    }

    pub fn warning(topic: Topic, message: String) -> Self {
        Concern { topic, blocks: false, message }
    }
}

/// A flag of one of Kubernetes's components.
pub struct Flag {
    pub component: Component,
    /// The key of the cluster file that sets it.
    pub key: String,
    pub name: String,
    /// It may be a secret.
    pub value: String,
}

impl Flag {
    pub const GATES: &str = "feature-gates";

    pub fn new(component: Component, key: &str, name: &str, value: &str) -> Self {
        Flag { component, key: key.into(), name: name.into(), value: value.into() }
    }

    /// The flag that the `featureGates` of a component's configuration come to.
    pub fn gates(component: Component, key: &str, gates: &serde_json::Value) -> Self {
        let gates = gates.as_object().into_iter().flatten().map(|(gate, is_on)| format!("{gate}={is_on}"));
        Flag::new(component, key, Flag::GATES, &gates.collect::<Vec<_>>().join(","))
    }
}

pub struct Finding {
    /// The keys that lead to it from the node's table.
    pub keys: Vec<&'static str>,
    /// Set if it is to be shown at this key of a cluster-wide table instead.
    pub elsewhere: Option<(&'static str, String)>,
    pub message: String,
    pub hint: &'static str,
    /// Empty for a warning. Otherwise it is a fault, by which a cluster shows that it has that already.
    pub evidence: Vec<Evidence>,
}

impl Finding {
    pub fn warning(keys: &[&'static str], message: impl Into<String>, hint: &'static str) -> Self {
        Finding { keys: keys.into(), elsewhere: None, message: message.into(), hint, evidence: Vec::new() }
    }

    pub fn fault(
        keys: &[&'static str],
        message: impl Into<String>,
        hint: &'static str,
        evidence: Vec<Evidence>,
    ) -> Self {
        Finding { evidence, ..Finding::warning(keys, message, hint) }
    }

    pub fn under(self, table: &'static str, key: &str) -> Self {
        Finding { elsewhere: Some((table, key.into())), ..self }
    }

    pub fn no_dns(keys: &[&'static str]) -> Self {
        Finding::warning(
            keys,
            "without CoreDNS, pods cannot look up Services",
            "keep it, unless a stack brings another DNS",
        )
    }

    pub fn no_forwarding(keys: &[&'static str]) -> Self {
        Finding::warning(keys, "with `ip_forward = 0`, pods reach nothing beyond their node", "remove it")
    }

    pub fn no_node_restriction(keys: &[&'static str]) -> Self {
        let message = "without the admission plugin NodeRestriction, a kubelet may change any node and any pod";
        Finding::warning(keys, message, "keep it among the plugins")
    }

    /// For a cluster that runs no kube-proxy. Absent unless Cilium runs, and does not take its place.
    pub fn of_cilium_alone(keys: &[&'static str], cluster: &Cluster, stacks: &Stacks) -> Option<Self> {
        let charts = stacks.values().filter_map(|stack| stack.chart.as_deref());
        let has_cilium =
            matches!(cluster.network.cni, Cni::Cilium { .. }) || charts.clone().any(|chart| chart.is_called("cilium"));
        let replaces = |values: &serde_json::Value| {
            values["kubeProxyReplacement"] == true || values["kubeProxyReplacement"] == "true"
        };
        let objects = stacks.values().flat_map(|stack| &stack.objects).filter(|object| object.id.name == "cilium");
        let texts = objects.filter_map(|object| object.body["spec"]["valuesContent"].as_str());
        let is_replaced = charts.clone().any(|chart| replaces(&chart.values))
            || texts.flat_map(manifest::documents).flatten().any(|values| replaces(&values));
        (has_cilium && !is_replaced).then(|| {
            let message = "kube-proxy is off and Cilium does not replace it, so no Service will answer";
            Finding::warning(
                keys,
                message,
                "keep kube-proxy, or give Cilium `kubeProxyReplacement`, `k8sServiceHost` and `k8sServicePort`",
            )
        })
    }
}

#[derive(Debug)]
pub struct SettingError {
    pub key: String,
    pub message: String,
    pub hint: String,
}

impl SettingError {
    /// `key` is empty if no one key is at fault.
    pub fn new(key: &str, message: impl Into<String>, hint: impl Into<String>) -> Self {
        SettingError { key: key.into(), message: message.into(), hint: hint.into() }
    }

    pub fn lacking_secret(key: &str, secret: &str, cause: &Failure) -> Self {
        Self::new(
            key,
            format!("{secret} is not to be had: {cause}"),
            "provide it, or work offline with --simulate or --against",
        )
    }
}

/// The keys of the cluster file that a distribution takes. Any other is refused.
pub struct SupportedKeys {
    /// Dotted paths from the top of the file. A table's path stands for all its keys.
    pub file: &'static [&'static str],
    pub node: &'static [&'static str],
    /// What to do about a key that is refused.
    pub hint: fn(&str) -> Option<&'static str>,
}

/// Makes each distribution.
pub type Distributions<'a> = dyn Fn(DistributionKind) -> Arc<dyn Distribution> + 'a;
