//! The flags and feature gates in the file that a step takes away.

use std::collections::BTreeMap;

use super::step::Step;
use super::tables::{self, Minor};
use crate::config::tuning::Component;
use crate::config::{Concern, Flag, Node, Topic};
use crate::desired::Desired;
use crate::types::words;

/// The first release whose etcd is 3.7.
const ETCD_3_7: Minor = Minor(37);

/// Each node comes with its own step. What several of them share is said once.
pub fn concerns<'a>(desired: &Desired, nodes: impl Iterator<Item = (&'a Node, Step)>) -> Vec<Concern> {
    let mut found: BTreeMap<Concern, Vec<_>> = BTreeMap::new();
    for (node, step) in nodes.filter(|(_, step)| step.changes_minor()) {
        for flag in flags_of(desired, node).iter().filter(|flag| flag.component.runs_on(node.identity.role)) {
            for concern in of_flag(flag, node, step).into_iter().chain(of_gates(flag, step)) {
                found.entry(concern).or_default().push(&node.identity.name);
            }
        }
    }
    let with_nodes = |(concern, mut nodes): (Concern, Vec<_>)| {
        nodes.dedup();
        Concern { message: format!("on {}, {}", words::list(nodes, 3), concern.message), ..concern }
    };
    found.into_iter().map(with_nodes).collect()
}

fn flags_of(desired: &Desired, node: &Node) -> Vec<Flag> {
    let args = node.tuning.args.iter().flat_map(|(&component, flags)| {
        flags.iter().map(move |(name, value)| Flag::new(component, &format!("args.{}", component.key()), name, value))
    });
    let gates = node.tuning.kubelet.get("featureGates").map(|gates| Flag::gates(Component::Kubelet, "kubelet", gates));
    args.chain(gates).chain(desired.distribution.own_flags(&desired.cluster, node)).collect()
}

fn of_flag(flag: &Flag, node: &Node, step: Step) -> Option<Concern> {
    let Flag { component, key, name, .. } = flag;
    // Where the distribution is the whole system, the release of that decides etcd's.
    if *component == Component::Etcd && name.starts_with("experimental-") && node.rendered.system.is_none() {
        let message = format!("`{key}` sets `{name}`, and the etcd of {ETCD_3_7} takes no such flag; replace it");
        return step.crosses(ETCD_3_7).then(|| Concern::warning(Topic::Flag, message));
    }
    let release = tables::removal_of_flag(*component, name).filter(|release| step.crosses(*release))?;
    Some(Concern::obstacle(Topic::Flag, format!("`{key}` sets `{name}`, which {release} no longer takes; remove it")))
}

fn of_gates(flag: &Flag, step: Step) -> impl Iterator<Item = Concern> {
    let gates = flag.value.split(',').filter(|_| flag.name.replace('_', "-") == Flag::GATES);
    gates.filter_map(|entry| entry.split_once('=')).filter_map(move |(gate, value)| {
        // The API server also takes `kube:NAME`.
        let gate = gate.trim().trim_start_matches("kube:");
        let is_on = ["1", "t", "true"].contains(&value.trim().to_lowercase().as_str());
        let change = tables::changes_of_gate(gate)
            .find(|change| step.crosses(change.release) && change.locked_to != Some(is_on))?;
        let what = change.locked_to.map_or("no longer has".into(), |value| format!("locks to {value}"));
        let message =
            format!("`{}` sets the feature gate {gate}, which {} {what}; remove it", flag.key, change.release);
        Some(Concern::obstacle(Topic::Flag, message))
    })
}
