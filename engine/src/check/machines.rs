//! Which machines may be changed, wiped, or made the start of a cluster.

use super::{Facts, Findings, Rule};
use crate::names::Role;
use crate::observed::{Occupant, Phase};
use crate::operation::{Action, Kind, Operation};
use crate::plan::Goal;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    for operation in &facts.plan.operations {
        if let Some(why) = trespass(facts, operation) {
            found.add(Rule::Ownership, format!("{} {why}", operation.id));
        }
        if is_protected(facts, operation) {
            found.add(Rule::Protection, format!("{} would remove a protected node", operation.id));
        }
    }
    founding(facts, found);
}

fn trespass(facts: &Facts<'_>, operation: &Operation) -> Option<&'static str> {
    let declared = facts.desired.nodes.get(&operation.node.as_ref()?.name);
    if declared.is_some_and(|node| node.skip) {
        return Some("touches a skipped node");
    }
    let Some(target) = &operation.target else {
        let needs_none = matches!(
            operation.kind(),
            Kind::UpdateNode
                | Kind::Drain
                | Kind::Uncordon
                | Kind::RemoveMember
                | Kind::DeleteNode
                | Kind::DeleteRecord
        );
        return (!needs_none).then_some("names no machine");
    };
    let Ok(machine) = facts.observed.machine(&target.host) else { return Some("changes a machine that is unknown") };
    let cluster = &facts.desired.cluster.name;
    let is_ours = match &machine.occupant {
        Occupant::Nobody => true,
        Occupant::Prepared(name) => name == cluster,
        Occupant::Node(it) => {
            it.cluster == *cluster
                && facts.view().is_none_or(|view| view.id == it.cluster_id)
                && Some(&it.identity) == operation.node.as_ref()
        }
        Occupant::Stranger { .. } => false,
    };
    let is_still_wanted = facts.plan.goal == Goal::Converge
        && operation.kind() == Kind::Uninstall
        && declared.is_some_and(|node| facts.observed.machine(&node.host).is_ok_and(|it| it.id == machine.id));
    if machine.id != target.machine {
        Some("was planned for another machine")
    } else if !is_ours {
        Some("changes a machine that is not this node's")
    } else {
        is_still_wanted.then_some("wipes a machine that the file still names")
    }
}

fn is_protected(facts: &Facts<'_>, operation: &Operation) -> bool {
    let removes =
        matches!(operation.action, Action::Uninstall | Action::DeleteNode { abandons: true } | Action::DeleteRecord);
    let record = operation.node.as_ref().and_then(|node| facts.view()?.records.get(&node.name));
    removes && record.map(|it| it.protect).or(facts.installation(operation).map(|it| it.protect)).unwrap_or(false)
}

fn founding(facts: &Facts<'_>, found: &mut Findings) {
    let inits = facts.select(|it| it.kind() == Kind::InitServer);
    let joins = facts.select(|it| matches!(it.kind(), Kind::JoinServer | Kind::JoinAgent));
    let Some(&init) = inits.first() else {
        if let (None, Some(&join)) = (facts.view(), joins.first()) {
            found.add(Rule::Founding, format!("{} has no cluster to join", facts.operation(join).id));
        }
        return;
    };
    let operation = facts.operation(init);
    let mut refuse =
        |why: String| found.add(Rule::Founding, format!("{} could found a second cluster: {why}", operation.id));
    if inits.len() > 1 {
        refuse("another operation founds one too".into());
    }
    for server in facts.desired.with_role(Role::Server).filter(|it| facts.observed.machine(&it.host).is_err()) {
        refuse(format!("the server {} is unknown", server.identity.name));
    }
    for (machine, installation) in facts.observed.installations(&facts.desired.cluster.name) {
        let resumes = installation.phase == Phase::Founding
            && operation.target.as_ref().is_some_and(|it| it.machine == machine.id);
        if !resumes {
            refuse(format!("{} already belongs to one", installation.identity.name));
        }
    }
    let former: Vec<_> = facts.observed.former_servers.iter().map(|record| record.destination.key()).collect();
    for (host, seen) in &facts.observed.hosts {
        if seen
            .known()
            .map_or(former.contains(host), |it| matches!(it.occupant, Occupant::Stranger { is_marked: true, .. }))
        {
            refuse(format!("{host} may belong to one"));
        }
    }
    facts.require_order(&inits, &joins, Rule::Founding, "there is no cluster to join before that", found);
}
