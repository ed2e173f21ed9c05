//! The ways in which clusterplan has rendered a node's files.

use clusterplan_engine::config::{Cluster, Registry};

#[derive(Clone, Copy, PartialEq)]
pub enum Edition {
    /// What nodes run with that have not restarted since. It is only ever compared.
    First,
    Present,
}

impl Edition {
    pub fn mirrors<'a>(self, cluster: &'a Cluster, name: &str, registry: &'a Registry) -> &'a [String] {
        match self {
            Edition::First => &registry.mirrors,
            Edition::Present => cluster.mirrors_of(name, registry),
        }
    }

    pub fn fault_of_mirrors(self, cluster: &Cluster) -> Option<&'static str> {
        let mut registries = cluster.registries.iter();
        registries
            .any(|(name, registry)| self.mirrors(cluster, name, registry) != cluster.mirrors_of(name, registry))
            .then_some("a registry with a login or a certificate skips the `*` mirror")
    }
}
