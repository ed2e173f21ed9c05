//! What the cluster file says, with every default filled in, and nothing that was observed.

mod addressing;
mod cluster;
mod distribution;
mod finding;
pub mod kubelet;
pub mod load;
mod node;
mod provider;
mod proxy;
pub mod resolve;
mod rollout;
pub mod schema;
pub mod talos;
pub mod tuning;
mod upgrade;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::types::connection::Credentials;
use crate::types::names::{NodeName, Role};
use crate::types::problem::Fault;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::Stacks;

pub use self::cluster::*;
pub use self::distribution::*;
pub use self::finding::*;
pub use self::node::*;
pub use self::provider::*;
pub use self::proxy::*;
pub use self::rollout::*;
pub use self::upgrade::*;

/// Shared, because a plan mostly takes them as they are.
pub type Nodes = Arc<BTreeMap<NodeName, Node>>;

#[derive(Clone)]
pub struct Config {
    pub cluster: Cluster,
    pub rollout: Rollout,
    pub remediation: Option<Remediation>,
    pub artifacts: Artifacts,
    /// Without the members of `pools`.
    pub nodes: Nodes,
    /// Those with a `count`. Which members they have depends on which machines exist.
    pub pools: Vec<Pool>,
    pub stacks: Stacks,
    /// For logging in to a node that has left the file.
    pub default_credentials: BTreeMap<Role, Credentials>,
    pub provider_access: AccessBySite,
    pub warnings: Vec<String>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) distribution: Arc<dyn Distribution>,
    pub(crate) server_settings: Settings,
}

impl Config {
    /// Each node, and one like each pool's members.
    pub fn nodes_and_templates(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().chain(self.pools.iter().map(|pool| &pool.template))
    }

    pub fn key(&self) -> &FingerprintKey {
        self.distribution.key()
    }

    /// For planning without a network or another program.
    pub fn with_stacks_by_inputs(&self) -> Self {
        let stacks = self.stacks.iter().map(|(name, stack)| (name.clone(), stack.by_inputs(name)));
        self.with_stacks(stacks.collect())
    }

    pub fn with_stacks(&self, stacks: Stacks) -> Self {
        Config { stacks, ..self.clone() }
    }
}
