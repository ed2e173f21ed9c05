//! What the cluster file and the planner need of a distribution.

use std::sync::Arc;

use super::cluster::Cluster;
use super::finding::Finding;
use super::node::{Node, RenderedConfig, Settings};
use super::upgrade::{Channels, Concern, Flag};
use crate::types::failure::Failure;
use crate::types::names::{DistributionKind, Role};
use crate::types::options::{Goal, PlanOptions};
use crate::types::requirement::HostRequirement;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::{Chart, Stacks};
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
