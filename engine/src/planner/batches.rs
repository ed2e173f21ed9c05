//! Keeps the nodes that together hold all of a workload's ready replicas from being out together.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::observed::Observed;
use crate::types::names::KubeName;

/// For each workload on several nodes, those nodes.
pub struct ReplicaSets<'a>(BTreeSet<BTreeSet<&'a KubeName>>);

impl<'a> ReplicaSets<'a> {
    pub fn of(observed: &'a Observed) -> Self {
        let workloads = observed.applications.iter().flat_map(|applications| &applications.workloads);
        let sets = workloads.map(|workload| workload.ready_nodes().collect::<BTreeSet<_>>());
        ReplicaSets(sets.filter(|nodes| nodes.len() > 1).collect())
    }

    /// Whether one of the servers and at most `width` of the agents hold all of a workload.
    pub fn span(&self, servers: &HashSet<&KubeName>, agents: &HashSet<&KubeName>, width: usize) -> bool {
        self.0.iter().any(|nodes| {
            let among = |group: &HashSet<&KubeName>| nodes.iter().filter(|node| group.contains(**node)).count();
            nodes.len() <= width + 1 && among(servers) == 1 && among(agents) == nodes.len() - 1
        })
    }

    /// Parts the nodes into batches of at most `width`, none of which holds all of a workload, and gives each node's batch.
    /// Absent if no `width` of them do. A node that is `None` keeps its pods.
    pub fn batches(&self, nodes: &[Option<&KubeName>], width: usize) -> Option<Vec<usize>> {
        let all: HashSet<_> = nodes.iter().flatten().copied().collect();
        let mut sets_of: HashMap<&KubeName, Vec<&BTreeSet<&KubeName>>> = HashMap::new();
        for set in self.0.iter().filter(|set| set.len() <= width && set.iter().all(|node| all.contains(node))) {
            set.iter().for_each(|node| sets_of.entry(node).or_default().push(set));
        }
        (!sets_of.is_empty()).then_some(())?;
        let mut batches: Vec<Vec<Option<&KubeName>>> = Vec::new();
        let numbers = nodes.iter().map(|&node| {
            let sets = || node.and_then(|node| sets_of.get(node)).into_iter().flatten();
            let fits = |batch: &Vec<_>| {
                batch.len() < width
                    && !sets().any(|set| set.iter().all(|&other| Some(other) == node || batch.contains(&Some(other))))
            };
            let number = batches.iter().position(fits).unwrap_or(batches.len());
            batches.resize(batches.len().max(number + 1), Vec::new());
            batches[number].push(node);
            number
        });
        Some(numbers.collect())
    }
}
