//! What the cluster file and the planner need of a distribution.

use std::sync::Arc;

use super::cluster::Cluster;
use super::node::{Node, RenderedConfig, Settings};
use crate::types::failure::Failure;
use crate::types::names::{DistributionKind, Role};
use crate::types::options::{Goal, PlanOptions};
use crate::types::secret::FingerprintKey;
use crate::types::stacks::Chart;
use crate::types::version::Version;

/// The half of a distribution that needs no machine: it makes files and ports out of settings.
pub trait Distribution: Send + Sync {
    fn supported_keys(&self) -> &'static SupportedKeys;

    /// What is wrong with these settings for a node of this role, or of any if the role is itself a mistake.
    fn check(&self, _role: Option<Role>, _settings: &Settings) -> Vec<SettingError> {
        Vec::new()
    }

    /// Is given only settings that passed [`check`](Self::check). `of_server` are any server's,
    /// some of which bear on every node.
    fn render(&self, cluster: &Cluster, node: &Node, of_server: &Settings) -> Result<RenderedConfig, SettingError>;

    /// The objects that have the cluster install a chart.
    /// A distribution that does not support `charts` has none.
    fn chart(&self, _: &Cluster, _: &Chart) -> Result<Vec<serde_json::Value>, SettingError> {
        Ok(Vec::new())
    }

    /// What to know before servers go from one release to another.
    fn upgrade_warning(&self, _from: Version, _to: Version) -> Option<&'static str> {
        None
    }

    /// The keys that choose a node's address, for a hint.
    fn address_keys(&self) -> &'static str {
        "`address` or `interface`"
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
