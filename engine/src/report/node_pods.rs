//! The pods and volumes of each node.

use std::collections::BTreeMap;

use crate::observed::{Applications, Controller, PodIndex};
use crate::types::names::KubeName;

/// What draining or wiping a node would do to the workloads on it.
#[derive(Clone, Debug, Default)]
pub struct NodePods {
    /// Each as `NAMESPACE/NAME`, like all else here.
    pub pods: Vec<String>,
    /// Pods whose eviction deletes an emptyDir on disk.
    pub pods_with_empty_dirs: Vec<String>,
    /// Claims whose data lives only on this node.
    pub local_volumes: Vec<String>,
    /// Pods that nothing would create again.
    pub unmanaged_pods: Vec<String>,
    /// Disruption budgets that allow no eviction at present.
    pub spent_budgets: Vec<String>,
    /// The budgets of each pod that has several. Kubernetes evicts no such pod.
    pub overlapping_budgets: BTreeMap<String, Vec<String>>,
}

pub fn by_node(applications: &Applications) -> BTreeMap<KubeName, NodePods> {
    let mut nodes: BTreeMap<_, _> =
        applications.nodes.iter().map(|node| (node.name.clone(), NodePods::default())).collect();
    let index = PodIndex::of(&applications.workloads);
    for (&(owner, pod), budgets) in index.pods.iter().zip(index.budgets(&applications.budgets)) {
        let workload = &applications.workloads[owner];
        let Some(node) = pod.node.as_ref().filter(|_| workload.is_evictable()).and_then(|name| nodes.get_mut(name))
        else {
            continue;
        };
        let name = format!("{}/{}", workload.id.namespace, pod.name);
        let budgets = budgets.iter().map(|&budget| &applications.budgets[budget]);
        node.pods_with_empty_dirs.extend(pod.has_empty_dir.then(|| name.clone()));
        node.unmanaged_pods.extend((workload.controller == Controller::Nothing).then(|| name.clone()));
        if budgets.len() > 1 && !pod.is_pending {
            node.overlapping_budgets.insert(name.clone(), budgets.clone().map(|budget| budget.full_name()).collect());
        }
        node.spent_budgets.extend(budgets.filter(|budget| budget.is_spent).map(|budget| budget.full_name()));
        node.pods.push(name);
    }
    for (claim, node) in applications.volumes.iter().filter_map(|(claim, volume)| Some((claim, volume.node.clone()?))) {
        nodes.entry(node).or_default().local_volumes.push(claim.clone());
    }
    for node in nodes.values_mut() {
        for names in [&mut node.pods, &mut node.pods_with_empty_dirs, &mut node.unmanaged_pods, &mut node.spent_budgets]
        {
            names.sort();
            names.dedup();
        }
    }
    nodes
}
