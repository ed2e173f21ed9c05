//! Add before remove; then drain, etcd member, Node, uninstall and record, in that order.

use std::collections::HashSet;

use super::facts::{Facts, Findings, Rule};
use crate::observed::Phase;
use crate::plan::{Action, Kind};
use crate::types::machine::Instance;
use crate::types::names::Role;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let mut first_steps = Vec::new();
    for steps in facts.steps.values() {
        first_steps.extend(one_node(facts, steps, found));
    }
    let name = |index: usize| facts.operation(index).node.as_ref().map(|node| &node.name);
    let moving: HashSet<_> = first_steps.iter().map(|&index| name(index)).collect();
    for (role, join) in [(Role::Server, Kind::JoinServer), (Role::Agent, Kind::JoinAgent)] {
        let mut additions = facts.select(|operation| operation.kind() == join);
        additions.retain(|&index| !moving.contains(&name(index)));
        let mut removals = first_steps.clone();
        removals.retain(|&index| facts.operation(index).node.as_ref().is_some_and(|node| node.role == role));
        facts.require_order(
            &additions,
            &removals,
            Rule::RemovalOrder,
            "nodes are added before others are removed",
            found,
        );
    }
}

/// Returns the first step of the removal, if it takes away a node that is up.
fn one_node(facts: &Facts<'_>, steps: &[usize], found: &mut Findings) -> Option<usize> {
    let of_kind = |kinds: &[Kind]| {
        steps.iter().copied().filter(|&step| kinds.contains(&facts.operation(step).kind())).collect::<Vec<_>>()
    };
    let [drain, members, delete, forget] =
        [Kind::Drain, Kind::RemoveMember, Kind::DeleteNode, Kind::DeleteRecord].map(|kind| of_kind(&[kind]));
    let uninstall = of_kind(&[Kind::Uninstall, Kind::DeleteMachine]);
    let operation = facts.operation(*[&members, &delete, &uninstall, &forget].into_iter().flatten().next()?);
    let node = operation.node.as_ref()?;
    let mut refuse = |why: &str| found.add(Rule::RemovalOrder, format!("{} is removed {why}", node.name));
    let Some(view) = facts.view() else {
        let is_empty = |instance: &Instance| {
            facts.observed.machine(&instance.key()).is_ok_and(|machine| {
                machine
                    .installation_of(&facts.desired.cluster.name)
                    .is_none_or(|installation| installation.phase == Phase::Waiting)
            })
        };
        if !matches!(&operation.action, Action::DeleteMachine { instance } if is_empty(instance)) {
            refuse("while the cluster does not answer");
        }
        return None;
    };

    let has_node = view.nodes.contains_key(&node.kube_name);
    if has_node && !uninstall.is_empty() && drain.is_empty() {
        refuse("without being drained");
    }
    if has_node && delete.is_empty() {
        refuse("while its Node stays");
    }
    let is_removed =
        |id| members.iter().any(|&index| facts.operation(index).action == Action::RemoveMember { member: id });
    if !view.members_of(&node.kube_name).all(|member| is_removed(member.id)) {
        refuse("while its etcd member stays");
    }
    let is_up = facts.is_up(node);
    if is_up && operation.target.is_none() {
        refuse("while it is up on a machine that is out of reach");
    }

    let rejoin = of_kind(&[Kind::JoinServer, Kind::JoinAgent]);
    let stages: Vec<&Vec<usize>> = [&drain, &members, &delete, &uninstall, &forget, &rejoin]
        .into_iter()
        .filter(|steps| !steps.is_empty())
        .collect();
    for pair in stages.windows(2) {
        facts.require_order(pair[0], pair[1], Rule::RemovalOrder, "a node leaves step by step", found);
    }
    is_up.then(|| stages[0][0])
}
