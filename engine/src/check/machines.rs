//! Which machines may be changed, wiped, or made the start of a cluster.

use super::facts::{Facts, Findings, Rule};
use crate::config::Node;
use crate::observed::{Ownership, Phase};
use crate::plan::{Action, Kind, Operation};
use crate::types::machine::State;
use crate::types::names::{Role, ServerPart};
use crate::types::options::Goal;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    for operation in &facts.plan.operations {
        if let Some(why) = ownership_violation(facts, operation) {
            found.add(Rule::Ownership, format!("{} {why}", operation.id));
        }
        if is_protected(facts, operation) {
            found.add(Rule::Protection, format!("{} would remove a protected node", operation.id));
        }
    }
    founding(facts, found);
    self_joiners(facts, found);
}

/// A machine that joins as it boots is made no sooner than it may join. A founding waits for all such servers.
fn self_joiners(facts: &Facts<'_>, found: &mut Findings) {
    let inits = facts.select(|operation| operation.kind() == Kind::InitServer);
    for node in facts.desired.nodes.values().filter(|node| node.joins_at_boot()) {
        let own = || facts.steps.get(&node.identity.name).into_iter().flatten().copied();
        let Some(made) = own().find(|&index| facts.operation(index).kind() == Kind::CreateMachine) else { continue };
        if inits.is_empty() {
            let joins =
                own().filter(|&index| matches!(facts.operation(index).kind(), Kind::JoinServer | Kind::JoinAgent));
            let awaited: Vec<usize> =
                joins.flat_map(|index| facts.operation(index).after.clone()).filter(|&index| index != made).collect();
            facts.require_order(&awaited, &[made], Rule::RemovalOrder, "the machine joins as it boots", found);
        } else if node.identity.role == Role::Server {
            facts.require_order(&[made], &inits, Rule::Founding, "no server may be unknown at the founding", found);
        }
    }
}

fn ownership_violation(facts: &Facts<'_>, operation: &Operation) -> Option<&'static str> {
    let declared = facts.desired.nodes.get(&operation.node.as_ref()?.name);
    if declared.is_some_and(|node| node.skip) {
        return Some("touches a skipped node");
    }
    if let Some(verdict) = judge_provided(facts, operation, declared) {
        return verdict.err();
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
                | Kind::Check
        );
        return (!needs_none).then_some("names no machine");
    };
    let Ok(machine) = facts.observed.machine(&target.host) else { return Some("changes a machine that is unknown") };
    let cluster = &facts.desired.cluster.name;
    let is_ours = match &machine.ownership {
        Ownership::Nobody => true,
        Ownership::Prepared(name) => name == cluster,
        Ownership::Node(installation) => {
            installation.cluster == *cluster
                && facts.view().is_none_or(|view| view.id == installation.cluster_id)
                && Some(&installation.identity) == operation.node.as_ref()
        }
        Ownership::Unmanaged { .. } => {
            let imported = facts.desired.cluster.imported.as_ref();
            operation.kind() == Kind::Adopt
                && machine.foreign.as_ref().is_some_and(|foreign| Some(&foreign.cluster_id) == imported)
        }
    };
    let is_still_wanted = facts.plan.goal == Goal::Converge
        && operation.kind() == Kind::Uninstall
        && !declared.is_some_and(|node| facts.desired.options.replace.contains(&node.identity.name))
        && declared.is_some_and(|node| facts.observed.machine(&node.host).is_ok_and(|seen| seen.id == machine.id));
    if machine.id != target.machine {
        Some("was planned for another machine")
    } else if !is_ours {
        Some("changes a machine that is not this node's")
    } else {
        is_still_wanted.then_some("wipes a machine that the file still names")
    }
}

/// Judges an operation that a provider carries out, or whose machine a provider has yet to make.
fn judge_provided(
    facts: &Facts<'_>,
    operation: &Operation,
    declared: Option<&Node>,
) -> Option<Result<(), &'static str>> {
    let name = &operation.node.as_ref()?.name;
    let step = |is_it: &dyn Fn(&Operation) -> bool| {
        facts.steps[name].iter().copied().find(|&index| is_it(facts.operation(index)))
    };
    let own = |kind| step(&|other| other.kind() == kind);
    let follows = |kind| {
        let pair = own(kind).zip(step(&|other| other.id == operation.id));
        pair.is_some_and(|(earlier, itself)| facts.order.precedes(earlier, itself))
    };
    let exists = declared.is_some_and(|node| facts.observed.instances.contains_key(&node.host));
    let is_unfinished = || {
        own(Kind::DeleteMachine).is_none()
            && declared
                .and_then(|node| facts.observed.instances.get(&node.host))
                .is_some_and(|instance| instance.state == State::Unfinished)
    };
    let (holds, otherwise) = match &operation.action {
        Action::CreateMachine { .. } if exists && !is_unfinished() => {
            (follows(Kind::DeleteMachine), "makes a machine that exists")
        }
        Action::CreateMachine { .. } => {
            let machine = declared.and_then(|node| facts.observed.machine(&node.host).ok());
            (
                machine.is_some_and(|machine| !machine.exists && machine.ownership == Ownership::Nobody),
                "makes a machine that is not known to be absent",
            )
        }
        Action::StartMachine { .. } => (exists, "starts a machine that is not this cluster's"),
        Action::DeleteMachine { instance } if !facts.observed.instances.contains_key(&instance.key()) => {
            (false, "deletes a machine that is not this cluster's")
        }
        Action::DeleteMachine { instance }
            if facts.observed.machine(&instance.key()).is_err() && !facts.observed.vouches_for(&instance.key()) =>
        {
            (false, "deletes a machine that is neither seen nor recorded")
        }
        Action::DeleteMachine { instance } => {
            let is_wanted =
                facts.plan.goal == Goal::Converge && declared.is_some_and(|node| node.host == instance.key());
            (!is_wanted || own(Kind::CreateMachine).is_some(), "deletes a machine that the file still names")
        }
        _ if operation.target.as_ref()?.machine.is_unmade() => {
            (follows(Kind::CreateMachine), "changes a machine before it is made")
        }
        _ => return None,
    };
    Some(holds.then_some(()).ok_or(otherwise))
}

fn is_protected(facts: &Facts<'_>, operation: &Operation) -> bool {
    let removes = matches!(
        operation.action,
        Action::Uninstall { .. }
            | Action::DeleteMachine { .. }
            | Action::DeleteNode { abandons: true }
            | Action::DeleteRecord
    );
    let record = || facts.view()?.records.get(&operation.node.as_ref()?.name);
    removes
        && record()
            .map(|record| record.protect)
            .or(facts.installation(operation).map(|installation| installation.protect))
            .unwrap_or(false)
}

fn founding(facts: &Facts<'_>, found: &mut Findings) {
    let inits = facts.select(|operation| operation.kind() == Kind::InitServer);
    let joins = facts.select(|operation| matches!(operation.kind(), Kind::JoinServer | Kind::JoinAgent));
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
    for server in facts.desired.with_role(Role::Server).filter(|server| facts.observed.machine(&server.host).is_err()) {
        refuse(format!("the server {} is unknown", server.identity.name));
    }
    for (machine, installation) in facts.observed.installations(&facts.desired.cluster.name) {
        let resumes = installation.phase == Phase::Founding
            && operation.target.as_ref().is_some_and(|target| target.machine == machine.id);
        // It holds no data, and came to give an unfinished founder its API.
        let is_joining_api = installation.identity.only == Some(ServerPart::ControlPlane)
            && installation.phase == Phase::Joining
            && facts.installation(operation).is_some_and(|founder| founder.cluster_id == installation.cluster_id);
        if !resumes && !is_joining_api {
            refuse(format!("{} already belongs to one", installation.identity.name));
        }
    }
    let former: Vec<_> = facts.observed.former_servers.iter().map(|record| record.place.key()).collect();
    for (host, seen) in &facts.observed.hosts {
        if seen.known().map_or(former.contains(host), |machine| {
            matches!(machine.ownership, Ownership::Unmanaged { is_marked: true, .. })
        }) {
            refuse(format!("{host} may belong to one"));
        }
    }
    facts.require_order(&inits, &joins, Rule::Founding, "there is no cluster to join before that", found);
}
