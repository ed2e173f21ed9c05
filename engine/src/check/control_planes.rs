//! Where a server's kubelet talks to every API server, none is upgraded before all of those are.

use super::facts::{Facts, Findings, Rule};
use crate::plan::{Kind, Operation};
use crate::types::version::Version;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    if !facts.desired.distribution.upgrades_control_planes_first() {
        return;
    }
    let is_older = |operation: &Operation, runs: Option<Version>| {
        let node = operation.node.as_ref().and_then(|node| facts.desired.nodes.get(&node.name));
        runs.zip(node).is_some_and(|(runs, node)| runs < node.version)
    };
    let kubelets = facts.select(|operation| {
        let runs = facts.installation(operation).and_then(|installation| installation.applied_version);
        operation.kind() == Kind::Restart && operation.is_on_server() && !operation.repair && is_older(operation, runs)
    });
    let control_planes = facts.select(|operation| operation.kind() == Kind::UpgradeControlPlane);
    facts.require_order(
        &control_planes,
        &kubelets,
        Rule::Versions,
        "no kubelet may be newer than an API server",
        found,
    );
    for restart in kubelets.iter().skip(1).map(|&index| facts.operation(index)) {
        let runs = facts.installation(restart).and_then(|installation| installation.binary_version);
        if is_older(restart, runs) && !control_planes.iter().any(|&index| facts.operation(index).node == restart.node) {
            found.add(Rule::Versions, format!("{} upgrades an API server after another server's kubelet", restart.id));
        }
    }
}
