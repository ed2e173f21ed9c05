//! Which of a pool's members, and which unhealthy machine, may go.

use super::facts::{Facts, Findings, Rule};
use crate::config::{Node, POOL_LABEL};
use crate::observed::{ClusterView, Record};
use crate::plan::{Action, Kind};
use crate::types::names::NodeName;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let Some(view) = facts.view() else { return };
    facts.desired.policy.pool_counts.iter().for_each(|(pool, count)| shrinking(facts, view, pool, *count, found));
    replacements(facts, view, found);
}

fn shrinking(facts: &Facts<'_>, view: &ClusterView, pool: &String, count: usize, found: &mut Findings) {
    let is_member = |name: &NodeName| {
        let number = name.as_str().strip_prefix(pool.as_str()).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|number| !number.starts_with('0') && number.parse::<usize>().is_ok())
            && !facts.desired.policy.named.contains_key(name)
    };
    let is_working = |record: &Record| {
        view.is_up(&record.identity)
            && view.nodes.get(&record.identity.kube_name).is_some_and(|node| !node.cordoned_by_us)
    };
    let leaves = |record: &&Record| {
        let mut steps = facts.steps.get(&record.identity.name).into_iter().flatten();
        steps.any(|&step| facts.operation(step).kind() == Kind::DeleteRecord)
    };
    let members = || {
        view.records
            .values()
            .filter(|record| record.labels.get(POOL_LABEL) == Some(pool) && is_member(&record.identity.name))
    };
    let is_named = |record: &Record| facts.desired.policy.given_up.contains(&record.identity.name);
    let Some(leaver) = members().filter(leaves).find(|record| is_working(record) && !is_named(record)) else { return };
    let leaver = &leaver.identity.name;
    let staying: Vec<_> = members().filter(|record| facts.desired.nodes.contains_key(&record.identity.name)).collect();
    if staying.len() < count {
        found.add(Rule::Choice, format!("{leaver} is removed, although {pool} needs it to have {count} members"));
    } else if let Some(down) = staying.iter().find(|record| !record.protect && !view.is_up(&record.identity)) {
        found.add(
            Rule::Choice,
            format!("{leaver} works and is removed, while {} is down and stays", down.identity.name),
        );
    }
}

fn replacements(facts: &Facts<'_>, view: &ClusterView, found: &mut Findings) {
    let is_asked_for = |node: &&Node| {
        let settings = facts.observed.instances.get(&node.host).zip(node.machine_spec.as_ref());
        facts.desired.options.replace.contains(&node.identity.name)
            || settings.is_some_and(|(existing, wanted)| wanted.forces_replacement(&existing.settings).is_some())
    };
    let replaced = facts.plan.operations.iter().filter_map(|operation| {
        let Action::DeleteMachine { instance } = &operation.action else { return None };
        facts.desired.nodes.get(&operation.node.as_ref()?.name).filter(|node| node.host == instance.key())
    });
    for (earlier, node) in replaced.filter(|node| !is_asked_for(node)).enumerate() {
        let outage = view.nodes.get(&node.identity.kube_name).and_then(|node| node.outage);
        let is_due = facts
            .desired
            .policy
            .remediation
            .zip(outage)
            .is_some_and(|(policy, outage)| outage.seconds >= policy.after.as_secs());
        let name = &node.identity.name;
        if !is_due {
            found.add(
                Rule::Choice,
                format!("{name} gets a new machine, which nothing in the file or the flags asks for"),
            );
        } else if earlier > 0 {
            found.add(Rule::Choice, format!("{name} is replaced too, and remediation takes one machine at a time"));
        }
    }
}
