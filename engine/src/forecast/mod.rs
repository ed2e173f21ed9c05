//! Foresees what happens to the workloads, by playing a plan or a loss on a model of the scheduler.

mod cluster;
mod joiners;
mod loss;
mod outages;
mod placement;
mod rollout;
mod scheduler;
mod scores;
mod topology;
mod verdict;

use self::cluster::Cluster;
use self::placement::Placement;
use self::scheduler::Scheduler;
use crate::observed::Applications;

pub use self::loss::Losses;
pub use self::outages::{stops_pods, takes_pods_down};
pub use self::rollout::of_plan;

/// Gives each pod that has no node the one that the scheduler would, and has it be ready there.
pub fn schedule(applications: &mut Applications) {
    let scheduler = Scheduler::new(Cluster::new(applications));
    let (mut placement, mut chosen) = (Placement::observed(&scheduler.cluster), Vec::new());
    let pods = 0..scheduler.cluster.requests.len();
    // Twice, because a pod may need one that comes after it.
    for pod in pods.clone().chain(pods) {
        if placement.node_of(pod).is_none()
            && let Ok(node) = scheduler.place(&mut placement, pod)
        {
            chosen.push((pod, applications.nodes[node].name.clone()));
        }
    }
    let mut pods: Vec<_> = applications.workloads.iter_mut().flat_map(|workload| &mut workload.pods).collect();
    for (pod, node) in chosen {
        (pods[pod].node, pods[pod].is_ready, pods[pod].is_pending) = (Some(node), true, false);
    }
}
