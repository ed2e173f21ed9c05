//! How the default scheduler ranks the nodes that a pod fits. Each criterion gives up to 100, times its weight.

use super::cluster::{CPU, Cluster, MEMORY};
use super::placement::{Placement, load_of};
use super::topology::Rules;
use crate::observed::AffinityKind;
use crate::types::taint::{Taint, TaintEffect};

/// A node with room for anything is scored as if it had 64 cores and 256 GiB, so that pods still spread over such nodes.
const NOMINAL: [i64; 2] = [64_000, (256 << 30) * 1000];

/// The pod's score on each of `nodes`.
pub fn of(cluster: &Cluster<'_>, rules: &Rules, placement: &Placement, pod: usize, nodes: &[usize]) -> Vec<f32> {
    let (hosts, constraints) = (&cluster.applications.nodes, &cluster.workload_of(pod).constraints);
    let mut scores = room(cluster, placement, pod, nodes);
    let each = |value: &dyn Fn(usize) -> f32| nodes.iter().map(|&node| value(node)).collect::<Vec<_>>();
    // `scale` gets a node's value, and the least and the greatest of them.
    let mut add = |weight: f32, values: Vec<f32>, scale: fn(f32, f32, f32) -> f32| {
        let (least, most) = extremes(&values);
        if most > least {
            scores
                .iter_mut()
                .zip(values)
                .for_each(|(score, value)| *score += 100.0 * weight * scale(value, least, most));
        }
    };

    let is_disliked =
        |taint: &&Taint| taint.effect == TaintEffect::PreferNoSchedule && constraints.toleration_of(taint).is_none();
    if cluster.has_taints {
        let dislike = |node: usize| hosts[node].taints.iter().filter(is_disliked).count() as f32;
        add(3.0, each(&dislike), |value, _, most| 1.0 - value / most);
    }
    if !constraints.preferred_nodes.is_empty() {
        let preference = |node: usize| {
            let met = constraints.preferred_nodes.iter().filter(|(_, selector)| selector.matches(&hosts[node].labels));
            met.map(|(weight, _)| *weight as f32).sum()
        };
        add(2.0, each(&preference), |value, _, most| value / most);
    }
    add(2.0, crowding(rules, placement, nodes), |value, least, most| (most + least - value) / most);
    if !rules.affinities.is_empty() {
        add(2.0, attraction(rules, placement, nodes), |value, least, most| (value - least) / (most - least));
    }
    scores
}

/// The least and the greatest. No score is NaN, for which `f32::max` would check at several times the cost.
pub fn extremes(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::MAX, f32::MIN), |(least, most), &value| {
        (if value < least { value } else { least }, if value > most { value } else { most })
    })
}

/// For what stays free, and for using CPU and memory alike. It runs for each pod and node, so it avoids `array::map`,
/// which is not inlined.
fn room(cluster: &Cluster<'_>, placement: &Placement, pod: usize, nodes: &[usize]) -> Vec<f32> {
    let (load, requests) = (load_of(cluster, pod), &cluster.requests[pod]);
    let score = |&node: &usize| {
        let (capacity, used, asked) = (&cluster.capacity[node], &placement.load[node], &placement.requested[node]);
        let shares = |resource: usize| {
            let whole = if capacity[resource] < i64::MAX { capacity[resource] } else { NOMINAL[resource] };
            let share = |taken: i64, more: i64| ((taken as f32 + more as f32) / whole.max(1) as f32).min(1.0);
            (share(used[resource], load[resource]), share(asked[resource], requests[resource]))
        };
        let ((cpu, asked_cpu), (memory, asked_memory)) = (shares(CPU), shares(MEMORY));
        100.0 * ((1.0 - (cpu + memory) / 2.0) + (1.0 - (asked_cpu - asked_memory).abs() / 2.0))
    };
    nodes.iter().map(score).collect()
}

fn crowding(rules: &Rules, placement: &Placement, nodes: &[usize]) -> Vec<f32> {
    let mut values = vec![0.0f32; nodes.len()];
    for (spread, group) in rules.spreads.iter().filter(|(spread, _)| !spread.is_required) {
        let (tally, mut is_used) = (group.tally(placement, |_| true), vec![false; group.domains.count]);
        nodes.iter().filter_map(|&node| group.domains.numbers[node]).for_each(|domain| is_used[domain] = true);
        let weight = (is_used.into_iter().filter(|is_used| *is_used).count() as f32 + 2.0).ln();
        for (value, &node) in values.iter_mut().zip(nodes) {
            if let Some(domain) = group.domains.numbers[node] {
                *value += tally[domain] as f32 * weight + (spread.max_skew - 1) as f32;
            }
        }
    }
    values.into_iter().map(f32::round).collect()
}

fn attraction(rules: &Rules, placement: &Placement, nodes: &[usize]) -> Vec<f32> {
    let mut values = vec![0.0; nodes.len()];
    for (kind, group) in &rules.affinities {
        let AffinityKind::Weighted(weight) = kind else { continue };
        let tally = group.tally(placement, |_| true);
        for (value, &node) in values.iter_mut().zip(nodes) {
            *value += group.domains.numbers[node].map_or(0, |domain| tally[domain] * weight) as f32;
        }
    }
    values
}
