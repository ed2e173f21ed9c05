//! Cuts a plan down to some nodes. What is left keeps its order, and goes to the checker like any plan.

use std::collections::BTreeSet;

use crate::config::POOL_LABEL;
use crate::desired::Desired;
use crate::observed::Observed;
use crate::plan::{Action, Kind, Operation, Plan};
use crate::types::names::{NodeName, OperationId};
use crate::types::words;

/// The names of all that `--only` can name.
pub fn selectable<'a>(desired: &'a Desired, observed: &'a Observed) -> BTreeSet<&'a str> {
    let declared = desired.nodes.iter().map(|(name, node)| (name, &node.labels));
    let recorded = observed.cluster.known().into_iter().flat_map(|view| &view.records);
    let nodes = declared.chain(recorded.map(|(name, record)| (name, &record.labels)));
    let nodes = nodes.flat_map(|(name, labels)| [Some(name.as_str()), labels.get(POOL_LABEL).map(String::as_str)]);
    let recorded = observed.cluster.known().into_iter().flat_map(|view| view.stacks.keys());
    let stacks = desired.stacks.iter().flat_map(|(name, stack)| stack.group.iter().chain([name])).chain(recorded);
    nodes.flatten().chain(stacks.map(|name| name.as_str())).collect()
}

pub fn narrow(mut plan: Plan, desired: &Desired, observed: &Observed) -> Plan {
    if desired.options.only.is_empty() {
        return plan;
    }
    let is_selected = |name: &NodeName| {
        let recorded = observed.cluster.known().and_then(|view| view.records.get(name)).map(|record| &record.labels);
        let labels = desired.nodes.get(name).map(|node| &node.labels).or(recorded);
        desired.options.selects(name, labels.and_then(|labels| labels.get(POOL_LABEL)))
            || desired.surge.as_ref() == Some(name)
    };
    let is_chosen = |operation: &Operation| match (operation.kind(), &operation.node) {
        // The peer that it would shut out may not be leaving in this run.
        (Kind::CloseFirewall, _) => false,
        // Only those that were asked for are planned.
        _ if matches!(operation.action, Action::Stack { .. }) => true,
        (_, node) => node.as_ref().is_some_and(|node| is_selected(&node.name)),
    };

    let mut is_awaited: Vec<bool> = plan.operations.iter().map(is_chosen).collect();
    for (index, operation) in plan.operations.iter().enumerate().rev() {
        if is_awaited[index] {
            operation.after.iter().for_each(|&earlier| is_awaited[earlier] = true);
        }
    }

    let paves_the_way = |operation: &Operation| match operation.kind() {
        Kind::OpenFirewall | Kind::Snapshot | Kind::UpdateProxy => true,
        kind => kind == Kind::RemoveMember && operation.node.is_none(),
    };
    let mut is_kept: Vec<bool> = (plan.operations.iter().zip(&is_awaited))
        .map(|(operation, &is_awaited)| is_chosen(operation) || (is_awaited && paves_the_way(operation)))
        .collect();
    // A host takes no command under a name that it has yet to get.
    for (index, operation) in plan.operations.iter().enumerate() {
        for &earlier in &operation.after {
            is_kept[earlier] |= is_kept[index] && plan.operations[earlier].kind() == Kind::Rename;
        }
    }

    // For each operation of the whole plan, what stands for it in the narrow one.
    let mut stand_ins: Vec<Option<usize>> = Vec::new();
    let mut kept: Vec<Operation> = Vec::new();
    for ((operation, is_awaited), is_kept) in
        std::mem::take(&mut plan.operations).into_iter().zip(is_awaited).zip(is_kept)
    {
        let after: BTreeSet<usize> = operation.after.iter().filter_map(|&earlier| stand_ins[earlier]).collect();
        let after: Vec<usize> = after.into_iter().collect();
        if is_kept {
            kept.push(Operation { after, ..operation });
        } else if is_awaited && after.len() > 1 {
            let id = OperationId::new(format!("barrier/only/{}", kept.len()));
            kept.push(Operation { id, action: Action::Barrier, node: None, target: None, repair: false, after });
        } else {
            stand_ins.push(after.first().copied());
            continue;
        }
        stand_ins.push(Some(kept.len() - 1));
    }
    plan.operations = kept;
    plan.drift.retain(|drift| is_selected(&drift.node));
    plan.blocked.retain(|blocked| blocked.node.as_ref().is_none_or(is_selected));
    plan.warnings.push(format!("this plan covers only {}", words::list(&desired.options.only, 10)));
    plan
}
