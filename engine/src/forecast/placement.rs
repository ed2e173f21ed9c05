//! Where each pod is at one moment, and which nodes take more.

use super::cluster::{CPU, Cluster, MEMORY};

/// What the scheduler's scores assume of a pod that requests no CPU, or no memory.
const ASSUMED: [i64; 2] = [100, 200 * 1024 * 1024 * 1000];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Open,
    /// Cordoned or down. It still counts when pods are spread.
    Closed,
    Absent,
}

#[derive(Clone)]
pub struct Placement {
    pub states: Vec<NodeState>,
    nodes: Vec<Option<usize>>,
    pods: Vec<Vec<usize>>,
    pub requested: Vec<Vec<i64>>,
    /// Of CPU and memory, with what is assumed.
    pub load: Vec<[i64; 2]>,
}

pub fn load_of(cluster: &Cluster<'_>, pod: usize) -> [i64; 2] {
    [CPU, MEMORY]
        .map(|resource| Some(cluster.requests[pod][resource]).filter(|&amount| amount > 0).unwrap_or(ASSUMED[resource]))
}

impl Placement {
    pub fn observed(cluster: &Cluster<'_>) -> Self {
        let nodes = &cluster.applications.nodes;
        let states = nodes
            .iter()
            .map(|node| if node.is_ready && !node.is_cordoned { NodeState::Open } else { NodeState::Closed });
        let mut placement = Placement {
            states: states.collect(),
            nodes: vec![None; cluster.requests.len()],
            pods: vec![Vec::new(); nodes.len()],
            requested: vec![vec![0; cluster.resources.len()]; nodes.len()],
            load: vec![[0; 2]; nodes.len()],
        };
        for pod in 0..cluster.requests.len() {
            if let Some(node) = cluster.pod(pod).node.as_ref().and_then(|name| cluster.number_of(name)) {
                placement.put(cluster, pod, node);
            }
        }
        placement
    }

    pub fn node_of(&self, pod: usize) -> Option<usize> {
        self.nodes[pod]
    }

    pub fn pods_on(&self, node: usize) -> &[usize] {
        &self.pods[node]
    }

    pub fn put(&mut self, cluster: &Cluster<'_>, pod: usize, node: usize) {
        self.nodes[pod] = Some(node);
        self.pods[node].push(pod);
        self.account(cluster, pod, node, i64::saturating_add);
    }

    pub fn take(&mut self, cluster: &Cluster<'_>, pod: usize) {
        let Some(node) = self.nodes[pod].take() else { return };
        self.pods[node].retain(|&other| other != pod);
        self.account(cluster, pod, node, i64::saturating_sub);
    }

    fn account(&mut self, cluster: &Cluster<'_>, pod: usize, node: usize, apply: fn(i64, i64) -> i64) {
        let requested = self.requested[node].iter_mut().zip(cluster.requests[pod].iter().copied());
        let load = self.load[node].iter_mut().zip(load_of(cluster, pod));
        requested.chain(load).for_each(|(sum, amount)| *sum = apply(*sum, amount));
    }
}
