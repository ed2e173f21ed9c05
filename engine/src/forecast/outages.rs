//! When a plan takes pods off each node, and which of those times may overlap.

use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;

use crate::observed::{ClusterView, Record};
use crate::plan::{Action, Disruption, Operation, Plan, awaited_among};
use crate::types::names::KubeName;
use crate::types::taint::{Taint, TaintEffect};

/// The least that a node is taken to be out, in seconds. A replacement that needs longer is missed at the next node.
const REBOOT_SECONDS: u32 = 30;
const RESTART_SECONDS: u32 = 10;

/// One node's time without its pods.
#[derive(Clone, Debug)]
pub struct Outage<'a> {
    pub node: &'a KubeName,
    pub drains: bool,
    /// Whether the pods that are not evicted stop too.
    pub stops: bool,
    pub leaves: bool,
    /// Whether the node is there afterwards, be it on a new machine.
    pub returns: bool,
    pub wipes: bool,
    /// New taints that evict, with no regard for budgets.
    pub taints: Vec<&'a Taint>,
    /// When it begins, if each before it takes only its least time.
    pub begins_at: u32,
    pub seconds: u32,
    /// Its first and last operations.
    pub start: usize,
    end: usize,
    /// No two outages of one chain overlap.
    pub chain: usize,
}

/// In an order that the plan permits.
pub struct Outages<'a> {
    pub all: Vec<Outage<'a>>,
    pub chains: usize,
    /// For each operation, the outages that have ended before it.
    ended: Vec<Rc<FixedBitSet>>,
    /// For each operation, the joins that have ended before it.
    joined: Vec<Rc<FixedBitSet>>,
    /// The nodes that are new to the cluster.
    pub joiners: Vec<&'a Record>,
}

fn new_evicting_taints<'a>(record: &'a Record, view: &ClusterView) -> Vec<&'a Taint> {
    let present = view.nodes.get(&record.identity.kube_name).map(|node| &node.taints);
    let is_new = |taint: &&Taint| present.is_some_and(|taints| !taints.contains(taint));
    record.taints.iter().filter(|taint| taint.effect == TaintEffect::NoExecute).filter(is_new).collect()
}

/// Whether the machine goes down, with the pods that no drain evicts.
pub fn stops_pods(action: &Action) -> bool {
    matches!(action, Action::Reboot { .. } | Action::UpdateMachine { .. } | Action::Restart { reboots: true, .. })
}

/// A restart of the service alone leaves the pods running.
pub fn takes_pods_down(operation: &Operation, view: &ClusterView) -> bool {
    operation.node.is_some()
        && (operation.disruption() >= Disruption::Drain
            || stops_pods(&operation.action)
            || matches!(&operation.action, Action::UpdateNode { record } if !new_evicting_taints(record, view).is_empty()))
}

/// For each operation, which of `chosen` it waits for. An operation waits only for those that are listed before it.
fn ancestors(plan: &Plan, chosen: &[usize]) -> Vec<Rc<FixedBitSet>> {
    awaited_among(&plan.operations, 0..plan.operations.len(), chosen)
}

impl<'a> Outages<'a> {
    pub fn of(plan: &'a Plan, view: &ClusterView) -> Self {
        let (mut by_node, mut tainted, mut joins) = (BTreeMap::<&KubeName, Outage<'_>>::new(), Vec::new(), Vec::new());
        for (position, operation) in plan.operations.iter().enumerate() {
            let Some(node) = operation.node.as_ref().map(|node| &node.kube_name) else { continue };
            let new = || Outage {
                node,
                drains: false,
                stops: false,
                leaves: false,
                returns: true,
                wipes: false,
                taints: Vec::new(),
                begins_at: 0,
                seconds: 0,
                start: position,
                end: position,
                chain: 0,
            };
            match &operation.action {
                Action::UpdateNode { record } if takes_pods_down(operation, view) => {
                    tainted.push(Outage { taints: new_evicting_taints(record, view), ..new() });
                }
                _ if takes_pods_down(operation, view) => {
                    by_node.entry(node).or_insert_with(new).extend(operation, position)
                }
                Action::JoinServer { record } | Action::JoinAgent { record } if !view.nodes.contains_key(node) => {
                    joins.push((position, &**record));
                }
                Action::JoinServer { .. } | Action::JoinAgent { .. } | Action::Uncordon => {
                    by_node.entry(node).and_modify(|outage| outage.extend(operation, position));
                }
                _ => {}
            }
        }
        let mut all: Vec<_> = by_node.into_values().chain(tainted).collect();
        // Each may take no time, so those that wait for fewer come first.
        let depths = longest_paths(plan, &all, |_| 1);
        let times = longest_paths(plan, &all, |outage| outage.seconds);
        all.iter_mut().for_each(|outage| outage.begins_at = times[outage.start]);
        all.sort_by_key(|outage| (outage.begins_at, depths[outage.start], outage.start));
        let ended = ancestors(plan, &all.iter().map(|outage| outage.end).collect::<Vec<_>>());
        let mut tails: Vec<usize> = Vec::new();
        for position in 0..all.len() {
            let before = tails.iter().enumerate().filter(|(_, tail)| ended[all[position].start].contains(**tail));
            all[position].chain = before.max_by_key(|(_, tail)| **tail).map_or(tails.len(), |(chain, _)| chain);
            tails.resize(tails.len().max(all[position].chain + 1), 0);
            tails[all[position].chain] = position;
        }
        let (positions, joiners): (Vec<_>, _) = joins.into_iter().unzip();
        Outages { all, chains: tails.len(), ended, joined: ancestors(plan, &positions), joiners }
    }

    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.ended[self.all[later].start].contains(earlier)
    }

    pub fn may_overlap(&self, one: usize, other: usize) -> bool {
        !self.precedes(one, other) && !self.precedes(other, one)
    }

    pub fn has_joined(&self, joiner: usize, outage: usize) -> bool {
        self.joined[self.all[outage].start].contains(joiner)
    }
}

/// For each operation, the greatest sum of `length` over outages that end before it, one after another.
fn longest_paths(plan: &Plan, outages: &[Outage<'_>], length: impl Fn(&Outage<'_>) -> u32) -> Vec<u32> {
    let lengths: BTreeMap<usize, u32> = outages.iter().map(|outage| (outage.end, length(outage))).collect();
    let mut sums: Vec<u32> = Vec::with_capacity(plan.operations.len());
    for operation in &plan.operations {
        let through = |earlier: &usize| sums.get(*earlier).unwrap_or(&0) + lengths.get(earlier).unwrap_or(&0);
        sums.push(operation.after.iter().map(through).max().unwrap_or(0));
    }
    sums
}

impl Outage<'_> {
    fn extend(&mut self, operation: &Operation, position: usize) {
        let action = &operation.action;
        let leaves =
            matches!(action, Action::Drain { leaving: true } | Action::DeleteNode { .. } | Action::Uninstall { .. });
        let rejoins = matches!(action, Action::JoinServer { .. } | Action::JoinAgent { .. });
        self.drains |= matches!(action, Action::Drain { .. }) && !operation.repair;
        self.leaves |= leaves;
        self.stops |= leaves || stops_pods(action);
        self.wipes |= operation.disruption() == Disruption::Destroy;
        self.returns = rejoins || (self.returns && !leaves);
        self.seconds = match (self.returns, self.stops) {
            (false, _) => 0,
            (true, false) => RESTART_SECONDS,
            (true, true) => REBOOT_SECONDS,
        };
        self.end = position;
    }
}
