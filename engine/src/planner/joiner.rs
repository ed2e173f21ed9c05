//! The operations that bring a node in, the same for servers and agents.

use super::builder::{Builder, Index};
use super::firewall::Firewalls;
use super::groups::Joiner;
use super::host::Preparation;
use crate::observed::{Phase, Record};
use crate::plan::Action;

/// Makes the action that founds or joins.
pub type JoinAction = fn(Box<Record>) -> Action;

impl Joiner<'_> {
    /// Whether the node is up on another machine, which must leave first to free the name.
    pub fn moves(&self) -> bool {
        self.former.as_ref().is_some_and(|former| former.up)
    }

    /// Whether it has been chosen to found the cluster, or has begun to join it.
    pub fn has_begun(&self) -> bool {
        self.begun.is_some_and(|installation| installation.phase != Phase::Waiting)
    }

    /// Its machine takes the name of the former one, or would join before its turn.
    fn is_made_last(&self) -> bool {
        self.replaces || self.node.joins_at_boot()
    }

    /// Plans its machine, if there is none, and at most once.
    pub fn make(&self, builder: &mut Builder, after: &[Index]) -> Option<Index> {
        let (node, machine_spec) =
            (&self.node.identity, self.node.machine_spec.as_ref().filter(|_| !self.machine.exists)?);
        if !builder.made.contains_key(&node.name) {
            let action = Action::CreateMachine { settings: machine_spec.settings.clone() };
            let step = builder.add(action, node, None, after.iter().copied());
            builder.made.insert(node.name.clone(), step);
        }
        builder.made.get(&node.name).copied()
    }

    fn preparation(&self) -> Preparation<'_> {
        Preparation { node: self.node, machine: &self.machine, target: &self.target, has_own_needs: true }
    }

    /// Readies the machine, and returns all that must be done before it joins. `gone` follows the
    /// node's former machine, whose name a replacement takes.
    pub fn prepare(&self, firewalls: &Firewalls<'_>, builder: &mut Builder, gone: &[Index]) -> Vec<Index> {
        let node = &self.node.identity;
        let mut made = if self.replaces && self.machine.exists { gone.to_vec() } else { Vec::new() };
        if let Some(machine_spec) = &self.node.machine_spec {
            let settings = machine_spec.settings.clone();
            if !self.machine.exists {
                made.extend(self.make(builder, if self.is_made_last() { gone } else { &[] }));
            } else if self.is_resized {
                let step =
                    builder.add(Action::UpdateMachine { settings }, node, Some(&self.target), gone.iter().copied());
                made.push(builder.mark_repair(step, true));
            }
        }
        let mut steps = self.preparation().add_to(builder, &made, self.begun.is_none());
        steps.extend(firewalls.admit(self, builder, &steps));
        steps
    }

    /// A first server without an API has no Node until another has brought one. This then ends its join.
    pub fn register(&self, builder: &mut Builder, after: &[Index]) -> Index {
        let action = Action::UpdateNode { record: Box::new(Record::new(self.node, &self.machine)) };
        builder.add(action, &self.node.identity, Some(&self.target), after.iter().copied())
    }

    fn add_join(&self, action: JoinAction, builder: &mut Builder, after: Vec<Index>) -> Index {
        let step = builder.add(
            action(Box::new(Record { replacements: self.replacements, ..Record::new(self.node, &self.machine) })),
            &self.node.identity,
            Some(&self.target),
            after,
        );
        self.preparation().finish(builder, &[step]);
        step
    }

    /// `after` includes the departure of a former machine that is down.
    pub fn add_to(
        &self,
        action: JoinAction,
        firewalls: &Firewalls<'_>,
        builder: &mut Builder,
        after: &[Index],
    ) -> Index {
        let ready = self.prepare(firewalls, builder, after);
        self.add_join(action, builder, [&ready, after].concat())
    }

    /// Takes the former machine out and this one in. The old one goes only once the new one is
    /// ready to take its place, unless the new one needs its name.
    pub fn add_move(
        &self,
        action: JoinAction,
        firewalls: &Firewalls<'_>,
        builder: &mut Builder,
        after: &[Index],
    ) -> Index {
        let ready = if self.is_made_last() { Vec::new() } else { self.prepare(firewalls, builder, &[]) };
        let left = self
            .former
            .as_ref()
            .map(|former| former.add_to(builder, [&ready, after].concat(), true))
            .unwrap_or_default();
        if self.is_made_last() {
            self.add_to(action, firewalls, builder, &left)
        } else {
            self.add_join(action, builder, left)
        }
    }
}
