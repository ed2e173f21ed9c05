//! The nodes that there are to be: the file's, with pools' members, hosts' names and addresses, and replacements.

mod deferred;
mod identity;
mod pools;
mod progress;
mod renames;
mod replacement;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::config::{Cluster, Config, Distribution, Node, Nodes, Remediation, Rollout};
use crate::observed::{ClusterView, Observed, Rename};
use crate::types::names::{NodeName, Role, StackName};
use crate::types::options::{Goal, PlanOptions};
use crate::types::problem::Fault;
use crate::types::secret::FingerprintKey;
use crate::types::stacks::Stacks;
use crate::types::version::Version;

pub use self::replacement::ReplaceReason;

/// What one plan aims at.
#[derive(Clone)]
pub struct Desired {
    pub goal: Goal,
    pub options: PlanOptions,
    pub cluster: Cluster,
    pub rollout: Rollout,
    pub nodes: Nodes,
    pub stacks: Stacks,
    pub warnings: Vec<String>,
    pub(crate) faults: Vec<Fault>,
    /// What the file says of the machines that are chosen here, so that the checker can judge the choice.
    pub(crate) policy: Policy,
    /// The node that remediation replaces, and how many times in a row that makes.
    remedy: Option<(NodeName, u32)>,
    /// The rest of the plan is made for the cluster as it is after these.
    pub(crate) renames: Vec<Rename>,
    /// Set while `nodes` has a server that only covers for others.
    pub(crate) surge: Option<NodeName>,
    pub(crate) distribution: Arc<dyn Distribution>,
}

#[derive(Clone)]
pub(crate) struct Policy {
    /// The nodes that the file names one by one.
    pub named: Nodes,
    pub pool_counts: BTreeMap<String, usize>,
    /// The members that their pools give up by name.
    pub given_up: BTreeSet<NodeName>,
    pub remediation: Option<Remediation>,
}

impl Desired {
    pub fn new(config: &Config, goal: Goal, options: &PlanOptions, observed: &Observed) -> Self {
        let desired = Desired { goal, options: options.clone(), ..Desired::declared(config, observed) };
        match goal {
            Goal::Converge => desired
                .with_renames(observed)
                .with_progress(observed)
                .with_replacements(config, observed)
                .with_fixes_deferred(observed),
            Goal::Destroy | Goal::Restore | Goal::Release => desired,
        }
    }

    /// For a command that plans nothing, and so replaces no machine.
    pub fn declared(config: &Config, observed: &Observed) -> Self {
        Desired {
            goal: Goal::Converge,
            options: PlanOptions::default(),
            cluster: config.cluster.clone(),
            rollout: config.rollout.clone(),
            nodes: config.with_identities(config.with_pools_filled(observed), observed),
            stacks: config.stacks.clone(),
            warnings: config.warnings.clone(),
            faults: config.faults.clone(),
            policy: Policy {
                named: Arc::clone(&config.nodes),
                pool_counts: config.pools.iter().map(|pool| (pool.name.clone(), pool.count)).collect(),
                given_up: config.pools.iter().flat_map(|pool| pool.without.clone()).collect(),
                remediation: config.remediation,
            },
            remedy: None,
            renames: Vec::new(),
            surge: None,
            distribution: Arc::clone(&config.distribution),
        }
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(move |node| node.identity.role == role)
    }

    pub fn key(&self) -> &FingerprintKey {
        self.distribution.key()
    }

    pub fn etcd_servers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.identity.runs_etcd())
    }

    /// The oldest release that a server is to run. No agent's is newer.
    pub fn oldest_server_version(&self) -> Version {
        self.with_role(Role::Server).map(|server| server.version).min().unwrap_or(self.cluster.version)
    }

    pub fn selects_stack(&self, name: &StackName) -> bool {
        self.options.selects_stack(name, &self.stacks)
    }

    pub fn concerns_stacks(&self, view: Option<&ClusterView>) -> bool {
        self.options.concerns_stacks(&self.stacks, view.into_iter().flat_map(|view| view.stacks.keys()))
    }
}
