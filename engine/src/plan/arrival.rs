//! The operations that bring a node in, the same for servers and agents.

use super::builder::{Builder, Index};
use super::firewall::Firewalls;
use super::survey::Arrival;
use crate::observed::Record;
use crate::operation::Action;

/// Makes the action that founds or joins.
pub type Entry = fn(Box<Record>) -> Action;

impl Arrival<'_> {
    /// Whether the node is up on another machine, which must leave first to free the name.
    pub fn moves(&self) -> bool {
        self.former.as_ref().is_some_and(|former| former.up)
    }

    /// Readies the machine, and returns all that must be done before it joins.
    pub fn prepare(&self, firewalls: &Firewalls, builder: &mut Builder) -> Vec<Index> {
        let mut steps = builder.prepare(&self.node.identity, &self.target, self.machine);
        steps.extend(firewalls.of(&self.node.identity.name));
        steps.extend(&firewalls.of_servers);
        steps
    }

    pub fn add_prepared(&self, entry: Entry, builder: &mut Builder, after: Vec<Index>) -> Index {
        let action = entry(Box::new(Record::new(self.node, self.machine)));
        builder.add(action, &self.node.identity, Some(&self.target), after)
    }

    pub fn add_to(&self, entry: Entry, firewalls: &Firewalls, builder: &mut Builder, after: &[Index]) -> Index {
        let mut ready = self.prepare(firewalls, builder);
        ready.extend(after);
        self.add_prepared(entry, builder, ready)
    }
}
