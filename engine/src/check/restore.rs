//! No server of the old cluster runs, or can start by itself, while the new one is made.

use super::{Facts, Findings, Rule};
use crate::names::Role;
use crate::observed::RestoreStage;
use crate::operation::Kind;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let [marks, stops, resets] =
        [Kind::MarkRestore, Kind::Stop, Kind::ResetServer].map(|kind| facts.select(|it| it.kind() == kind));
    let rejoins = facts.select(|it| it.kind() == Kind::Rejoin);
    facts.require_order(&marks, &stops, Rule::Restore, "every server is marked before any stops", found);
    facts.require_order(&stops, &resets, Rule::Restore, "every server stops before one is reset", found);
    facts.require_order(&resets, &rejoins, Rule::Restore, "there is no cluster to join before that", found);

    let is_server = |&index: &usize| facts.operation(index).node.as_ref().is_some_and(|it| it.role == Role::Server);
    for pair in rejoins.into_iter().filter(is_server).collect::<Vec<_>>().windows(2) {
        facts.require_order(&pair[..1], &pair[1..], Rule::Quorum, "servers join one at a time", found);
    }

    let Some(reset) = resets.first().map(|&index| facts.operation(index)) else { return };
    let machine = reset.target.as_ref().and_then(|target| facts.observed.machine(&target.host).ok());
    let is_rebuilt = machine.and_then(|it| it.restore.as_ref()).is_some_and(|it| it.stage == RestoreStage::Rebuilt);
    let is_stopped =
        |id| stops.iter().any(|&it| facts.operation(it).target.as_ref().is_some_and(|it| it.machine == id));
    for (machine, server) in facts.observed.installations(&facts.desired.cluster.name) {
        if server.has_etcd_data && !is_rebuilt && !is_stopped(machine.id.clone()) {
            found.add(Rule::Restore, format!("{} would run while {} does", server.identity.name, reset.id));
        }
    }
    if resets.len() > 1 {
        found.add(Rule::Restore, "two servers are reset, which makes two clusters".into());
    }
}
