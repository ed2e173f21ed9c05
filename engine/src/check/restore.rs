//! No server of the old cluster runs, or can start by itself, while the new one is made.

use super::facts::{Facts, Findings, Rule};
use crate::plan::Kind;
use crate::types::names::Role;
use crate::types::options::Goal;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let [marks, stops, resets] = [Kind::MarkRestore, Kind::Stop, Kind::ResetServer]
        .map(|kind| facts.select(|operation| operation.kind() == kind));
    let rejoins = facts.select(|operation| operation.kind() == Kind::Rejoin);
    facts.require_order(&marks, &stops, Rule::Restore, "every server is marked before any stops", found);
    facts.require_order(&stops, &resets, Rule::Restore, "every server stops before one is reset", found);
    facts.require_order(&resets, &rejoins, Rule::Restore, "there is no cluster to join before that", found);

    let is_server = |&index: &usize| facts.operation(index).node.as_ref().is_some_and(|node| node.role == Role::Server);
    for pair in rejoins.into_iter().filter(is_server).collect::<Vec<_>>().windows(2) {
        facts.require_order(&pair[..1], &pair[1..], Rule::Quorum, "servers join one at a time", found);
    }

    if facts.plan.goal != Goal::Restore || facts.plan.provisional || facts.plan.operations.is_empty() {
        return;
    }
    let stopped: Vec<_> =
        stops.iter().filter_map(|&stop| facts.operation(stop).target.as_ref()).map(|target| &target.machine).collect();
    let starts_afresh = facts.plan.operations.iter().any(|operation| operation.kind() == Kind::StageSnapshot);
    let latest = facts.observed.latest_generation(&facts.desired.cluster.name);
    let installations = facts.observed.installations(&facts.desired.cluster.name);
    for (machine, server) in installations.filter(|(_, installation)| installation.is_server()) {
        // When a restore resumes, each marked server has been stopped for it already.
        let is_marked = machine.restore.as_ref().is_some_and(|intent| intent.generation.as_ref() == latest);
        let is_accounted_for =
            !starts_afresh && (is_marked || facts.view().is_some_and(|view| view.is_up(&server.identity)));
        if !is_accounted_for && !stopped.contains(&&machine.id) {
            found.add(Rule::Restore, format!("{} would run beside the restored cluster", server.identity.name));
        }
    }
    if resets.len() > 1 {
        found.add(Rule::Restore, "two servers are reset, which makes two clusters".into());
    }
}
