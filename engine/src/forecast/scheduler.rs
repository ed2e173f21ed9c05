//! Which nodes Kubernetes's default scheduler could give a pod, or why none.

use super::cluster::Cluster;
use super::placement::{NodeState, Placement};
use super::scores;
use super::topology::{self, Group, Rules};
use crate::observed::{AffinityKind, Spread};
use crate::types::names::KubeName;

/// A node that scores this close to the best may be chosen too. The scores leave out images, and pods move meanwhile.
const SCORE_MARGIN: f32 = 25.0;

pub struct Scheduler<'a> {
    pub cluster: Cluster<'a>,
    rules: Vec<Rules>,
    lowest_priority: i32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    NoNode,
    /// With the node whose disk holds it, if one does.
    Volume(Option<KubeName>),
    Selectors,
    Taints,
    HostPort(String),
    /// What it requests, in thousandths.
    Resource(String, i64),
    Affinity,
    AntiAffinity,
    Spread(String),
}

impl<'a> Scheduler<'a> {
    pub fn new(cluster: Cluster<'a>) -> Self {
        let priorities = cluster.applications.workloads.iter().map(|workload| workload.constraints.priority);
        Scheduler { rules: topology::rules(&cluster), lowest_priority: priorities.min().unwrap_or(0), cluster }
    }

    /// The pod must have no node. The obstacle is the rule that leaves none.
    pub fn feasible(&self, placement: &Placement, pod: usize) -> Result<Vec<usize>, Obstacle> {
        let (cluster, rules) = (&self.cluster, &self.rules[self.cluster.owner(pod)]);
        let (hosts, constraints) = (&cluster.applications.nodes, &cluster.workload_of(pod).constraints);
        let mut nodes = Vec::with_capacity(hosts.len());
        nodes.extend((0..hosts.len()).filter(|&node| placement.states[node] == NodeState::Open));
        for volume in cluster.pod(pod).claims.iter().filter_map(|claim| cluster.applications.volumes.get(claim)) {
            let reaches = |node: usize| volume.selectors.iter().any(|selector| selector.matches(&hosts[node].labels));
            keep(&mut nodes, reaches, || Obstacle::Volume(volume.node.clone()))?;
        }
        if nodes.is_empty() {
            return Err(Obstacle::NoNode);
        }
        if !constraints.node_selectors.is_empty() {
            keep(&mut nodes, |node| constraints.selects(&hosts[node]), || Obstacle::Selectors)?;
        }
        if cluster.has_taints {
            keep(&mut nodes, |node| constraints.tolerates(&hosts[node]), || Obstacle::Taints)?;
        }
        for port in &constraints.host_ports {
            let holds = |other: &usize| cluster.workload_of(*other).constraints.host_ports.contains(port);
            keep(&mut nodes, |node| !placement.pods_on(node).iter().any(holds), || Obstacle::HostPort(port.clone()))?;
        }
        for (resource, &amount) in cluster.requests[pod].iter().enumerate().filter(|(_, amount)| **amount > 0) {
            let has_room =
                |node: usize| cluster.capacity[node][resource] - placement.requested[node][resource] >= amount;
            keep(&mut nodes, has_room, || Obstacle::Resource(cluster.resources[resource].into(), amount))?;
        }
        for (kind, group) in rules.affinities.iter().filter(|(kind, _)| !matches!(kind, AffinityKind::Weighted(_))) {
            let tally = group.tally(placement, |_| true);
            let near = |node: usize| group.domains.numbers[node].map(|domain| tally[domain]);
            if *kind == AffinityKind::Forbidden {
                keep(&mut nodes, |node| near(node).is_none_or(|pods| pods == 0), || Obstacle::AntiAffinity)?;
            } else {
                // The first of the pods that want to be together may go anywhere.
                let is_first = group.has(pod) && tally.iter().all(|&pods| pods == 0);
                keep(&mut nodes, |node| near(node).is_some_and(|pods| pods > 0 || is_first), || Obstacle::Affinity)?;
            }
        }
        for (spread, group) in rules.spreads.iter().filter(|(spread, _)| spread.is_required) {
            let keeps_skew = self.within_skew(placement, pod, spread, group);
            keep(&mut nodes, keeps_skew, || Obstacle::Spread(spread.topology_key.clone()))?;
        }
        Ok(nodes)
    }

    fn within_skew(&self, placement: &Placement, pod: usize, spread: &Spread, group: &Group) -> impl Fn(usize) -> bool {
        let (hosts, constraints) = (&self.cluster.applications.nodes, &self.cluster.workload_of(pod).constraints);
        let counts = |node: usize| {
            let is_tolerated = || placement.states[node] == NodeState::Open && constraints.tolerates(&hosts[node]);
            placement.states[node] != NodeState::Absent
                && (!spread.honors_selectors || constraints.selects(&hosts[node]))
                && (!spread.honors_taints || is_tolerated())
        };
        let (tally, mut is_eligible) = (group.tally(placement, counts), vec![false; group.domains.count]);
        let domains = (0..hosts.len()).filter(|&node| counts(node)).filter_map(|node| group.domains.numbers[node]);
        domains.for_each(|domain| is_eligible[domain] = true);
        let eligible =
            || tally.iter().zip(&is_eligible).filter(|(_, is_eligible)| **is_eligible).map(|(pods, _)| *pods);
        let least = eligible().min().filter(|_| eligible().count() >= spread.min_domains).unwrap_or(0);
        let most = least + spread.max_skew - i32::from(group.has(pod));
        move |node| group.domains.numbers[node].is_some_and(|domain| tally[domain] <= most)
    }

    /// Those of the feasible nodes that the scheduler may choose. The first scores best.
    pub fn likely(&self, placement: &Placement, pod: usize, feasible: &[usize]) -> Vec<usize> {
        let scores = scores::of(&self.cluster, &self.rules[self.cluster.owner(pod)], placement, pod, feasible);
        let (_, best) = scores::extremes(&scores);
        let scored = || feasible.iter().copied().zip(scores.iter().copied());
        let first = scored().find(|(_, score)| *score == best).map(|(node, _)| node);
        let rest = scored().filter(|(node, score)| *score >= best - SCORE_MARGIN && Some(*node) != first);
        let mut likely = Vec::with_capacity(feasible.len());
        likely.extend(first);
        rest.for_each(|(node, _)| likely.push(node));
        likely
    }

    /// Puts the pod on the node that scores best.
    pub fn place(&self, placement: &mut Placement, pod: usize) -> Result<usize, Obstacle> {
        let node = self.likely(placement, pod, &self.feasible(placement, pod)?)[0];
        placement.put(&self.cluster, pod, node);
        Ok(node)
    }

    /// The pods that the scheduler might delete to make room for this one.
    pub fn victims(&self, placement: &Placement, pod: usize, obstacle: &Obstacle) -> Vec<usize> {
        let (cluster, constraints) = (&self.cluster, &self.cluster.workload_of(pod).constraints);
        let can_help = matches!(obstacle, Obstacle::Resource(..) | Obstacle::HostPort(_) | Obstacle::AntiAffinity);
        let can_help = can_help && constraints.may_preempt && constraints.priority > self.lowest_priority;
        let is_lower = |other: &usize| cluster.workload_of(*other).constraints.priority < constraints.priority;
        let suitable = cluster.applications.nodes.iter().enumerate().filter(|(node, host)| {
            can_help
                && placement.states[*node] == NodeState::Open
                && constraints.selects(host)
                && constraints.tolerates(host)
        });
        suitable.flat_map(|(node, _)| placement.pods_on(node)).copied().filter(is_lower).collect()
    }
}

fn keep(
    nodes: &mut Vec<usize>,
    passes: impl Fn(usize) -> bool,
    obstacle: impl Fn() -> Obstacle,
) -> Result<(), Obstacle> {
    nodes.retain(|&node| passes(node));
    if nodes.is_empty() { Err(obstacle()) } else { Ok(()) }
}
