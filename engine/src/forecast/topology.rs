//! The rules that tie a workload's pods to other pods, each with the pods that it selects.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::cluster::Cluster;
use super::placement::Placement;
use crate::config::ZONE_LABEL;
use crate::observed::{Affinity, AffinityKind, Controller, HOSTNAME_LABEL, Spread};
use crate::types::selector::Selector;

/// The scheduler's own, for a pod that has none.
const DEFAULT_SPREADS: [(&str, i32); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

/// The nodes, grouped by their value of one label.
pub struct Domains {
    /// For each node, the number of its domain.
    pub numbers: Vec<Option<usize>>,
    pub count: usize,
}

/// Some pods, and the domains by which they are counted.
#[derive(Clone)]
pub struct Group {
    pub pods: Rc<[usize]>,
    pub domains: Rc<Domains>,
}

#[derive(Default)]
pub struct Rules {
    /// Its own, and those of other pods that select it.
    pub affinities: Vec<(AffinityKind, Group)>,
    pub spreads: Vec<(Spread, Group)>,
}

impl Group {
    /// How many of its pods each domain has, on the nodes that count.
    pub fn tally(&self, placement: &Placement, counts: impl Fn(usize) -> bool) -> Vec<i32> {
        let mut tally = vec![0; self.domains.count];
        let nodes = self.pods.iter().filter_map(|&pod| placement.node_of(pod)).filter(|&node| counts(node));
        nodes.filter_map(|node| self.domains.numbers[node]).for_each(|domain| tally[domain] += 1);
        tally
    }

    pub fn has(&self, pod: usize) -> bool {
        self.pods.binary_search(&pod).is_ok()
    }
}

/// Each workload's rules, by its position.
pub fn rules(cluster: &Cluster<'_>) -> Vec<Rules> {
    let mut known: HashMap<String, Rc<Domains>> = HashMap::new();
    let mut domains = |key: &str| {
        let group = || {
            let mut values = HashMap::new();
            let numbers = cluster.applications.nodes.iter().map(|node| {
                let next = values.len();
                node.labels.get(key).map(|value| *values.entry(value).or_insert(next))
            });
            Rc::new(Domains { numbers: numbers.collect(), count: values.len() })
        };
        Rc::clone(known.entry(key.into()).or_insert_with(group))
    };
    let select = |affinity: &Affinity| cluster.index.select(affinity.namespaces.as_deref(), &affinity.selector);
    let mut all: Vec<_> = cluster.members.iter().map(|_| Rules::default()).collect();
    for (position, workload) in cluster.applications.workloads.iter().enumerate() {
        let (own, namespace): (Rc<[usize]>, _) =
            (cluster.members[position].clone().collect(), [workload.id.namespace.clone()]);
        for affinity in &workload.constraints.affinities {
            let mut pods = select(affinity);
            // Only a pod that matches all the required terms counts for any.
            let required = workload
                .constraints
                .affinities
                .iter()
                .filter(|other| [affinity.kind, other.kind] == [AffinityKind::Required; 2]);
            required.map(select).for_each(|others| pods.retain(|pod| others.binary_search(pod).is_ok()));
            let group = Group { pods: pods.into(), domains: domains(&affinity.topology_key) };
            let reverse =
                if affinity.kind == AffinityKind::Required { AffinityKind::Weighted(1) } else { affinity.kind };
            for other in group.pods.iter().map(|&pod| cluster.owner(pod)).collect::<BTreeSet<_>>() {
                all[other].affinities.push((reverse, Group { pods: Rc::clone(&own), ..group.clone() }));
            }
            all[position].affinities.push((affinity.kind, group));
        }
        for spread in &workload.constraints.spreads {
            let pods = cluster.index.select(Some(&namespace), &spread.selector).into();
            all[position].spreads.push((spread.clone(), Group { pods, domains: domains(&spread.topology_key) }));
        }
        let is_replicated = matches!(workload.controller, Controller::Replicas | Controller::StatefulSet);
        if workload.constraints.spreads.is_empty() && is_replicated && workload.id.kind != "Job" {
            all[position].spreads.extend(DEFAULT_SPREADS.map(|(key, max_skew)| {
                let spread = Spread {
                    topology_key: key.into(),
                    max_skew,
                    is_required: false,
                    selector: Selector::default(),
                    min_domains: 1,
                    honors_selectors: true,
                    honors_taints: false,
                };
                (spread, Group { pods: Rc::clone(&own), domains: domains(key) })
            }));
        }
    }
    all
}
