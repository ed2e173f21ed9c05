//! A rename changes nothing but a name that the file has given up, and comes before all else on its node.

use super::facts::{Facts, Findings, Rule};
use crate::observed::{Record, Rename};
use crate::plan::{Action, Operation};
use crate::types::names::NodeName;

/// Returns the plan's renames. The other rules are checked against what those leave.
pub fn check(facts: &Facts<'_>, found: &mut Findings) -> Vec<Rename> {
    let mut renames = Vec::new();
    for (index, operation) in facts.plan.operations.iter().enumerate() {
        let Action::Rename { former } = &operation.action else { continue };
        match judge(facts, operation, former) {
            Ok(rename) => {
                let mut others = facts.steps[&rename.name].clone();
                others.retain(|&other| other != index);
                facts.require_order(&[index], &others, Rule::Ownership, "the host has another name until then", found);
                renames.push(rename);
            }
            Err(why) => found.add(Rule::Ownership, format!("{} {why}", operation.id)),
        }
    }
    renames
}

fn judge(facts: &Facts<'_>, operation: &Operation, former: &[NodeName]) -> Result<Rename, &'static str> {
    let (node, target) = operation.node.as_ref().zip(operation.target.as_ref()).ok_or("names no machine")?;
    let declared = facts.desired.nodes.get(&node.name).ok_or("gives a name that is not in the file")?;
    let records = &facts.view().ok_or("cannot reach the cluster's record")?.records;
    let marked = &facts.installation(operation).ok_or("renames a machine that is no node")?.identity.name;
    let own = records.get(&node.name);
    let is_this_nodes = |record: &Record| {
        (record.identity.role, &record.identity.kube_name) == (node.role, &node.kube_name)
            && record.place.instance().is_none()
            && own.unwrap_or(record).machine == target.machine
    };
    if *marked != node.name && !(declared.was.as_ref() == Some(marked) && former.contains(marked)) {
        Err("renames a node that `was` does not name")
    } else if former.iter().any(|name| facts.desired.nodes.contains_key(name) || facts.steps.contains_key(name)) {
        Err("takes away a name that is still in use")
    } else if own.is_some_and(|own| own.machine != target.machine || own.identity != *node) {
        Err("takes another node's name")
    } else if !former.iter().filter_map(|name| records.get(name)).all(is_this_nodes) {
        Err("takes another node's record")
    } else {
        Ok(Rename { name: node.name.clone(), machine: target.machine.clone(), former: former.to_vec() })
    }
}
