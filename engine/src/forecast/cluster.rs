//! The observation with its nodes, pods and resources by number, which makes it quick to play on.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::observed::{Applications, Pod, PodIndex, Resources, Workload};
use crate::types::names::KubeName;

pub const CPU: usize = 0;
pub const MEMORY: usize = 1;

pub struct Cluster<'a> {
    pub applications: &'a Applications,
    pub index: PodIndex<'a>,
    pub resources: Vec<&'a str>,
    /// For each node, and each pod, an amount of each resource.
    pub capacity: Vec<Vec<i64>>,
    pub requests: Vec<Vec<i64>>,
    /// For each workload, the numbers of its pods.
    pub members: Vec<Range<usize>>,
    pub has_taints: bool,
    numbers: HashMap<&'a KubeName, usize>,
    are_ready: Vec<bool>,
}

impl<'a> Cluster<'a> {
    pub fn new(applications: &'a Applications) -> Self {
        let index = PodIndex::of(&applications.workloads);
        let asked = index.pods.iter().flat_map(|(_, pod)| pod.requests.keys()).map(String::as_str);
        let rest: BTreeSet<_> = asked.filter(|name| !["cpu", "memory"].contains(name)).collect();
        let resources: Vec<_> = ["cpu", "memory"].into_iter().chain(rest).collect();
        let amounts = |table: &Resources| resources.iter().map(|name| *table.get(*name).unwrap_or(&0)).collect();
        let nodes = applications.nodes.iter();
        let members = applications.workloads.iter().scan(0, |end, workload| {
            *end += workload.pods.len();
            Some(*end - workload.pods.len()..*end)
        });
        let numbers: HashMap<_, _> = nodes.clone().map(|node| &node.name).zip(0..).collect();
        // A pod on a node that is down stays Ready in the API for a while.
        let is_up = |name: &KubeName| numbers.get(name).is_some_and(|&node: &usize| applications.nodes[node].is_ready);
        let are_ready =
            index.pods.iter().map(|(_, pod)| pod.is_ready && pod.node.as_ref().is_some_and(is_up)).collect();
        Cluster {
            are_ready,
            has_taints: nodes.clone().any(|node| !node.taints.is_empty()),
            capacity: nodes
                .clone()
                .map(|node| node.allocatable.as_ref().map_or(vec![i64::MAX; resources.len()], amounts))
                .collect(),
            requests: index.pods.iter().map(|(_, pod)| amounts(&pod.requests)).collect(),
            members: members.collect(),
            numbers,
            applications,
            index,
            resources,
        }
    }

    pub fn number_of(&self, node: &KubeName) -> Option<usize> {
        self.numbers.get(node).copied()
    }

    pub fn pod(&self, pod: usize) -> &'a Pod {
        self.index.pods[pod].1
    }

    /// The position of the pod's workload.
    pub fn owner(&self, pod: usize) -> usize {
        self.index.pods[pod].0
    }

    pub fn workload_of(&self, pod: usize) -> &'a Workload {
        &self.applications.workloads[self.owner(pod)]
    }

    pub fn is_ready(&self, pod: usize) -> bool {
        self.are_ready[pod]
    }

    pub fn ready_replicas(&self, workload: usize) -> usize {
        self.members[workload].clone().filter(|&pod| self.is_ready(pod)).count()
    }

    /// The claim, if the node's own disk holds one of the pod's volumes.
    pub fn local_claim(&self, pod: usize, node: usize) -> Option<&'a String> {
        let name = Some(&self.applications.nodes[node].name);
        let volumes = &self.applications.volumes;
        self.pod(pod).claims.iter().find(|claim| volumes.get(*claim).is_some_and(|volume| volume.node.as_ref() == name))
    }
}
