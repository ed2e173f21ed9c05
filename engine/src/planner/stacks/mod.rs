//! Orders the stacks: namespaces and definitions, then objects, then waits, and last of all deletions.

mod judge;

use std::collections::{BTreeMap, BTreeSet};

use self::judge::{Judge, Verdict};
use super::builder::{Builder, Index};
use crate::desired::Desired;
use crate::observed::{Inventory, ObjectStates, Observed, Seen};
use crate::plan::{Action, ObjectAction, ObjectChange, StackChange, StackStep};
use crate::types::names::StackName;
use crate::types::stacks::{ObjectId, Stack, StackKind};
use crate::types::words;

/// What the nodes' part of the plan offers to wait for.
pub struct Prerequisites {
    pub api: Vec<Index>,
    pub nodes: Vec<Index>,
}

struct Planner<'a> {
    desired: &'a Desired,
    inventories: &'a BTreeMap<StackName, Inventory>,
    judge: Judge<'a>,
    changes: BTreeMap<StackName, StackChange>,
    /// Each stack's last step, if it has one. A stack that is not here is blocked.
    ends: BTreeMap<&'a StackName, Option<Index>>,
}

pub fn plan(desired: &Desired, observed: &Observed, prerequisites: Prerequisites, builder: &mut Builder) {
    let (no_inventories, no_states) = (BTreeMap::new(), ObjectStates::new());
    let (inventories, states) = match (observed.cluster.known(), &observed.objects) {
        (None, _) => (&no_inventories, &no_states),
        (Some(view), Seen::Known(states)) => (&view.stacks, states),
        (Some(_), Seen::Unknown { cause }) => {
            return builder.block_cluster(format!("the stacks cannot be planned: {cause}"));
        }
    };
    let judge = Judge::new(desired, states);
    let mut planner = Planner { desired, inventories, judge, changes: BTreeMap::new(), ends: BTreeMap::new() };
    planner.apply(&prerequisites, builder);
    planner.prune(&prerequisites, builder);
    builder.note_stacks(planner.changes.into_values().collect());
}

/// Each after all that it depends on. The file has no cycle, and one in old records is cut.
fn in_order<'a>(
    names: impl Iterator<Item = &'a StackName>,
    needs: &dyn Fn(&StackName) -> Vec<&'a StackName>,
) -> Vec<&'a StackName> {
    let mut graph = petgraph::graphmap::DiGraphMap::<&StackName, ()>::new();
    let names: Vec<_> = names.collect();
    for &name in &names {
        graph.add_node(name);
        needs(name).into_iter().for_each(|earlier| _ = graph.add_edge(name, earlier, ()));
    }
    let mut walk = petgraph::visit::DfsPostOrder::empty(&graph);
    let mut order = Vec::new();
    for &name in &names {
        walk.move_to(name);
        order.extend(std::iter::from_fn(|| walk.next(&graph)));
    }
    order.retain(|name| names.contains(name));
    order
}

impl<'a> Planner<'a> {
    fn change(&mut self, name: &StackName, kind: StackKind) -> &mut StackChange {
        let new = || StackChange { stack: name.clone(), kind, steps: Vec::new(), objects: Vec::new(), release: None };
        self.changes.entry(name.clone()).or_insert_with(new)
    }

    /// The stacks that can be applied and have something to do, in order.
    fn work(&mut self, builder: &mut Builder) -> Vec<(&'a StackName, &'a Stack, Verdict)> {
        let stacks = &self.desired.stacks;
        let mut work = Vec::new();
        for name in in_order(stacks.keys(), &|name| stacks[name].depends_on.iter().collect()) {
            let (stack, inventory) = (&stacks[name], self.inventories.get(name));
            let is_handed_over = stack.is_bootstrap && inventory.is_some_and(Inventory::is_handed_over);
            // Its record stays as it is, or the Jobs that have run would be forgotten.
            let is_emptied =
                stack.is_unexpectedly_empty() && inventory.is_some_and(|inventory| !inventory.fleeting.is_empty());
            if is_handed_over || is_emptied || !self.desired.selects_stack(name) {
                self.ends.insert(name, None);
                continue;
            }
            let mut verdict = self.judge.verdict(name, stack, inventory);
            if !stack.pending.is_empty() {
                verdict.objections =
                    vec![stack.fault.clone().unwrap_or("it is not fetched or built without a refresh".into())];
            }
            let awaited = stack.depends_on.iter().find(|other| !self.ends.contains_key(other));
            verdict.objections.extend(awaited.map(|other| format!("it depends on {other}, which is blocked")));
            if !verdict.objections.is_empty() || !verdict.unreadable.is_empty() {
                let causes = verdict.objections.iter().chain(&verdict.unreadable).take(5);
                builder.block_stack(name, causes.cloned().collect::<Vec<_>>().join("; "));
                // A bootstrap stack is applied once, so it must be applied whole.
                let mends = verdict.may_mend_itself && verdict.objections.is_empty() && !stack.is_bootstrap;
                if mends && !verdict.changes.is_empty() {
                    work.push((name, stack, verdict));
                }
                continue;
            }
            self.ends.insert(name, None);
            if !verdict.warnings.is_empty() {
                builder.warn(format!("in {name}, {}", words::list(&verdict.warnings, 10)));
            }
            let recorded = Inventory { is_settled: true, ..Inventory::opened(inventory, stack) };
            if !verdict.changes.is_empty() || inventory != Some(&recorded) {
                work.push((name, stack, verdict));
            }
        }
        work
    }

    fn apply(&mut self, prerequisites: &Prerequisites, builder: &mut Builder) {
        let work = self.work(builder);
        let mut add = |name: &StackName, step, after: Vec<Index>| {
            builder.add_loose(Action::Stack { name: name.clone(), step }, name.as_str(), after)
        };
        let listed = |verdict: &Verdict, definitions: bool| -> BTreeMap<ObjectId, bool> {
            let changes = verdict.changes.iter().filter(|entry| entry.object.is_definition() == definitions);
            changes.map(|entry| (entry.object.clone(), entry.change == ObjectAction::Add)).collect()
        };

        let mut defined = BTreeMap::new();
        for (name, _, verdict) in &work {
            let objects = listed(verdict, true);
            defined.extend(
                (!objects.is_empty())
                    .then(|| (*name, add(name, StackStep::Define(objects), prerequisites.api.clone()))),
            );
        }
        for (name, stack, verdict) in work {
            let definers: BTreeSet<_> =
                verdict.changes.iter().flat_map(|entry| self.judge.definers(&entry.object)).chain([name]).collect();
            let mut after = prerequisites.api.clone();
            after.extend(definers.into_iter().filter_map(|other| defined.get(other)));
            // A stack in between may have nothing to do, and still pass the order on.
            let mut earlier: Vec<_> = stack.depends_on.iter().collect();
            let mut seen = BTreeSet::new();
            while let Some(other) = earlier.pop() {
                match self.ends.get(other).copied().flatten() {
                    Some(end) => after.push(end),
                    None if seen.insert(other) => earlier.extend(&self.desired.stacks[other].depends_on),
                    None => {}
                }
            }
            if !verdict.replaced.is_empty() {
                after = vec![add(name, StackStep::Replace(verdict.replaced.clone()), after)];
            }
            let mut end = add(name, StackStep::Apply(listed(&verdict, false)), after);
            let is_whole = verdict.unreadable.is_empty();
            if stack.waits && is_whole {
                end = add(name, StackStep::Await, [&prerequisites.nodes[..], &[end]].concat());
            }
            if is_whole {
                self.ends.insert(name, Some(end));
            }

            let resumes = self.inventories.get(name).is_some_and(|inventory| !inventory.is_settled);
            let change = self.change(name, stack.kind);
            let steps = [
                (verdict.changes.is_empty(), if resumes { "finish the last apply" } else { "update its record" }),
                (!is_whole, "apply only what can be read"),
                (stack.waits && is_whole, "wait until ready"),
                (stack.is_bootstrap, "then leave it alone"),
            ];
            change.steps.extend(steps.into_iter().filter(|(applies, _)| *applies).map(|(_, phrase)| phrase.into()));
            change.objects = verdict.changes;
        }
    }

    fn prune(&mut self, prerequisites: &Prerequisites, builder: &mut Builder) {
        let (desired, inventories) = (self.desired, self.inventories);
        let unfetched = desired.stacks.iter().find(|(_, stack)| !stack.pending.is_empty()).map(|(name, _)| name);
        let mut applied = None;
        let mut ends: BTreeMap<&StackName, Index> = BTreeMap::new();
        let dependants = |name: &StackName| {
            inventories
                .iter()
                .filter(|(_, inventory)| inventory.depends_on.contains(name))
                .map(|(name, _)| name)
                .collect()
        };
        for name in in_order(inventories.keys(), &dependants).into_iter().filter(|name| desired.selects_stack(name)) {
            let (inventory, stack) = (&inventories[name], desired.stacks.get(name));
            let is_left_alone = stack.map_or(inventory.is_bootstrap, |stack| stack.is_bootstrap);
            if stack.is_some_and(|stack| is_left_alone || stack.is_opaque() || !self.ends.contains_key(name)) {
                continue;
            }
            let mut leftovers = if is_left_alone { Default::default() } else { self.judge.leftovers(name, inventory) };
            if let Some(other) = unfetched.filter(|_| !leftovers.doomed.is_empty()) {
                leftovers.objections.push(format!("nothing is deleted while the objects of {other} are not known"));
            }
            if stack.is_some_and(Stack::is_unexpectedly_empty) && !leftovers.doomed.is_empty() {
                leftovers.objections.push(format!(
                    "its manifests hold no object, which would delete {}; bring them back or, if that is meant, \
                     set `allow_empty = true` or take the stack out of the file",
                    words::list(leftovers.doomed.keys(), 3)
                ));
            }
            if !leftovers.objections.is_empty() {
                builder.block_stack(name, leftovers.objections.join("; "));
                continue;
            }
            // What moves stays on record here until its new stack has it.
            let is_stranded = |id: &ObjectId| {
                self.judge.destination(id).is_some_and(|to| !desired.selects_stack(to) || !self.ends.contains_key(to))
            };
            let ends_here = stack.is_none() && !leftovers.forgotten.iter().any(is_stranded);
            leftovers.forgotten.retain(|id| !is_stranded(id));
            if !ends_here && leftovers.doomed.is_empty() && leftovers.forgotten.is_empty() {
                continue;
            }
            leftovers.warnings.into_iter().for_each(|warning| builder.warn(warning));
            let stateful = words::list(leftovers.doomed.keys().filter(|id| id.is_stateful()), 20);
            if !stateful.is_empty() {
                builder.warn(format!("{stateful} will be deleted from {name}"));
            }

            let all: Vec<Index> = self.ends.values().flatten().chain(&prerequisites.api).copied().collect();
            let applied = *applied.get_or_insert_with(|| builder.gather("applied", &all));
            let after: Vec<_> = applied
                .into_iter()
                .chain(dependants(name).iter().filter_map(|dependant| ends.get(dependant).copied()))
                .collect();
            let with_data: BTreeSet<_> =
                leftovers.doomed.keys().filter(|id| self.judge.holds_data(id)).cloned().collect();
            let change = self.change(name, inventory.kind);
            change.steps.extend(
                ends_here.then(|| if is_left_alone { "forget it, and leave its objects" } else { "delete it" }.into()),
            );
            change.objects.extend(leftovers.doomed.keys().map(|id| ObjectChange {
                destroys: with_data.contains(id),
                note: with_data.contains(id).then(|| "with all that it holds".into()),
                ..ObjectChange::new(id.clone(), ObjectAction::Remove)
            }));
            if change.steps.is_empty() && change.objects.is_empty() {
                change.steps.push("update its record".into());
            }
            let step = StackStep::Prune {
                doomed: leftovers.doomed,
                forgotten: leftovers.forgotten,
                ends: ends_here,
                destroys: !with_data.is_empty(),
            };
            ends.insert(name, builder.add_loose(Action::Stack { name: name.clone(), step }, name.as_str(), after));
        }
    }
}
