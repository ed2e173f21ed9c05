//! No more agents are out at once than the file allows, and all of them are in one zone.

use std::collections::{BTreeMap, HashSet};

use super::facts::{Facts, Findings, Rule};
use crate::plan::{Disruption, Kind};
use crate::types::names::{Role, Zone};

/// From the operation that takes a working agent out to the one after which it is back, or gone.
struct Absence {
    start: usize,
    end: usize,
}

/// Returns how many may be out at once.
pub fn check(facts: &Facts<'_>, found: &mut Findings) -> usize {
    let mut zones: Vec<Vec<Absence>> = absences(facts, found).into_values().collect();
    zones.iter_mut().for_each(|zone| zone.sort_by_key(|absence| facts.order.place(absence.start)));
    zones.sort_by_key(|zone| facts.order.place(zone[0].start));
    for pair in zones.windows(2) {
        let ends: Vec<usize> = pair[0].iter().map(|absence| absence.end).collect();
        let starts: Vec<usize> = pair[1].iter().map(|absence| absence.start).collect();
        facts.require_order(&ends, &starts, Rule::AgentBudget, "agents are taken out one zone at a time", found);
    }
    let widest = zones.iter().map(|zone| chains(facts, zone)).max().unwrap_or(0);
    let allowed = facts.desired.rollout.max_unavailable;
    if widest > allowed {
        found.add(
            Rule::AgentBudget,
            format!("{widest} agents could be out at once, and `max_unavailable` is {allowed}"),
        );
    }
    widest
}

fn absences<'a>(facts: &Facts<'a>, found: &mut Findings) -> BTreeMap<Option<&'a Zone>, Vec<Absence>> {
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, steps) in &facts.steps {
        let takes_out = |&index: &usize| {
            let operation = facts.operation(index);
            operation.disruption() != Disruption::None
                && operation.node.as_ref().is_some_and(|node| node.role == Role::Agent && facts.is_up(node))
        };
        let brings_back = |&index: &usize| matches!(facts.operation(index).kind(), Kind::Uncordon | Kind::JoinAgent);
        let span: Vec<usize> = steps.iter().copied().filter(|step| takes_out(step) || brings_back(step)).collect();
        let (Some(start), Some(&end)) = (span.iter().copied().find(takes_out), span.last()) else { continue };
        if takes_out(&end) && span.iter().any(brings_back) {
            found.add(Rule::WellFormed, format!("{name} would be left out: a node's steps happen in order"));
        }
        for pair in span.windows(2) {
            facts.require_order(&pair[..1], &pair[1..], Rule::WellFormed, "a node's steps happen in order", found);
        }
        let leaves_machine =
            span.iter().any(|&index| matches!(facts.operation(index).kind(), Kind::Uninstall | Kind::DeleteMachine));
        let declared = facts.desired.nodes.get(*name).filter(|_| !leaves_machine).map(|node| node.zone.as_ref());
        let zone = declared.unwrap_or_else(|| facts.view()?.records.get(*name)?.zone.as_ref());
        zones.entry(zone).or_default().push(Absence { start, end });
    }
    zones
}

/// Covers the absences with chains in which each waits for the one before. At most one absence
/// of a chain is under way at any time, so the number of chains bounds how many can overlap.
fn chains(facts: &Facts<'_>, zone: &[Absence]) -> usize {
    let floor = facts.order.place(zone[0].start);
    let mut open_ends = HashSet::new();
    for absence in zone {
        if let Some(end) = facts.order.ancestors(absence.start, floor).find(|ancestor| open_ends.contains(ancestor)) {
            open_ends.remove(&end);
        }
        open_ends.insert(absence.end);
    }
    open_ends.len()
}
