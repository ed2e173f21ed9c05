//! What happens to the workloads when nodes fail, all at once and without a drain.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::placement::{NodeState, Placement};
use super::scheduler::{Obstacle, Scheduler};
use super::verdict::{AllFindings, Dip, Narrator, Recovery};
use crate::observed::{Applications, ClusterView, Controller};
use crate::plan::Outlook;
use crate::types::names::KubeName;

/// Made once, to be asked of many losses.
pub struct Losses<'a> {
    scheduler: Scheduler<'a>,
    observed: Placement,
    view: &'a ClusterView,
}

impl<'a> Losses<'a> {
    pub fn new(applications: &'a Applications, view: &'a ClusterView) -> Self {
        let scheduler = Scheduler::new(Cluster::new(applications));
        Losses { observed: Placement::observed(&scheduler.cluster), scheduler, view }
    }

    /// Without a quorum nothing is replaced.
    pub fn of(&self, lost: &[&KubeName], has_quorum: bool) -> Outlook {
        let (cluster, mut placement) = (&self.scheduler.cluster, self.observed.clone());
        let nodes: Vec<usize> = lost.iter().filter_map(|name| cluster.number_of(name)).collect();
        let pods: Vec<_> =
            nodes.iter().flat_map(|&node| self.observed.pods_on(node).iter().map(move |&pod| (pod, node))).collect();
        nodes.iter().for_each(|&node| placement.states[node] = NodeState::Closed);
        pods.iter().for_each(|&(pod, _)| placement.take(cluster, pod));

        let (mut dips, mut findings) = (BTreeMap::<usize, Dip>::new(), AllFindings::new());
        for (pod, node) in pods.into_iter().filter(|&(pod, _)| cluster.is_ready(pod)) {
            let (workload, controller) = (cluster.owner(pod), cluster.workload_of(pod).controller);
            let (recovery, obstacle) = match controller {
                Controller::Kubelet => continue,
                _ if cluster.local_claim(pod, node).is_some() => (
                    Recovery::WithNode(node),
                    Some(Obstacle::Volume(Some(cluster.applications.nodes[node].name.clone()))),
                ),
                Controller::Replicas if has_quorum => match self.scheduler.place(&mut placement, pod) {
                    Ok(_) => (Recovery::AfterTimeout, None),
                    Err(obstacle) => {
                        for victim in self.scheduler.victims(&placement, pod, &obstacle) {
                            findings
                                .entry(cluster.owner(victim))
                                .or_default()
                                .preempted_by
                                .get_or_insert((workload, node));
                        }
                        (Recovery::WithNode(node), Some(obstacle))
                    }
                },
                Controller::Nothing if has_quorum => (Recovery::Never, None),
                // A StatefulSet makes no new pod until a kubelet has confirmed that the old one stopped.
                Controller::Replicas | Controller::Nothing | Controller::StatefulSet | Controller::DaemonSet => {
                    (Recovery::WithNode(node), None)
                }
            };
            let dip = dips.entry(workload).or_insert_with(|| Dip {
                least_ready: cluster.ready_replicas(workload),
                nodes: Vec::new(),
                recovery,
                obstacle: obstacle.clone(),
                has_moved: false,
            });
            dip.least_ready -= 1;
            dip.nodes.push(node);
            if recovery < dip.recovery {
                (dip.recovery, dip.obstacle) = (recovery, obstacle);
            }
        }
        dips.into_iter().for_each(|(workload, dip)| findings.entry(workload).or_default().note(dip));
        Narrator::new(cluster, self.view).outlook(findings)
    }
}
