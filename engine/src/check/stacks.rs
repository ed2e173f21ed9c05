//! Stacks are applied in order, and nothing is deleted but what a stack has given up.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Facts, Findings, Rule};
use crate::plan::{Action, Kind, StackStep};
use crate::types::names::StackName;
use crate::types::stacks::Stack;

pub fn check(facts: &Facts<'_>, found: &mut Findings) {
    let mut steps: BTreeMap<&StackName, Vec<(usize, &StackStep)>> = BTreeMap::new();
    for &index in facts.order.sequence() {
        if let Action::Stack { name, step } = &facts.operation(index).action {
            steps.entry(name).or_default().push((index, step));
        }
    }
    let all: Vec<usize> = steps.values().flatten().map(|(index, _)| *index).collect();
    let inits = facts.select(|operation| operation.kind() == Kind::InitServer);
    if let (Some(&first), None, true) = (all.first(), facts.view(), inits.is_empty()) {
        found.add(Rule::Stacks, format!("{} has no cluster to go to", facts.operation(first).id));
    }
    facts.require_order(&inits, &all, Rule::Stacks, "there is no cluster before that", found);

    let of = |name: &StackName, wanted: fn(&StackStep) -> bool| -> Vec<usize> {
        steps.get(name).into_iter().flatten().filter(|(_, step)| wanted(step)).map(|(index, _)| *index).collect()
    };
    let builds: fn(&StackStep) -> bool = |step| !matches!(step, StackStep::Prune { .. });
    let declared: BTreeSet<_> =
        facts.desired.stacks.values().flat_map(|stack| &stack.objects).map(|object| &object.id).collect();
    for (name, own) in &steps {
        for pair in own.windows(2) {
            facts.require_order(&[pair[0].0], &[pair[1].0], Rule::Stacks, "a stack's steps happen in order", found);
        }
        for other in facts.desired.stacks.get(*name).into_iter().flat_map(|stack| &stack.depends_on) {
            let applies = of(name, |step| matches!(step, StackStep::Apply(_)));
            facts.require_order(&of(other, builds), &applies, Rule::Stacks, "it depends on that stack", found);
        }
        for (index, step) in own {
            if let StackStep::Replace(replaced) = step {
                let is_made_again = |id| {
                    let later = own.iter().skip_while(|(other, _)| other != index);
                    later
                        .into_iter()
                        .any(|(_, step)| matches!(step, StackStep::Apply(objects) if objects.contains_key(id)))
                };
                let stack = facts.desired.stacks.get(*name);
                for id in replaced.keys() {
                    let present = facts.observed.objects.known().and_then(|states| states.get(id)?.present.as_ref());
                    let is_allowed = stack.is_some_and(|stack| stack.allows_replacement || id.is_chart());
                    if !is_allowed
                        || !is_made_again(id)
                        || present.is_none_or(|present| present.stack.as_ref() != Some(name))
                    {
                        found.add(Rule::Stacks, format!("{} may not replace {id}", facts.operation(*index).id));
                    }
                }
            }
            let StackStep::Prune { doomed, .. } = step else { continue };
            let inventory = facts.view().and_then(|view| view.stacks.get(*name));
            for id in doomed.keys() {
                let present = facts.observed.objects.known().and_then(|states| states.get(id)?.present.as_ref());
                let is_its_own = inventory.is_some_and(|inventory| inventory.objects.contains(id))
                    && present
                        .is_some_and(|present| present.stack.as_ref() == Some(name) && present.claimant.is_none());
                if !is_its_own
                    || declared.contains(id)
                    || facts.desired.stacks.get(*name).is_some_and(Stack::is_unexpectedly_empty)
                    || facts.desired.stacks.values().any(|stack| !stack.pending.is_empty())
                {
                    found.add(
                        Rule::Stacks,
                        format!("{} would delete {id}, which it has not given up", facts.operation(*index).id),
                    );
                }
            }
        }
    }
}
